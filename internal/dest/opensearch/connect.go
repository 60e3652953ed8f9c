package opensearch

import (
	"cmp"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/opensearch-project/opensearch-go/v4/opensearchtransport"
	"github.com/opensearch-project/opensearch-go/v4/signer/awsv2"

	"github.com/auditrelay/auditrelay/internal/auth"
	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
)

const urlFix = "write it like opensearch://USER:${PASSWORD}@HOST:9200"

// parseURL returns the server's http:// or https:// address. Off this machine, only ?tls=false turns TLS off.
func parseURL(address string, hasTLSKey bool) (*url.URL, error) {
	u, err := url.Parse(address)
	if err != nil || u.Hostname() == "" || u.Fragment != "" { // The parser's error would quote the password.
		return nil, health.Usagef("the sink's url cannot be read").WithFix(urlFix)
	}
	if strings.Trim(u.Path, "/") != "" {
		return nil, health.Usagef("the sink's url has a path").WithFix("name the index with the sink's key index, and " + urlFix)
	}
	encrypted := hasTLSKey || !auth.IsLocal(u.Hostname())
	query, err := url.ParseQuery(u.RawQuery)
	if query.Has("tls") && err == nil {
		encrypted, err = strconv.ParseBool(query.Get("tls"))
		query.Del("tls")
	}
	switch {
	case err != nil || len(query) > 0:
		return nil, health.Usagef("the sink's url has a parameter other than tls=true or tls=false").WithFix("remove it")
	case hasTLSKey && !encrypted:
		return nil, health.Usagef("the sink has the key tls, but its url says tls=false").WithFix("remove one of them")
	}
	server := &url.URL{Scheme: "http", User: u.User, Host: net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "9200"))}
	if encrypted {
		server.Scheme = "https"
	}
	return server, nil
}

func checkURL(found *health.Findings, address string) {
	if u, err := parseURL(address, false); err == nil && u.Scheme == "http" && !auth.IsLocal(u.Hostname()) {
		found.Warn("encryption", "remove tls=false from the sink's url", "records and credentials go to %s unencrypted", u.Host)
	}
}

// connect does no I/O but reading the files that the config names.
func connect(cfg config.Sink) (*client, error) {
	u, err := parseURL(cfg.URL, cfg.TLS != nil)
	if err != nil {
		return nil, err
	}
	c := &client{host: u.Host, encrypted: u.Scheme == "https", apiKey: cfg.APIKey, tlsKey: "sinks." + cfg.Name + ".tls"}
	if cfg.TLS != nil {
		c.tls = *cfg.TLS
	}
	if c.transport, err = auth.KeptTransport(c.tls); err != nil {
		return nil, err
	}
	// The sink retries by itself, since it must know of each request that may have been carried out.
	// The client's own polls of the server would go without the login.
	settings := opensearchtransport.Config{
		URLs: []*url.URL{{Scheme: u.Scheme, Host: u.Host}}, Transport: c.transport,
		DisableRetry: true, NodeStatsInterval: -1, HealthCheck: opensearchtransport.NoOpHealthCheck,
	}
	switch hasUser, hasKey, hasAWS := u.User != nil, cfg.APIKey.IsSet(), cfg.AWSRegion != ""; {
	case hasUser && (hasKey || hasAWS), hasKey && hasAWS:
		return nil, health.Usagef("the sink has more than one way to log in").
			WithFix("keep one of a user in the url, api_key and aws_region")
	case hasUser:
		c.user = u.User
	case hasAWS:
		if settings.Signer, err = awsv2.NewSigner(aws.Config{Region: cfg.AWSRegion, Credentials: auth.AWSCredentials()}); err != nil {
			return nil, err
		}
	}
	c.api, err = opensearchtransport.New(settings)
	return c, err
}

// logIn returns the secrets that it has put in a request. An API key is read for each, since its file may be rotated.
func (c *client) logIn(request *http.Request) (secrets []string, _ error) {
	password, _ := c.user.Password()
	if c.user != nil {
		request.SetBasicAuth(c.user.Username(), password)
	}
	key, err := auth.Read(c.apiKey)
	if key = strings.TrimSpace(key); key != "" {
		request.Header.Set("Authorization", "ApiKey "+key)
	}
	return []string{strings.TrimPrefix(request.Header.Get("Authorization"), "Basic "), key, password}, err
}
