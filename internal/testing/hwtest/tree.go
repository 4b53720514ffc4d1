// Package hwtest makes what the hardware backends read, for tests: trees that stand for /sys, and C libraries that
// stand in for the vendors'.
package hwtest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// Nodes is the folder of KFD's nodes.
const Nodes = "class/kfd/kfd/topology/nodes"

// Bus is the PCI bus of made-up card i. It has a letter in it, since NVML writes those in capitals.
func Bus(i int) int { return 0xa0 + i }

// Address is the PCI address of made-up card i.
func Address(i int) string { return fmt.Sprintf("0000:%02x:00.0", Bus(i)) }

// Folder is the folder of made-up card i.
func Folder(i int) string { return "bus/pci/devices/" + Address(i) }

// UniqueID is the id of made-up card i. It overflows int64, as real ones do.
func UniqueID(i int) uint64 { return 0xf000_0000_0000_0000 + uint64(i) }

// A Tree is a folder of small files.
type Tree struct {
	t    testing.TB
	Root string
}

// NewTree returns an empty tree.
func NewTree(t testing.TB) Tree { return Tree{t, t.TempDir()} }

// Capture returns a tree with the KFD topology captured from a real machine, such as "mi210-xgmi".
func Capture(t testing.TB, name string) Tree {
	t.Helper()
	archive := filepath.Join(os.Getenv("INLAY_AMD_SYSFS"), name+".tar.gz")
	if _, err := os.Stat(archive); err != nil {
		testkit.Lacks(t, "INLAY_AMD_SYSFS, the folder with "+name+".tar.gz")
	}
	tree := NewTree(t)
	tree.Write("class/kfd/kfd")
	output, err := exec.Command("tar", "-xzf", archive, "--strip-components=1", "-C", filepath.Join(tree.Root, "class/kfd/kfd")).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return tree
}

// Write makes a folder, and files in it that are named in pairs with their contents. No reader sees half a file.
func (tree Tree) Write(folder string, pairs ...string) {
	tree.t.Helper()
	require.NoError(tree.t, os.MkdirAll(filepath.Join(tree.Root, folder), 0o700))
	for i := 0; i < len(pairs); i += 2 {
		path := filepath.Join(tree.Root, folder, pairs[i])
		require.NoError(tree.t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(tree.t, os.WriteFile(path+"~", []byte(pairs[i+1]+"\n"), 0o600))
		require.NoError(tree.t, os.Rename(path+"~", path))
	}
}

// Remove removes files or folders in a folder.
func (tree Tree) Remove(folder string, names ...string) {
	tree.t.Helper()
	for _, name := range names {
		require.NoError(tree.t, os.RemoveAll(filepath.Join(tree.Root, folder, name)))
	}
}

// AddCard makes up the files of card i, an idle one of the catalogue's that is in one hive with all others.
func (tree Tree) AddCard(i int, name string) {
	card, err := hal.FindCard(name)
	require.NoError(tree.t, err)
	tree.Write(Folder(i),
		"vendor", fmt.Sprintf("%#x", pciVendor(card)), "device", fmt.Sprintf("%#x", card.Product), "class", "0x120000",
		"unique_id", fmt.Sprintf("%x", UniqueID(i)), "serial_number", fmt.Sprint("T", i), "numa_node", strconv.Itoa(i/4),
		"mem_info_vram_total", fmt.Sprint(card.Memory<<20), "mem_info_vram_used", "0", "gpu_busy_percent", "0",
		"hwmon/hwmon3/temp2_label", "junction", "hwmon/hwmon3/temp2_input", "35000", "hwmon/hwmon3/power1_input", "50000000",
		"ras/umc_err_count", "ue: 0\nce: 5", fmt.Sprint("drm/card", 1+8*i), "", fmt.Sprint("drm/renderD", 128+8*i), "")
	tree.Write("class/kfd/kfd/proc")
	tree.Partition(i, name, 1)
}

// Node is the folder of partition p of made-up card i.
func Node(i, p int) string { return fmt.Sprint(Nodes, "/", 2+8*i+p) }

// GPUID is the id in KFD of partition p of made-up card i.
func GPUID(i, p int) string { return strconv.Itoa(5000 + 8*i + p) }

// Partition divides made-up card i.
func (tree Tree) Partition(i int, name string, parts int) {
	card, err := hal.FindCard(name)
	require.NoError(tree.t, err)
	for p := range 8 {
		if p >= parts {
			tree.Remove(Node(i, p), ".")
			continue
		}
		tree.Write(Node(i, p), "gpu_id", GPUID(i, p), "name", "ip discovery",
			"mem_banks/0/properties", fmt.Sprint("heap_type 1\nsize_in_bytes ", int(card.Memory<<20)/parts),
			"properties", fmt.Sprintf("simd_count %d\nsimd_per_cu 4\nvendor_id %d\ndevice_id %d\nlocation_id %d\ndomain 0\n"+
				"drm_render_minor %d\nhive_id %d\nlocal_mem_size 0\nunique_id %d\ngfx_target_version 90402",
				4*card.ComputeUnits/parts, pciVendor(card), card.Product, Bus(i)<<8|p, 128+8*i+p, UniqueID(99), UniqueID(i)))
		if p > 0 {
			tree.Write(fmt.Sprint("devices/platform/amdgpu_xcp_", 7*i+p-1), fmt.Sprint("drm/card", 1+8*i+p), "", fmt.Sprint("drm/renderD", 128+8*i+p), "")
		}
	}
	if card.Architecture == "gfx942" {
		tree.Write(Folder(i), "current_compute_partition", " SDTQ   C"[parts:parts+1]+"PX", "current_memory_partition", "NPS1")
	}
}

func pciVendor(card hal.Card) int {
	if card.Vendor == hal.DCU {
		return 0x1d94
	}
	return 0x1002
}
