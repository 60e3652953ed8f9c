// Package pgurl reads PostgreSQL's connection strings for the source, the
// destinations and the processors, so that all of them follow one rule: a server
// on another machine is reached over verified TLS, unless the string itself has
// an sslmode. It also explains the failures that mean the same to all of them.
package pgurl

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/auditrelay/auditrelay/internal/auth"
	"github.com/auditrelay/auditrelay/internal/health"
)

const connectTimeout = 10 * time.Second

// Parse reads a URL or a keyword/value string. Key is what errors call it, such
// as source.url. PGSSLMODE and service files cannot weaken the rule, since they
// are often there for psql, and nobody who reads the config sees them.
func Parse(key, address string) (*pgxpool.Config, error) {
	if strayAt.MatchString(address) {
		return nil, health.Usagef("%s has an @ in its host or database, which is probably part of the password", key).
			WithFix("percent-encode the password, as in %%40 for @ and %%2F for /")
	}
	config, err := pgxpool.ParseConfig(address)
	if err == nil && !statesMode(address) && anyRemote(&config.ConnConfig.Config, skipsName) != "" {
		config, err = pgxpool.ParseConfig(withVerifyFull(address))
		if err == nil && anyRemote(&config.ConnConfig.Config, skipsName) != "" {
			return nil, health.Usagef("%s has an sslmode with no value", key).
				WithFix("write sslmode=verify-full, or sslmode=disable to connect unencrypted")
		}
	}
	if err != nil {
		// The parser's message can quote a password that it failed to recognise.
		return nil, health.Usagef("%s is not a valid PostgreSQL connection string, or a file that it names cannot be read", key).
			WithFix("write postgres://user:${PASSWORD}@host:5432/database, and check any sslmode and certificate paths")
	}
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, connectTimeout)
	config.ConnConfig.RuntimeParams["client_encoding"] = "UTF8"
	return config, nil
}

// Address names the first server of a connection string in messages.
func Address(config *pgconn.Config) string {
	return net.JoinHostPort(config.Host, strconv.Itoa(int(config.Port)))
}

// AdviseTLS warns of an sslmode that checks no certificate. Key is as in Parse.
func AdviseTLS(found *health.Findings, config *pgconn.Config, key string) {
	unverified := func(t *tls.Config) bool { return skipsName(t) && (t == nil || t.VerifyPeerCertificate == nil) }
	if host := anyRemote(config, unverified); host != "" {
		found.Warn("encryption", "write sslmode=verify-full in "+key+", and sslrootcert=FILE for a private authority",
			"nothing verifies that %s is your PostgreSQL server", host)
	}
}

// skipsName reports whether an attempt is weaker than sslmode=verify-full.
func skipsName(t *tls.Config) bool { return t == nil || t.InsecureSkipVerify }

// anyRemote returns the first host on another machine that has a weak attempt.
// The driver makes an attempt for each host, and two with sslmode=prefer or allow.
func anyRemote(config *pgconn.Config, weak func(*tls.Config) bool) string {
	first := &pgconn.FallbackConfig{Host: config.Host, Port: config.Port, TLSConfig: config.TLSConfig}
	for _, attempt := range append([]*pgconn.FallbackConfig{first}, config.Fallbacks...) {
		network, _ := pgconn.NetworkAddress(attempt.Host, attempt.Port)
		if network != "unix" && !auth.IsLocal(attempt.Host) && weak(attempt.TLSConfig) {
			return attempt.Host
		}
	}
	return ""
}

// strayAt finds a password with a bare @ or / in it. The driver would take its
// rest for the host or the database, which errors show and a lookup sends out.
var strayAt = regexp.MustCompile(`^postgres(?:ql)?://(?:[^@/]*@|[^@/?]*/)[^?]*@`)

// The driver does not say where a setting came from, so these find the string's
// own. As in libpq, a password may hold a ? and a quoted value may hold anything.
var (
	urlParts    = regexp.MustCompile(`(?s)^(postgres(?:ql)?://(?:[^@/]*@)?[^?]*)\??(.*)$`)
	urlPair     = regexp.MustCompile(`([^&=]+)=([^&]*)`)
	keywordPair = regexp.MustCompile(`(?s)([^\s\v=]+)[\s\v]*=[\s\v]*('(?:\\.|[^'\\])*'|(?:\\.|[^\s\v\\])*)`)
)

