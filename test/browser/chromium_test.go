// Package browser looks at the dashboard and the reports in headless Chromium.
package browser

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/html"

	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// hostile would add an element in text or in an attribute.
const hostile = `"'><img id=injected src=x><script>document.title="injected"</script>&amp;{{.}}`

func chromium(t *testing.T) string {
	t.Helper()
	if os.Getenv("INLAY_TEST_BROWSER") == "" {
		t.Skip("run `make test-browser`")
	}
	t.Parallel()
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	Lacks(t, "Chromium")
	return ""
}

// visit returns a page's document once its timers have had a while, and the file of its screenshot. Those are kept
// if INLAY_SCREENSHOTS names a folder. The browser's clock stands still during a request, so load does not matter.
func visit(t *testing.T, browser, address string) (document *html.Node, screenshot string) {
	t.Helper()
	// The browser's helpers may outlive it and still write, which t.TempDir would take for a failure.
	home, err := os.MkdirTemp("", "chromium-") //nolint:usetesting // See above.
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(home) })
	screenshot = filepath.Join(home, "page.png")
	if folder := os.Getenv("INLAY_SCREENSHOTS"); folder != "" {
		screenshot = filepath.Join(folder, t.Name()+".png")
	}
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--disable-dev-shm-usage", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--user-data-dir=" + home, "--window-size=1280,1200", "--virtual-time-budget=15000", "--dump-dom", "--screenshot=" + screenshot,
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	var log bytes.Buffer
	command := exec.CommandContext(ctx, browser, append(args, address)...)
	command.Env, command.Stderr, command.WaitDelay = append(os.Environ(), "HOME="+home), &log, time.Minute
	output, err := command.Output()
	require.NoError(t, err, log.String())
	document, err = html.Parse(bytes.NewReader(output))
	require.NoError(t, err)
	require.Empty(t, find(document, "img"), "text has become an element")
	return document, screenshot
}

// find returns the elements of a tag, or the one of an "#id".
func find(within *html.Node, what string) (found []*html.Node) {
	for n := range within.Descendants() {
		if n.Type == html.ElementNode && (n.Data == what || "#"+attribute(n, "id") == what) {
			found = append(found, n)
		}
	}
	return found
}

func attribute(n *html.Node, key string) string {
	for _, a := range n.Attr {
		if a.Key == key {
			return a.Val
		}
	}
	return ""
}

// text joins the texts in what find finds with bars.
func text(within *html.Node, what string) string {
	var parts []string
	for _, found := range find(within, what) {
		for n := range found.Descendants() {
			if n.Type == html.TextNode && strings.TrimSpace(n.Data) != "" {
				parts = append(parts, n.Data)
			}
		}
	}
	return strings.Join(parts, "|")
}
