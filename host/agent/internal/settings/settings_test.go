package settings

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/inlay-scheduler/inlay/internal/apis/hami"
)

func read(t *testing.T, nodeConfig string) (*Settings, error) {
	path := filepath.Join(t.TempDir(), "config.json")
	require.NoError(t, os.WriteFile(path, []byte(nodeConfig), 0o600))
	return Read(Sharing{CoreScaling: 3}, hami.DefaultVendors(), "", path)
}

func TestANameBeatsASelectorWhichBeatsTheRest(t *testing.T) {
	s, err := read(t, "\ufeff{\r\n\t"+`"NodeConfig": [
		{"name": "*", "devicesplitcount": 2},
		{"nodelabelselector": {"matchExpressions": [{"key": "pool", "operator": "In", "values": ["dev"]}]}, "deviceSplitCount": 20},
		{"name": "named", "operatingmode": "hami-core", "migstrategy": "none", "devicememoryscaling": 1.8, "filterdevices": {"uuid": ["GPU-a"], "index": []}}]}`)
	require.NoError(t, err)
	dev := map[string]string{"pool": "dev"}
	for _, c := range []struct {
		node, vendor string
		labels       map[string]string
		want         Sharing
	}{
		{"named", "NVIDIA", dev, Sharing{Slots: 10, MemoryScaling: 1.8, CoreScaling: 3, ExcludedIDs: []string{"GPU-a"}, mode: "hami-core"}},
		{"other", "NVIDIA", dev, Sharing{Slots: 20, MemoryScaling: 1, CoreScaling: 3}},
		{"other", "NVIDIA", nil, Sharing{Slots: 2, MemoryScaling: 1, CoreScaling: 3}},
		{"other", "AMD", dev, Sharing{Slots: 20, MemoryScaling: 1, CoreScaling: 1}},
		{"other", "DCU", dev, Sharing{Slots: 4, MemoryScaling: 1, CoreScaling: 1}},
	} {
		got, err := s.For(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: c.node, Labels: c.labels}}, hami.DefaultVendors().Find(c.vendor))
		require.NoError(t, err)
		require.Equal(t, c.want, got)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for text, message := range map[string]string{
		"kind: ConfigMap": "give the file inside HAMi's ConfigMap",
		`{"nodeconfig": [{"devicesplitcount": 2}]}`:                          "either a name or a nodelabelselector",
		`{"nodeconfig": [{"nodelabelselector": {}}]}`:                        "is empty",
		`{"nodeconfig": [{"name": "a", "devicesplitcont": 2}]}`:              `did you mean "deviceSplitCount"`,
		`{"nodeconfig": [{"name": "a", "devicesplitcount": 1000}]}`:          "from 0 to 100",
		`{"nodeconfig": [{"name": "a", "devicememoryscaling": "1,5"}]}`:      "such as 1.5",
		`{"nodeconfig": [{"name": "a", "filterdevices": {"index": ["x"]}}]}`: "write a whole number",
	} {
		_, err := read(t, text)
		require.ErrorContains(t, err, "config.json line 1")
		require.ErrorContains(t, err, message)
	}
}
