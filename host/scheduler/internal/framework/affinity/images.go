package affinity

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
)

func imagesOn(node *corev1.Node) []corev1.ContainerImage {
	if node == nil {
		return nil
	}
	return node.Status.Images
}

func (x *Index) noteImages(n *node, old *corev1.Node) {
	before, now := imagesOn(old), imagesOn(n.object)
	if slices.EqualFunc(before, now, func(a, b corev1.ContainerImage) bool {
		return a.SizeBytes == b.SizeBytes && slices.Equal(a.Names, b.Names)
	}) {
		return
	}
	for _, image := range before {
		for _, name := range image.Names {
			delete(x.images[name], n)
			if len(x.images[name]) == 0 {
				delete(x.images, name)
			}
		}
	}
	for _, image := range now {
		for _, name := range image.Names {
			if x.images[name] == nil {
				x.images[name] = tally{}
			}
			x.images[name][n] = max(1, image.SizeBytes)
		}
	}
}

// imagesOf returns the holders of each of a pod's images that some node has, and counts all its images.
func (x *Index) imagesOf(pod *corev1.Pod) (held []tally, images int64) {
	note := func(name string) {
		// A colon before the last slash is a registry's port.
		if len(x.images) > 0 && !strings.Contains(name[strings.LastIndexByte(name, '/')+1:], ":") {
			name += ":latest"
		}
		if images++; x.images[name] != nil {
			held = append(held, x.images[name])
		}
	}
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			note(containers[i].Image)
		}
	}
	for i := range pod.Spec.Volumes {
		if image := pod.Spec.Volumes[i].Image; image != nil {
			note(image.Reference)
		}
	}
	return held, images
}

// imageBytes returns how much of the pod's images each node has. With discounted, an image counts by the part of all nodes that
// have it.
func (r *Rules) imageBytes(discounted bool) []int64 {
	bytes := r.x.take(r.nodes)
	for _, holders := range r.images {
		part := 1.0
		if discounted {
			part = float64(len(holders)) / float64(r.nodes)
		}
		for n, size := range holders {
			if n.position >= 0 {
				bytes[n.position] += int64(float64(size) * part)
			}
		}
	}
	return bytes
}

// imageScore is ImageLocality's, which runs from 23 MiB to 1,000 MiB for each image.
func (r *Rules) imageScore(bytes, _, _ int64) int64 {
	const least = 23 << 20
	most := r.imageCount * 1000 << 20
	return fwk.MaxScore * (min(max(bytes, least), most) - least) / (most - least)
}
