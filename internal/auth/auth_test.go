package auth

import (
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func registry(t *testing.T, address, settings string) config.Registry {
	t.Helper()
	text := fmt.Sprintf("registry: {url: %q, %s}\nentities: {ad: {table: ad}}", address, settings)
	c, err := config.Parse("a.yaml", []byte(text), config.RegistrySection, nil, nil)
	must(t, err)
	return c.Registry
}

func get(t *testing.T, r config.Registry) (string, error) {
	t.Helper()
	origin, err := url.Parse(r.URL)
	must(t, err)
	client := http.Client{Transport: &Transport{Name: "it", Key: "registry", Origin: origin, TLS: r.TLS, Login: &Login{Login: r.Login}, Headers: r.Headers}}
	reply, err := client.Get(r.URL)
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	return string(body), err
}

func serve(t *testing.T, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func echo(w http.ResponseWriter, r *http.Request) {
	fmt.Fprint(w, r.Header.Get("Authorization"), r.Header.Get("X-Key"))
}

func TestCredentialsStayWithTheirOrigin(t *testing.T) {
	const settings = "token: t, headers: {X-Key: k}"
	other := serve(t, http.HandlerFunc(echo))
	for address, want := range map[string]string{other: "Bearer tk", serve(t, http.RedirectHandler(other, http.StatusTemporaryRedirect)): ""} {
		if got, err := get(t, registry(t, address, settings)); got != want || err != nil {
			t.Errorf("the server saw %q, want %q: %v", got, want, err)
		}
	}
}

func TestRotatedFilesAreRead(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(echo))
	defer server.Close()
	ca, token := filepath.Join(t.TempDir(), "ca"), filepath.Join(t.TempDir(), "token")
	r := registry(t, server.URL, fmt.Sprintf("token_file: %q, tls: {ca_file: %q}", token, ca))
	must(t, os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	for _, want := range []string{"first", "second"} {
		must(t, os.WriteFile(token, []byte(want+"\n"), 0o600))
		if got, err := get(t, r); got != "Bearer "+want {
			t.Errorf("the server saw %q, want %q: %v", got, want, err)
		}
	}
	must(t, os.Remove(ca))
	if _, err := get(t, r); !health.Halts(err) || health.FixOf(err) == "" {
		t.Errorf("without the CA's file: %v", err)
	}
}

func oauthLogin(t *testing.T, endpoint string) *Login {
	return &Login{Login: registry(t, "http://r", fmt.Sprintf("oauth: {token_url: %q, client_id: c, client_secret: hunter2}", endpoint)).Login}
}

func TestATokenOutlastsItsProvider(t *testing.T) {
	var issued atomic.Int32
	var down atomic.Bool
	l := oauthLogin(t, serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if down.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"access_token":"t%d","expires_in":3600}`, issued.Add(1))
	})))
	after := func(d time.Duration, want string) error {
		t.Helper()
		l.renew, l.expires = l.renew.Add(-d), l.expires.Add(-d)
		got, err := l.Bearer(t.Context())
		if got != want {
			t.Errorf("after %v more, the token is %q, want %q: %v", d, got, want, err)
		}
		return err
	}
	must(t, after(0, "t1"))
	must(t, after(20*time.Minute, "t1"))
	must(t, after(20*time.Minute, "t2"))
	l.Forget()
	must(t, after(0, "t3"))
	down.Store(true)
	must(t, after(40*time.Minute, "t3"))
	if err := after(30*time.Minute, ""); err == nil || health.Halts(err) {
		t.Errorf("want to wait for the provider, got %v", err)
	}
}

func TestTheClientSecretFollowsNoRedirect(t *testing.T) {
	other := serve(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the redirect was followed") }))
	_, err := oauthLogin(t, serve(t, http.RedirectHandler(other, http.StatusTemporaryRedirect))).Bearer(t.Context())
	if !health.Halts(err) || !strings.Contains(health.FixOf(err), "token_url") {
		t.Errorf("got %v", err)
	}
}
