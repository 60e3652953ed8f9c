package redis

import (
	"cmp"
	"net"
	"net/url"
	"strconv"
	"strings"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/auditrelay/auditrelay/internal/auth"
	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
)

// server says how to reach Redis.
type server struct {
	host, port     string
	user, password string
	database       int
	encrypted      bool
	tls            config.TLS
}

func newServer(address string, settings *config.TLS) (server, error) {
	s, err := parseURL(address)
	if err != nil || settings == nil {
		return s, err
	}
	if !s.encrypted {
		return s, health.Usagef("tls has no effect, since the url asks for no encryption").
			WithFix("write rediss:// in the url, or remove tls")
	}
	s.tls = *settings
	return s, nil
}

// parseURL quotes nothing in its errors, since a password that is not escaped may end up in any part of a URL.
func parseURL(address string) (server, error) {
	const form = "write it as rediss://USER:PASSWORD@HOST:6379/0, and percent-encode any / ? # or % in the password"
	mistake := func(what health.Plain) (server, error) {
		return server{}, health.Usagef("the url %s", what).WithFix("%s", health.Plain(form))
	}
	u, err := url.Parse(address)
	if err != nil || u.Fragment != "" {
		return mistake("is not valid")
	}
	if u.RawQuery != "" {
		return mistake("has parameters, and Redis takes none")
	}
	database, err := strconv.ParseUint(cmp.Or(strings.TrimPrefix(u.Path, "/"), "0"), 10, 31)
	if err != nil {
		return mistake("has a path that is not the number of a database")
	}
	if u.Hostname() == "" {
		return mistake("has no host")
	}
	password, hasPassword := u.User.Password()
	if u.User.Username() != "" && !hasPassword { // Some clients would take it for a user, and others for a password.
		return mistake("has a login with no colon before the password")
	}
	return server{
		host: u.Hostname(), port: cmp.Or(u.Port(), "6379"), user: u.User.Username(), password: password,
		database: int(database), encrypted: u.Scheme == "rediss" || u.Scheme == "valkeys",
	}, nil
}

func checkURL(found *health.Findings, address string) {
	if s, err := parseURL(address); err == nil && !s.encrypted && !auth.IsLocal(s.host) {
		found.Warn("encryption", "write rediss:// in the url, and set the sink's tls.ca_file for a private authority",
			"the connection to Redis at %s is not encrypted", s.host)
	}
}

func (s server) address() string { return net.JoinHostPort(s.host, s.port) }

// newClient returns a client that sends only what it is told to, and only once. The sink does the retrying.
func (s server) newClient() *goredis.Client {
	opts := &goredis.Options{
		Addr: s.address(), Username: s.user, Password: s.password, AuthEmptyPassword: s.user != "", DB: s.database,

		Protocol: 2, DisableIdentity: true, MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
		MaxRetries: -1, DialerRetries: 1,

		ContextTimeoutEnabled: true, DialTimeout: callTimeout / 2, ReadTimeout: callTimeout, WriteTimeout: callTimeout,
		PoolSize: 8, PipelinePoolSize: -1, WriteBufferSize: 256 << 10,
	}
	if s.encrypted {
		opts.Dialer = auth.DialTLS(s.tls)
	}
	return goredis.NewClient(opts)
}
