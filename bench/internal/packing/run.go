package packing

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/bench/internal/compare"
	"github.com/inlay-scheduler/inlay/bench/internal/progress"
	"github.com/inlay-scheduler/inlay/bench/internal/workload"
	"github.com/inlay-scheduler/inlay/host/scheduler"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/sim/audit"
	"github.com/inlay-scheduler/inlay/internal/sim/memapi"
	"github.com/inlay-scheduler/inlay/internal/sim/simnode"
)

// A Result is a policy's mean over the seeds. Allocations are in percent of the cluster's GPU.
type Result struct {
	Policy          string  `json:"policy"`
	AllocationAt100 float64 `json:"allocationAt100"`
	AllocationAt130 float64 `json:"allocationAt130"`
	// DeviationAt100 is the standard deviation between seeds.
	DeviationAt100 float64 `json:"deviationAt100"`
	// KnewMix is set if the policy was given the whole trace's mix of shapes before the first pod.
	KnewMix        bool    `json:"knewMix"`
	SecondsPerSeed float64 `json:"secondsPerSeed"`
	Violations     int     `json:"violations"`

	Runs []Run `json:"-"`

	capacity int64
}

// A Run is one seed's outcome.
type Run struct {
	Seed       int64
	Placements []Placement
	Violations []string
	duration   time.Duration
	// latencies run from each pod's creation to its Binding or refusal.
	latencies []time.Duration
}

