package mssqlconn

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/health"
)

// selfSigned returns a certificate for the host elsewhere, and a PEM file of it.
func selfSigned(t *testing.T, negativeSerial bool) (*tls.Certificate, string) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	serial := []byte{0x7f, 1, 2, 3, 4, 5, 6, 7}
	template := &x509.Certificate{
		SerialNumber: new(big.Int).SetBytes(serial),
		IPAddresses:  []net.IP{net.ParseIP(elsewhere)},
		NotAfter:     time.Now().Add(time.Hour),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(t, err)
	if negativeSerial { // which Go will not write
		der[bytes.Index(der, serial)] = 0xff
	}
	file := write(t, "ca.crt", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, file
}

func write(t *testing.T, name string, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, content, 0o600))
	return path
}

func TestTLSRule(t *testing.T) {
	t.Parallel()
	own, ownFile := selfSigned(t, false)
	negative, negativeFile := selfSigned(t, true)
	derFile := write(t, "ca.cer", own.Certificate[0])
	const untrusted = "certificate=FILE to source.url, with the authority that signed it, and connect by a name that is in it; " +
		"or add TrustServerCertificate=true"
	const noTLS = "give the server a certificate; or write encrypt=disable"
	for name, c := range map[string]struct {
		server           *tls.Certificate
		host, parameters string
		fix              string // "" if it connects
		exposed          bool
	}{
		"unknown authority":         {server: own, host: elsewhere, fix: untrusted},
		"no TLS":                    {host: elsewhere, fix: noTLS},
		"a .crt file":               {server: own, host: elsewhere, parameters: "certificate=" + ownFile},
		"a DER file":                {server: own, host: elsewhere, parameters: "Certificate=" + derFile},
		"another authority":         {server: own, host: elsewhere, parameters: "certificate=" + negativeFile, fix: untrusted},
		"another name":              {server: own, host: "192.0.2.2", parameters: "certificate=" + ownFile, fix: untrusted},
		"another name, given":       {server: own, host: "192.0.2.2", parameters: "certificate=" + ownFile + "&hostNameInCertificate=" + elsewhere},
		"pinned":                    {server: own, host: "192.0.2.2", parameters: "serverCertificate=" + ownFile},
		"another is pinned":         {server: own, host: elsewhere, parameters: "serverCertificate=" + negativeFile, fix: untrusted},
		"trusted":                   {server: own, host: elsewhere, parameters: "TrustServerCertificate=true", exposed: true},
		"trusted, but no TLS":       {host: elsewhere, parameters: "TrustServerCertificate=true", fix: noTLS, exposed: true},
		"disabled":                  {host: elsewhere, parameters: "Encrypt=disable", exposed: true},
		"loopback":                  {server: own, host: "127.0.0.1"},
		"loopback, no TLS":          {host: "127.0.0.1"},
		"loopback with a file":      {server: own, host: "127.0.0.1", parameters: "certificate=" + negativeFile, fix: untrusted},
		"negative serial":           {server: negative, host: elsewhere, fix: untrusted},
		"negative serial, loopback": {server: negative, host: "127.0.0.1"},
		"negative serial, trusted":  {server: negative, host: elsewhere, parameters: "TrustServerCertificate=true", exposed: true},
		"negative serial, its file": {server: negative, host: elsewhere, parameters: "certificate=" + negativeFile},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			connector := toMock(t, testenv.TDS{Certificate: c.server}, c.host, c.parameters)
			if connector.IsExposed() != c.exposed {
				t.Errorf("IsExposed is %t", !c.exposed)
			}
			err := exec(t.Context(), connector, "SELECT 1")
			if c.fix == "" {
				must(t, err)
			} else if err == nil || health.KindOf(err) != health.Stop || !strings.Contains(health.FixOf(err), c.fix) {
				t.Errorf("got %v, want the fix %q", err, c.fix)
			}
		})
	}
}

func TestBadURLs(t *testing.T) {
	t.Parallel()
	_, file := selfSigned(t, false)
	for parameters, says := range map[string]string{
		"certificate=" + file + ".gone":                      "cannot be read",
		"certificate=" + write(t, "empty.pem", nil):          "holds no valid certificate",
		"certificate=" + write(t, "text.pem", []byte("hi")):  "holds no valid certificate",
		"certificate=" + file + "&serverCertificate=" + file: "has both",
		"encrypt=true&Encrypt=disable":                       "not a valid",
		"encrypt=":                                           "not a valid",
		"encrypt=true;x=y":                                   "not a valid",
	} {
		_, err := New("source.url", "sqlserver://sa:secret@db?database=shop&"+parameters)
		if err == nil || health.KindOf(err) != health.Usage || !strings.Contains(err.Error(), says) {
			t.Errorf("%s: got %v, want %q", parameters, err, says)
		}
	}
}
