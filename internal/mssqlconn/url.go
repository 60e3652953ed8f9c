// Package mssqlconn connects to SQL Server, for the source and the destination
// alike. It decides how a connection is secured, and gives up on a silent server.
package mssqlconn

import (
	"net"
	"net/url"
	"strconv"
	"strings"

	"github.com/microsoft/go-mssqldb/msdsn"

	"github.com/auditrelay/auditrelay/internal/auth"
	"github.com/auditrelay/auditrelay/internal/health"
)

const urlForm = "sqlserver://user:${PASSWORD}@host:1433?database=name"

// New reads a URL, and the certificate that it names. It does not connect. Key is
// what errors call the URL, such as source.url.
func New(key, text string) (*Connector, error) {
	// A parser's message can quote a password that it failed to recognise.
	invalid := health.Usagef("%s is not a valid SQL Server URL", key).
		WithFix("write %s with the password percent-encoded, and check any encrypt and timezone parameters", urlForm)
	u, params, ok := splitURL(text)
	if !ok {
		return nil, invalid
	}
	// The driver goes by a file's extension and refuses .crt, so the files are kept from it.
	authority, pinned := params.Get(msdsn.Certificate), params.Get(msdsn.ServerCertificate)
	params.Del(msdsn.Certificate)
	params.Del(msdsn.ServerCertificate)

	// Left to itself, the driver encrypts only the login and trusts any certificate.
	// That is good enough only on loopback.
	chosen := params.Has(msdsn.Encrypt)
	loopbackOnly := !chosen && authority == "" && pinned == "" && isLocal(u.Hostname())
	if !chosen && !loopbackOnly {
		params.Set(msdsn.Encrypt, "true")
	}
	u.RawQuery = params.Encode()
	config, err := msdsn.Parse(u.String())
	switch {
	// A password with a slash is taken for a port and an instance, which later errors would show.
	case err != nil, strings.Contains(config.Instance, "@"):
		return nil, invalid
	case config.Database == "":
		return nil, health.Usagef("%s names no database; after the host, a path means an instance", key).WithFix("write %s", urlForm)
	}
	c := &Connector{Config: config, key: key, loopbackOnly: loopbackOnly, timeout: timeout}
	c.dial = (&net.Dialer{KeepAlive: config.KeepAlive}).DialContext
	if err := c.trust(authority, pinned); err != nil {
		return nil, err
	}
	return c, nil
}

// splitURL puts the names of the parameters in lower case, as the driver does.
func splitURL(text string) (u *url.URL, params url.Values, ok bool) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "sqlserver" {
		return nil, nil, false
	}
	written, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, nil, false
	}
	params = url.Values{}
	for name, values := range written {
		name = strings.ToLower(name)
		if len(values) > 1 || params.Has(name) {
			return nil, nil, false
		}
		params[name] = values
	}
	return u, params, true
}

// isLocal also knows the driver's own names for this machine.
func isLocal(host string) bool {
	return host == "" || host == "." || strings.EqualFold(host, "(local)") || auth.IsLocal(host)
}

// Address names the server in messages.
func (c *Connector) Address() string {
	switch {
	case c.Config.Port != 0:
		return net.JoinHostPort(c.Config.Host, strconv.FormatUint(c.Config.Port, 10))
	case c.Config.Instance != "":
		return c.Config.Host + `\` + c.Config.Instance
	}
	return c.Config.Host
}

// NameApplication sets the name under which the server lists our sessions, unless the URL gives one.
func (c *Connector) NameApplication(name string) {
	if c.Config.Parameters[msdsn.AppName] == "" {
		c.Config.AppName = name
	}
}
