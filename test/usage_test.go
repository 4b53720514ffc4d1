package test

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
	"github.com/inlay-scheduler/inlay/internal/apis/usagerecord"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// usage returns card-seconds by name, and the notes.
func (s *sim) usage(args ...string) (seconds map[string]float64, notes string) {
	stdout, notes, err := inlayctl(s.t, append([]string{"usage", "--kubeconfig", s.kubeconfig, "--json", "--timeout=1m"}, args...)...)
	require.NoError(s.t, err, notes)
	var report struct {
		Rows []struct {
			Name      string
			CardHours float64
		}
	}
	require.NoError(s.t, json.Unmarshal([]byte(stdout), &report))
	require.NotNil(s.t, report.Rows)
	seconds = map[string]float64{}
	for _, row := range report.Rows {
		seconds[row.Name] = row.CardHours * 3600
	}
	return seconds, notes
}

func TestTheQueueAndTheUsage(t *testing.T) {
	s := startSim(t, "--profile", "empty", "--no-scheduler", "--no-manager")
	ctx, create := t.Context(), metav1.CreateOptions{}
	custom := dynamic.NewForConfigOrDie(s.config)
	records, today := usagerecord.Client{Interface: custom}, usagerecord.DayOf(time.Now())
	for name, age := range map[string]usagerecord.Day{"lately": 20, "expired": usagerecord.KeptDays + 1, "newer": usagerecord.KeptDays + 1} {
		row := usagerecord.Row{Account: usagerecord.Account{Quota: name}, CardMicroseconds: time.Hour.Microseconds()}
		require.NoError(t, records.Write(ctx, name, usagerecord.Spec{
			Day: today - age, Until: metav1.NewMicroTime((today - age + 1).Start()), Data: usagerecord.Encode([]usagerecord.Row{row}),
		}))
	}
	must(custom.Resource(usagerecord.Resource).Patch(ctx, "newer", "application/merge-patch+json",
		[]byte(`{"metadata":{"labels":{"inlay.dev/usage-version":"2"}},"spec":{"version":2}}`), metav1.PatchOptions{}))

	must(s.CoreV1().Nodes().Create(ctx, Node("only", "T4", 2), create))
	must(s.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "lab"}}, create))
	quota := toManifest(ElasticQuota("vision", "", "inlay.dev/gpu-milli=8000", `namespaces: ["lab"]`))
	must(custom.Resource(elasticquota.Resource).Namespace(quota.GetNamespace()).Create(ctx, quota, create))
	submit := func(namespace, name string, cards int64) {
		pod := Pod(name, GPU(cards, 0, -1))
		pod.Namespace = namespace
		s.eventually("pods can be made", func() bool {
			_, err := s.CoreV1().Pods(namespace).Create(ctx, pod, create)
			return err == nil
		})
	}
	_, stderr, err := inlayctl(t, "queue", "--kubeconfig", s.kubeconfig, "--timeout=300ms")
	require.Error(t, err)
	require.Contains(t, stderr, "no scheduler answered within 300ms")

	schedule := func(args ...string) *exec.Cmd {
		return background(t, "inlay", append([]string{"scheduler", "--queue-policy=greedy", "--kubeconfig", s.kubeconfig, "--secure-port=0", "--metrics-bind-address="}, args...)...)
	}
	listener := must(new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0"))
	require.NoError(t, listener.Close())
	first := schedule("--leader-elect=false", "--metrics-insecure", "--metrics-bind-address="+listener.Addr().String())
	submit("lab", "holder", 2)
	s.eventually("the holder runs", func() bool { return len(s.pods("lab", "", running)) == 1 })
	var bound time.Time
	for _, condition := range s.pods("lab", "", running)[0].Status.Conditions {
		if condition.Type == corev1.PodScheduled {
			bound = condition.LastTransitionTime.Time
		}
	}
	runs := time.Now()
	// The holder has had its two cards from between bound and runs, up to some time after then.
	heldUntil := func(then time.Time, args ...string) (notes string) {
		t.Helper()
		seconds, notes := s.usage(args...)
		require.Len(t, seconds, 1)
		require.GreaterOrEqual(t, seconds["vision"]+0.01, 2*then.Sub(runs).Seconds())
		require.LessOrEqual(t, seconds["vision"], 2*time.Since(bound).Seconds())
		return notes
	}

	submit("lab", "older", 1)
	time.Sleep(1100 * time.Millisecond) // Ages are in seconds.
	submit("default", "younger", 1)
	queue := func(kubeconfig string, args ...string) (places []string, stderr string) {
		stdout, stderr, err := inlayctl(t, append([]string{"queue", "--kubeconfig", kubeconfig, "--json"}, args...)...)
		if err != nil {
			return nil, stderr
		}
		var q explanation.Queue
		require.NoError(t, json.Unmarshal([]byte(stdout), &q))
		for _, w := range q.Workloads {
			require.NotEmpty(t, w.Reason)
			if w.Name == "older" {
				require.Equal(t, []int64{1, 1000}, []int64{int64(w.Pods), w.GPUMilli})
				require.Equal(t, "vision", w.Quota)
				require.Positive(t, w.WaitedSeconds)
			}
			places = append(places, fmt.Sprintf("%d %s/%s", w.Position, w.Namespace, w.Name))
		}
		return places, stderr
	}
	var line []string
	s.eventually("both wait", func() bool {
		line, _ = queue(s.kubeconfig)
		return len(line) == 2
	})
	require.Equal(t, []string{"1 lab/older", "2 default/younger"}, line)
	line, _ = queue(s.kubeconfig, "-n", "lab")
	require.Equal(t, []string{"1 lab/older"}, line)

	_, tenant := s.account("tenant", rbacv1.PolicyRule{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"*"}})
	_, getter := s.account("getter", rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"get"}})
	s.eventually("the tenant's rights", func() bool {
		line, stderr = queue(tenant)
		return line != nil
	})
	require.Equal(t, []string{"2 default/younger"}, line)
	require.Contains(t, stderr, "this is namespace default")
	for kubeconfig, namespace := range map[string]string{tenant: "lab", getter: "default"} {
		_, stderr = queue(kubeconfig, "-n", namespace)
		require.Contains(t, stderr, "only those who may list a namespace's pods")
	}
	asTenant := usagerecord.Client{Interface: dynamic.NewForConfigOrDie(must(clientcmd.BuildConfigFromFlags("", tenant)))}
	require.True(t, apierrors.IsForbidden(asTenant.Write(ctx, "own", usagerecord.Spec{})))
	_, stderr, err = inlayctl(t, "usage", "--kubeconfig", tenant)
	require.Error(t, err)
	require.Contains(t, stderr, `cannot list resource "usagerecords"`)

	require.Empty(t, heldUntil(time.Now()))
	for by, name := range map[string]string{"namespace": "lab", "model": "T4"} {
		stdout, _, err := inlayctl(t, "usage", "--kubeconfig", s.kubeconfig, "--by", by, "--csv")
		require.NoError(t, err)
		require.Regexp(t, "^name,cardHours\n[^,]*"+name+`,0\.\d{6}`+"\n$", stdout)
	}
	metrics, err := http.DefaultClient.Do(must(http.NewRequestWithContext(ctx, http.MethodGet, "http://"+listener.Addr().String()+"/metrics", nil)))
	require.NoError(t, err)
	defer metrics.Body.Close()
	require.Regexp(t, `\ninlay_usage_card_seconds_total\{model="[^"]*T4",namespace="lab",quota="vision"\} [1-9]`, string(must(io.ReadAll(metrics.Body))))
	past, notes := s.usage("--since", "500d", "--before", "2d")
	require.Equal(t, map[string]float64{"lately": 3600}, past)
	require.Contains(t, notes, "UsageRecord newer is left out: it has version 2")

	require.NoError(t, first.Process.Kill())
	require.Error(t, first.Wait())
	time.Sleep(2 * time.Second)
	second := schedule()
	require.Empty(t, heldUntil(time.Now()), "the time without a scheduler counts")

	time.Sleep(time.Second)
	stopped := time.Now()
	require.NoError(t, second.Process.Signal(os.Interrupt))
	require.NoError(t, second.Wait())
	require.True(t, strings.HasPrefix(heldUntil(stopped, "--timeout=200ms"), "Note: these are the figures that were last saved"))
}
