package chaos

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

const (
	// outages is how many last at once. The oldest ends when another begins.
	outages = 4
	// notice is how long a scheduler is given to learn of an outage.
	notice = 5 * time.Second
)

// A Fleet fails nodes and cards, and mends them.
type Fleet struct {
	// Nodes and Cards count the failures.
	Nodes, Cards int

	client kubernetes.Interface
	nodes  []*corev1.Node
	down   []outage
	// slices is by node.
	slices map[string]*resourcev1.ResourceSlice
}

// An outage is of a whole node, which is deleted, unless it names a card.
type outage struct {
	node         *corev1.Node
	register, id string
	since        time.Time
}

// NewFleet takes the nodes as they were created.
func NewFleet(client kubernetes.Interface, nodes []*corev1.Node) *Fleet {
	return &Fleet{client: client, nodes: nodes, slices: map[string]*resourcev1.ResourceSlice{}}
}

// Fail begins an outage. It returns the name of the node if that is gone, whose pods the caller then deletes.
func (f *Fleet) Fail(ctx context.Context) (gone string, err error) {
	if len(f.down) >= min(outages, len(f.nodes)) {
		if err := f.mendOldest(ctx); err != nil {
			return "", err
		}
	}
	o := outage{}
	for o.node == nil || slices.ContainsFunc(f.down, func(other outage) bool { return other.node == o.node }) {
		o.node = f.nodes[rand.IntN(len(f.nodes))]
	}
	var cards []hami.Card
	for _, vendor := range hami.DefaultVendors() {
		if value := o.node.Annotations[vendor.RegisterKey]; value != "" {
			o.register = vendor.RegisterKey
			if cards, err = hami.DecodeCards(value); err != nil {
				return "", err
			}
		}
	}
	switch slice := f.slices[o.node.Name]; {
	case len(cards) == 0 && slice == nil || f.Nodes <= f.Cards:
		f.Nodes++
		gone, err = o.node.Name, f.client.CoreV1().Nodes().Delete(ctx, o.node.Name, metav1.DeleteOptions{})
		if err == nil && slice != nil {
			err = f.client.ResourceV1().ResourceSlices().Delete(ctx, slice.Name, metav1.DeleteOptions{})
		}
	case slice != nil:
		f.Cards++
		o.id = slice.Spec.Devices[rand.IntN(len(slice.Spec.Devices))].Name
		err = f.publish(ctx, slice, o.id)
	default:
		f.Cards++
		card := &cards[rand.IntN(len(cards))]
		o.id, card.Healthy = card.ID, false
		registration, _ := json.Marshal(cards) // Cards always encode.
		err = f.register(ctx, o, string(registration))
	}
	o.since = time.Now()
	f.down = append(f.down, o)
	return gone, err
}

func (f *Fleet) register(ctx context.Context, o outage, registration string) error {
	patch := hami.MetadataPatch{Annotations: map[string]*string{o.register: &registration}}
	_, err := f.client.CoreV1().Nodes().Patch(ctx, o.node.Name, types.MergePatchType, patch.JSON(), metav1.PatchOptions{})
	return err
}

func (f *Fleet) mendOldest(ctx context.Context) error {
	o, slice := f.down[0], f.slices[f.down[0].node.Name]
	f.down = f.down[1:]
	if o.id != "" && slice != nil {
		return f.publish(ctx, slice, "")
	} else if o.id != "" {
		return f.register(ctx, o, o.node.Annotations[o.register])
	}
	node := o.node.DeepCopy()
	node.ResourceVersion, node.UID, node.ManagedFields = "", "", nil
	_, err := f.client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{})
	if err == nil && slice != nil {
		_, err = f.client.ResourceV1().ResourceSlices().Create(ctx, slice.DeepCopy(), metav1.CreateOptions{})
	}
	return err
}

// Mend ends all outages.
func (f *Fleet) Mend(ctx context.Context) (err error) {
	for len(f.down) > 0 && err == nil {
		err = f.mendOldest(ctx)
	}
	return err
}

// Gone reports whether a node is deleted at the moment.
func (f *Fleet) Gone(node string) bool {
	return slices.ContainsFunc(f.down, func(o outage) bool { return o.id == "" && o.node.Name == node })
}

// Violation describes a newly bound pod that has been given what failed well before it was created, or returns "".
func (f *Fleet) Violation(pod *corev1.Pod, created time.Time) string {
	for _, o := range f.down {
		if o.node.Name != pod.Spec.NodeName || created.Sub(o.since) < notice {
			continue
		}
		if o.id == "" {
			return fmt.Sprintf("pod %s is on node %s, which had failed", pod.Name, o.node.Name)
		}
		for _, value := range pod.Annotations {
			if strings.Contains(value, o.id+",") {
				return fmt.Sprintf("pod %s has card %s, which had failed", pod.Name, o.id)
			}
		}
	}
	return ""
}
