// Package dryrun serves the scheduler extender's /filter route without reserving anything, so that Cluster
// Autoscaler can ask whether a pod would fit on a node that does not exist yet.
package dryrun

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"

	"github.com/inlay-scheduler/inlay/host/scheduler/internal/ledger"
)

const maxBodyBytes = 1 << 20

// A Handler judges whole Node objects as if they were empty, and nodes given by name as they are now.
type Handler struct {
	Ledger *ledger.Ledger
	// Between calls f while no pod is being scheduled.
	Between func(ctx context.Context, f func()) error
	// Judge returns a test that gives why the pod may not go to a node, or "". An unknown node is nil.
	Judge func(context.Context, *corev1.Pod) (func(*ledger.Node) (string, error), error)
}

func (h Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var args extenderv1.ExtenderArgs
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBodyBytes)).Decode(&args)
	result, code := &extenderv1.ExtenderFilterResult{}, http.StatusOK
	switch {
	case errors.As(err, new(*http.MaxBytesError)):
		result.Error, code = "the request is larger than the limit of 1 MiB", http.StatusRequestEntityTooLarge
	case err != nil:
		result.Error, code = fmt.Sprintf("the request is not ExtenderArgs in JSON: %v", err), http.StatusBadRequest
	case args.Pod == nil:
		result.Error, code = "the request has no Pod", http.StatusBadRequest
	default:
		stopped := h.Between(r.Context(), func() { result, err = h.filter(r.Context(), &args) })
		err = cmp.Or(stopped, err)
		if err != nil {
			result = &extenderv1.ExtenderFilterResult{Error: err.Error()}
		}
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(result) // The caller has gone if this fails.
}

func (h Handler) filter(ctx context.Context, args *extenderv1.ExtenderArgs) (*extenderv1.ExtenderFilterResult, error) {
	args.Pod.UID = cmp.Or(args.Pod.UID, uuid.NewUUID())
	judge, err := h.Judge(ctx, args.Pod)
	result := &extenderv1.ExtenderFilterResult{FailedNodes: extenderv1.FailedNodesMap{}, NodeNames: &[]string{}}
	fits := func(name string, node *ledger.Node) bool {
		var refusal string
		if err == nil {
			refusal, err = judge(node)
		}
		if refusal != "" {
			result.FailedNodes[name] = refusal
			return false
		}
		*result.NodeNames = append(*result.NodeNames, name)
		return true
	}
	if args.Nodes != nil {
		result.Nodes = &corev1.NodeList{Items: []corev1.Node{}}
		for i := range args.Nodes.Items {
			if node := &args.Nodes.Items[i]; fits(node.Name, ledger.EmptyNode(h.Ledger.VendorsOn(node), node)) {
				result.Nodes.Items = append(result.Nodes.Items, *node)
			}
		}
	} else if args.NodeNames != nil {
		for _, name := range *args.NodeNames {
			fits(name, h.Ledger.Node(name))
		}
	}
	return result, err
}
