// Package recorder makes the event recorders that a scheduler is given, one for each of its profiles.
package recorder

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
)

// A Factory returns the recorder for a reporting controller.
type Factory = func(name string) events.EventRecorderLogger

// Start returns a factory whose events are written until ctx ends.
func Start(ctx context.Context, client kubernetes.Interface) (Factory, error) {
	broadcaster := events.NewBroadcaster(&events.EventSinkImpl{Interface: client.EventsV1()})
	context.AfterFunc(ctx, broadcaster.Shutdown)
	factory := func(name string) events.EventRecorderLogger { return broadcaster.NewRecorder(scheme.Scheme, name) }
	return factory, broadcaster.StartRecordingToSinkWithContext(ctx)
}

// Silent is a Factory whose events go nowhere.
func Silent(string) events.EventRecorderLogger { return silent{} }

type silent struct{}

func (silent) Eventf(_, _ runtime.Object, _, _, _, _ string, _ ...any) {}

func (s silent) WithLogger(klog.Logger) events.EventRecorderLogger { return s }

// Verbatim keeps notes as they are written. Upstream passes a refusal as the format, which garbles any percent
// sign in it, and the API server rejects a note that is too long.
func Verbatim(factory Factory) Factory {
	return func(name string) events.EventRecorderLogger { return verbatim{factory(name)} }
}

type verbatim struct{ inner events.EventRecorderLogger }

func (v verbatim) Eventf(regarding, related runtime.Object, kind, reason, action, note string, args ...any) {
	const maxNoteBytes = 1024
	if len(args) > 0 {
		note = fmt.Sprintf(note, args...)
	}
	v.inner.Eventf(regarding, related, kind, reason, action, "%s", strings.ToValidUTF8(note[:min(len(note), maxNoteBytes)], ""))
}

func (v verbatim) WithLogger(logger klog.Logger) events.EventRecorderLogger {
	return verbatim{v.inner.WithLogger(logger)}
}
