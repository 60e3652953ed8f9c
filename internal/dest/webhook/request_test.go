package webhook

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
)

func some(n int) []dest.Record { return make([]dest.Record, n) }

func TestARequestIsSignedWithTheSecretThatTheFileNowHolds(t *testing.T) {
	var got *http.Request
	var body []byte
	url := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		got = r
		body, _ = io.ReadAll(r.Body)
	})
	file := filepath.Join(t.TempDir(), "secret")
	r := receiverAt(t, strings.Replace(url, "//", "//me:p%40ss@", 1)+"/a%2Fb?x=1", "headers: {X-Team: ads, Host: inner}, secret_file: "+file)
	records := []dest.Record{
		{Topic: "ad", Offset: 12, Key: []byte(`{"id":7}`), Value: []byte(`{"n":9007199254740993}`)},
		{Topic: "ad", Partition: 1},
	}
	send := func(key string, records []dest.Record) (id string) {
		must(t, os.WriteFile(file, []byte("whsec_"+base64.StdEncoding.EncodeToString([]byte(key))+"\n"), 0o600))
		must(t, r.deliver(t.Context(), records))
		id = got.Header.Get("webhook-id")
		mac := hmac.New(sha256.New, []byte(key))
		fmt.Fprintf(mac, "%s.%s.%s", id, got.Header.Get("webhook-timestamp"), body)
		if want := "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil)); got.Header.Get("webhook-signature") != want {
			t.Errorf("the headers are %v, want the signature %s", got.Header, want)
		}
		return id
	}
	if other, first, again := send(testKey, records[:1]), send(testKey, records), send(testKey+"new", records); first != again || first == other {
		t.Errorf("the ids are %s and %s for one body, and %s for another", first, again, other)
	}
	const want = `{"records":[{"topic":"ad","partition":0,"offset":12,"key":{"id":7},"value":{"n":9007199254740993}},` +
		`{"topic":"ad","partition":1,"offset":0,"key":null,"value":null}]}`
	if string(body) != want {
		t.Errorf("the body is %s", body)
	}
	user, password, _ := got.BasicAuth()
	line := strings.Join([]string{got.Method, got.Host, got.RequestURI, user, password, got.Header.Get("X-Team"), got.Header.Get("Content-Type")}, " ")
	if line != "POST inner /a%2Fb?x=1 me p@ss ads application/json" {
		t.Errorf("the request is %s", line)
	}
}

func TestMistakesInTheConfigShowNoSecret(t *testing.T) {
	const local = "http://127.0.0.1:1/hunter2"
	for _, c := range []struct{ url, settings, want string }{
		{local, "secret: hunter2hunter2hunter2hunter2hunter2h", "sinks.s.secret is not whsec_"},
		{local, "secret: whsec_hunter2!", "is not whsec_"},
		{local, "secret: whsec_hunter22", "at least 24 bytes"},
		{local, signed + ", headers: {Webhook-Id: hunter2}", "cannot set Webhook-Id"},
		{local, signed + ", headers: {content-type: hunter2}", "cannot set content-type"},
		{"http://u:hunter2@127.0.0.1:1", signed + ", headers: {authorization: hunter2}", "both"},
		{local + "%zz", signed, "is not a URL"},
		{"https:///hunter2", signed, "is not a URL"},
	} {
		w, err := open(options(t, c.url, c.settings))
		if err == nil {
			err = w.Prepare(t.Context(), "ad")
		}
		wantError(t, err, health.Usage, c.want)
		if strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Errorf("the error is %v", err)
		}
	}
	opts := options(t, local, signed)
	opts.Sink.Topics = []string{opts.Service.Name + ".sink.s"}
	_, err := open(opts)
	wantError(t, err, health.Usage, "keeps its offsets in topic")
}

func TestRepliesAreSortedAndShowNoSecret(t *testing.T) {
	var status, requests atomic.Int64
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		w.Header().Set("Location", "/hunter2-elsewhere")
		w.WriteHeader(int(status.Load()))
		_, password, _ := r.BasicAuth()
		fmt.Fprintln(w, "no\nprice", r.RequestURI, r.URL.Query().Get("k"), password, r.Header["X-Key"], r.Header["Authorization"], testSecret)
		fmt.Fprint(w, strings.Repeat("x", 1<<20))
	})
	r := receiverAt(t, strings.Replace(url, "//", "//u:hunter2a@", 1)+"/in/hunter2b?k=hunter2%2Bc", signed+", headers: {X-Key: hunter2d}")
	for kind, codes := range map[health.Kind][]int64{
		health.Wait: {408, 425, 429, 500, 503},
		health.Stop: {301, 302, 307, 308, 401, 403, 404, 405, 407, 410, 415, 431},
		health.Park: {400, 409, 413, 422},
	} {
		for _, code := range codes {
			status.Store(code)
			err := r.deliver(t.Context(), some(1))
			wantError(t, err, kind, fmt.Sprint(url, " answered ", code))
			text := err.Error() + health.FixOf(err)
			leaks := strings.Contains(text, "hunter2") || strings.Contains(text, "YWJj") || strings.Contains(text, "dTpodW50")
			if leaks || len(text) > 400 || strings.Contains(text, "no price") != (kind == health.Park) || requests.Swap(0) != 1 {
				t.Errorf("%d: %s", code, text)
			}
		}
	}
	status.Store(http.StatusAccepted)
	must(t, r.deliver(t.Context(), some(1)))
}

