package cli

import (
	"encoding/json"
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/inlay-scheduler/inlay/internal/version"
)

// addVersion adds the command and the flag. Kubernetes has a global flag of that name, which this one hides.
func addVersion(root *cobra.Command) {
	build := struct {
		Version    string `json:"version"`
		Kubernetes string `json:"kubernetes"`
		Go         string `json:"go"`
		Platform   string `json:"platform"`
	}{version.Inlay(), version.Kubernetes(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
	line := fmt.Sprintf("%s %s (Kubernetes %s, %s, %s)\n", root.Name(), build.Version, build.Kubernetes, build.Go, build.Platform)

	command := &cobra.Command{Use: "version", Short: "Print the version", Args: cobra.NoArgs}
	asJSON := command.Flags().Bool("json", false, "print one JSON object")
	command.RunE = func(command *cobra.Command, _ []string) error {
		if *asJSON {
			return json.NewEncoder(command.OutOrStdout()).Encode(build)
		}
		_, err := fmt.Fprint(command.OutOrStdout(), line)
		return err
	}
	root.AddCommand(command)
	root.PersistentFlags().Bool("version", false, "print the version and exit")
	root.SetVersionTemplate("{{.Version}}")
	for all := []*cobra.Command{root}; len(all) > 0; all = append(all[1:], all[0].Commands()...) {
		all[0].Version = line
	}
}
