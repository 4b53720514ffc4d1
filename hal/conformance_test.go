package hal_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/hal"
)

// conform runs a test on every backend, in every way that it can get its facts.
func conform(t *testing.T, cards int, test func(*testing.T, *rig)) {
	t.Run("fake", func(t *testing.T) { test(t, fakeRig(t, cards)) })
	t.Run("nvidia", func(t *testing.T) { test(t, nvidiaRig(t, cards)) })
	t.Run("amd sysfs", func(t *testing.T) { test(t, sysfsRig(t, "amd", "MI300X", cards)) })
	t.Run("dcu sysfs", func(t *testing.T) { test(t, sysfsRig(t, "dcu", "K100_AI", cards)) })
	for _, release := range []int{2405, 2406, 2407, 2503, 2603, 2605, 2701} {
		t.Run(fmt.Sprint("amd ", release), func(t *testing.T) { test(t, amdRig(t, release, cards)) })
	}
	// The stand-in aborts if it is asked for a struct of 23.4, 24.8 or 28.0, which are unknown.
	for _, release := range []int{2304, 2408, 2600, 2800} {
		t.Run(fmt.Sprint("amd sysfs and ", release), func(t *testing.T) { test(t, sysfsRig(t, "amd", "MI300X", cards).withAMD(release, cards)) })
	}
	for _, release := range []int{208, 706} {
		t.Run(fmt.Sprint("dcu ", release), func(t *testing.T) { test(t, dcuRig(t, release, cards)) })
	}
}

func TestDevicesAreDescribedAndKeepTheirIDs(t *testing.T) {
	conform(t, 8, func(t *testing.T, r *rig) {
		s := r.open()
		require.Equal(t, r.Backend, s.Name())
		devices := s.devices()
		require.Equal(t, "++++++++", health(devices))
		link := hal.XGMI
		if r.card.Vendor == hal.NVIDIA {
			link = hal.NVLink
		}
		for i, d := range devices {
			require.Regexp(t, `^[A-Za-z0-9-]+$`, d.ID)
			require.Regexp(t, `^0000:[0-9a-f]{2}:00\.0$`, d.Address)
			require.Equal(t, r.card.Vendor, d.Vendor)
			require.Equal(t, r.card.Model, d.Model)
			require.Equal(t, i, d.Index)
			require.Equal(t, hal.Known(r.card.Product), d.Product)
			require.Equal(t, hal.Known(r.card.Memory), d.Memory)
			require.Equal(t, !r.noUnits, d.ComputeUnits.Known)
			require.Equal(t, hal.Known(r.card.ComputeUnits), d.ComputeUnits.Or(hal.Known(r.card.ComputeUnits)))
			require.Equal(t, hal.Known(i/4), d.NUMA)
			want := map[string]hal.Link{}
			for _, peer := range slices.Delete(ids(devices), i, i+1) {
				want[peer] = link
			}
			require.Len(t, want, 7)
			require.Equal(t, want, d.Links)
		}
		require.NoError(t, s.Close())
		require.Equal(t, devices, r.open().devices())
	})
}

func TestUsageIsInHALsUnitsAndZeroIsKnown(t *testing.T) {
	conform(t, 2, func(t *testing.T, r *rig) {
		s := r.open()
		r.load(1)
		require.Equal(t, hal.Usage{
			Memory: hal.Known[hal.MiB](0), Utilization: hal.Known[hal.Percent](0), Temperature: hal.Known[hal.Celsius](35),
			Power: hal.Known[hal.Watts](50), UncorrectedErrors: hal.Known[uint64](0), Processes: hal.Known[[]hal.Process](nil),
		}, s.usage(0))
		processes := []hal.Process{{PID: 100, Memory: hal.Known[hal.MiB](2048)}, {PID: 200, Memory: hal.Known[hal.MiB](1024)}}
		if r.Backend == "nvidia" {
			processes[0].Utilization, processes[1].Utilization = hal.Known[hal.Percent](70), hal.Known[hal.Percent](0)
		}
		require.Equal(t, hal.Usage{
			Memory: hal.Known[hal.MiB](3072), Utilization: hal.Known[hal.Percent](70), Temperature: hal.Known[hal.Celsius](61),
			Power: hal.Known[hal.Watts](250), UncorrectedErrors: hal.Known[uint64](0), Processes: hal.Known(processes),
		}, s.usage(1))
	})
}

