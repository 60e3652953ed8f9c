package postgres

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/auditrelay/auditrelay/internal/config"
)

// fromURLFile returns a database whose URL is in a file, and that file.
func fromURLFile(t *testing.T, address string) (*Database, string) {
	file := filepath.Join(t.TempDir(), "url")
	if err := os.WriteFile(file, []byte(address), 0o600); err != nil {
		t.Fatal(err)
	}
	cfg, err := config.Parse(file+".yaml", []byte("source: {url_file: url}"), config.SourceSection, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	d, err := New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(d.Close)
	return d, file
}

func TestARotatedURLIsVerifiedToo(t *testing.T) {
	t.Parallel()
	d, file := fromURLFile(t, "postgres://u:old@db/shop?sslmode=disable")
	pool := d.conn.pool.Config()
	next := pool.ConnConfig
	err := os.WriteFile(file, []byte("postgres://u:new@db/shop\n"), 0o600)
	if err = errors.Join(err, pool.BeforeConnect(t.Context(), next)); err != nil {
		t.Fatal(err)
	}
	if next.Password != "new" || next.TLSConfig == nil || next.TLSConfig.InsecureSkipVerify || len(next.Fallbacks) > 0 {
		t.Errorf("password %q, TLS %+v, %d fallbacks", next.Password, next.TLSConfig, len(next.Fallbacks))
	}
	if name := next.RuntimeParams["application_name"]; name != "auditrelay" {
		t.Errorf("the application is %q", name)
	}
}

func TestAURLInAFileShowsItsClientCertificate(t *testing.T) {
	t.Parallel()
	var shown atomic.Bool
	server := httptest.NewUnstartedServer(nil)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{
		ClientAuth: tls.RequestClientCert,
		NextProtos: []string{"postgresql"},
		VerifyConnection: func(state tls.ConnectionState) error {
			shown.Store(len(state.PeerCertificates) > 0)
			return errors.New("the test has seen enough")
		},
	}
	server.StartTLS()
	defer server.Close()

	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	text := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
	text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})...)
	pair := filepath.Join(t.TempDir(), "client.pem")
	if err = errors.Join(err, os.WriteFile(pair, text, 0o600)); err != nil {
		t.Fatal(err)
	}
	query := "sslnegotiation=direct&sslcert=" + pair + "&sslkey=" + pair
	d, _ := fromURLFile(t, "postgres://"+server.Listener.Addr().String()+"/shop?"+query)
	if err := d.conn.pool.Ping(t.Context()); !shown.Load() {
		t.Errorf("the server saw no certificate: %v", err)
	}
}
