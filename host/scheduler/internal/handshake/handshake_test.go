package handshake

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/inlay-scheduler/inlay/hal"
	"github.com/inlay-scheduler/inlay/internal/apis/hami"
	"github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

func TestChanges(t *testing.T) {
	const key = "hami.io/node-handshake-dcu"
	now := time.Date(2026, 3, 1, 10, 1, 1, 0, time.Local)
	request, remove := map[string]*string{key: new("Requesting_2026-03-01 10:01:01")}, map[string]*string{key: nil}
	for _, test := range []struct {
		vendor       hal.Vendor
		value, slots string
		want         map[string]*string
	}{
		{hal.DCU, "", "8", request},
		{hal.DCU, "Reported 2026-03-01 10:00:59.1 +0000 UTC", "8", request},
		{hal.DCU, "Deleted_2026.03.01 09:00:00", "0", request},
		{hal.DCU, "Requesting_2026-03-01 10:00:02", "0", nil},
		{hal.DCU, "Requesting_soon", "0", nil},
		{hal.DCU, "Requesting_2026-03-01 10:00:00", "8", nil},
		{hal.DCU, "Requesting_2026-03-01 10:00:00", "0", remove},
		{hal.DCU, "Requesting_2026.02.27 10:00:00", "0", remove},
		{hal.DCU, "", "0", nil},
		{hal.AMD, "", "8", nil},
		{hal.AMD, "", "0", map[string]*string{"hami.io/node-amd-register": nil}},
	} {
		node := testkit.Registered("n", test.vendor, "[]")
		node.Annotations[key] = test.value
		node.Status.Allocatable[hami.DefaultVendors().Find(string(test.vendor)).Count] = resource.MustParse(test.slots)
		require.Empty(t, changes(hami.DefaultVendors(), node, now), "a node without a hand-over is left alone")
		delete(node.Annotations, hami.HandOverKey)
		if got := changes(hami.DefaultVendors(), node, now); len(got)+len(test.want) > 0 {
			require.Equal(t, test.want, got, "%+v", test)
		}
	}
}
