package redis

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/health"
)

func TestURL(t *testing.T) {
	want := server{host: "::1", port: "6379", user: "u", password: "a@b", database: 3, encrypted: true}
	if got, err := parseURL("VALKEYS://u:a%40b@[::1]/3"); err != nil || got != want {
		t.Errorf("got %+v, %v", got, err)
	}
	for address, mistake := range map[string]string{
		"redis://u:hunter2%@localhost":       "is not valid",
		"redis://u:hunter2/x@localhost":      "is not valid",
		"redis://u:1#hunter2@localhost":      "is not valid",
		"redis://u:1/hunter2@localhost":      "number of a database",
		"redis://u:1?hunter2@localhost":      "has parameters",
		"redis://localhost?password=hunter2": "has parameters",
		"redis://localhost/-1":               "number of a database",
		"redis://hunter2@localhost":          "no colon",
		"redis://:hunter2@":                  "no host",
	} {
		_, err := New(options(address, config.Replica{}))
		wantKind(t, err, health.Usage, mistake)
	}
	_, err := New(options("redis://localhost", config.Replica{TLS: &config.TLS{}}))
	wantKind(t, err, health.Usage, "write rediss://")

	for address, warnings := range map[string]int{"redis://cache.example": 1, "rediss://cache.example": 0, "redis://localhost": 0} {
		var found health.Findings
		if checkURL(&found, address); len(found) != warnings {
			t.Errorf("%s: %+v", address, found)
		}
	}
}

// selfSigned writes a certificate for localhost, and its key, to one file.
func selfSigned(t *testing.T) string {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	spec := &x509.Certificate{Subject: pkix.Name{CommonName: "redis"}, DNSNames: []string{"localhost"}, NotAfter: time.Now().Add(time.Hour)}
	spec.NotBefore = time.Now().Add(-time.Hour)
	certificate, err := x509.CreateCertificate(rand.Reader, spec, spec, key.Public(), key)
	must(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	file := filepath.Join(t.TempDir(), "localhost.pem")
	must(t, os.WriteFile(file, slices.Concat(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}),
	), 0o600))
	return file
}

func TestTLS(t *testing.T) {
	t.Parallel()
	file := selfSigned(t)
	s := testenv.Redis(t, "--tls-cert-file", file, "--tls-key-file", file, "--tls-ca-cert-file", file)
	with := func(settings string) *Cache {
		text := "sinks: {cache: {topics: [ad], format: json, url: '" + s.URL() + "', tls: {" + settings + "}}}"
		text = strings.ReplaceAll(text, "FILE", file)
		driver := Driver()
		cfg, err := config.Parse("auditrelay.yaml", []byte(text), config.SinksSection, os.LookupEnv, []config.Backend{
			{Name: "Redis", Schemes: []string{"rediss"}, Modes: driver.Modes(), Tableless: true, Keys: driver.ConfigKeys},
		})
		must(t, err)
		return open(t, s.URL(), cfg.Sinks[0].Replica)
	}
	const client = "cert_file: FILE, key_file: FILE, "
	must(t, with(client+"ca_file: FILE, server_name: localhost").Write(t.Context(), put(dest.Nowhere, "7")))
	wantKind(t, open(t, s.URL(), config.Replica{}).SetUp(t.Context()), health.Stop, "certificate")
	wantKind(t, with(client+"server_name: localhost").SetUp(t.Context()), health.Stop, "sinks.cache.tls.ca_file")
	wantKind(t, with(client+"ca_file: FILE").SetUp(t.Context()), health.Stop, "sinks.cache.tls.server_name")
	wantKind(t, open(t, "redis://"+s.Addr(), config.Replica{}).SetUp(t.Context()), health.Wait, "rediss://")

	// The server may close the connection before its alert has been read, which is only a reason to wait.
	testenv.Eventually(t, "a refusal", func() error {
		err := with("ca_file: FILE, server_name: localhost").SetUp(t.Context())
		if health.KindOf(err) == health.Wait && err != nil {
			return err
		}
		wantKind(t, err, health.Stop, "sinks.cache.tls.cert_file")
		return nil
	})

	found := with(client + "insecure_skip_verify: true").Check(t.Context())
	must(t, found.Err())
	wantFinding(t, found, "encryption", health.Warning)
}
