// Package profiles embeds the built-in profiles, which describe simulated clusters and their workloads, and the
// KWOK stages that Inlay adds to KWOK's own.
package profiles

import "embed"

// Files holds each profile as NAME.yaml, and the stages under stages/.
//
//go:embed *.yaml stages/*.yaml
var Files embed.FS
