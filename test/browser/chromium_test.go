// Package browser uses the dashboard and the reports in headless Chromium, with real keys, clicks and touches.
package browser

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"image/color"
	"image/png"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	. "github.com/inlay-scheduler/inlay/internal/testing/testkit"
)

// hostile would add an element in text or in an attribute.
const hostile = `"'><img id=injected src=x><script>document.title="injected"</script>&amp;{{.}}`

const longestWait = 3 * time.Minute

// A tab is the only one of its browser, which takes the DevTools protocol on two pipes.
type tab struct {
	t       *testing.T
	in, out *os.File
	answers *bufio.Reader
	session string
	calls   int
}

// A screen is in CSS pixels.
type screen struct {
	width, height int
	phone, dark   bool
}

var desktop, phone = screen{width: 1280, height: 1400}, screen{width: 360, height: 740, phone: true}

// chromium skips the test unless the browser's tests are wanted, and returns the program.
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

func visit(t *testing.T, browser, address string, s screen) *tab {
	t.Helper()
	// The browser's helpers may outlive it and still write, which t.TempDir would take for a failure.
	home, err := os.MkdirTemp("", "chromium-") //nolint:usetesting // See above.
	require.NoError(t, err)
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--disable-dev-shm-usage", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--user-data-dir=" + home, "--remote-debugging-pipe", "--no-startup-window",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	questions, in, err := os.Pipe()
	require.NoError(t, err)
	out, answers, err := os.Pipe()
	require.NoError(t, err)
	command := exec.CommandContext(t.Context(), browser, args...)
	// The browser ends once its pipe is closed.
	command.Env, command.ExtraFiles, command.Cancel, command.WaitDelay = append(os.Environ(), "HOME="+home), []*os.File{questions, answers}, in.Close, 10*time.Second
	require.NoError(t, command.Start())
	questions.Close()
	answers.Close()
	t.Cleanup(func() {
		_ = command.Wait()
		out.Close()
		os.RemoveAll(home)
	})

	b := &tab{t: t, in: in, out: out, answers: bufio.NewReader(out)}
	target := call[struct{ TargetID string }](b, "Target.createTarget", `{"url": "about:blank"}`).TargetID
	b.session = call[struct{ SessionID string }](b, "Target.attachToTarget", fmt.Sprintf(`{"targetId": %q, "flatten": true}`, target)).SessionID
	b.send("Emulation.setFocusEmulationEnabled", `{"enabled": true}`)
	b.use(s)
	b.send("Page.navigate", fmt.Sprintf(`{"url": %q}`, address))
	b.until(`location.href !== "about:blank" && document.readyState === "complete"`)
	return b
}

// call sends a command whose parameters are JSON, and returns its result.
func call[Result any](b *tab, method, parameters string) Result {
	b.t.Helper()
	b.calls++
	question, err := json.Marshal(struct {
		ID      int             `json:"id"`
		Session string          `json:"sessionId,omitempty"`
		Method  string          `json:"method"`
		Params  json.RawMessage `json:"params"`
	}{b.calls, b.session, method, json.RawMessage(parameters)})
	require.NoError(b.t, err)
	_, err = b.in.Write(append(question, 0))
	require.NoError(b.t, err)
	require.NoError(b.t, b.out.SetReadDeadline(time.Now().Add(longestWait)))
	for {
		message, err := b.answers.ReadBytes(0)
		require.NoError(b.t, err, method)
		var answer struct {
			ID     int
			Result Result
			Error  struct{ Message string }
		}
		require.NoError(b.t, json.Unmarshal(message[:len(message)-1], &answer))
		if answer.ID == b.calls {
			require.Empty(b.t, answer.Error.Message, method)
			return answer.Result
		}
	}
}

func (b *tab) send(method, parameters string) {
	b.t.Helper()
	call[struct{}](b, method, parameters)
}

func quoted(text string) string {
	encoded, _ := json.Marshal(text) // A string always encodes.
	return string(encoded)
}

func eval[Value any](b *tab, script string) Value {
	b.t.Helper()
	answer := call[struct {
		Result           struct{ Value Value }
		ExceptionDetails struct{ Exception struct{ Description string } }
	}](b, "Runtime.evaluate", fmt.Sprintf(`{"expression": %s, "returnByValue": true, "awaitPromise": true}`, quoted(script)))
	require.Empty(b.t, answer.ExceptionDetails.Exception.Description, script)
	return answer.Result.Value
}

func (b *tab) use(s screen) {
	b.send("Emulation.setDeviceMetricsOverride", fmt.Sprintf(`{"width": %d, "height": %d, "deviceScaleFactor": 1, "mobile": %t}`, s.width, s.height, s.phone))
	b.send("Emulation.setTouchEmulationEnabled", fmt.Sprintf(`{"enabled": %t}`, s.phone))
	b.send("Emulation.setEmulatedMedia", fmt.Sprintf(`{"features": [{"name": "prefers-color-scheme", "value": %q}]}`, map[bool]string{true: "dark", false: "light"}[s.dark]))
}

// await returns once done does, or else after a long while.
func await(done func() bool) {
	for deadline := time.Now().Add(longestWait); !done() && time.Now().Before(deadline); {
		time.Sleep(50 * time.Millisecond)
	}
}

