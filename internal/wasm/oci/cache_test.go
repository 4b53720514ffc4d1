package oci

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/require"
)

func TestTheCacheDropsWhatWasUsedLongestAgo(t *testing.T) {
	c := cache{dir: t.TempDir(), limit: 2}
	for i, data := range []string{"a", "b"} {
		require.NoError(t, c.put([]byte(data)))
		require.NoError(t, os.Chtimes(filepath.Join(c.folder(), digest.FromString(data).Encoded()), time.Time{}, time.Unix(int64(1+i), 0)))
	}
	require.NotNil(t, c.get(digest.FromString("a")))
	require.NoError(t, c.put([]byte("c")))
	for data, kept := range map[string]bool{"a": true, "b": false, "c": true} {
		require.Equal(t, kept, c.get(digest.FromString(data)) != nil, data)
	}
}
