package containerspec

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/hal/amd"
	"github.com/inlay-scheduler/inlay/hal/fake"
	"github.com/inlay-scheduler/inlay/host/agent/internal/grant"
	"github.com/inlay-scheduler/inlay/host/agent/internal/inventory"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/testing/hwtest"
	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

func inventoryOf(t *testing.T, backend hal.Backend) (cards inventory.Inventory) {
	defer backend.Close()
	devices, err := backend.Devices(t.Context())
	require.NoError(t, err)
	for _, device := range devices {
		vendor := hami.DefaultVendors().Find(string(device.Vendor))
		cards = append(cards, &inventory.Card{Device: device, From: vendor, Entry: vendor.Card(device, 0)})
	}
	return cards
}

func fakeCards(t *testing.T, name string) inventory.Inventory {
	card, err := hal.FindCard(name)
	require.NoError(t, err)
	return inventoryOf(t, fake.New(fake.Options{Card: card, Count: 2}))
}

// scheduled returns a card as the scheduler reads it from the agent's registration.
func scheduled(t *testing.T, card *inventory.Card) *abi.Card {
	node := &corev1.Node{}
	node.Annotations = map[string]string{
		hami.HandOverKey: string(hami.HandOverAgent), card.From.RegisterKey: card.From.EncodeCards([]hami.Card{card.Entry}),
	}
	entries, err := card.From.CardsOn(node)
	require.NoError(t, err)
	return card.From.Describe(entries[0])
}

func orderOf(pod int, memoryMiB int64, cores int32, held grant.Grants, cards ...*inventory.Card) Order {
	g := &grant.Grant{PodUID: types.UID(fmt.Sprintf("%036d", pod)), Container: "app"}
	for _, card := range cards {
		g.Parts = append(g.Parts, grant.Part{CardID: card.Entry.ID, MemoryMiB: memoryMiB, Cores: cores})
	}
	return Order{Grant: g, Cards: cards, Held: held, Known: held}
}

func TestAMDMasksAreNumberedInKFDsOrder(t *testing.T) {
	backend, err := amd.Open(t.Context(), amd.Options{SysfsRoot: hwtest.Capture(t, "mi210-xgmi").Root, Library: hal.NoLibrary})
	require.NoError(t, err)
	cards := inventoryOf(t, backend)
	order := orderOf(0, 0, 0, nil, cards...)
	var want []string
	// The capture's nodes 2 to 9 are on these buses.
	for position, bus := range strings.Fields("63 43 03 26 e3 c3 83 a3") {
		i := slices.IndexFunc(cards, func(c *inventory.Card) bool { return c.Address == "0000:"+bus+":00.0" })
		order.Grant.Parts[i].Cores = int32(11 + position)
		want = append(want, fmt.Sprintf("%d:0-%d", position, 10+position))
	}
	got := &Equipment{Envs: map[string]string{}}
	require.NoError(t, limitAMD(got, order))
	require.Equal(t, strings.Join(want, ";"), got.Envs["HSA_CU_MASK"])
}

func TestEveryShareThatTheSchedulerAcceptsGetsAUsableMask(t *testing.T) {
	for name, dies := range map[string]int{"MI300X": 8, "MI210": 1, "RDNA": 1, "Z100": 1, "K100": 1} {
		t.Run(name, func(t *testing.T) {
			card := fakeCards(t, strings.Replace(name, "RDNA", "MI210", 1))[0]
			if name == "RDNA" {
				card.Architecture = "gfx1100"
				card.Entry = card.From.Card(card.Device, 0)
			}
			h, random := &Host{HookDir: t.TempDir(), VDevDir: t.TempDir()}, rand.New(rand.NewPCG(1, 2))
			h.LimitDCUs(inventory.Inventory{card})
			var held grant.Grants
			served := 0
			for pod := range 400 {
				if len(held) > 0 && random.IntN(3) == 0 {
					i := random.IntN(len(held))
					if folder := held[i].VDCU; folder != "" {
						require.NoError(t, h.Remove(Folder{path: filepath.Join(h.vdcuDir(), folder)}))
					}
					held = slices.Delete(held, i, i+1)
				}
				view, taken := scheduled(t, card), grant.Units{}
				for _, g := range held {
					view.UsedSlots, view.UsedCores = view.UsedSlots+1, view.UsedCores+g.Parts[0].Cores
					taken = append(taken, g.Parts[0].Units...)
				}
				// The smallest shares, and those that just fill the card, are the hard ones.
				rest := min(99, 100*(view.Cores-view.UsedCores)/view.Cores)
				percent := []int32{random.Int32N(4), random.Int32N(40), rest}[random.IntN(3)]
				request := &abi.Request{Vendor: view.Vendor, Count: 1, MemoryMib: 1, CorePercent: percent}
				if request.Objection(view) != "" {
					continue
				}
				order := orderOf(pod, 1, request.CoresOn(view), held, card)
				_, err := h.Equip(order)
				require.NoError(t, err, "%d%% beside %v", percent, taken)
				perDie := make([]int, dies)
				for _, unit := range order.Grant.Parts[0].Units {
					require.NotContains(t, taken, unit)
					perDie[unit%dies]++ // As the kernel's mqd_symmetrically_map_cu_mask deals them out.
				}
				require.Positive(t, slices.Min(perDie), "%d%% has the units %v", percent, order.Grant.Parts[0].Units)
				require.Equal(t, slices.Min(perDie), slices.Max(perDie), "a die with fewer units holds the others up")
				held, served = append(held, order.Grant), served+1
			}
			require.Greater(t, served, 50)
		})
	}
}

