package mssqlconn

import (
	"context"
	"database/sql/driver"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	mssql "github.com/microsoft/go-mssqldb"
	"github.com/microsoft/go-mssqldb/msdsn"

	"github.com/auditrelay/auditrelay/internal/auth"
	"github.com/auditrelay/auditrelay/internal/health"
)

// timeout is how long a server may take over a login, or to accept one packet.
const timeout = 15 * time.Second

// ErrSilent means that a server took the connection and did not complete the login.
var ErrSilent = errors.New("it accepted the connection and did not answer the login")

// Connector implements driver.Connector.
//
// The driver heeds a context only while it waits for a statement's reply. It would
// wait for ever during the handshakes of a login, and while it sends to a server that
// has stopped reading. The connector bounds both.
type Connector struct {
	Config msdsn.Config
	// SessionSQL runs whenever a connection leaves the pool.
	SessionSQL string

	key          string
	loopbackOnly bool // the connection is not secured, only because its host is this machine
	timeout      time.Duration
	dial         func(ctx context.Context, network, address string) (net.Conn, error)
}

// Driver implements driver.Connector.
func (c *Connector) Driver() driver.Driver { return &mssql.Driver{} }

// Connect implements driver.Connector.
func (c *Connector) Connect(ctx context.Context) (driver.Conn, error) {
	config := c.Config
	config.TLSConfig = config.TLSConfig.Clone() // the driver writes to it
	attempt := &login{connector: c, ctx: ctx}
	next := mssql.NewConnectorConfig(config)
	next.SessionInitSQL = c.SessionSQL
	next.Dialer = attempt
	conn, err := next.Connect(ctx)
	attempt.end(err == nil)
	switch {
	case err == nil:
		return conn, nil
	case attempt.redirected.Load():
		return nil, health.Stopf("SQL Server at %s leads on to another host, and %s does not say how to secure that",
			c.Address(), c.key).
			WithFix("add encrypt=true to %s; or encrypt=disable, to send everything in clear text", c.key)
	case attempt.silent.Load():
		return nil, ErrSilent
	}
	return nil, c.explainTLS(err)
}

// HasNumber reports whether the server gave an error of one of these numbers. One failure can bring several.
func HasNumber(err error, numbers ...int32) bool {
	reply, ok := errors.AsType[mssql.Error](err)
	listed := func(e mssql.Error) bool { return slices.Contains(numbers, e.Number) }
	return ok && (listed(reply) || slices.ContainsFunc(reply.All, listed))
}

// ExplainLogin says why a server cannot be reached or refuses a session. It returns nil for its other errors.
func ExplainLogin(err error, address string, key health.Plain) error {
	switch _, fromServer := errors.AsType[mssql.Error](err); {
	case !fromServer:
		return health.Waitf("cannot reach SQL Server at %s: %w", address, err).
			WithFix("check that it is running, and that %s names it", key)
	case HasNumber(err, 4060, 4063): // These also come while the database recovers, and then together with 18456.
		return health.Waitf("SQL Server at %s cannot open the database: %w", address, err).
			WithFix("check the database in %s, that it is online, and that the login has a user in it", key)
	case HasNumber(err, 18452, 18456, 18486, 18487, 18488):
		return health.Stopf("SQL Server at %s refused the login: %w", address, err).WithFix("check the user and password in %s", key)
	}
	return nil
}

// login dials for one call of Connect, and closes a socket on which that takes too
// long. The driver may dial several times, and side by side: for the addresses of a
// listener, for a redirection, and for a failover partner.
type login struct {
	connector          *Connector
	ctx                context.Context
	silent, redirected atomic.Bool

	mu       sync.Mutex
	releases []func(keep bool) // one for each socket
}

// DialContext implements mssql.Dialer.
func (l *login) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	c := l.connector
	if host, _, _ := net.SplitHostPort(address); c.loopbackOnly && !auth.IsLocal(host) {
		l.redirected.Store(true)
		return nil, errors.New("the address is not on loopback")
	}
	conn, err := c.dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	limit, cancel := context.WithTimeout(l.ctx, c.timeout)
	stop := context.AfterFunc(limit, func() {
		l.silent.Store(true)
		_ = conn.Close()
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	l.releases = append(l.releases, func(keep bool) {
		stop()
		cancel()
		if !keep {
			_ = conn.Close() // the driver leaves it open if SessionSQL fails
		}
	})
	return socket{conn, c.timeout}, nil
}

func (l *login) end(succeeded bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, release := range l.releases {
		release(succeeded)
	}
}

// socket gives up on a write that the server does not take.
type socket struct {
	net.Conn
	timeout time.Duration
}

func (s socket) Write(packet []byte) (int, error) {
	if err := s.SetWriteDeadline(time.Now().Add(s.timeout)); err != nil {
		return 0, err
	}
	return s.Conn.Write(packet)
}
