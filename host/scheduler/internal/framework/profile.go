package framework

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/framework/affinity"
)

// A profile is one of upstream's that has Inlay.
type profile struct {
	framework.Framework
	affinity.Profile
	preFilters []fwk.PreFilterPlugin
	hints      []hint
	// spreadsAll is set if it has default constraints on topology spread.
	preempts, spreadsAll bool
}

func readProfile(ctx context.Context, cfg *config.KubeSchedulerConfiguration, upstream framework.Framework) (*profile, error) {
	name, plugins := upstream.ProfileName(), upstream.ListPlugins()
	args := argsOf(cfg, name, &config.InterPodAffinityArgs{HardPodAffinityWeight: 1})
	p := &profile{
		Framework: upstream,
		Profile: affinity.Profile{
			Filters: sets.New[string](), Weights: map[string]int64{},
			RequiredWeight: int64(args.HardPodAffinityWeight), IgnoresOthers: args.IgnorePreferredTermsOfExistingPods,
		},
		preempts:   slices.ContainsFunc(plugins.PostFilter.Enabled, func(p config.Plugin) bool { return p.Name == PreemptionName }),
		spreadsAll: len(argsOf(cfg, name, &config.PodTopologySpreadArgs{}).DefaultConstraints) > 0,
	}
	for _, filter := range plugins.Filter.Enabled {
		p.Filters.Insert(filter.Name)
	}
	for _, score := range plugins.Score.Enabled {
		p.Weights[score.Name] = int64(score.Weight)
	}
	p.Own = p.Weights[Name]
	// Upstream hands out its plugins only in this list.
	all := upstream.EnqueueExtensions()
	for _, enabled := range plugins.PreFilter.Enabled {
		i := slices.IndexFunc(all, func(plugin fwk.EnqueueExtensions) bool {
			_, preFilters := plugin.(fwk.PreFilterPlugin)
			return preFilters && plugin.Name() == enabled.Name
		})
		if i < 0 {
			return nil, fmt.Errorf("profile %s: kube-scheduler does not hand out its pre-filter %s", name, enabled.Name)
		}
		p.preFilters = append(p.preFilters, all[i].(fwk.PreFilterPlugin))
	}
	return p, p.readHints(ctx)
}

// argsOf returns a profile's arguments of the same type as the defaults, or else those.
func argsOf[T runtime.Object](cfg *config.KubeSchedulerConfiguration, profileName string, defaults T) T {
	for _, profile := range cfg.Profiles {
		for _, pluginConfig := range profile.PluginConfig {
			if args, ok := pluginConfig.Args.(T); ok && profile.SchedulerName == profileName {
				return args
			}
		}
	}
	return defaults
}