func TestDCUSharesOf100PercentInAllAlwaysFit(t *testing.T) {
	for total := fewestUnits; total <= maskBits; total++ {
		// most[p] is the most units that the shares so far can have with p percent.
		var most [101]int
		for range sharesPerCard {
			for p := 100; p > 0; p-- {
				for last := 1; last <= p; last++ {
					most[p] = max(most[p], most[p-last]+unitsFor(int32(last), total))
				}
			}
		}
		require.Equal(t, total, most[100])
	}
	require.Equal(t, 1, unitsFor(1, 60))
}

func TestTheSchedulerAndTheNodeRefuseTheSameDCUShares(t *testing.T) {
	const all = 32768
	for name, spoil := range map[string]func(*inventory.Card){
		"a sound card":   func(*inventory.Card) {},
		"unknown units":  func(c *inventory.Card) { c.ComputeUnits = hal.Reading[int]{} },
		"too many units": func(c *inventory.Card) { c.ComputeUnits.Value = 129 },
		"no address":     func(c *inventory.Card) { c.Address = "" },
	} {
		for _, unenforced := range []bool{false, true} {
			for _, request := range []*abi.Request{
				{Count: 1, MemoryPercent: 100, CorePercent: 100}, {Count: 2, MemoryPercent: 100, CorePercent: 100},
				{Count: 1, MemoryMib: 100, CorePercent: 1}, {Count: 2, MemoryMib: 100, CorePercent: 50},
				{Count: 2, MemoryMib: 100, CorePercent: 100}, {Count: 2, MemoryMib: all, CorePercent: 50}, {Count: 1, MemoryMib: 100},
			} {
				h, cards := &Host{HookDir: t.TempDir(), VDevDir: t.TempDir(), Unenforced: unenforced}, fakeCards(t, "Z100")[:request.Count]
				spoil(cards[0])
				h.LimitDCUs(cards)
				view := scheduled(t, cards[0])
				request.Vendor = view.Vendor
				_, err := h.Equip(orderOf(0, request.MemoryOn(view), request.CoresOn(view), nil, cards...))
				require.Equal(t, err == nil, request.Objection(view) == "", "%s, unenforced %t, %+v: %v", name, unenforced, request, err)
			}
		}
	}
}

func TestUnitsThatHygonsToolsGaveAwayAreNotOffered(t *testing.T) {
	h, cards := &Host{HookDir: t.TempDir(), VDevDir: t.TempDir()}, fakeCards(t, "Z100")
	half := vdcu{address: cards[1].Address, mask: mask{1<<30 - 1}}
	require.NoError(t, os.WriteFile(h.hostCopy(0), []byte(half.file(1)), 0o600))
	h.LimitDCUs(cards)
	require.EqualValues(t, 100, cards[0].Entry.Cores)
	require.InDelta(t, 45, cards[1].Entry.Cores, 5)
	var held grant.Grants
	for pod, percent := range []int32{cards[1].Entry.Cores - 3, 1, 1, 1} {
		order := orderOf(pod, 1, percent, held, cards[1])
		_, err := h.Equip(order)
		require.NoError(t, err)
		held = append(held, order.Grant)
	}
}
