package scheduler

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/framework"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/pluginset"
	"github.com/inlay-scheduler/inlay/host/scheduler/internal/quota"
	"github.com/inlay-scheduler/inlay/internal/configfile"
	"github.com/inlay-scheduler/inlay/internal/wasm/pluginfile"
)

// inlayArgs are Inlay's own arguments in a KubeSchedulerConfiguration.
type inlayArgs struct {
	metav1.TypeMeta `json:",inline"`
	Plugins         []struct {
		pluginfile.Source `json:",inline"`
		Config            json.RawMessage `json:"config"`
	} `json:"plugins"`
}

// takeArgs decodes a plugin's arguments over their defaults, and takes them out of the profiles. Plugins and quotas
// serve all profiles, so those that have arguments must agree.
func takeArgs[T any](cfg *config.KubeSchedulerConfiguration, name string, defaults func() T) (T, error) {
	args, found := defaults(), false
	for i := range cfg.Profiles {
		profile := &cfg.Profiles[i]
		at := slices.IndexFunc(profile.PluginConfig, func(c config.PluginConfig) bool { return c.Name == name })
		if at < 0 {
			continue
		}
		stated := defaults()
		if raw, ok := profile.PluginConfig[at].Args.(*runtime.Unknown); ok {
			unknown, err := configfile.Decode(raw.Raw, "", &stated)
			for _, key := range unknown {
				err = errors.Join(err, key)
			}
			if err != nil {
				return args, fmt.Errorf("the args of %s: %w", name, err)
			}
		}
		if found && !reflect.DeepEqual(args, stated) {
			return args, fmt.Errorf("the args of %s differ between profiles, but hold for all; state them once", name)
		}
		args, found, profile.PluginConfig = stated, true, slices.Delete(profile.PluginConfig, at, at+1)
	}
	return args, nil
}

// takeQuotaArgs also takes Koordinator's plugin out of the profiles' lists, since Inlay does its work.
func takeQuotaArgs(cfg *config.KubeSchedulerConfiguration) (quota.Args, error) {
	for _, profile := range cfg.Profiles {
		p := profile.Plugins
		for _, set := range []*config.PluginSet{&p.MultiPoint, &p.PreEnqueue, &p.PreFilter, &p.PostFilter, &p.Reserve} {
			set.Enabled = slices.DeleteFunc(set.Enabled, named(quota.ArgsName))
		}
	}
	args, err := takeArgs(cfg, quota.ArgsName, quota.DefaultArgs)
	if err == nil {
		if err = args.Validate(); err != nil {
			err = fmt.Errorf("the args of %s: %w", quota.ArgsName, err)
		}
	}
	return args, err
}

// takePlugins returns the files that a configuration names. Their paths are relative to it.
func takePlugins(cfg *config.KubeSchedulerConfiguration, configFile string) (files []pluginset.File, _ error) {
	args, err := takeArgs(cfg, framework.Name, func() inlayArgs { return inlayArgs{} })
	if err != nil {
		return nil, err
	}
	for i, p := range args.Plugins {
		switch err = p.Validate(); {
		case p.Path == "":
			err = errors.New("it has no path")
		case p.ConfigPath != "" && p.Config != nil:
			err = errors.New("it has both config and configFile; keep one")
		}
		if err != nil {
			return nil, fmt.Errorf("the args of %s, plugin %d: %w", framework.Name, i+1, err)
		}
		for _, path := range []*string{&p.Path, &p.ConfigPath} {
			if *path != "" && !filepath.IsAbs(*path) {
				*path = filepath.Join(filepath.Dir(configFile), *path)
			}
		}
		files = append(files, pluginset.File{Source: p.Source, Config: p.Config})
	}
	return files, nil
}