func TestAFailedCardStaysListedAndRecovers(t *testing.T) {
	conform(t, 3, func(t *testing.T, r *rig) {
		s := r.open()
		before := s.devices()
		for _, fault := range []string{"lost", "ecc"} {
			heal := r.fail(1, fault)
			devices := s.devices()
			require.Equal(t, "+-+", health(devices), fault)
			usage := s.usages()
			if fault == "ecc" {
				require.Equal(t, "uncorrected memory errors: 1", devices[1].Fault)
				require.Equal(t, hal.Known[uint64](1), usage[devices[1].ID].UncorrectedErrors)
			} else {
				require.NotEmpty(t, devices[1].Fault)
				require.NotContains(t, usage, devices[1].ID)
			}
			require.True(t, usage[devices[2].ID].Memory.Known)
			devices[1].Healthy, devices[1].Fault = true, ""
			require.Equal(t, before, devices, fault)
			heal()
			require.Equal(t, before, s.devices(), fault)
		}
	})
}

func TestAHungCallMarksItsCardAndFreezesNothing(t *testing.T) {
	conform(t, 3, func(t *testing.T, r *rig) {
		r.Timeout = impatience
		s := r.open()
		before := s.await("+++")
		heal := r.fail(1, "hang")
		devices := s.await("+-+")
		require.Equal(t, ids(before), ids(devices))
		require.Equal(t, "the driver has not answered within 200ms", devices[1].Fault)
		for range 20 {
			require.NotContains(t, s.usages(), devices[1].ID)
			require.False(t, s.devices()[1].Healthy)
		}
		if r.lib != nil && r.Backend != "nvidia" {
			require.False(t, r.lib.Overlapped(), "a second call joined the one that hangs")
		}
		heal()
		require.Equal(t, ids(before), ids(s.await("+++")))

		r.fail(0, "hang")
		s.await("-++")
		require.NoError(t, s.Close())
	})
}

func TestACallerCanGiveUpOnAHungCall(t *testing.T) {
	conform(t, 2, func(t *testing.T, r *rig) {
		r.Timeout = time.Hour
		s := r.open()
		heal := r.fail(1, "hang")
		defer heal()
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		_, err := s.Devices(ctx)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		heal()
		require.Equal(t, "++", health(s.devices()))
	})
}

func TestRepartitioningIsPickedUp(t *testing.T) {
	conform(t, 3, func(t *testing.T, r *rig) {
		s := r.open()
		before := ids(s.devices())
		if r.split == nil {
			require.Zero(t, s.devices()[1].Partition)
			return
		}
		r.split(1)
		devices := s.devices()
		require.Equal(t, "++++", health(devices))
		require.Equal(t, []string{before[0], before[2]}, []string{devices[0].ID, devices[3].ID})
		require.NotContains(t, ids(devices), before[1])
		require.NotEqual(t, devices[1].ID, devices[2].ID)
		usage := s.usages()
		for i, d := range devices[1:3] {
			require.Equal(t, devices[1].Address, d.Address)
			if r.Backend == "nvidia" {
				require.Equal(t, hal.Partition{Index: i, MIG: "3g.40gb"}, d.Partition)
			} else {
				require.Equal(t, hal.Partition{Index: i, Compute: "DPX", Memory: "NPS1"}, d.Partition)
				require.Equal(t, hal.Known(r.card.Memory/2), d.Memory)
				require.Len(t, d.Links, 3)
			}
			require.True(t, usage[d.ID].Memory.Known)
			require.Equal(t, i == 0, usage[d.ID].Power.Known, "the card's power counts once")
		}
	})
}

func TestCallsMayBeConcurrent(t *testing.T) {
	conform(t, 2, func(t *testing.T, r *rig) {
		s := r.open()
		want := s.devices()
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				for range 10 {
					devices, err := s.Devices(t.Context())
					assert.NoError(t, err)
					assert.Equal(t, want, devices)
					usage, err := s.Usage(t.Context())
					assert.NoError(t, err)
					assert.Len(t, usage, 2)
				}
			})
		}
		wg.Wait()
		if r.lib != nil && r.Backend != "nvidia" {
			require.False(t, r.lib.Overlapped())
		}
	})
}
