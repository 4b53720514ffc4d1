package browser

import (
	"errors"
	"fmt"
	"image/color"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/apis/elasticquota"
	"github.com/inlay-scheduler/inlay/internal/apis/explanation"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

const (
	milli = " inlay.dev/gpu-milli"
	taken = "No node has 8 idle H100 cards; wait for pods to end, or give it a higher priority."
	raw   = "0/90 nodes are available: 60 node(s) with [8/8 CardInsufficientMemory], 30 node(s) with [8/8 CardTypeMismatch]."
)

var full, darkPaper = color.RGBA{0x0a, 0x3d, 0x7a, 0xff}, color.RGBA{0x1a, 0x21, 0x2a, 0xff}

func aws(i int) string { return fmt.Sprintf("ip-10-0-1-%d.us-west-2.compute.internal", 100+i) }

// ninetyNodes has 60 nodes of H100s, each with one card for team train, and 29 of A100s and one of both. Node 88 is tainted.
func ninetyNodes() world {
	w := world{
		quotas: []*elasticquota.ElasticQuota{
			ElasticQuota("research", milli+"=56k", milli+"=6500k", "is-parent=true"),
			ElasticQuota("train", milli+"=48k"+milli+".H100=32k", milli+"=200k"+milli+".H100=100k nvidia.com/gpumem=8192000", "parent=research",
				`runtime: {"inlay.dev/gpu-milli": "76k"}`),
		},
		hours: map[string][]int64{"train": {300, 1200, 900, 0, 400, 1300, 1250, 800}},
		queue: []explanation.Waiter{
			{Namespace: "default", Name: "big", Position: 1, Members: []string{"big-0", "big-1"}, RoomKept: true, KeptOn: []string{aws(0), aws(1)},
				ExpectedStart: new(metav1.NewTime(time.Now().Add(5*time.Hour + 50*time.Minute))), PolicyReason: "it has waited longest"},
			{Namespace: "default", Name: "a-notebook", Position: 2},
		},
		report: explanation.Report{
			State: explanation.Waiting, Summary: taken, Nodes: 90, Notes: []string{"it is number 1 of 2 in line"},
			Quota:    &explanation.Quota{Name: "train", Max: Amounts(milli + "=1304k"), Used: Amounts(milli + "=1100k")},
			Refusals: []explanation.Refusal{{By: "plugin device", Reason: "8/8 CardInsufficientMemory", Meaning: "its cards are taken", Nodes: 90, Example: aws(0)}},
			Nearest:  &explanation.Miss{Node: aws(0), Lacks: []string{"card 0 is taken"}},
		},
	}
	for i := range 90 {
		n := node(aws(i), i != 87, [][]string{{"NVIDIA H100"}, {"NVIDIA A100"}, {"NVIDIA H100", "NVIDIA A100"}}[i/60+i/89]...)
		if i == 88 {
			n.Spec.Taints = []corev1.Taint{{Key: "reserved", Effect: corev1.TaintEffectNoSchedule}}
		}
		w.core = append(w.core, n)
		if i < 60 {
			w.core = append(w.core, placed("train", fmt.Sprintf("worker-%02d", i), aws(i), i%8, cardMiB))
		}
	}
	w.core = append(w.core, placed("", "serve", aws(70), 2, 20<<10), refused("", "a-notebook", GPU(1, 8192, 0), "0/90 nodes are available: 90 Insufficient cpu."),
		refused("train", "big-0", GPU(8, 0, -1), explanation.WithSummary(raw, taken)), refused("train", "big-1", GPU(8, 0, -1), explanation.WithSummary(raw, taken)))
	return w
}

func TestAnOperatorsFirstQuestions(t *testing.T) {
	browser := chromium(t)
	s := serve(t, ninetyNodes().dashboard(t))
	b := visit(t, browser, s.URL, desktop)

	b.shows("#totals", "8.4%|of cards allocated|90|nodes|720|cards|643|idle|8|idle but tainted|8|take no new pods|61|pods running|3|pods waiting")
	b.shows("#models tbody", "NVIDIA A100|0%|0.3 of 236|219| + 8 tainted|8|20 of 18,880 GiB|30|NVIDIA H100|12%|60 of 484|424|0|4,800 of 38,720 GiB|61")
	b.shows(`#map [data-key="`+aws(89)+`"]`, "ip-10-0-1-189|ip-10-0-1-189")
	b.shows("#queue tbody", "1|default/big|a group, 2 pods|8 cards each|train|3 h|"+taken+"|"+raw+"|The queue policy says: it has waited longest.|"+
		"Room is expected in 5 h. |Room is kept on |"+aws(0)+"|, |"+aws(1)+"|.|"+
		"2|default/a-notebook|8 GiB of 1 card|koordinator-default-quota|3 h|No node takes it: Insufficient cpu.|0/90 nodes are available: 90 Insufficient cpu.")
	b.shows("#teams tbody", "research|cards|60|56|4|6500|2|6,150|train|cards|60|48|12|76|200|2|6,150|H100 cards|60|32|28|100|"+
		"NVIDIA card memory|4800 GiB|0 GiB|4800 GiB|8000 GiB|koordinator-default-quota|pods in no other quota|cards|0.25|none|1|0")
	b.look("desktop")

	b.click("#queue summary")
	b.click(`#queue [data-opens="pod"]`)
	b.shows(`#panel [data-key="answer"]`, taken+"|It is number 1 of 2 in line|Quota train has room for it.|Resource|Min|Max|Runtime|Used|Demand|"+
		"inlay.dev/gpu-milli|0 cards|1304 cards|0 cards|1100 cards|0 cards|90 of 90 nodes refused it.|Nodes|Because|For example|"+
		"90|its cards are taken|plugin device: 8/8 CardInsufficientMemory|"+aws(0)+"|The nearest miss is |"+aws(0)+"|:|card 0 is taken")
	require.Equal(t, 1, b.count("#queue details[open]"), "an update has folded the details in")
	b.click(`#panel [data-key="quota"] summary`)
	b.click(`#panel [data-key="refusals"] summary`)
	b.use(screen{width: 1280, height: 1400, dark: true})
	require.Greater(t, b.look("dark")[darkPaper], 1280*1400/2)
	b.use(desktop)

	b.click(`#panel .outlook [data-opens="node"]`)
	b.shows("#panel-body > p", "Room here is kept for |default/big-0|.")
	eval[bool](b, "(history.back(), true)")
	b.shows("#panel-title", "Pod default/big-0")
	eval[bool](b, "(history.back(), true)")
	b.until("!panel.open")

	b.find("serve")
	b.shows("#running tbody", "default/serve|"+aws(70)+"|0.25 cards of NVIDIA A100, 20 GiB")
	b.shows("#map", "NVIDIA A100 · 1 of 30 nodes|ip-10-0-1-170")
	b.shows("#queue", "No waiting pods match “serve”.")

	s.Lock()
	b.shows("#status", "Out of date")
	s.Unlock()
	b.shows("#status", "Live")
	s.Close()
	b.shows("#status", "Out of date")
	require.Regexp(t, `^inlayctl does not answer, so this is the cluster as of [^a-z]+\. Check that it still runs; the page keeps trying\.$`, b.text("#problems"))
}

func TestOnAPhone(t *testing.T) {
	browser := chromium(t)
	b := visit(t, browser, serve(t, ninetyNodes().dashboard(t)).URL, phone)
	b.until(`document.querySelector("#teams .history") && document.querySelector("#queue .outlook")`)
	require.Empty(t, b.cutOff(phone.width))
	b.look("phone")
	for _, part := range []string{"queue", "teams"} {
		b.click(`[data-jumps="` + part + `-title"]`)
		b.look("phone-" + part)
	}

	b.touch(`#queue [data-opens="pod"]`, 0)
	b.until(`document.querySelector("#panel ul")`)
	eval[bool](b, `(document.querySelectorAll("details").forEach((fold) => fold.open = true), true)`)
	require.Empty(t, b.cutOff(phone.width))
	b.look("phone-pod")
	b.press("Escape")

	tile := `#map [data-key="` + aws(3) + `"]`
	b.touch(tile, 0)
	b.shows("#panel tbody tr:nth-child(4)", "3: NVIDIA H100|c3|100%|80 of 80 GiB|0%|1 of 10|default/worker-03")
	require.Empty(t, b.cutOff(phone.width))
	b.look("phone-node")
	b.touch("#close", 0)
	b.until("!panel.open")

	b.centre(tile)
	before := eval[float64](b, "scrollY")
	b.touch(tile, 200)
	b.until(fmt.Sprint("scrollY > ", before+100))
	require.False(t, eval[bool](b, "panel.open"), "a swipe has picked a node")
}

func TestTheDashboardOf5000Nodes(t *testing.T) {
	browser := chromium(t)
	var w world
	for i := range 5000 {
		name, late := fmt.Sprintf("node-%04d", i), fmt.Sprintf("late-%04d", i)
		w.core = append(w.core, node(name, i%500 != 499, "A100"), placed(fmt.Sprint("q", i%1000), "whole-"+name, name, i%8, cardMiB),
			placed("", "half-"+name, name, (i+1)%8, cardMiB/2), refused("", late, GPU(1, 0, -1), fmt.Sprint("reason ", i%7)))
		if i < 2000 {
			w.queue = append(w.queue, explanation.Waiter{Namespace: "default", Name: late, Position: 2000 - i})
		}
	}
	for i := range 1000 {
		quota := ElasticQuota(fmt.Sprint("q", i), milli+"=100k", milli+"=1M", "is-parent=true")
		if i >= 10 {
			quota.Labels[elasticquota.ParentLabel] = fmt.Sprint("q", i/10)
		}
		w.quotas = append(w.quotas, quota)
	}
	d := w.dashboard(t)
	b := visit(t, browser, serve(t, d).URL, desktop)

	b.shows("#totals", "18.8%|of cards allocated|5,000|nodes|40,000|cards|29,940|idle|80|take no new pods|10,000|pods running|5,000|pods waiting")
	b.shows("#queue tbody tr:first-child", "1|default/late-1999|1 card|koordinator-default-quota|3 h|reason 4")
	require.Contains(t, b.text("#queue"), "Showing 100 of 5,000, from the front")
	require.Contains(t, b.text("#reasons"), "715|reason 0|715|reason 1|714|reason 2")
	require.Contains(t, b.text("#teams"), "Showing 101 of 1,001")
	require.Contains(t, b.text("#teams"), "|q1|cards|555|100|455|1000|")
	require.Less(t, b.count("td"), 2000)
	drawn := b.look("5000-nodes")
	require.GreaterOrEqual(t, drawn[full], 4990*9, "every full card is on the first screen")
	require.GreaterOrEqual(t, drawn[vermilion], 80*9)

	b.press("Tab", "Tab", "ArrowRight")
	require.Equal(t, "button node-0001: 2 in use, 6 idle", b.spoken())
	b.press("ArrowDown")
	require.NotEqual(t, "button node-0001: 2 in use, 6 idle", b.spoken())
	b.press("ArrowUp")
	require.Equal(t, "button node-0001: 2 in use, 6 idle", b.spoken())
	b.press("End")
	require.Equal(t, "button node-4999: 8 closed", b.spoken())
	b.press("ArrowLeft", "Enter")
	b.shows("#panel tbody tr:last-child", "7: A100|c7|50%|40 of 80 GiB|0%|1 of 10|default/half-node-4998")
	require.Equal(t, "button Close", b.spoken())
	b.press("Escape")
	// The page must find this change by itself, and leave the focus where it is.
	require.NoError(t, d.Client.CoreV1().Pods(metav1.NamespaceDefault).Delete(t.Context(), "half-node-4998", metav1.DeleteOptions{}))
	b.until(`document.activeElement.ariaLabel === "node-4998: 1 in use, 7 idle"`)
	b.press("Tab")
	require.Equal(t, "DisclosureTriangle The 5 commonest of 7 reasons", b.spoken())

	b.use(phone)
	require.Empty(t, b.cutOff(phone.width))
	b.find("-4321")
	b.shows("#map", "A100 · 1 of 5,000 nodes|node-4321")
	b.shows("#queue .link", "default/late-4321")
}

func TestHostileTextStaysTextOnTheDashboard(t *testing.T) {
	browser := chromium(t)
	pod := placed("", hostile, "n", 0, 500)
	decision := explanation.Decision{
		Version: 1, Plugins: []explanation.Weighted{{Name: "decided" + hostile}}, Nodes: []explanation.Scores{{Node: "n", Scores: []float32{1}}},
	}
	pod.Annotations[explanation.DecisionKey] = decision.Annotation()[explanation.DecisionKey]
	plugin := &unstructured.Unstructured{}
	require.NoError(t, plugin.UnmarshalJSON(fmt.Appendf(nil,
		`{"apiVersion": "inlay.dev/v1alpha1", "kind": "Plugin", "metadata": {"name": "p"}, "status": {"state": "Failed", "lastError": %q}}`, hostile)))
	w := world{
		core:   []runtime.Object{node("n", true, hostile), Registered("garbled", hal.NVIDIA, "["+hostile), pod, refused("", "long", nil, strings.Repeat("é", 100_000))},
		quotas: []*elasticquota.ElasticQuota{ElasticQuota(hostile, "", "cpu=1", "parent=missing")}, custom: []runtime.Object{plugin},
		report: explanation.Report{Summary: hostile, Notes: []string{hostile}},
	}
	for _, name := range strings.Fields("a b c d") {
		w.core = append(w.core, refused("", name, GPU(1, 0, -1), hostile))
	}
	d := w.dashboard(t)
	d.Name, d.Plugins = hostile, []string{"given" + hostile}
	b := visit(t, browser, serve(t, d).URL+"/#pod=default/a", phone)

	b.shows(`#panel [data-key="answer"]`, hostile+"|"+hostile)
	eval[bool](b, `(location.hash = "node=n", true)`)
	b.until(`document.querySelector("#panel table")`)
	for _, part := range []string{"#cluster", "#models", "#map", "#panel", "#teams", "#reasons", "#queue", "#running"} {
		require.Contains(t, b.text(part), hostile, part)
	}
	require.Contains(t, b.text("#problems"), "Node garbled: annotation")
	require.Contains(t, b.text("#queue"), "|"+strings.Repeat("é", 200)+"…")
	b.shows("#plugins tbody", "p|"+hostile+"|Plugin p|Failed|given"+hostile+"|--plugin|decided"+hostile+"|pods' decisions|1")
	require.Equal(t, "Inlay", b.text("title"))
	require.Equal(t, 1, b.count("script"))
	require.Empty(t, b.cutOff(phone.width))
	b.look("hostile")
}

func TestCardsAreNotShownAsIdleWhenPodsCannotBeRead(t *testing.T) {
	browser := chromium(t)
	d := world{core: []runtime.Object{node("n", true, "A100"), placed("", "p", "n", 0, 500)}}.dashboard(t)
	d.Client.(*fake.Clientset).PrependReactor("list", "pods", func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, nil, errors.New("no role")
	})
	b := visit(t, browser, serve(t, d).URL+"/#node=n", desktop)

	b.shows("#problems", "Cannot read pods: no role")
	for _, part := range []string{"#totals", "#models", "#panel-body", "#queue", "#teams", "#running", "#plugins"} {
		b.shows(part, "Unknown until the pods can be read.")
	}
	require.Empty(t, b.text("#map"))
}
