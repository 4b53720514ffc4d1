// Package devicelist tells the container runtime which of NVIDIA's cards a container gets.
//
// Device files are not enough, since the driver's libraries must come from the node too. Nodes differ in what adds
// them: the runtime itself from a CDI spec, NVIDIA's wrapper of runc, or nothing.
package devicelist

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/node/backends"
)

// A Strategy is a way to pass the list of cards.
type Strategy string

// The strategies. EnvVar, VolumeMounts and CDI have the names that NVIDIA's device plugin gives them.
const (
	Auto         Strategy = "auto"
	EnvVar       Strategy = "envvar"
	VolumeMounts Strategy = "volume-mounts"
	CDI          Strategy = "cdi-cri"
	// DriverMount mounts the driver's whole folder, as GKE's device plugin does.
	DriverMount Strategy = "driver-mount"
)

// Strategies lists those that a user may choose.
var Strategies = []Strategy{Auto, CDI, VolumeMounts, EnvVar, DriverMount}

// mountsRoot is where NVIDIA's runtime looks for mounts of /dev/null that are named after cards.
const mountsRoot = "/var/run/nvidia-container-devices"

// controlFiles belong to no one card. Which of them exist depends on the kernel modules that are loaded.
var controlFiles = []string{"/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/nvidia-modeset"}

// A Plan is how a node passes cards at present. It is never changed.
type Plan struct {
	// Strategy is empty if none would work, and Problem then says why.
	Strategy Strategy
	Problem  string
	// RuntimeHandler is NVIDIA's, if pods need it and it is not the default.
	RuntimeHandler string

	node *Node
	// cdiNames has each device's qualified name by its id.
	cdiNames map[string]string
}

// Check says why a pod's containers would see no card.
func (p *Plan) Check(pod *corev1.Pod) error {
	if p.Problem != "" {
		return errors.New(p.Problem)
	}
	if p.RuntimeHandler != "" && pod.Spec.RuntimeClassName == nil {
		return fmt.Errorf("it would see no card, since on this node only the runtime handler %s adds NVIDIA's driver; "+
			"give the pod that handler's runtimeClassName, or set the chart's agent.runtimeClassName", p.RuntimeHandler)
	}
	return nil
}

// CheckVariable says why a container would not get just the cards that a device plugin gives it. The kubelet puts a
// container's own variables after a device plugin's, whereas those of a CDI spec come last.
func (p *Plan) CheckVariable(container *corev1.Container) error {
	if p.Strategy == EnvVar && !hami.SeesAllCards(container) && slices.ContainsFunc(container.Env, hami.NamesCards) {
		return fmt.Errorf("its own %s would replace the cards that it was assigned; remove the variable", hami.VisibleDevices)
	}
	return nil
}

// Pass adds cards to the kubelet's answer.
func (p *Plan) Pass(answer *pluginapi.ContainerAllocateResponse, cards []hal.Device) {
	// CUDA images say "all", which NVIDIA's runtime would obey beside any other strategy.
	answer.Envs[hami.VisibleDevices] = hami.NoDevices
	var ids, files []string
	for _, card := range cards {
		ids, files = append(ids, card.ID), append(files, card.Files...)
	}
	mount := func(from, to string) {
		answer.Mounts = append(answer.Mounts, &pluginapi.Mount{HostPath: from, ContainerPath: to, ReadOnly: true})
	}
	switch p.Strategy {
	case CDI:
		for _, id := range ids {
			answer.CdiDevices = append(answer.CdiDevices, &pluginapi.CDIDevice{Name: p.cdiNames[id]})
		}
		return
	case EnvVar:
		answer.Envs[hami.VisibleDevices] = strings.Join(ids, ",")
	case VolumeMounts:
		answer.Envs[hami.VisibleDevices] = mountsRoot
		for _, id := range ids {
			mount(os.DevNull, filepath.Join(mountsRoot, id))
		}
	case DriverMount:
		mount(backends.GKEDriver, "/usr/local/nvidia")
		if vulkan := backends.GKEDriver + "/vulkan/icd.d"; p.node.Root.Has(vulkan) {
			mount(vulkan, "/etc/vulkan/icd.d")
		}
	}
	// NVIDIA's hook opens the control group behind runc's back, and systemd closes it again at its next reload.
	// What is in the container's spec stays open.
	slices.Sort(files)
	answer.Devices = append(answer.Devices, p.node.deviceFiles(slices.Concat(controlFiles, slices.Compact(files)))...)
}

// deviceFiles leaves out those that the node lacks, for which the runtime would not create the container.
func (n *Node) deviceFiles(paths []string) (files []*pluginapi.DeviceSpec) {
	for _, path := range paths {
		file := &pluginapi.DeviceSpec{ContainerPath: path, Permissions: "rw"}
		switch {
		case n.Fake:
			file.HostPath = os.DevNull
		case n.Root.Has(backends.DriverContainer + path):
			file.HostPath = backends.DriverContainer + path
		case n.Root.Has(path):
			file.HostPath = path
		default:
			continue
		}
		files = append(files, file)
	}
	return files
}
