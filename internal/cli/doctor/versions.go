package doctor

import (
	"context"
	"fmt"

	utilversion "k8s.io/apimachinery/pkg/util/version"

	"github.com/inlay-scheduler/inlay/internal/version"
)

// oldest is the chart's kubeVersion.
var oldest = utilversion.MajorMinor(1, 30)

func (c *cluster) checkVersions(_ context.Context, f *findings) error {
	f.summary = "Kubernetes " + c.server.GitVersion
	server, err := utilversion.ParseGeneric(c.server.GitVersion)
	if err != nil {
		return fmt.Errorf("cannot read the API server's version: %w", err)
	}
	if server.LessThan(oldest) {
		f.fail("Kubernetes %s is too old. Upgrade to %s or later, which has the webhooks' match conditions and admission policies.", server, oldest)
	}
	if built, err := utilversion.ParseMajorMinor(version.Kubernetes()); err == nil && server.Minor() > built.Minor() {
		f.note("This Inlay has the scheduler of Kubernetes %s, which does not know what %s has added to pods. Upgrade Inlay.", built, server)
	}
	if c.scheduler == nil {
		return nil
	}
	image := c.scheduler.Spec.Template.Spec.Containers[0].Image
	for _, component := range c.components() {
		if other := component.pod.Containers[0].Image; other != image {
			f.note("%s runs %s, but the scheduler runs %s. Finish the upgrade, so that all have one release.", component, other, image)
		}
	}
	return nil
}
