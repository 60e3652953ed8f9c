package sqlserver

import (
	"context"
	"database/sql/driver"
	"strings"

	"github.com/auditrelay/auditrelay/internal/auth"
	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/mssqlconn"
)

// connector gives each new connection the user, password and certificates that
// the URL's file, if there is one, holds now.
type connector struct {
	*mssqlconn.Connector // for the URL as it was at the start
	file                 config.Secret
}

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	next, err := c.current()
	if err != nil {
		return nil, err
	}
	return next.Connect(ctx)
}

func (c connector) current() (*mssqlconn.Connector, error) {
	if !c.file.IsSet() {
		return c.Connector, nil
	}
	url, err := auth.Read(c.file)
	if err != nil {
		return nil, err
	}
	now, err := mssqlconn.New(c.file.Key(), strings.TrimSpace(url))
	if err != nil {
		return nil, err
	}
	// Two databases must never be mixed in one pool.
	was := c.Config
	if now.Address() != c.Address() || now.Config.Database != was.Database {
		return nil, health.Stopf("%s now names another server or database", c.file.Key()).WithFix("restart auditrelay to move to it")
	}
	now.Config.AppName, now.Config.Encoding = was.AppName, was.Encoding
	now.SessionSQL = c.SessionSQL
	return now, nil
}
