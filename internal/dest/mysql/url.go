package mysql

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/auditrelay/auditrelay/internal/auth"
	"github.com/auditrelay/auditrelay/internal/health"
)

const (
	connectTimeout = 10 * time.Second
	silenceTimeout = 2 * time.Minute // after this, the server counts as gone

	urlFix = "write mysql://USER:${PASSWORD}@HOST:3306/DATABASE, with any special character in the password percent-encoded"
)

// parseURL takes the parameters of MySQL's own clients. It never quotes the URL:
// a password with a stray ? or / in it can end up in any part.
func parseURL(address string) (*mysql.Config, error) {
	u, err := url.Parse(address)
	if err != nil || u.Hostname() == "" || len(u.Path) < 2 || strings.Contains(u.Path, "@") || u.Fragment != "" {
		return nil, health.Usagef("the sink's url is not a MySQL URL with a host and a database").WithFix(urlFix)
	}
	params, err := url.ParseQuery(u.RawQuery)
	known := []string{"ssl-mode", "ssl-ca", "ssl-cert", "ssl-key", "socket"}
	invalid := err != nil
	for name, values := range params {
		invalid = invalid || !slices.Contains(known, name) || len(values) > 1
	}
	if invalid {
		return nil, health.Usagef("the sink's url has a parameter that is unknown or repeated").
			WithFix("use only %s", strings.Join(known, ", "))
	}

	cfg := mysql.NewConfig()
	cfg.DBName = u.Path[1:]
	cfg.User = u.User.Username()
	cfg.Passwd, _ = u.User.Password()
	cfg.Net, cfg.Addr = "tcp", net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "3306"))
	if socket := params.Get("socket"); socket != "" {
		cfg.Net, cfg.Addr = "unix", socket
	}
	cfg.Timeout, cfg.ReadTimeout, cfg.WriteTimeout = connectTimeout, silenceTimeout, silenceTimeout
	cfg.ConnectionAttributes = "program_name:auditrelay"
	cfg.ClientFoundRows = true // an offset that is set to what it was has still been matched
	cfg.MaxAllowedPacket = 0   // ask the server
	cfg.ParseTime = true
	cfg.Logger = &mysql.NopLogger{}
	return cfg, configureTLS(cfg, u.Hostname(), params)
}

func configureTLS(cfg *mysql.Config, host string, params url.Values) error {
	mode, ca := strings.ToUpper(params.Get("ssl-mode")), params.Get("ssl-ca")
	// A server on another machine is verified, unless the URL names a weaker mode.
	if mode == "" && (ca != "" || cfg.Net != "unix" && !auth.IsLocal(host)) {
		mode = "VERIFY_IDENTITY"
	}
	settings := &tls.Config{ServerName: host, InsecureSkipVerify: mode != "VERIFY_IDENTITY"}
	switch mode {
	case "", "PREFERRED", "REQUIRED", "DISABLED":
		if ca != "" {
			return health.Usagef("the sink's url has ssl-ca, but its ssl-mode checks no certificate").
				WithFix("use ssl-mode=VERIFY_IDENTITY or VERIFY_CA")
		}
		if mode == "DISABLED" {
			return nil
		}
		cfg.AllowFallbackToPlaintext = mode != "REQUIRED"
	case "VERIFY_CA":
		if ca == "" {
			return health.Usagef("ssl-mode=VERIFY_CA would trust any certificate from a public authority").
				WithFix("add ssl-ca=PATH, or use VERIFY_IDENTITY")
		}
		settings.VerifyConnection = func(state tls.ConnectionState) error { return verifyChain(state.PeerCertificates, settings.RootCAs) }
	case "VERIFY_IDENTITY":
	default:
		return health.Usagef("the sink's url has an unknown ssl-mode").
			WithFix("use DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY")
	}
	if ca != "" {
		settings.RootCAs = x509.NewCertPool()
		if pem, err := os.ReadFile(ca); err != nil || !settings.RootCAs.AppendCertsFromPEM(pem) {
			return health.Usagef("cannot read a certificate from the ssl-ca in the sink's url").WithFix("give the path of a PEM file")
		}
	}
	if params.Has("ssl-cert") || params.Has("ssl-key") {
		pair, err := tls.LoadX509KeyPair(params.Get("ssl-cert"), params.Get("ssl-key"))
		if err != nil {
			return health.Usagef("cannot use the ssl-cert and ssl-key in the sink's url: %w", err).
				WithFix("give the paths of both, as PEM files")
		}
		settings.Certificates = []tls.Certificate{pair}
	}
	cfg.TLS = settings
	return nil
}

// verifyChain ignores the server's name, which the certificates that MySQL makes for itself lack.
func verifyChain(chain []*x509.Certificate, roots *x509.CertPool) error {
	opts := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
	for _, certificate := range chain[1:] {
		opts.Intermediates.AddCert(certificate)
	}
	if _, err := chain[0].Verify(opts); err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
	}
	return nil
}

// checkURL warns if a server on another machine is not verified.
func checkURL(found *health.Findings, address string) {
	cfg, err := parseURL(address)
	if err != nil || cfg.Net == "unix" {
		return
	}
	host, _, _ := net.SplitHostPort(cfg.Addr) // parseURL has joined them.
	verified := cfg.TLS != nil && (!cfg.TLS.InsecureSkipVerify || cfg.TLS.VerifyConnection != nil)
	if !verified && !auth.IsLocal(host) {
		found.Warn("encryption", "write ssl-mode=VERIFY_IDENTITY in the url, and ssl-ca=FILE for a private authority",
			"nothing verifies that %s is your MySQL server", host)
	}
}