func (b *tab) until(condition string) {
	b.t.Helper()
	met := false
	await(func() bool { met = eval[bool](b, "Boolean("+condition+")"); return met })
	require.True(b.t, met, condition)
}

// text joins with bars the texts in all that a selector finds, folded or not.
func (b *tab) text(selector string) string {
	b.t.Helper()
	return eval[string](b, `(() => {
		const texts = (n) => n instanceof Text ? [n.data] : Array.from(n.childNodes).flatMap(texts);
		return Array.from(document.querySelectorAll(`+quoted(selector)+`)).flatMap(texts).filter((text) => text.trim()).join("|");
	})()`)
}

// shows waits for a text.
func (b *tab) shows(selector, want string) {
	b.t.Helper()
	got := ""
	await(func() bool { got = b.text(selector); return got == want })
	require.Equal(b.t, want, got, selector)
}

func (b *tab) count(selector string) int {
	return eval[int](b, "document.querySelectorAll("+quoted(selector)+").length")
}

// centre scrolls an element into view, and returns its place as parameters.
func (b *tab) centre(selector string) (x, y float64) {
	b.t.Helper()
	at := eval[[2]float64](b, `(() => {
		const found = document.querySelector(`+quoted(selector)+`);
		found.scrollIntoView({block: "center"});
		const box = found.getBoundingClientRect();
		return [box.left + box.width / 2, box.top + box.height / 2];
	})()`)
	return at[0], at[1]
}

func (b *tab) click(selector string) {
	b.t.Helper()
	x, y := b.centre(selector)
	for _, kind := range []string{"mousePressed", "mouseReleased"} {
		b.send("Input.dispatchMouseEvent", fmt.Sprintf(`{"type": %q, "x": %g, "y": %g, "button": "left", "clickCount": 1}`, kind, x, y))
	}
}

// touch puts a finger on an element and moves it up. With no distance that is a tap.
func (b *tab) touch(selector string, distance float64) {
	b.t.Helper()
	x, y := b.centre(selector)
	for kind, moved := "touchStart", 0.0; moved <= distance; kind, moved = "touchMove", moved+20 {
		b.send("Input.dispatchTouchEvent", fmt.Sprintf(`{"type": %q, "touchPoints": [{"x": %g, "y": %g}]}`, kind, x, y-moved))
	}
	b.send("Input.dispatchTouchEvent", `{"type": "touchEnd", "touchPoints": []}`)
}

func (b *tab) press(keys ...string) {
	codes := map[string]int{"Tab": 9, "Enter": 13, "Escape": 27, "End": 35, "Home": 36, "ArrowLeft": 37, "ArrowUp": 38, "ArrowRight": 39, "ArrowDown": 40}
	for _, key := range keys {
		for _, kind := range []string{"keyDown", "keyUp"} {
			b.send("Input.dispatchKeyEvent", fmt.Sprintf(`{"type": %q, "key": %q, "windowsVirtualKeyCode": %d, "text": %q}`, kind, key, codes[key], map[string]string{"Enter": "\r"}[key]))
		}
	}
}

// find types over what is in the filter.
func (b *tab) find(text string) {
	eval[bool](b, `(filter.focus(), filter.select(), true)`)
	b.send("Input.insertText", `{"text": `+quoted(text)+`}`)
}

// spoken returns the role and name that a screen reader is given for the element with the focus.
func (b *tab) spoken() string {
	b.t.Helper()
	type value struct{ Value string }
	type node struct{ Role, Name value }
	focused := call[struct{ Result struct{ ObjectID string } }](b, "Runtime.evaluate", `{"expression": "document.activeElement"}`).Result.ObjectID
	n := call[struct{ Nodes []node }](b, "Accessibility.getPartialAXTree", fmt.Sprintf(`{"objectId": %q, "fetchRelatives": false}`, focused)).Nodes[0]
	return n.Role.Value + " " + n.Name.Value
}

// look counts the screen's pixels by colour. The picture is kept if INLAY_SCREENSHOTS names a folder.
func (b *tab) look(name string) map[color.RGBA]int {
	b.t.Helper()
	require.Zero(b.t, b.count("img"), "text has become an element")
	data := call[struct{ Data []byte }](b, "Page.captureScreenshot", `{"optimizeForSpeed": true}`).Data
	if folder := os.Getenv("INLAY_SCREENSHOTS"); folder != "" {
		require.NoError(b.t, os.WriteFile(filepath.Join(folder, name+".png"), data, 0o600))
	}
	picture, err := png.Decode(bytes.NewReader(data))
	require.NoError(b.t, err)
	counts := map[color.RGBA]int{}
	for y := range picture.Bounds().Dy() {
		for x := range picture.Bounds().Dx() {
			counts[color.RGBAModel.Convert(picture.At(x, y)).(color.RGBA)]++
		}
	}
	return counts
}

// cutOff returns the texts that reach beyond the screen's sides, or beyond their box.
func (b *tab) cutOff(width int) []string {
	return slices.Compact(eval[[]string](b, fmt.Sprintf(`Array.from(document.querySelectorAll("td, button, b, p, h2, h3, summary, input"))
		.filter((e) => e.getBoundingClientRect().right > %d || e.scrollWidth > e.clientWidth + 1).map((e) => e.textContent)`, width)))
}
