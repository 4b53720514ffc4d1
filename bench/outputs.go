package bench

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/inlay-scheduler/inlay/internal/wasm/pluginfile"
)

// The flags that name a file which a run reads, and those that name one which it writes.
var (
	inputFlags  = []string{"nodes", "pods", "jobs", "teams", "profile", "kubeconfig", "snapshot", "plugin"}
	outputFlags = []string{"placements", "schedule", "cpu-profile", "heap-profile", "report"}
)

// checkOutputs refuses an output that is no plain file, or that would take the place of another flag's file.
func checkOutputs(command *cobra.Command, _ []string) error {
	for i, output := range outputFlags {
		for _, path := range filesOf(command, output) {
			if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
				return fmt.Errorf("--%s: %s is not a plain file; choose another", output, path)
			} else if err != nil && !errors.Is(err, os.ErrNotExist) {
				return fmt.Errorf("--%s: cannot write %s: %w", output, path, errors.Unwrap(err))
			}
			for _, flag := range slices.Concat(inputFlags, outputFlags[:i]) {
				for _, other := range filesOf(command, flag) {
					if sameFile(other, path) {
						return fmt.Errorf("--%s would overwrite %s, the file of --%s; choose another", output, other, flag)
					}
				}
			}
		}
	}
	return nil
}

// filesOf returns the files that a flag names.
func filesOf(command *cobra.Command, name string) (files []string) {
	flags := command.Flags()
	if !flags.Changed(name) {
		return nil
	}
	plugins, single := flags.GetStringArray(name)
	if single != nil {
		files = append(files, flags.Lookup(name).Value.String())
	}
	for _, plugin := range plugins {
		source, _ := pluginfile.Parse(plugin) // The run reports a bad one.
		files = append(files, source.Path, source.ConfigPath)
	}
	return slices.DeleteFunc(files, func(file string) bool { return file == "" })
}

// sameFile also holds for a file that has yet to be made.
func sameFile(a, b string) bool {
	x, errX := os.Stat(a)
	y, errY := os.Stat(b)
	return errX == nil && errY == nil && os.SameFile(x, y) || resolve(a) == resolve(b)
}

// resolve returns the absolute path without links, of a file that need not exist yet.
func resolve(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	if folder, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil {
		return filepath.Join(folder, filepath.Base(path))
	}
	return path
}

// writeWhole makes a file appear complete or not at all. A link to it stays a link.
func writeWhole(path string, mode os.FileMode, write func(io.Writer) error) error {
	target := resolve(path)
	file, err := renameio.NewPendingFile(target, renameio.WithTempDir(filepath.Dir(target)), renameio.WithStaticPermissions(mode))
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	defer func() { _ = file.Cleanup() }() // It only removes what is left after an error.
	if err := write(file); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}
