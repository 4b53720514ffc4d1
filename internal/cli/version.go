package cli

import (
	"encoding/json"
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/inlay-scheduler/inlay/internal/version"
)

func versionCommand() *cobra.Command {
	command := &cobra.Command{Use: "version", Short: "Print the version", Args: cobra.NoArgs}
	asJSON := command.Flags().Bool("json", false, "print one JSON object")
	command.RunE = func(command *cobra.Command, _ []string) error {
		build := struct {
			Version    string `json:"version"`
			Kubernetes string `json:"kubernetes"`
			Go         string `json:"go"`
			Platform   string `json:"platform"`
		}{version.Inlay(), version.Kubernetes(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
		if *asJSON {
			return json.NewEncoder(command.OutOrStdout()).Encode(build)
		}
		_, err := fmt.Fprintf(command.OutOrStdout(), "%s %s (Kubernetes %s, %s, %s)\n", command.Root().Name(), build.Version, build.Kubernetes, build.Go, build.Platform)
		return err
	}
	return command
}
