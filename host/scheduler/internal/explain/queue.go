package explain

import (
	"encoding/json"

	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
	"github.com/inlay-scheduler/inlay/internal/wasm/guest"
)

const (
	// maxQueueBytes keeps an answer well within what the API server stores.
	maxQueueBytes  = 1 << 20
	maxReasonBytes = 512
)

// queueOf returns as much of the line as the asker may see, and as fits in an answer.
func queueOf(line []explanation.Waiter, e *explanation.Explanation) *explanation.Queue {
	queue, size := &explanation.Queue{Version: explanation.ReportVersion, Workloads: []explanation.Waiter{}}, 0
	for _, w := range line {
		if !e.Spec.Queue.AllNamespaces && w.Namespace != e.Namespace {
			continue
		}
		if size <= maxQueueBytes {
			for _, text := range []*string{&w.Reason, &w.Summary, &w.PolicyReason} {
				*text = guest.PlainText(*text, maxReasonBytes)
			}
			text, _ := json.Marshal(w) // It has only text, whole numbers and a time.
			size += len(text) + len(",")
		}
		if size <= maxQueueBytes {
			queue.Workloads = append(queue.Workloads, w)
		} else {
			queue.Omitted++
		}
	}
	return queue
}