// Measure runs one configuration of the scheduler on each seed, several at a time.
func Measure(ctx context.Context, trace *workload.Trace, name string, options scheduler.Options, seeds int, display *progress.Display) (Result, error) {
	result := Result{Policy: name, KnewMix: options.Policy == "fgd", Runs: make([]Run, seeds), capacity: capacity(trace)}
	options.NoEvents = true
	if result.KnewMix {
		options.PolicyConfig = mixConfig(trace.Workload(""))
	}
	display.Begin(name+": seeds", seeds)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i := range result.Runs {
		group.Go(func() (err error) {
			defer display.Step()
			result.Runs[i], err = play(ctx, trace, FirstSeed+int64(i), options)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return result, fmt.Errorf("policy %s: %w", name, err)
	}
	n, squares := float64(seeds), 0.0
	for _, run := range result.Runs {
		at100 := allocationAt(run.Placements, capacity(trace), 100)
		squares += at100 * at100 / n
		result.AllocationAt100 += at100 / n
		result.AllocationAt130 += allocationAt(run.Placements, capacity(trace), finalPercent) / n
		result.SecondsPerSeed += run.duration.Seconds() / n
		result.Violations += len(run.Violations)
	}
	result.DeviationAt100 = math.Sqrt(max(0, squares-result.AllocationAt100*result.AllocationAt100))
	return result, nil
}

// mixConfig describes a workload's shapes to the device plugin.
func mixConfig(w *workload.Workload) string {
	type shape struct {
		Pods          int      `json:"pods"`
		CPUMilli      int64    `json:"cpuMilli"`
		Vendor        string   `json:"vendor,omitempty"`
		Cards         int64    `json:"cards"`
		CardMemoryMiB int64    `json:"cardMemoryMiB"`
		Models        []string `json:"models"`
	}
	var mix []*shape
	byKey := map[string]*shape{}
	for _, pod := range w.Pods {
		key := fmt.Sprint(pod.CPUMilli, pod.Cards, pod.CardMemoryMiB, pod.Models)
		if byKey[key] == nil {
			byKey[key] = &shape{CPUMilli: pod.CPUMilli, Cards: pod.Cards, CardMemoryMiB: pod.CardMemoryMiB, Models: pod.Models}
			if mix = append(mix, byKey[key]); pod.Vendor != nil {
				byKey[key].Vendor = pod.Vendor.Word
			}
		}
		byKey[key].Pods++
	}
	config, _ := json.Marshal(map[string][]*shape{"mix": mix}) // These types always encode.
	return string(config)
}

// play submits one pod at a time to an empty cluster. Each is placed at once or dropped for good.
func play(ctx context.Context, original *workload.Trace, seed int64, options scheduler.Options) (run Run, err error) {
	started := time.Now()
	trace := Draw(original, seed)
	w, client := trace.Workload(""), memapi.New()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	nodes, err := w.CreateNodes(ctx, client, func() {})
	if err != nil {
		return run, err
	}
	if trace.Claims {
		client.ServeDRA()
	}
	published, err := w.CreateDRA(ctx, client)
	if err != nil {
		return run, err
	}
	feed, err := compare.OpenFeed(ctx, client)
	if err != nil {
		return run, err
	}
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		cancel(scheduler.Run(ctx, client, options))
	}()
	defer func() { cancel(nil); <-stopped }()

	auditor, pods := audit.New(nodes, true), client.CoreV1().Pods(metav1.NamespaceDefault)
	auditor.AddSlices(published)
	for i, spec := range w.Pods {
		created := time.Now()
		if _, err := pods.Create(ctx, spec.Object(scheduler.DefaultName), metav1.CreateOptions{}); err != nil {
			return run, err
		}
		pod, err := decision(ctx, feed, spec.Name)
		if err != nil {
			return run, err
		}
		if i > 0 { // The first waits for the scheduler to start.
			run.latencies = append(run.latencies, time.Since(created))
		}
		placement := Placement{Pod: trace.Pods[i]}
		if at, bound := slices.BinarySearchFunc(nodes, pod.Spec.NodeName, func(n *corev1.Node, name string) int { return strings.Compare(n.Name, name) }); bound {
			placement.Node = trace.Nodes[at].Name
			if spec.Claim {
				placement.Cards, err = claimedIndices(ctx, client, pod, auditor)
			} else {
				placement.Cards, err = cardIndices(pod, nodes[at], spec.Vendor)
			}
			auditor.Observe(pod, false)
		} else {
			err = pods.Delete(ctx, pod.Name, metav1.DeleteOptions{})
		}
		if err != nil {
			return run, err
		}
		run.Placements = append(run.Placements, placement)
	}
	run.Seed, run.Violations, run.duration = seed, auditor.Violations, time.Since(started)
	return run, nil
}

// decision returns a pod once it is bound or refused.
func decision(ctx context.Context, feed *compare.Feed, name string) (*corev1.Pod, error) {
	for {
		change, err := feed.Next(ctx, time.Minute)
		if err != nil {
			return nil, err
		}
		if pod := change.Pod; pod.Name == name {
			if refused, err := compare.Refused(pod); err != nil || refused || pod.Spec.NodeName != "" {
				return pod, err
			}
		}
	}
}

func cardIndices(pod *corev1.Pod, node *corev1.Node, vendor *hami.Vendor) ([]int, error) {
	if vendor == nil {
		return nil, nil
	}
	allocation, err := hami.ReadAllocation(pod, []hami.Request{{From: vendor}})
	if err != nil {
		return nil, err
	}
	cards, err := hami.DecodeCards(node.Annotations[vendor.RegisterKey])
	var indices []int
	for _, share := range allocation[0] {
		indices = append(indices, slices.IndexFunc(cards, func(c hami.Card) bool { return c.ID == share.CardID }))
	}
	return indices, err
}

// claimedIndices is cardIndices for a pod with a claim, which it also shows to the auditor.
func claimedIndices(ctx context.Context, client *memapi.Client, pod *corev1.Pod, auditor *audit.Auditor) (indices []int, err error) {
	claim, err := client.ResourceV1().ResourceClaims(pod.Namespace).Get(ctx, *pod.Status.ResourceClaimStatuses[0].ResourceClaimName, metav1.GetOptions{})
	if err != nil || claim.Status.Allocation == nil {
		return nil, err
	}
	auditor.ObserveClaim(claim, false)
	slice, err := client.ResourceV1().ResourceSlices().Get(ctx, simnode.SliceName(pod.Spec.NodeName), metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	for _, result := range claim.Status.Allocation.Devices.Results {
		indices = append(indices, slices.IndexFunc(slice.Spec.Devices, func(d resourcev1.Device) bool { return d.Name == result.Device }))
	}
	return indices, nil
}
