package test

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheVersionFlagPrintsWhatTheCommandDoes(t *testing.T) {
	for program, subcommand := range map[string]string{"inlay": "scheduler", "inlayctl": "quota"} {
		want, err := command(t, t.TempDir(), program, "version").Output()
		require.NoError(t, err)
		require.Contains(t, string(want), "(Kubernetes v")
		for _, args := range [][]string{{"--version"}, {subcommand, "--version"}} {
			got, err := command(t, t.TempDir(), program, args...).CombinedOutput()
			require.NoError(t, err, string(got))
			require.Equal(t, string(want), string(got))
		}
	}
}
