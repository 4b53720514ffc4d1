package gauges

import (
	"context"
	"os"
	"path/filepath"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/hal"
)

// Resting returns the pods that are seen to do no work on any of their cards now, with what each holds in thousandths of a card.
// A pod that cannot be measured is not among them.
func (c Collector) Resting(ctx context.Context) (map[types.UID]int64, error) {
	const whole = 1000
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	tenants, err := c.Tenants(ctx)
	if err != nil || len(tenants) == 0 {
		return nil, err
	}
	usages, err := c.Meter.Usage(ctx)
	resting, working, pods := map[types.UID]int64{}, map[types.UID]bool{}, c.Pods()
	for _, card := range c.Cards() {
		workers, known := c.workers(usages[card.ID], pods)
		for _, tenant := range tenants {
			if tenant.CardID != card.Entry.ID {
				continue
			}
			uid := tenant.Pod.UID
			working[uid] = working[uid] || !known || workers[types.NamespacedName{Namespace: tenant.Pod.Namespace, Name: tenant.Pod.Name}]
			resting[uid] += min(whole, max(whole*tenant.MemoryMiB/max(1, int64(card.Memory.Value)), whole*int64(tenant.Cores)/int64(card.FullCores())))
		}
	}
	for uid, works := range working {
		if works {
			delete(resting, uid)
		}
	}
	return resting, err
}

// workers returns the pods that may be behind a card's load, and whether no other may be.
func (c Collector) workers(usage hal.Usage, pods []*corev1.Pod) (workers map[types.NamespacedName]bool, known bool) {
	if !usage.Utilization.Known || usage.Utilization.Value == 0 {
		return nil, usage.Utilization.Known
	}
	workers = map[types.NamespacedName]bool{}
	for _, process := range usage.Processes.Value {
		if process.Utilization.Known && process.Utilization.Value == 0 {
			continue
		}
		groups, _ := os.ReadFile(filepath.Join(c.ProcDir, strconv.Itoa(process.PID), "cgroup")) // Without them it is in no container.
		who, found := containerIn(string(groups), pods)
		if !found {
			return nil, false
		}
		workers[types.NamespacedName{Namespace: who.namespace, Name: who.pod}] = true
	}
	return workers, len(workers) > 0
}
