package declared

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/timer"
	"github.com/inlay-scheduler/inlay/internal/apis/podgroup"
)

// The phases of Volcano's PodGroups that Inlay writes.
const (
	Inqueue = "Inqueue"
	Running = "Running"
)

// volcanoSession is a time within which Volcano's scheduler, if it runs, has answered a new PodGroup.
const volcanoSession = 3 * time.Second

// Phases writes status.phase of Volcano's PodGroups. Volcano's and Kubeflow's controllers make no pod while that is Pending,
// so it has to be written before any pod shows whose the group is.
type Phases struct {
	owners *Owners
	serves func(scheduler string) bool
	mayAct func() error
	// leading is set by Lead.
	leading bool
	groups  map[string]*phase
	slots   chan struct{}
}

type phase struct {
	namespace, name string
	uid             types.UID
	owner           podgroup.Ref
	seen            time.Time
	// stored is what the object says, and answered whether a scheduler has given it a condition.
	stored   string
	answered bool
	// foreign is set once its workload is known to name another scheduler.
	foreign bool
	// reported is what Inlay's own pods show, and written what was last sent.
	reported, written string

	busy     bool
	failures int
	timer    timer.Timer
}

// NewPhases writes nothing until Lead.
func NewPhases(owners *Owners, serves func(scheduler string) bool, mayAct func() error) *Phases {
	return &Phases{owners: owners, serves: serves, mayAct: mayAct, groups: map[string]*phase{}, slots: make(chan struct{}, requests)}
}

// Lead begins the writing.
func (s *Phases) Lead() {
	s.leading = true
	for _, id := range slices.Sorted(maps.Keys(s.groups)) {
		s.sync(s.groups[id])
	}
}

// Set records a PodGroup of any API, or with nil that it is gone.
func (s *Phases) Set(key podgroup.Key, object *podgroup.PodGroup) {
	p := s.groups[key.ID()]
	if p != nil && (object == nil || object.UID != p.uid) {
		s.owners.loop.Stop(&p.timer)
		delete(s.groups, key.ID())
		p = nil
	}
	if object == nil || key.API != podgroup.Volcano {
		return
	}
	if p == nil {
		p = &phase{namespace: key.Namespace, name: key.Name, uid: object.UID, seen: s.owners.loop.Now()}
		s.groups[key.ID()] = p
	}
	p.owner, p.stored, p.answered = podgroup.ControllerOf(object), object.Status.Phase, len(object.Status.Conditions) > 0
	s.sync(p)
}

// Report is for a group whose pods Inlay places. It takes "" once they are gone.
func (s *Phases) Report(key podgroup.Key, reported string) {
	if key.API != podgroup.Volcano {
		return
	}
	if p := s.groups[key.ID()]; p != nil && p.reported != reported {
		p.reported = reported
		s.owners.loop.Stop(&p.timer)
		s.sync(p)
	}
}

// sync writes a phase that has changed. It contradicts no other writer, unless that has left the PodGroup pending.
func (s *Phases) sync(p *phase) {
	l, pending := s.owners.loop, p.stored == "" || p.stored == "Pending"
	wanted, ours := p.reported, p.reported != "" || s.serves("volcano")
	if wanted == "" && pending && !p.foreign {
		wanted = Inqueue
	}
	if !s.leading || p.busy || p.timer.Pending() || wanted == "" || wanted == p.stored || wanted == p.written && !pending {
		return
	}
	p.busy = true
	owner, unanswered := p.owner, !p.answered && l.Since(p.seen) >= volcanoSession
	l.Go(func() {
		var schedulers []string
		var err error
		if !ours && owner.Kind != nil {
			schedulers, err = s.schedulersOf(owner)
		}
		writes := err == nil && (ours || slices.ContainsFunc(schedulers, s.serves) || len(schedulers) == 0 && unanswered)
		if writes {
			err = s.write(p, wanted)
		}
		l.Post(func() { s.settle(p, wanted, writes, len(schedulers) > 0, err) })
	})
}

func (s *Phases) schedulersOf(ref podgroup.Ref) ([]string, error) {
	owner, err := s.owners.get(ref)
	if err != nil {
		return nil, err
	}
	return owner.Schedulers(), nil
}

func (s *Phases) settle(p *phase, wanted string, written, named bool, err error) {
	l := s.owners.loop
	p.busy = false
	if s.groups[podgroup.Volcano.Key(p.namespace, p.name).ID()] != p {
		return
	}
	again := func() { s.sync(p) }
	switch {
	case err != nil:
		klog.FromContext(s.owners.ctx).Error(err, "Cannot write a PodGroup's phase; trying again", "podGroup", klog.KRef(p.namespace, p.name))
		p.failures++
		l.Set(&p.timer, l.Now().Add(Pause(p.failures)), again)
	case written:
		p.failures, p.written, p.stored = 0, wanted, wanted
		again()
	case named || p.answered:
		p.foreign = true
		again()
	default:
		l.Set(&p.timer, p.seen.Add(volcanoSession), again)
	}
}

func (s *Phases) write(p *phase, phase string) error {
	s.slots <- struct{}{}
	defer func() { <-s.slots }()
	if err := s.mayAct(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(s.owners.ctx, requestTimeout)
	defer cancel()
	objects := s.owners.client.Resource(podgroup.Volcano.GroupVersionResource).Namespace(p.namespace)
	patch := fmt.Appendf(nil, `{"status":{"phase":%q}}`, phase)
	_, err := objects.Patch(ctx, p.name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	// Not every release of Volcano defines the subresource.
	if apierrors.IsNotFound(err) {
		_, err = objects.Patch(ctx, p.name, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
