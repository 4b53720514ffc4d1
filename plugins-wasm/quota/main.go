// Quota is Inlay's built-in quota plugin. It divides the cluster among a tree of quotas, admits pods, and says which
// pods may be taken for others.
//
// Each resource has a tree of its own, made of shares. Demand and use are added up towards the top as they change.
// Runtimes are handed down only when a question needs them, and only along the path to the quota in question.
package main

import sdk "github.com/inlay-scheduler/inlay/plugins-wasm/sdk/go"

func init() {
	sdk.RegisterQuota(sdk.Manifest{Name: "quota", Version: "1"}, newPlugin())
}

func main() {}

type plugin struct {
	config config
	quotas map[string]*quota
	// tops holds what stands above each tree's quotas, by the tree's name.
	tops     map[string]*quota
	capacity []amount
	// grants holds what the roots of named trees give them, by the root's name.
	grants map[string]grant

	// unreported is set if anything has happened since the last report.
	unreported bool
	divider    divider
	divisions  uint64
	undo       []supposition
}

func newPlugin() *plugin {
	return &plugin{config: defaults(), quotas: map[string]*quota{}, tops: map[string]*quota{}, grants: map[string]grant{}}
}
