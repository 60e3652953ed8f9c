package security

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// gateway puts TLS and a login in front of the real registry. Like some
// gateways, it echoes what it refuses.
func gateway(t *testing.T, settings *tls.Config) string {
	proxy := httputil.NewSingleHostReverseProxy(sure(url.Parse(testenv.Registry(t))))
	return serve(t, settings, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, secret, _ := r.BasicAuth()
		header := r.Header.Get("Authorization")
		switch {
		case user == "reader" && secret == password && strings.HasSuffix(r.URL.Path, "/versions") && r.Method == http.MethodPost:
			http.Error(w, "User is denied operation Write", http.StatusForbidden)
		case secret == password, header == "Bearer token-"+mark, len(r.TLS.PeerCertificates) > 0,
			strings.HasPrefix(header, "Bearer eyJ") && r.Header.Get("target-sr-cluster") == "lsrc-1":
			r.Header.Del("Authorization")
			proxy.ServeHTTP(w, r)
		default:
			http.Error(w, fmt.Sprintf("refused %q %q", header, secret), http.StatusUnauthorized)
		}
	}))
}

func (s shop) useRegistry(address, settings string) {
	s.ConfigureAll(fmt.Sprintf("registry: {url: %q, %s}\nentities:\n  ad: {table: ad, %s}\n", address, settings, s.Topics("ad")))
}

func TestEveryWayToReachTheRegistry(t *testing.T) {
	t.Parallel()
	s := withCredentials(t)
	s.write("registry-token", "token-"+mark+"\n")
	address := gateway(t, broker.ca.serverTLS(year, tls.VerifyClientCertIfGiven))
	s.useRegistry(address, trusting+"username: relay, password_file: password")
	s.publishesOnce()
	mentions(t, s.run(0, "doctor"), "schemas: registered and compatible")

	for _, c := range [][2]string{
		{strings.Replace(address, "//", "//relay:${PASSWORD}@", 1), trusting},
		{address, trusting + "token_file: registry-token"},
		{address, trusting + "headers: {target-sr-cluster: lsrc-1}, " + newProvider(t, time.Hour).settings("PASSWORD", "registry")},
		{address, "tls: {ca_file: ca.pem, cert_file: client.pem, key_file: client.key}"},
	} {
		s.useRegistry(c[0], c[1])
		mentions(t, s.run(0, "tail", "ad", "--from-start", "--follow=false"), `"title":"bicycle"`)
	}
}

func TestRegistryMistakesAreExplained(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	address := gateway(t, broker.ca.serverTLS(year, tls.NoClientCert))
	s.useRegistry(address, "")
	s.run(0, "triggers", "install")
	for _, c := range []struct{ address, settings, cause, fix string }{
		{address, trusting, "answered 401", "registry.username"},
		{address, trusting + `username: relay, password: "${WRONG}"`, `refused "Basic (secret)" "(secret)"`, "registry.password"},
		{address, trusting + `token: "${WRONG}"`, "answered 401", "registry.token"},
		{address, trusting + `username: reader, password: "${PASSWORD}"`, "denied operation Write", "auto_register: false"},
		{address, "", "is not trusted", "registry.tls.ca_file"},
		{gateway(t, broker.ca.serverTLS(-time.Hour, tls.NoClientCert)), trusting, "expired", "renew"},
		{gateway(t, broker.ca.serverTLS(year, tls.RequireAndVerifyClientCert)), trusting, "lack of a client certificate", "registry.tls.cert_file"},
		{strings.Replace(address, "https", "http", 1), "", "expects TLS", "https://"},
		{strings.Replace(testenv.Registry(t), "http", "https", 1), "", "does not speak TLS", "http://"},
	} {
		s.useRegistry(c.address, c.settings)
		explains(t, s.run(1, "run", "--once"), c.cause, c.fix)
	}
}
