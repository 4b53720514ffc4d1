package quota

import (
	"encoding/json"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

// Route is where Koordinator's summaries are served.
const Route = "/apis/v1/plugins/ElasticQuota/quotas"

// A Summary is Koordinator's account of one quota.
type Summary struct {
	Name              string `json:"name"`
	ParentName        string `json:"parentName"`
	Tree              string `json:"tree"`
	IsParent          bool   `json:"isParent"`
	AllowLentResource bool   `json:"allowLentResource"`
	RuntimeVersion    int64  `json:"runtimeVersion"`

	Max                       corev1.ResourceList `json:"max"`
	Min                       corev1.ResourceList `json:"min"`
	AutoScaleMin              corev1.ResourceList `json:"autoScaleMin"`
	SharedWeight              corev1.ResourceList `json:"sharedWeight"`
	Runtime                   corev1.ResourceList `json:"runtime"`
	Used                      corev1.ResourceList `json:"used"`
	NonPreemptibleUsed        corev1.ResourceList `json:"nonPreemptibleUsed"`
	Request                   corev1.ResourceList `json:"request"`
	NonPreemptibleRequest     corev1.ResourceList `json:"nonPreemptibleRequest"`
	ChildRequest              corev1.ResourceList `json:"childRequest"`
	Allocated                 corev1.ResourceList `json:"allocated"`
	Guaranteed                corev1.ResourceList `json:"guaranteed"`
	SelfUsed                  corev1.ResourceList `json:"selfUsed"`
	SelfNonPreemptibleUsed    corev1.ResourceList `json:"selfNonPreemptibleUsed"`
	SelfRequest               corev1.ResourceList `json:"selfRequest"`
	SelfNonPreemptibleRequest corev1.ResourceList `json:"selfNonPreemptibleRequest"`

	PodCache map[string]PodSummary `json:"podCache,omitempty"`
}

// A PodSummary is what one pod is charged.
type PodSummary struct {
	IsAssigned bool                `json:"isAssigned"`
	Resource   corev1.ResourceList `json:"resource"`
}

func (a *account) summary(withPods bool) *Summary {
	counted := func(list amounts) corev1.ResourceList {
		return resourceList(slices.DeleteFunc(slices.Clone(list), func(amount *abi.Amount) bool {
			_, limited := valueOf(a.spec.Max, amount.Resource)
			return !limited && !a.spec.Unshared
		}))
	}
	s := a.status
	summary := &Summary{
		Name: a.name, ParentName: a.object.Parent(), Tree: a.spec.Tree, IsParent: a.object.IsParent(),
		AllowLentResource: a.object.Lends(), RuntimeVersion: a.runtimeVersion,
		Max: a.object.Limits(), Min: resourceList(a.spec.Min), SharedWeight: a.object.Weight(),
		AutoScaleMin: resourceList(s.GetScaledMin()), Runtime: resourceList(s.GetRuntime()),
		Used: resourceList(s.GetUsed()), NonPreemptibleUsed: resourceList(s.GetNonPreemptibleUsed()),
		Request: resourceList(s.GetRequest()), NonPreemptibleRequest: resourceList(s.GetNonPreemptibleRequest()),
		ChildRequest: resourceList(s.GetChildRequest()), Allocated: resourceList(s.GetAllocated()), Guaranteed: resourceList(s.GetGuaranteed()),
		SelfUsed: counted(a.used.list()), SelfNonPreemptibleUsed: counted(a.nonPreemptibleUsed.list()),
		SelfRequest: counted(a.request.list()), SelfNonPreemptibleRequest: counted(a.nonPreemptibleRequest.list()),
	}
	if withPods {
		summary.PodCache = make(map[string]PodSummary, len(a.pods))
		for _, e := range a.pods {
			summary.PodCache[e.object.Namespace+"/"+e.object.Name] = PodSummary{e.placed, counted(e.amounts)}
		}
	}
	return summary
}

// Summaries returns the current figures of the quota of that name, or for "" of all but the root.
func (m *Manager) Summaries(name string, withPods bool) (map[string]*Summary, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	summaries := map[string]*Summary{}
	if !m.open.Load() {
		return summaries, nil
	}
	err := m.report()
	for _, a := range m.accounts {
		if a.spec != nil && (name == "" || a.name == name) {
			summaries[a.name] = a.summary(withPods)
		}
	}
	return summaries, err
}

// Register adds the routes to a mux whose callers have been authorized.
func (m *Manager) Register(mux *http.ServeMux) {
	mux.HandleFunc("GET "+Route, m.serve)
	mux.HandleFunc("GET "+Route+"/{name}", m.serve)
}

func (m *Manager) serve(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	// The caller has gone if encoding fails.
	encoder := json.NewEncoder(w)
	fail := func(code int, message string) {
		w.WriteHeader(code)
		_ = encoder.Encode(map[string]string{"message": message})
	}
	if !m.running.Load() {
		fail(http.StatusServiceUnavailable, "this scheduler is not the leader")
		return
	}
	name, query := r.PathValue("name"), r.URL.Query()
	summaries, err := m.Summaries(name, query.Get("includePods") == "true")
	switch {
	case err != nil:
		fail(http.StatusInternalServerError, err.Error())
	case name == "":
		for name, summary := range summaries {
			if tree := query.Get("tree"); tree != "" && summary.Tree != tree {
				delete(summaries, name)
			}
		}
		_ = encoder.Encode(summaries)
	case summaries[name] == nil:
		fail(http.StatusNotFound, "cannot find quota "+name)
	default:
		_ = encoder.Encode(summaries[name])
	}
}
