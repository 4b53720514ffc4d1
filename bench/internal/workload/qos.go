package workload

import (
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/dynamic"

	"github.com/inlay-scheduler/inlay/internal/apis/crane"
	"github.com/inlay-scheduler/inlay/internal/configfile"
)

// QoS is a profile's rules for its nodes.
type QoS struct {
	// For is the simulated time for which bench runs them.
	For time.Duration
	// Objects are Crane's.
	Objects []*unstructured.Unstructured
}

func readQoS(section configfile.Value) QoS {
	const usual, longest = 10 * time.Minute, 24 * time.Hour
	q := QoS{For: usual}
	section.Read(configfile.Fields{
		"for": func(v configfile.Value) {
			if q.For = time.Duration(readDuration(v)); q.For < time.Minute || q.For > longest {
				v.Fail("for is %v; write 1m to 24h", q.For)
			}
		},
		"objects": q.readObjects,
	})
	return q
}

// readObjects takes them in any order. Unlike a cluster, a profile cannot get a rule's action later.
func (q *QoS) readObjects(list configfile.Value) {
	list.OneOrMore(q.readObject)
	var actions []string
	for _, object := range q.Objects {
		if object.GetKind() == crane.ActionKind {
			actions = append(actions, object.GetName())
		}
	}
	read := 0
	list.OneOrMore(func(v configfile.Value) {
		if v.Err() != nil {
			return
		}
		object := q.Objects[read]
		read++
		if idle := crane.Check(object.GetKind(), v.JSON(), actions).IdleRules; len(idle) > 0 {
			v.Fail("%s %s: %s", object.GetKind(), object.GetName(), idle[0])
		}
	})
}

func (q *QoS) readObject(v configfile.Value) {
	const mostObjects = 1000
	if v.CheckNumbers() != nil {
		return
	}
	text, object := v.JSON(), &unstructured.Unstructured{}
	if json.Unmarshal(text, &object.Object) != nil || crane.Resources[object.GetKind()].Empty() {
		v.Fail("an object needs a kind: %s, %s or %s", crane.ActionKind, crane.NodeKind, crane.PodKind)
		return
	}
	kind, name := object.GetKind(), object.GetName()
	switch err := crane.Check(kind, text, nil).Err(); {
	case len(validation.IsDNS1123Subdomain(name)) > 0:
		v.Fail("this %s's metadata.name is %.70q; write lower-case letters, digits and dashes", kind, name)
	case slices.ContainsFunc(q.Objects, func(o *unstructured.Unstructured) bool { return o.GetKind() == kind && o.GetName() == name }):
		v.Fail("two objects are %s %s", kind, name)
	case err != nil:
		v.Fail("%s %s: %w", kind, name, err)
	case len(q.Objects) == mostObjects:
		v.Fail("this makes more than the limit of %d objects", mostObjects)
	}
	object.SetAPIVersion(crane.Version.String())
	q.Objects = append(q.Objects, object)
}

// Create creates the objects.
func (q QoS) Create(ctx context.Context, client dynamic.Interface) error {
	return inParallel(ctx, len(q.Objects), func() {}, func(ctx context.Context, i int) error {
		_, err := client.Resource(crane.Resources[q.Objects[i].GetKind()]).Create(ctx, q.Objects[i], metav1.CreateOptions{FieldValidation: metav1.FieldValidationStrict})
		return err
	})
}
