package scheduler

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/hal/amd"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/testing/hwtest"
	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func TestFourCardsOfACapturedMI210MachineComeFromOneHive(t *testing.T) {
	tree := hwtest.Capture(t, "mi210-xgmi")
	// The capture lacks memory sizes. It has each hive on a CPU of its own, which would give the answer away, so
	// here all cards are on one.
	for i, bus := range strings.Fields("63 43 03 26 e3 c3 83 a3") {
		tree.Write(fmt.Sprint(hwtest.Nodes, "/", 2+i), "mem_banks/0/properties", "heap_type 1\nsize_in_bytes 68702699520")
		tree.Write("bus/pci/devices/0000:"+bus+":00.0", "numa_node", "0")
	}
	backend, err := amd.Open(t.Context(), amd.Options{SysfsRoot: tree.Root, Library: hal.NoLibrary, Timeout: patience})
	require.NoError(t, err)
	defer backend.Close()
	devices, err := backend.Devices(t.Context())
	require.NoError(t, err)
	registration, err := hami.DefaultVendors().Register(devices, 0)
	require.NoError(t, err)
	idOnBus := map[string]string{}
	for _, device := range devices {
		idOnBus[strings.Split(device.Address, ":")[1]] = device.ID
	}

	node := Node("n", "", 0)
	maps.Copy(node.Annotations, registration.Annotations)
	for vendor, slots := range registration.Slots {
		node.Status.Allocatable[vendor.Count] = *resource.NewQuantity(slots, resource.DecimalSI)
	}
	for busy, hive := range map[string]string{"43": "e3 c3 83 a3", "c3": "63 43 03 26"} {
		r := newRig(t, node.DeepCopy()).start()
		r.placed(annotated(Pod("one", AMD(1, 0, -1)), "amd.com/use-gpu-uuid", idOnBus[busy]))
		four := r.placed(Pod("four", AMD(4, 0, -1)))
		for bus := range strings.FieldsSeq(hive) {
			require.Contains(t, four.Annotations[amdKey], idOnBus[bus])
		}
	}
}
