package scheduler

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// A churn changes a cluster's pods, quotas and nodes at random. It picks among few names, so that they come back,
// and so that parents go missing and form cycles.
type churn struct {
	*rig
	random *rand.Rand
	made   int
	nodes  []string
}

func (c *churn) quotaName() string { return fmt.Sprint("q", c.random.IntN(6)) }

// tolerate allows for evictions, and for names that were picked blindly.
func (c *churn) tolerate(err error) {
	c.t.Helper()
	if !apierrors.IsNotFound(err) {
		require.NoError(c.t, err)
	}
}

func (c *churn) step() {
	c.made++
	switch n := c.random.IntN(20); {
	case n < 8:
		wants := []Want{GPU(1, 0, -1), GPU(2, 0, -1), GPU(1, 4096, 0), GPU(1, 8192, 30).CPU(8000), Want{}.CPU(40_000)}
		pod := PodOfQuota(c.quotaName(), fmt.Sprint("p", c.made), wants[c.random.IntN(len(wants))])
		pod.Spec.Priority = new(c.random.Int32N(3))
		pod.Labels[elasticquota.PreemptibleLabel] = fmt.Sprint(c.random.IntN(8) > 0)
		c.create(pod)
	case n < 13:
		c.changePod()
	case n < 18:
		c.changeQuota()
	case n < 19 || len(c.nodes) < 2:
		c.nodes = append(c.nodes, fmt.Sprint("n", c.made))
		c.addNode(Node(c.nodes[len(c.nodes)-1], []string{"T4", "A100"}[c.random.IntN(2)], 2))
	default:
		require.NoError(c.t, c.client.CoreV1().Nodes().Delete(c.t.Context(), c.nodes[0], metav1.DeleteOptions{}))
		c.nodes = c.nodes[1:]
	}
}

func (c *churn) changePod() {
	pick, how, names := c.random.Int(), c.random.IntN(3), c.names()
	relabel := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%q}}}`, elasticquota.NameLabel, c.quotaName())
	if len(names) == 0 {
		return
	}
	var err error
	switch name := names[pick%len(names)]; how {
	case 0:
		_, err = c.pods.Patch(c.t.Context(), name, types.MergePatchType, relabel, metav1.PatchOptions{})
	case 1:
		_, err = c.pods.Patch(c.t.Context(), name, types.MergePatchType, []byte(`{"status":{"phase":"Failed"}}`), metav1.PatchOptions{}, "status")
	default:
		err = c.pods.Delete(c.t.Context(), name, metav1.DeleteOptions{})
	}
	c.tolerate(err)
}

func (c *churn) changeQuota() {
	least := c.random.IntN(3)
	q := ElasticQuota(c.quotaName(), fmt.Sprintf("%s=%dk", milli, least), fmt.Sprintf("%s=%dk cpu=%d", milli, least+c.random.IntN(5), 50*c.random.IntN(4)),
		"parent="+[]string{"", "", c.quotaName()}[c.random.IntN(3)], fmt.Sprint("allow-lent-resource=", c.random.IntN(5) > 0))
	quotas, how := c.client.Dynamic().Resource(elasticquota.Resource).Namespace(q.Namespace), c.random.IntN(4)
	if how == 0 {
		patch, err := json.Marshal(q)
		require.NoError(c.t, err)
		_, err = quotas.Patch(c.t.Context(), q.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		c.tolerate(err)
		return
	}
	if c.tolerate(quotas.Delete(c.t.Context(), q.Name, metav1.DeleteOptions{})); how > 1 {
		c.createCustom(elasticquota.Resource, q)
	}
}

// fault has the module report a resource whose name the host refuses.
func (c *churn) fault() {
	pod := Pod("poison", Want{"bell\a": "1"})
	pod.Spec.SchedulerName = "other"
	c.create(pod)
	c.eventually("a fault", func() bool {
		_, err := c.core.Quotas.Summaries("", false)
		return err != nil
	})
	c.remove(pod.Name)
}

// figures leaves out what counts a scheduler's own history.
func (r *rig) figures(t require.TestingT) string {
	summaries, err := r.core.Quotas.Summaries("", true)
	require.NoError(t, err)
	for _, summary := range summaries {
		summary.RuntimeVersion = 0
	}
	text, err := json.Marshal(summaries)
	require.NoError(t, err)
	return string(text)
}

func TestTheQuotasFiguresEqualThoseOfAFreshScheduler(t *testing.T) {
	c := &churn{rig: newRig(t, Node("lasting", "T4", 4)).withQuotas(cards("q0", 2, 6), cards("q1", 2, 6)), random: rand.New(rand.NewPCG(4, 4))}
	c.configYAML = "podMaxBackoffSeconds: 1"
	c.start()
	placed, waiting := 0, 0
	for batch := range 6 {
		for step := range 40 {
			if c.step(); step == 20 && batch%2 == 1 {
				c.fault()
			}
			// Changes are to meet pods in every phase of an attempt.
			time.Sleep(time.Duration(c.random.IntN(3)) * time.Millisecond)
		}
		// It serves none of these pods, and so only counts.
		fresh := &rig{t: t, client: c.client, options: c.options}
		fresh.options.Name, fresh.options.NoQuotaStatus = "fresh", true
		fresh.start()
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			for _, pod := range c.list() {
				switch node := pod.Spec.NodeName; {
				case pod.Status.Phase == corev1.PodFailed || node != "" && node != "lasting" && !slices.Contains(c.nodes, node):
					c.tolerate(c.pods.Delete(c.t.Context(), pod.Name, metav1.DeleteOptions{}))
				case node == "":
					report := &explanation.Report{}
					require.NoError(t, c.explain(c.t.Context(), &pod, report))
					require.NotEqual(t, explanation.Fits, report.State, "%s was not woken: %s", pod.Name, message(&pod))
				}
			}
			require.JSONEq(t, fresh.figures(t), c.figures(t))
		}, patience, 20*time.Millisecond, "batch %d", batch)
		fresh.stop()
		for _, pod := range c.list() {
			if pod.Spec.NodeName == "" {
				waiting++
			} else {
				placed++
			}
		}
	}
	require.Greater(t, min(placed, waiting), 10, "the seed tests too little")
}
