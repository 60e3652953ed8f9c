// Package auth turns the config's certificates and logins into what clients
// need. Files are read at each use, so a rotated one needs no restart.
package auth

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
)

// Read returns what a secret holds now.
func Read(s config.Secret) (string, error) {
	text, err := s.Read()
	return text, classify(err)
}

// classify lets a running service show the fix of a mistake in the config.
func classify(err error) error {
	if mistake, ok := errors.AsType[*config.Error](err); ok {
		return health.Usagef("%w", mistake).WithFix("%s", mistake.Fix)
	}
	return err
}

// TLS returns the settings for one connection.
func TLS(t config.TLS) (*tls.Config, error) {
	ca, caErr := t.CA.ReadPEM()
	cert, certErr := t.Cert.ReadPEM()
	key, keyErr := t.Key.ReadPEM()
	if err := errors.Join(caErr, certErr, keyErr); err != nil {
		return nil, classify(err)
	}
	c := &tls.Config{ServerName: t.ServerName, InsecureSkipVerify: t.InsecureSkipVerify}
	if t.CA.IsSet() {
		c.RootCAs = x509.NewCertPool()
		if !c.RootCAs.AppendCertsFromPEM(ca) {
			return nil, health.Usagef("%s holds no certificate", t.CA.Key()).
				WithFix("give it the certificate of the authority that signed the server's")
		}
	}
	if !t.Cert.IsSet() {
		return c, nil
	}
	if bytes.Contains(key, []byte("BEGIN ENCRYPTED")) || bytes.Contains(key, []byte("Proc-Type: 4,ENCRYPTED")) {
		return nil, health.Usagef("%s is encrypted", t.Key.Key()).WithFix("decrypt it: openssl pkey -in encrypted.key -out client.key")
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, health.Usagef("%s and %s are not a pair: %w", t.Cert.Key(), t.Key.Key(), err).
			WithFix("give the client's certificate, followed by any intermediate ones, and its private key")
	}
	// Left to itself, crypto/tls sends no certificate when the server names other
	// authorities, and a certificate that is not trusted would look like none.
	c.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	return c, nil
}

// dialTimeout bounds the making of a connection, with its handshake.
const dialTimeout = 10 * time.Second

// DialTLS returns what connects to a server over TLS. It reads the files for each connection.
func DialTLS(t config.TLS) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		c, err := TLS(t)
		if err != nil {
			return nil, err
		}
		dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: dialTimeout}, Config: c}
		return dialer.DialContext(ctx, network, address)
	}
}

// KeptTransport is for a server that is asked often, so it keeps its connections.
func KeptTransport(t config.TLS) (*http.Transport, error) {
	c, err := TLS(t) // A connection through a proxy does not go by DialTLS.
	return &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: dialTimeout}).DialContext,
		DialTLSContext: DialTLS(t), TLSClientConfig: c, MaxIdleConnsPerHost: 8, IdleConnTimeout: 30 * time.Second,
	}, err
}

// ExplainTLS returns the cause and the fix of a handshake that failed over a
// certificate, or nil for any other error. Key is where t stands in the config.
func ExplainTLS(err error, server, key string, t config.TLS) error {
	if failed, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return untrusted(failed, server, key)
	}
	alert, ok := errors.AsType[*net.OpError](err)
	if !ok || alert.Op != "remote error" || !overCertificate(alert.Err) {
		return nil
	}
	if t.Cert.IsSet() {
		return health.Stopf("%s refused the TLS handshake, probably over the client certificate: %w", server, alert.Err).
			WithFix("check that %s has not expired, and comes from an authority that the server trusts", t.Cert.Key())
	}
	return health.Stopf("%s refused the TLS handshake, probably for lack of a client certificate: %w", server, alert.Err).
		WithFix("set %[1]s.cert_file and %[1]s.key_file", key)
}

// overCertificate reports whether an alert is one that servers send about a
// client's certificate; they differ in which. Others, such as internal_error,
// pass by themselves. crypto/tls gives a peer's alert no type to compare.
func overCertificate(alert error) bool {
	// handshake_failure, bad_certificate to certificate_unknown, unknown_ca, access_denied, certificate_required
	codes := []tls.AlertError{40, 42, 43, 44, 45, 46, 48, 49, 116}
	return slices.ContainsFunc(codes, func(code tls.AlertError) bool { return code.Error() == alert.Error() })
}

func untrusted(failed *tls.CertificateVerificationError, server, key string) error {
	if wrongName, ok := errors.AsType[x509.HostnameError](failed); ok {
		return health.Stopf("the certificate of %s is for another name: %w", server, wrongName).
			WithFix("connect by a name that is in the certificate, or set %s.server_name", key)
	}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](failed); ok {
		return health.Stopf("the certificate of %s is not valid: %w", server, invalid).
			WithFix("renew the server's certificate, and check this machine's clock")
	}
	return health.Stopf("the certificate of %s, issued by %q, is not trusted: %w",
		server, failed.UnverifiedCertificates[0].Issuer, failed.Err).
		WithFix("set %s.ca_file to that authority's certificate", key)
}

// IsLocal reports whether what is sent to a host stays on this machine.
func IsLocal(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}
