package observe

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// browser is a headless Chromium, driven through the WebDriver protocol.
type browser struct {
	t       *testing.T
	session string // its URL
}

type object = map[string]any

func newBrowser(t *testing.T) *browser {
	t.Helper()
	profile := t.TempDir()
	driver := exec.Command(testenv.Tool(t, "chromedriver"), "--port=0")
	out, err := driver.StdoutPipe()
	must(t, err)
	must(t, driver.Start())
	t.Cleanup(func() {
		must(t, driver.Process.Kill())
		_ = driver.Wait() // it reports the kill
	})
	b := &browser{t: t}
	for lines := bufio.NewScanner(out); b.session == "" && lines.Scan(); {
		if m := regexp.MustCompile(`successfully on port (\d+)`).FindStringSubmatch(lines.Text()); m != nil {
			b.session = "http://127.0.0.1:" + m[1] + "/session"
		}
	}
	if b.session == "" {
		t.Fatal("chromedriver did not start")
	}

	args := []string{
		"--headless", "--disable-gpu", "--disable-dev-shm-usage", "--no-first-run", "--user-data-dir=" + profile,
		"--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // it does not start as root otherwise
	}
	wanted := object{"goog:chromeOptions": object{"args": args}, "goog:loggingPrefs": object{"browser": "WARNING"}}
	b.session += "/" + decode[struct{ SessionID string }](t, b.post("", object{"capabilities": object{"alwaysMatch": wanted}})).SessionID
	t.Cleanup(func() { b.call(http.MethodDelete, "", nil) })
	return b
}

// call returns the value of a command, as JSON.
func (b *browser) call(method, path string, body []byte) string {
	b.t.Helper()
	request, err := http.NewRequest(method, b.session+path, bytes.NewReader(body))
	must(b.t, err)
	reply, err := (&http.Client{Timeout: 2 * time.Minute}).Do(request)
	must(b.t, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if must(b.t, err); reply.StatusCode != http.StatusOK {
		b.t.Fatalf("%s %s: %.500s", path, body, text)
	}
	return string(decode[struct{ Value json.RawMessage }](b.t, string(text)).Value)
}

func (b *browser) post(path string, body object) string {
	b.t.Helper()
	text, err := json.Marshal(body)
	must(b.t, err)
	return b.call(http.MethodPost, path, text)
}

func (b *browser) open(address string) { b.post("/url", object{"url": address}) }

// eval returns the value of an expression, as JSON.
func (b *browser) eval(expression string) string {
	b.t.Helper()
	return b.post("/execute/sync", object{"script": "return " + expression, "args": []any{}})
}

func (b *browser) element(selector string) string {
	b.t.Helper()
	for _, id := range decode[map[string]string](b.t, b.post("/element", object{"using": "css selector", "value": selector})) {
		return "/element/" + id
	}
	return ""
}

func (b *browser) click(selector string) { b.post(b.element(selector)+"/click", object{}) }

// enter replaces the text of a field, and presses Enter.
func (b *browser) enter(selector, text string) {
	b.t.Helper()
	b.post(b.element(selector)+"/clear", object{})
	b.post(b.element(selector)+"/value", object{"text": text + enterKey})
}

// await waits until an element is in sight, with some texts in it.
func (b *browser) await(selector string, texts ...string) (shown string) {
	b.t.Helper()
	testenv.Eventually(b.t, "the page to show "+selector, func() error {
		shown = decode[string](b.t, b.eval(fmt.Sprintf(`[...document.querySelectorAll(%q)].filter((e) => e.checkVisibility()).map((e) => e.innerText + ' ').join('')`, selector)))
		return lacks(shown, append(texts, " ")...)
	})
	return shown
}

// awaitMoving keeps giving a stage work, since its wire moves for only five seconds after the last.
func (b *browser) awaitMoving(stage string, feed func()) {
	b.t.Helper()
	testenv.Eventually(b.t, "the wire of the "+stage+" to move", func() error {
		feed()
		return lacks(b.eval(`document.querySelector('#topology .flow:has([data-stage=`+stage+`] .moving)') !== null`), "true")
	})
}

func (b *browser) emulate(width int, scheme string) {
	b.post("/goog/cdp/execute", object{"cmd": "Emulation.setDeviceMetricsOverride",
		"params": object{"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false}})
	b.post("/goog/cdp/execute", object{"cmd": "Emulation.setEmulatedMedia",
		"params": object{"features": []object{{"name": "prefers-color-scheme", "value": scheme}}}})
}

// complaints returns the warnings and errors since the last call.
func (b *browser) complaints() string { return b.post("/se/log", object{"type": "browser"}) }

func (b *browser) wantNoComplaints() {
	b.t.Helper()
	if got := b.complaints(); got != "[]" {
		b.t.Errorf("the browser complains: %s", got)
	}
}

// Keys, as WebDriver spells them.
const (
	enterKey = "\ue007"
	downKey  = "\ue015"
)

// press types into whatever has the focus.
func (b *browser) press(keys string) {
	b.t.Helper()
	var actions []object
	for _, key := range keys {
		actions = append(actions, object{"type": "keyDown", "value": string(key)}, object{"type": "keyUp", "value": string(key)})
	}
	b.post("/actions", object{"actions": []object{{"type": "key", "id": "keyboard", "actions": actions}}})
}

func (b *browser) back() { b.post("/back", object{}) }

// awaitValue waits until an expression has a value, which is given as JSON.
func (b *browser) awaitValue(expression, want string) {
	b.t.Helper()
	testenv.Eventually(b.t, expression, func() error {
		if got := b.eval(expression); got != want {
			return fmt.Errorf("got %s, want %s", got, want)
		}
		return nil
	})
}

// cutOff lists the states and links that a box or the window's edge hides, and says if the page scrolls sideways.
const cutOff = `[...document.querySelectorAll('.pill, a')].filter((e) => e.checkVisibility()).filter((e) => {
	const own = e.getBoundingClientRect();
	for (let box = e.parentElement; box !== document.documentElement; box = box.parentElement) {
		const outer = box.getBoundingClientRect();
		if (own.right > outer.right + 1 || getComputedStyle(box).overflowY !== 'visible' && own.bottom > outer.bottom + 1) return true;
	}
}).map((e) => e.innerText).concat(document.documentElement.scrollWidth > document.documentElement.clientWidth ? 'the page' : [])`

// wantFit checks the view on a phone, a tablet and a laptop. It saves pictures in $AUDITRELAY_TEST_SCREENSHOTS, if that is set.
func (b *browser) wantFit(view string) {
	b.t.Helper()
	for _, width := range []int{320, 390, 920, 1280} {
		b.emulate(width, "light")
		if got := b.eval(cutOff); got != "[]" {
			b.t.Errorf("%s, at %d pixels: these do not fit: %s", view, width, got)
		}
		if dir := os.Getenv("AUDITRELAY_TEST_SCREENSHOTS"); dir != "" {
			b.screenshot(filepath.Join(dir, fmt.Sprintf("%s-%d-light.png", view, width)))
			b.emulate(width, "dark")
			b.screenshot(filepath.Join(dir, fmt.Sprintf("%s-%d-dark.png", view, width)))
		}
	}
}

func (b *browser) screenshot(path string) {
	b.t.Helper()
	reply := b.post("/goog/cdp/execute", object{"cmd": "Page.captureScreenshot", "params": object{"captureBeyondViewport": true}})
	picture, err := base64.StdEncoding.DecodeString(decode[struct{ Data string }](b.t, reply).Data)
	must(b.t, err)
	must(b.t, os.WriteFile(path, picture, 0o600))
}
