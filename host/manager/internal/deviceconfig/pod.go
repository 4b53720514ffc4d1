package deviceconfig

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	socketsDir  = "device-plugins"
	backendArg  = "--backend=amd"
	metricsPort = 9394
)

// template returns the pod of the config's device plugin, less what ties it to the config.
func (p *pass) template(ctx context.Context, c *config) (corev1.PodTemplateSpec, error) {
	if c.spec.DevicePluginImage != "" {
		return p.imagePod(c), nil
	}
	template := p.agentPod()
	if p.AgentTemplate != "" {
		var stored corev1.PodTemplate
		key := client.ObjectKey{Namespace: p.daemonSetKey(c).Namespace, Name: p.AgentTemplate}
		if err := p.live.Get(ctx, key, &stored); err != nil {
			return template, fmt.Errorf("reading the manager's --agent-template, %s: %w", key, err)
		}
		template = stored.Template
	}
	// With the instance, the chart's DaemonSet would select these pods too.
	template.Labels = labels.Merge(template.Labels, map[string]string{nameLabel: "inlay", componentLabel: "agent"})
	delete(template.Labels, instanceLabel)
	if agent := &template.Spec.Containers[0]; !slices.Contains(agent.Args, backendArg) {
		agent.Args = append(agent.Args, backendArg)
	}
	return template, nil
}

// imagePod runs the image's own command, with what AMD's plugin needs.
func (o *Options) imagePod(c *config) corev1.PodTemplateSpec {
	pod := hostPod(corev1.Container{Name: "device-plugin", Image: c.spec.DevicePluginImage})
	mount(&pod, socketsDir, path.Join(o.kubeletDir(), socketsDir), corev1.HostPathDirectory).MountPath = path.Join(defaultKubeletDir, socketsDir)
	mount(&pod, "sys", "/sys", corev1.HostPathDirectory)
	pod.AutomountServiceAccountToken = new(false)
	if c.spec.ImageRepoSecret.Name != "" {
		pod.ImagePullSecrets = []corev1.LocalObjectReference{c.spec.ImageRepoSecret}
	}
	return corev1.PodTemplateSpec{Spec: pod}
}

func (o *Options) agentPod() corev1.PodTemplateSpec {
	pod := hostPod(corev1.Container{
		Name: "agent", Image: cmp.Or(o.AgentImage, defaultAgentImage), Args: []string{"agent", "--qos=false", "--kubelet-dir=" + o.kubeletDir()},
		Env:   []corev1.EnvVar{{Name: "NODE_NAME", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "spec.nodeName"}}}},
		Ports: []corev1.ContainerPort{{Name: "metrics", ContainerPort: metricsPort}},
		// The agent serves this once it has found its cards.
		ReadinessProbe: &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Scheme: corev1.URISchemeHTTPS, Path: "/healthz", Port: intstr.FromInt32(metricsPort)}}},
		Resources:      corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("20m"), corev1.ResourceMemory: resource.MustParse("64Mi")}},
	})
	pod.ServiceAccountName, pod.HostPID = o.AgentServiceAccount, true
	mount(&pod, socketsDir, path.Join(o.kubeletDir(), socketsDir), corev1.HostPathDirectory)
	mount(&pod, "pod-resources", path.Join(o.kubeletDir(), "pod-resources"), corev1.HostPathDirectory).ReadOnly = true
	mount(&pod, "state", "/var/lib/inlay", corev1.HostPathDirectoryOrCreate)
	mount(&pod, "dev", "/dev", corev1.HostPathDirectory)
	mount(&pod, "libraries", "/opt", corev1.HostPathDirectoryOrCreate).ReadOnly = true
	return corev1.PodTemplateSpec{Spec: pod}
}

func (o *Options) kubeletDir() string { return cmp.Or(o.KubeletDir, defaultKubeletDir) }

func hostPod(container corev1.Container) corev1.PodSpec {
	container.SecurityContext = &corev1.SecurityContext{Privileged: new(true), RunAsUser: new(int64(0))}
	container.TerminationMessagePolicy = corev1.TerminationMessageFallbackToLogsOnError
	return corev1.PodSpec{
		Containers: []corev1.Container{container}, PriorityClassName: "system-node-critical",
		Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
	}
}

// mount shows the pod a folder of the host under the same path.
func mount(pod *corev1.PodSpec, name, dir string, kind corev1.HostPathType) *corev1.VolumeMount {
	pod.Volumes = append(pod.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: dir, Type: &kind}}})
	mounts := &pod.Containers[0].VolumeMounts
	*mounts = append(*mounts, corev1.VolumeMount{Name: name, MountPath: dir})
	return &(*mounts)[len(*mounts)-1]
}
