//go:build linux

package node

import (
	"fmt"
	"math/big"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// look prints all that a container can tell about its cards.
const look = `env; for f in /dev/kfd /dev/dri/renderD* /dev/nvidia[0-9]*; do test -c $f && echo file=$f; done; cat /etc/vdev/docker/vdev0.conf /etc/ld.so.preload 2>/dev/null; true`

// A sight is the output of look, with the values of each key.
type sight map[string][]string

var keyAndValue = regexp.MustCompile(`(?m)^(\w+)(?:=|: )(.*)$`)

func parseSight(text string) sight {
	s := sight{"text": {text}}
	for _, match := range keyAndValue.FindAllStringSubmatch(text, -1) {
		s[match[1]] = append(s[match[1]], match[2])
	}
	return s
}

func (s sight) get(key string) string { return strings.Join(s[key], " ") }

// A family is one vendor's fake cards.
type family struct {
	vendor hal.Vendor
	card   string
	want   func(cards, memoryMiB, cores int64) Want
	// check compares a sight with the card and the limits, and returns the compute units that it shows.
	check func(t *testing.T, s sight, card hami.Card, memoryMiB, percent int64) *big.Int
}

var families = []family{
	{hal.DCU, "K100", DCU, func(t *testing.T, s sight, card hami.Card, memoryMiB, percent int64) *big.Int {
		require.Equal(t, fmt.Sprint("/dev/kfd /dev/dri/renderD", 128+card.Index), s.get("file"))
		require.Equal(t, fmt.Sprintf("0000:%02x:00.0", card.Index+1), s.get("PciBusId"))
		require.Equal(t, fmt.Sprint(memoryMiB, " MiB"), s.get("mem"))
		require.Len(t, s["cu_mask"], 2)
		units, valid := new(big.Int).SetString(s["cu_mask"][1]+strings.TrimPrefix(s["cu_mask"][0], "0x"), 0)
		require.True(t, valid)
		require.Equal(t, fmt.Sprint(percent*120/100), s.get("cu_count"))
		require.Equal(t, int(percent*120/100), strings.Count(units.Text(2), "1"))
		return units
	}},
	{hal.AMD, "MI210", AMD, func(t *testing.T, s sight, card hami.Card, memoryMiB, percent int64) *big.Int {
		require.Equal(t, fmt.Sprint("/dev/kfd /dev/dri/renderD", 128+card.Index), s.get("file"))
		require.Equal(t, fmt.Sprint(memoryMiB, "m"), s.get("HIP_DEVICE_MEMORY_LIMIT"))
		units := new(big.Int)
		for item := range strings.SplitSeq(strings.TrimPrefix(s.get("HSA_CU_MASK"), "0:"), ",") {
			ends := strings.Split(item, "-")
			for unit := number(t, ends[0]); unit <= number(t, ends[len(ends)-1]); unit++ {
				units.SetBit(units, unit, 1)
			}
		}
		require.Equal(t, int(percent*104/100), strings.Count(units.Text(2), "1"))
		return units
	}},
	{hal.NVIDIA, "A100", GPU, func(t *testing.T, s sight, card hami.Card, memoryMiB, percent int64) *big.Int {
		require.Equal(t, card.ID, s.get("NVIDIA_VISIBLE_DEVICES"))
		require.Equal(t, fmt.Sprint("/dev/nvidia", card.Index), s.get("file"))
		require.Equal(t, fmt.Sprint(memoryMiB, "m"), s.get("CUDA_DEVICE_MEMORY_LIMIT_0"))
		require.Equal(t, fmt.Sprint(percent), s.get("CUDA_DEVICE_SM_LIMIT"))
		require.Contains(t, s.get("text"), library+"\n", "the library is preloaded")
		return new(big.Int)
	}},
}

// library stands for HAMi's. BusyBox is linked statically, and so never loads it.
const library = "/var/lib/inlay/vgpu/libvgpu.so"

func number(t *testing.T, text string) int {
	n, err := strconv.Atoi(text)
	require.NoError(t, err)
	return n
}

func (f family) names() *hami.Vendor { return hami.DefaultVendors().Find(string(f.vendor)) }

func (f family) cards(t testing.TB, n *rig) []hami.Card {
	cards, _ := hami.DecodeCards(n.node(t).Annotations[f.names().RegisterKey]) // There are none before the agent starts.
	return cards
}

// verify looks into every container that runs or has run. It must see the card that the scheduler chose, the limits in
// its own spec, and compute units that no other running container has.
func (f family) verify(t *testing.T, n *rig, pods []corev1.Pod) {
	cards, taken, v := f.cards(t, n), map[string]*big.Int{}, f.names()
	for _, pod := range pods {
		rows := strings.Split(pod.Annotations[v.AllocatedKey], ";")
		for row := range hami.Rows(&pod) {
			container := hami.ContainerAt(&pod, row)
			running := statusOf(&pod, container.Name).State.Running != nil
			var s sight
			if running {
				s = parseSight(n.exec(t, &pod, container.Name, look))
			} else {
				s = parseSight(readLog(t, &pod, container.Name))
			}
			memory, percent := container.Resources.Limits[v.Memory], container.Resources.Limits[v.Cores]
			if memory.IsZero() {
				require.Equal(t, "void", s.get("file")+s.get("NVIDIA_VISIBLE_DEVICES"), "%s/%s asked for no card", pod.Name, container.Name)
				continue
			}
			id, _, _ := strings.Cut(rows[row], ",")
			i := slices.IndexFunc(cards, func(c hami.Card) bool { return c.ID == id })
			require.GreaterOrEqual(t, i, 0, "%s/%s has card %q", pod.Name, container.Name, id)
			units := f.check(t, s, cards[i], memory.Value(), percent.Value())
			if taken[id] == nil {
				taken[id] = new(big.Int)
			}
			if running {
				require.Zero(t, new(big.Int).And(taken[id], units).Sign(), "%s/%s shares compute units", pod.Name, container.Name)
				taken[id].Or(taken[id], units)
			}
		}
	}
}

var logPrefix = regexp.MustCompile(`(?m)^\S+ stdout F `)

func readLog(t *testing.T, pod *corev1.Pod, container string) string {
	// A kubelet that is killed while it starts a container makes another.
	name := fmt.Sprint(statusOf(pod, container).RestartCount, ".log")
	text, err := os.ReadFile(filepath.Join("/var/log/pods", fmt.Sprint(pod.Namespace, "_", pod.Name, "_", pod.UID), container, name))
	require.NoError(t, err)
	return logPrefix.ReplaceAllString(string(text), "")
}