func TestNoReplyIsWaitedOut(t *testing.T) {
	echo := serve(t, func(w http.ResponseWriter, r *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		fmt.Fprintf(conn, "POST %s\r\n\r\n", r.RequestURI)
		_ = conn.Close()
	})
	err := receiverAt(t, echo+"/hunter2", signed).deliver(t.Context(), some(1))
	wantError(t, err, health.Wait, echo)
	if strings.Contains(err.Error(), "hunter2") {
		t.Errorf("the error is %v", err)
	}
	silent := receiverAt(t, serve(t, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.ReadAll(r.Body)
		<-r.Context().Done()
	}), signed)
	silent.timeout = 50 * time.Millisecond
	wantError(t, silent.deliver(t.Context(), some(1)), health.Wait, "did not answer within 50ms")
	if n := silent.pace.records(); n != 1 {
		t.Errorf("after a timeout, a request may have %d records", n)
	}
}

func TestNarrowingGoesOnAfterAWait(t *testing.T) {
	replies := make(chan int, 4)
	for _, code := range []int{422, 429, 422, 429} {
		replies <- code
	}
	close(replies)
	r := receiverAt(t, serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(max(<-replies, 200)) }), signed)
	wantError(t, r.deliver(t.Context(), some(2)), health.Park, "422")
	wantError(t, r.deliver(t.Context(), some(1)), health.Wait, "429")
	wantError(t, r.deliver(t.Context(), some(2)), health.Park, "just refused")
	wantError(t, r.deliver(t.Context(), some(1)), health.Park, "422")
	wantError(t, r.deliver(t.Context(), some(1)), health.Wait, "429")
	must(t, r.deliver(t.Context(), some(1))) // A single record is never refused unsent.
}

func TestTLS(t *testing.T) {
	var requests atomic.Int64
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	ca := filepath.Join(t.TempDir(), "ca.pem")
	must(t, os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))

	wantError(t, receiverAt(t, server.URL, signed).deliver(t.Context(), some(1)), health.Stop, "sinks.s.tls.ca_file")
	wantError(t, receiverAt(t, server.URL, signed).connect(t.Context()), health.Stop, "is not trusted")
	wantError(t, receiverAt(t, strings.Replace(server.URL, "https", "http", 1), signed).interpret(&http.Response{
		StatusCode: http.StatusBadRequest, Body: io.NopCloser(strings.NewReader("Client sent an HTTP request to an HTTPS server.")),
	}, nil), health.Stop, "expects TLS")
	plain := strings.Replace(serve(t, http.NotFound), "http", "https", 1)
	wantError(t, receiverAt(t, plain, signed).deliver(t.Context(), some(1)), health.Stop, "does not speak TLS")
	trusting := receiverAt(t, server.URL, signed+", tls: {ca_file: "+ca+"}")
	must(t, trusting.connect(t.Context()))
	must(t, trusting.deliver(t.Context(), some(1)))
	if n := requests.Load(); n != 1 {
		t.Errorf("%d requests have arrived, want 1", n)
	}
}

func TestOnlyPlainHTTPToAnotherMachineIsWarnedOf(t *testing.T) {
	var found health.Findings
	for _, url := range []string{"http://localhost/a", "https://example.org/a", "http://u:p@example.org/a?b"} {
		checkURL(&found, url)
	}
	if len(found) != 1 || found[0].Message != "records go to http://example.org unencrypted" {
		t.Errorf("found %+v", found)
	}
}

func TestAnEscapedEchoShowsNoSecret(t *testing.T) {
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusBadRequest)
		for _, escapes := range [][]string{{"=", `\u003d`, "+", `\u002B`, "/", `\/`}, {"=", "%3D", "+", "%2B"}, {"+", "&#43;"}} {
			fmt.Fprintln(w, "bad key", strings.NewReplacer(escapes...).Replace(r.Header.Get("X-Key")))
		}
	})
	err := receiverAt(t, url, signed+", headers: {X-Key: hunter2a+hunter2b/hunter2c==}").deliver(t.Context(), some(1))
	wantError(t, err, health.Park, "bad key (secret)")
	if strings.Contains(err.Error(), "hunter2") {
		t.Errorf("the error is %v", err)
	}
}

func TestAProxyThatWantsALoginStopsTheSink(t *testing.T) {
	proxy := serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusProxyAuthRequired) })
	r := receiverAt(t, strings.Replace(serve(t, http.NotFound), "http", "https", 1), signed)
	r.transport.Proxy = func(*http.Request) (*url.URL, error) { return url.Parse(proxy) }
	wantError(t, r.deliver(t.Context(), some(1)), health.Stop, "password in HTTPS_PROXY")
}
