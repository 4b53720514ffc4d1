package scheduler

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	configv1 "k8s.io/kube-scheduler/config/v1"
	appoptions "k8s.io/kubernetes/cmd/kube-scheduler/app/options"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/latest"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"sigs.k8s.io/yaml"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/framework"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/configfile"
)

const maxConfigBytes = 1 << 20

// loadConfig reads a KubeSchedulerConfiguration, or makes the default one for "". Where the file is silent,
// upstream's defaults would take over the cluster's own scheduler's name and lease, and limit the client.
func loadConfig(logger klog.Logger, file string, o *Options) (*config.KubeSchedulerConfiguration, error) {
	var stated configv1.KubeSchedulerConfiguration
	cfg, err := latest.Default()
	if file != "" {
		var data []byte
		if data, err = configfile.ReadFile(file, maxConfigBytes); err != nil {
			return nil, err
		}
		// A plugin's settings may stand in the file. Upstream reports one that does not parse.
		if root, err := configfile.ParseYAML(file, data); err == nil && cmp.Or(root.CheckKeys(), root.CheckNumbers()) != nil {
			return nil, root.Err()
		}
		if cfg, err = appoptions.LoadConfigFromFile(logger, file); err == nil {
			err = yaml.Unmarshal(data, &stated)
		} else if runtime.IsMissingKind(err) || runtime.IsMissingVersion(err) { // Upstream's message repeats the whole file.
			err = fmt.Errorf("it must start with apiVersion: %s and kind: KubeSchedulerConfiguration", configv1.SchemeGroupVersion)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	if len(stated.Profiles) == 0 || stated.Profiles[0].SchedulerName == nil {
		cfg.Profiles[0].SchedulerName = o.Name
	}
	if stated.LeaderElection.ResourceName == "" {
		cfg.LeaderElection.ResourceName = o.Name
	}
	if stated.ClientConnection.QPS == 0 {
		cfg.ClientConnection.QPS = -1
	}
	for _, alias := range o.Aliases {
		if !slices.ContainsFunc(cfg.Profiles, func(p config.KubeSchedulerProfile) bool { return p.SchedulerName == alias }) {
			profile := cfg.Profiles[0].DeepCopy()
			profile.SchedulerName = alias
			cfg.Profiles = append(cfg.Profiles, *profile)
		}
	}
	return cfg, nil
}

// profiles names the profiles that have Inlay, and those of them whose pods the index can place without upstream's scores.
type profiles struct {
	served, shortCut sets.Set[string]
}

// adapt puts Inlay into every profile that does not disable it by name.
func adapt(cfg *config.KubeSchedulerConfiguration, vendors hami.Vendors) (profiles, error) {
	var ignored []string
	for _, vendor := range vendors {
		for _, name := range vendor.ShareResources() {
			ignored = append(ignored, string(name))
		}
	}
	for _, extender := range cfg.Extenders {
		if extender.BindVerb != "" {
			return profiles{}, errors.New("an extender has a bindVerb, but Inlay must write the Binding to record a pod's cards; remove it")
		}
		// Upstream would replace the list of ignored resources with the extenders'.
		for i := range extender.ManagedResources {
			if resource := &extender.ManagedResources[i]; resource.IgnoredByScheduler {
				ignored, resource.IgnoredByScheduler = append(ignored, resource.Name), false
			}
		}
	}
	result := profiles{sets.New[string](), sets.New[string]()}
	for i := range cfg.Profiles {
		profile := &cfg.Profiles[i]
		if has(profile.Plugins.MultiPoint.Disabled, framework.Name) {
			continue
		}
		adaptPlugins(profile.Plugins)
		result.served.Insert(profile.SchedulerName)
		if soft := adaptArgs(profile, ignored); !soft && len(cfg.Extenders) == 0 && len(profile.Plugins.Score.Enabled) == 0 {
			result.shortCut.Insert(profile.SchedulerName)
		}
	}
	return result, nil
}

func named(name string) func(config.Plugin) bool {
	return func(p config.Plugin) bool { return p.Name == name }
}

func has(plugins []config.Plugin, name string) bool { return slices.ContainsFunc(plugins, named(name)) }

// substitute gives the place of one of upstream's plugins to Inlay's wrapper of it.
func substitute(plugins *[]config.Plugin, upstream, wrapper string) {
	if i := slices.IndexFunc(*plugins, named(upstream)); i >= 0 && has(*plugins, wrapper) {
		*plugins = slices.Delete(*plugins, i, i+1)
	} else if i >= 0 {
		(*plugins)[i].Name = wrapper
	}
}

func adaptPlugins(plugins *config.Plugins) {
	all := &plugins.MultiPoint
	if !has(all.Enabled, framework.Name) {
		all.Enabled = append(all.Enabled, config.Plugin{Name: framework.Name, Weight: 1})
	}
	// Without any one of these a card could be given out twice.
	for _, set := range []*config.PluginSet{&plugins.PreFilter, &plugins.Filter, &plugins.Reserve, &plugins.Bind} {
		if (has(set.Disabled, "*") || has(set.Disabled, framework.Name)) && !has(set.Enabled, framework.Name) {
			set.Enabled = append(set.Enabled, config.Plugin{Name: framework.Name})
		}
	}
	for _, set := range []*config.PluginSet{
		all, &plugins.PreEnqueue, &plugins.PreFilter, &plugins.Filter, &plugins.PostFilter, &plugins.PodGroupPostFilter, &plugins.Score,
		&plugins.Reserve, &plugins.PreBind, &plugins.Bind,
	} {
		set.Enabled = slices.DeleteFunc(set.Enabled, named(names.DefaultBinder))
		for _, list := range []*[]config.Plugin{&set.Enabled, &set.Disabled} {
			substitute(list, names.DefaultPreemption, framework.PreemptionName)
			substitute(list, names.DynamicResources, framework.ClaimsName)
		}
	}
	// These two spread pods out, and would cancel the plugins' packing for pods with soft preferences.
	for _, name := range []string{names.NodeResourcesFit, names.NodeResourcesBalancedAllocation} {
		if score := &plugins.Score; !has(score.Enabled, name) && !has(score.Disabled, name) {
			score.Disabled = append(score.Disabled, config.Plugin{Name: name})
			plugins.PreScore.Disabled = append(plugins.PreScore.Disabled, config.Plugin{Name: name})
		}
	}
}

// adaptArgs reports whether the profile gives every pod soft preferences.
func adaptArgs(profile *config.KubeSchedulerProfile, ignored []string) (soft bool) {
	for _, pluginConfig := range profile.PluginConfig {
		switch args := pluginConfig.Args.(type) {
		case *config.NodeResourcesFitArgs:
			args.IgnoredResources = sets.List(sets.New(args.IgnoredResources...).Insert(ignored...))
		case *config.PodTopologySpreadArgs:
			// The system's default constraints spread every Deployment, which undoes packing.
			args.DefaultingType = config.ListDefaulting
			soft = soft || slices.ContainsFunc(args.DefaultConstraints, framework.IsSoft)
		case *config.NodeAffinityArgs:
			soft = soft || args.AddedAffinity != nil && len(args.AddedAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0
		}
	}
	return soft
}
