// Generate writes the reference pages of the commands' flags and the chart's values. It runs in the repository's root.
package main

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	inlay "github.com/inlay-scheduler/inlay/cmd/inlay/command"
	inlayctl "github.com/inlay-scheduler/inlay/cmd/inlayctl/command"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "generate:", err)
		os.Exit(1)
	}
}

func run() error {
	source, err := os.ReadFile("deploy/chart/values.yaml")
	if err != nil {
		return err
	}
	values, err := valuesPage(source)
	if err != nil {
		return fmt.Errorf("deploy/chart/values.yaml: %w", err)
	}
	commands, err := commandsPage(inlay.New(), inlayctl.New())
	if err != nil {
		return err
	}
	return cmp.Or(
		os.WriteFile("docs/reference/chart-values.md", []byte(values), 0o644),
		os.WriteFile("docs/reference/commands.md", []byte(commands), 0o644),
	)
}

var markup = strings.NewReplacer("|", `\|`, "<", `\<`, "*", `\*`, "$", `\$`, "~", `\~`)

// text makes one line of Markdown from plain text.
func text(plain string) string { return markup.Replace(strings.Join(strings.Fields(plain), " ")) }

// code is for a table's cell, in which a bar would end even a code span.
func code(plain string) string {
	if plain == "" {
		return ""
	}
	return "`" + strings.ReplaceAll(plain, "|", `\|`) + "`"
}