// statesMode reports whether the string itself gives sslmode a value.
func statesMode(address string) bool {
	pairs := keywordPair.FindAllStringSubmatch(address, -1)
	if parts := urlParts.FindStringSubmatch(address); parts != nil {
		pairs = urlPair.FindAllStringSubmatch(parts[2], -1)
	}
	stated := false
	for _, pair := range pairs {
		if pair[1] == "sslmode" { // the last one counts
			stated = strings.Trim(pair[2], "' ") != ""
		}
	}
	return stated
}

func withVerifyFull(address string) string {
	const mode = "sslmode=verify-full"
	parts := urlParts.FindStringSubmatch(address)
	switch {
	case parts == nil:
		return mode + " " + address // at the end, it would become the value of a last keyword that has none
	case parts[2] == "":
		return parts[1] + "?" + mode
	default:
		return strings.TrimSuffix(address, "&") + "&" + mode // at the end, it overrides ssl=true, which verifies nothing
	}
}

// SQLState returns the code of a server's error, or "" for any other error.
func SQLState(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}

// Classify gives a kind to an error in which the caller has found no meaning of its own: a failure
// to connect, a statement that does not fit the database, or an outage. The arguments are as in ExplainTLS.
func Classify(err error, server string, key health.Plain) error {
	pgErr, fromServer := errors.AsType[*pgconn.PgError](err)
	if !fromServer {
		unreachable := health.Waitf("cannot reach PostgreSQL at %s: %w", server, lastLine{err}).
			WithFix("check that it is running, and that %s names it", key)
		return cmp.Or[error](ExplainTLS(err, server, string(key)), unreachable)
	}
	switch class := pgErr.Code[:min(2, len(pgErr.Code))]; {
	case class == "28" || pgErr.Code == pgerrcode.InvalidCatalogName:
		return health.Stopf("PostgreSQL at %s refused the connection: %w", server, pgErr).
			WithFix("check the user, password, database and sslmode in %s, and pg_hba.conf", key)
	case class == "42" || class == "0A" || class == "3F":
		return health.Stopf("PostgreSQL: %w", pgErr).WithFix("run `auditrelay doctor`")
	default:
		return health.Waitf("PostgreSQL at %s: %w", server, pgErr)
	}
}

// lastLine shortens a connection error, which repeats itself for every address and TLS mode that was tried.
type lastLine struct{ error }

func (l lastLine) Error() string {
	text := l.error.Error()
	return strings.TrimSpace(text[strings.LastIndexByte(text, '\n')+1:])
}

func (l lastLine) Unwrap() error { return l.error }

// ExplainTLS says why a connection failed over TLS, and how to fix that or opt out.
// It returns nil for any other error. Server is a host and port, and key is as in Parse.
func ExplainTLS(err error, server, key string) error {
	if refused := certificateError(err); refused != nil {
		return health.Stopf("the certificate of PostgreSQL at %s is not accepted: %w", server, refused).
			WithFix("add sslrootcert=FILE to %s, with the certificate of the authority that signed it, and connect by a name "+
				"that is in it; or, on a network that you trust, write sslmode=require to encrypt without verifying, "+
				"or sslmode=disable", key)
	}
	if err != nil && strings.HasSuffix(err.Error(), "server refused TLS connection") { // pgconn gives it no type
		return health.Stopf("PostgreSQL at %s does not offer TLS", server).
			WithFix("set ssl = on in the server; or, on a network that you trust, write sslmode=disable in %s", key)
	}
	return nil
}

// certificateError finds why a certificate was refused. With sslmode=verify-ca
// the driver does the check, and returns the errors of crypto/x509 bare.
func certificateError(err error) error {
	if failed, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return failed.Err
	}
	if unknown, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return unknown
	}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok {
		return invalid
	}
	return nil
}
