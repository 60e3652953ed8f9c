package mysql_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/dest/desttest"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/health"
)

// selfSigned writes a certificate for localhost, and its key, to one file.
func selfSigned(t *testing.T) string {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	spec := &x509.Certificate{Subject: pkix.Name{CommonName: testenv.Name(t)}, DNSNames: []string{"localhost"}, NotAfter: time.Now().Add(time.Hour)}
	certificate, errSigning := x509.CreateCertificate(rand.Reader, spec, spec, key.Public(), key)
	private, errKey := x509.MarshalPKCS8PrivateKey(key)
	file := filepath.Join(t.TempDir(), "localhost.pem")
	text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})...)
	if err := errors.Join(errSigning, errKey, os.WriteFile(file, text, 0o600)); err != nil {
		t.Fatal(err)
	}
	return file
}

func TestTLS(t *testing.T) {
	t.Parallel()
	ours, other := selfSigned(t), selfSigned(t)
	f := desttest.New(t, backend(testenv.MariaDB(t, "--ssl-cert="+ours, "--ssl-key="+ours, "--ssl-ca="+ours).URL()))
	f.Exec("CREATE USER encrypted REQUIRE SSL")
	f.Exec("CREATE USER certified REQUIRE X509")
	f.Exec("GRANT SELECT ON * TO encrypted, certified")
	for _, c := range []struct{ user, host, query, refusal string }{
		{"encrypted", "127.0.0.1", "", ""},
		{"encrypted", "127.0.0.1", "ssl-mode=DISABLED", "refused the connection"},
		{"encrypted", "localhost", "ssl-ca=" + ours, ""},
		{"encrypted", "127.0.0.1", "ssl-ca=" + ours, "certificate"},
		{"encrypted", "localhost", "ssl-mode=VERIFY_IDENTITY", "certificate"},
		{"encrypted", "127.0.0.1", "ssl-mode=VERIFY_CA&ssl-ca=" + ours, ""},
		{"encrypted", "localhost", "ssl-mode=VERIFY_CA&ssl-ca=" + other, "certificate"},
		{"certified", "127.0.0.1", "ssl-mode=REQUIRED", "refused the connection"},
		{"certified", "127.0.0.1", "ssl-cert=" + ours + "&ssl-key=" + ours, ""},
	} {
		t.Run(c.user+"@"+c.host, func(t *testing.T) {
			_, err := reopen(f, func(u *url.URL) { u.User, u.Host, u.RawQuery = url.User(c.user), c.host+":"+u.Port(), c.query }).Offsets(t.Context())
			if c.refusal != "" {
				wantKind(t, err, health.Stop, c.refusal)
			} else if err != nil {
				t.Errorf("%s: %v", c.query, err)
			}
		})
	}
}
