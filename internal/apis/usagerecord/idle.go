package usagerecord

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/pager"

	"github.com/inlay-scheduler/inlay/internal/apis/agentstatus"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/cli"
	"github.com/inlay-scheduler/inlay/internal/wasm/guest"
)

type idleReport struct {
	Version int `json:"version"`
	// Pods has the one that has wasted most card time first.
	Pods []idlePod `json:"pods"`
	// Notes say which nodes are left out.
	Notes []string `json:"notes,omitempty"`

	least time.Duration
}

type idlePod struct {
	Namespace   string    `json:"namespace"`
	Name        string    `json:"name"`
	Quota       string    `json:"quota"`
	Node        string    `json:"node"`
	Cards       float64   `json:"cards"`
	Since       time.Time `json:"idleSince"`
	IdleSeconds int64     `json:"idleSeconds"`
}

func (p *idlePod) cardHours() float64 { return p.Cards * float64(p.IdleSeconds) / time.Hour.Seconds() }

func newIdleReport(text string) (*idleReport, error) {
	least, err := time.ParseDuration(text)
	if number, inDays := strings.CutSuffix(text, "d"); inDays {
		var days uint64
		days, err = strconv.ParseUint(number, 10, 16)
		least = time.Duration(days) * 24 * time.Hour
	}
	if err != nil || least < agentstatus.ShortestIdle {
		return nil, fmt.Errorf("--idle is %.40q; write a time of a minute or more, such as 2h or 3d", text)
	}
	return &idleReport{Version: reportVersion, Pods: []idlePod{}, least: least}, nil
}

// each lists a kind of object in pages.
func each[T any](ctx context.Context, client dynamic.Interface, resource schema.GroupVersionResource, f func(*T)) error {
	list := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return client.Resource(resource).List(ctx, options)
	})
	err := list.EachListItem(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		typed := new(T)
		err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.(*unstructured.Unstructured).Object, typed)
		if err == nil {
			f(typed)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("listing %s: %w", resource.Resource, err)
	}
	return nil
}

func (r *idleReport) read(ctx context.Context, client dynamic.Interface, now time.Time) error {
	found, err := r.readNodes(ctx, client, now)
	if err != nil || len(found) == 0 {
		return err
	}
	var quotas []*elasticquota.ElasticQuota
	if err := each(ctx, client, elasticquota.Resource, func(q *elasticquota.ElasticQuota) { quotas = append(quotas, q) }); err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	index := elasticquota.NewIndex(quotas, elasticquota.Gates{})
	err = each(ctx, client, corev1.SchemeGroupVersion.WithResource("pods"), func(pod *corev1.Pod) {
		row, idle := found[pod.UID]
		if idle && row.Node == pod.Spec.NodeName && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
			row.Namespace, row.Name, row.Quota = pod.Namespace, pod.Name, index.Of(pod)
			r.Pods = append(r.Pods, row)
		}
	})
	slices.SortFunc(r.Pods, func(a, b idlePod) int {
		return cmp.Or(cmp.Compare(b.cardHours(), a.cardHours()), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return err
}

func (r *idleReport) readNodes(ctx context.Context, client dynamic.Interface, now time.Time) (map[types.UID]idlePod, error) {
	found, vendors := map[types.UID]idlePod{}, hami.DefaultVendors()
	var unmeasured, stale, unreadable []string
	err := each(ctx, client, corev1.SchemeGroupVersion.WithResource("nodes"), func(node *corev1.Node) {
		switch list, err := agentstatus.IdleOf(node); {
		case err != nil:
			unreadable = append(unreadable, err.Error())
		case list == nil:
			if slices.ContainsFunc(vendors, func(v *hami.Vendor) bool { return v.Allocatable(node) > 0 }) {
				unmeasured = append(unmeasured, node.Name)
			}
		case list.Stale(now):
			stale = append(stale, node.Name)
		default:
			for _, pod := range list.Pods {
				if idle := now.Sub(pod.Since); idle >= r.least {
					found[pod.UID] = idlePod{Node: node.Name, Cards: float64(pod.Milli) / 1000, Since: pod.Since, IdleSeconds: int64(idle.Seconds())}
				}
			}
		}
	})
	r.leaveOut(unmeasured, "no agent of Inlay's measures their cards")
	r.leaveOut(stale, "their agents have stopped reporting")
	r.leaveOut(unreadable, "their reports cannot be read")
	return found, err
}

func (r *idleReport) leaveOut(nodes []string, cause string) {
	if len(nodes) > 0 {
		r.Notes = append(r.Notes, fmt.Sprintf("%d nodes are left out, because %s; the first: %.300s", len(nodes), cause, nodes[0]))
	}
}

func (r *idleReport) notes() []string { return r.Notes }

func (r *idleReport) writeCSV(out io.Writer) error {
	rows := [][]string{{"namespace", "name", "quota", "node", "cards", "idleSince", "idleSeconds"}}
	for _, p := range r.Pods {
		rows = append(rows, []string{
			p.Namespace, p.Name, p.Quota, p.Node, strconv.FormatFloat(p.Cards, 'f', -1, 64), p.Since.Format(time.RFC3339), strconv.FormatInt(p.IdleSeconds, 10),
		})
	}
	return cli.WriteCSV(out, rows)
}

func (r *idleReport) writeTable(out io.Writer) error {
	if len(r.Pods) == 0 {
		_, err := fmt.Fprintf(out, "No pod's cards are known to have been idle for %s.\n", duration.HumanDuration(r.least))
		return err
	}
	table, cards := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0), 0.0
	fmt.Fprintln(table, "NAMESPACE\tPOD\tQUOTA\tNODE\tCARDS\tIDLE")
	for _, p := range r.Pods {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%g\t%s\n", p.Namespace, p.Name, guest.PlainText(p.Quota, len(p.Quota)), p.Node, p.Cards,
			duration.HumanDuration(time.Duration(p.IdleSeconds)*time.Second))
		cards += p.Cards
	}
	fmt.Fprintf(table, "\n%.6g cards in all have done no work for %s or more.\n", cards, duration.HumanDuration(r.least))
	return table.Flush()
}
