// Package doctor looks at a cluster before or after Inlay's install, and says what will not work and what to set.
// It reads, and asks for dry runs of pods. It changes nothing.
package doctor

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
)

// Options describes the install that is planned. What is left out is taken from the one that exists, or the chart's defaults.
type Options struct {
	Namespace string
	// Nodes selects the nodes whose cards are Inlay's.
	Nodes labels.Selector
}

// checks are in the order of the report. One returns an error if it could not see what it is to judge.
var checks = []struct {
	name string
	run  func(*cluster, context.Context, *findings) error
}{
	{"versions", (*cluster).checkVersions},
	{"components", (*cluster).checkComponents},
	{"pod-security", (*cluster).checkPodSecurity},
	{"runtime", (*cluster).checkRuntime},
	{"device-plugins", (*cluster).checkDevicePlugins},
	{"sharing-library", (*cluster).checkLibrary},
	{"cards", (*cluster).checkCards},
	{"dra", (*cluster).checkDRA},
	{"webhooks", (*cluster).checkWebhooks},
	{"crds", (*cluster).checkCRDs},
}

// Examine runs every check, unless the cluster cannot be reached.
func Examine(ctx context.Context, client kubernetes.Interface, custom dynamic.Interface, options Options) Report {
	c := &cluster{client: client, custom: custom}
	var connection findings
	if err := c.connect(ctx); err != nil {
		connection.fail("Cannot reach the cluster: %v. Check the kubeconfig, its login, and that the API server is up.", err)
		return Report{Checks: []Check{connection.check("connection")}}
	}
	c.read(ctx, options)

	report := Report{Checks: make([]Check, 1+len(checks))}
	connection.summary = "the API server answers"
	report.Checks[0] = connection.check("connection")
	var running sync.WaitGroup
	for i, check := range checks {
		running.Go(func() {
			var f findings
			if err := check.run(c, ctx, &f); err != nil {
				f.summary = "not checked"
				f.fail("%v", err)
			}
			report.Checks[1+i] = f.check(check.name)
		})
	}
	running.Wait()
	return report
}
