package dashboard

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var pluginResource = schema.GroupVersionResource{Group: "inlay.dev", Version: "v1alpha1", Resource: "plugins"}

type plugin struct {
	Name   string `json:"name"`
	Source string `json:"source"`
	Role   string `json:"role"`
	State  string `json:"state"`
	Error  string `json:"error"`
	// Pods counts the running ones whose decisions name the plugin.
	Pods int `json:"pods"`
}

func readPlugin(object *unstructured.Unstructured) plugin {
	status := func(field string) string {
		text, _, _ := unstructured.NestedString(object.Object, "status", field)
		return clip(text)
	}
	return plugin{
		Name: cmp.Or(status("name"), object.GetName()), Source: "Plugin " + object.GetName(),
		Role: status("role"), State: status("state"), Error: status("lastError"),
	}
}

// allPlugins adds to the resources those that only pods' decisions, or the command line, tell of.
func (d *Dashboard) allPlugins(plugins []plugin, pods []*pod) []plugin {
	decided := map[string]int{}
	for _, p := range pods {
		for i := 0; p.decision != nil && i < len(p.decision.Plugins); i++ {
			decided[clip(p.decision.Plugins[i].Name)]++
		}
	}
	slices.SortFunc(plugins, func(a, b plugin) int { return cmp.Compare(a.Source, b.Source) })
	for i, p := range plugins {
		plugins[i].Pods = decided[p.Name]
	}
	for _, p := range plugins {
		delete(decided, p.Name)
	}
	for _, given := range d.Plugins {
		plugins = append(plugins, plugin{Name: given, Source: "--plugin"})
	}
	for _, named := range commonest(decided) {
		plugins = append(plugins, plugin{Name: named.Text, Source: "pods' decisions", Pods: named.Pods})
	}
	return plugins
}
