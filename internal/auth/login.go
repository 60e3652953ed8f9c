package auth

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
)

const (
	tokenTimeout = 5 * time.Second
	// assumedLifetime is that of a token whose provider states none.
	assumedLifetime = 2 * time.Minute
)

// Login hands out the current credentials. It is safe for concurrent use.
type Login struct {
	config.Login
	InURL *url.Userinfo // a user and password that came in the server's URL

	mu             sync.Mutex
	token          string
	renew, expires time.Time
}

// Check reads the files, so that a mistake shows before the first connection.
func (l *Login) Check() error {
	_, passwordErr := Read(l.Password)
	_, tokenErr := Read(l.Token)
	if l.OAuth == nil {
		return cmp.Or(passwordErr, tokenErr)
	}
	_, secretErr := Read(l.OAuth.ClientSecret)
	_, tlsErr := TLS(l.OAuth.TLS)
	return cmp.Or(secretErr, tlsErr)
}

// Keys names the settings that a refused login should be checked against.
func (l *Login) Keys() string {
	switch {
	case l.OAuth != nil:
		return l.OAuth.Path
	case l.Token.IsSet():
		return l.Token.Key()
	case l.Password.IsSet():
		return "the username and " + l.Password.Key()
	}
	return ""
}

// Basic returns the user and the password.
func (l *Login) Basic() (user, password string, err error) {
	if l.InURL != nil {
		password, _ = l.InURL.Password()
		return l.InURL.Username(), password, nil
	}
	password, err = Read(l.Password)
	return l.Username, password, err
}

// Bearer returns a token. One from a provider is renewed halfway through its
// life, and stays in use for the other half while the provider is down.
func (l *Login) Bearer(ctx context.Context) (string, error) {
	if l.OAuth == nil {
		token, err := Read(l.Token)
		return strings.TrimSpace(token), err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if now.Before(l.renew) {
		return l.token, nil
	}
	token, err := fetchToken(ctx, l.OAuth)
	if err == nil {
		l.token, l.expires = token.AccessToken, token.Expiry
		if l.expires.IsZero() {
			l.expires = now.Add(assumedLifetime)
		}
	} else {
		now = time.Now() // the provider may have taken long to fail
		if !now.Before(l.expires) {
			return "", err
		}
	}
	l.renew = now.Add(l.expires.Sub(now) / 2)
	return l.token, nil
}

// Forget drops a token that a server has refused.
func (l *Login) Forget() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.renew, l.expires = time.Time{}, time.Time{}
}

func fetchToken(ctx context.Context, o *config.OAuth) (*oauth2.Token, error) {
	secret, err := Read(o.ClientSecret)
	if err != nil {
		return nil, err
	}
	endpoint, _ := url.Parse(o.TokenURL) // the config has checked it
	name := "the token endpoint at " + endpoint.Host
	client := &http.Client{
		Transport: &Transport{Name: name, Key: o.Path, Origin: endpoint, TLS: o.TLS},
		// A redirect would have the secret posted to wherever it points.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	ctx, cancel := context.WithTimeout(context.WithValue(ctx, oauth2.HTTPClient, client), tokenTimeout)
	defer cancel()
	grant := clientcredentials.Config{ClientID: o.ClientID, ClientSecret: secret, TokenURL: o.TokenURL, Scopes: strings.Fields(o.Scope)}
	token, err := grant.Token(ctx)
	if err == nil {
		return token, nil
	}
	if known, ok := errors.AsType[*health.Error](err); ok {
		return nil, known
	}
	reach := health.Plain("check that it is running, and " + o.Path + ".token_url")
	refusal, ok := errors.AsType[*oauth2.RetrieveError](err)
	if !ok {
		if urlErr, ok := errors.AsType[*url.Error](err); ok {
			err = urlErr.Err // the URL's query may hold a key
		}
		return nil, health.Waitf("%s gave no token: %v", name, err).WithFix("%s", reach)
	}
	escaped := url.QueryEscape(secret)
	basic := base64.StdEncoding.EncodeToString([]byte(url.QueryEscape(o.ClientID) + ":" + escaped))
	reason := strings.Join(strings.Fields(Redact(refusal.ErrorCode+" "+refusal.ErrorDescription, basic, escaped, secret)), " ")
	code := refusal.Response.StatusCode
	said := health.Stopf("%s answered %d: %.300s", health.Plain(name), code, cmp.Or(reason, http.StatusText(code)))
	if code >= 500 || code == http.StatusTooManyRequests || code == http.StatusRequestTimeout {
		return nil, health.Waitf("%w", said).WithFix("%s", reach)
	}
	return nil, said.WithFix("check token_url, client_id, client_secret and scope under %s", health.Plain(o.Path))
}

// maxErrorBytes is how much is kept of a reply that is not a success.
const maxErrorBytes = 64 << 10

// Transport is for a server that is seldom asked, such as a schema registry.
// Credentials and headers go to its origin alone, wherever it redirects.
type Transport struct {
	Name    string // of the server, for errors
	Key     string // where its settings stand in the config
	Origin  *url.URL
	TLS     config.TLS
	Login   *Login
	Headers map[string]string
}

// RoundTrip implements http.RoundTripper.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	var secrets []string
	var settings config.TLS
	if req.URL.Scheme == t.Origin.Scheme && strings.EqualFold(req.URL.Host, t.Origin.Host) {
		var err error
		if secrets, err = t.authorize(req); err != nil {
			return nil, err
		}
		settings = t.TLS
	} else {
		settings.CA = t.TLS.CA
	}
	reply, err := t.send(req, settings)
	if err != nil || reply.StatusCode < http.StatusMultipleChoices {
		return reply, err
	}
	if reply.StatusCode == http.StatusUnauthorized && t.Login != nil {
		t.Login.Forget()
	}
	// The body will be quoted in an error, and a gateway may echo what it refused.
	defer reply.Body.Close()
	body, err := io.ReadAll(io.LimitReader(reply.Body, maxErrorBytes))
	if err != nil {
		return nil, err
	}
	if reply.StatusCode == http.StatusBadRequest && req.URL.Scheme == "http" && bytes.Contains(body, []byte("HTTPS")) {
		return nil, health.Stopf("%s expects TLS", t.Name).WithFix("write https:// in its URL under %s", t.Key)
	}
	reply.Body = io.NopCloser(strings.NewReader(Redact(string(body), secrets...)))
	return reply, nil
}

// authorize returns the secrets that it has put in the request.
func (t *Transport) authorize(req *http.Request) (secrets []string, err error) {
	for name, value := range t.Headers {
		req.Header.Set(name, value)
		secrets = append(secrets, value)
	}
	switch l := t.Login; {
	case l == nil:
	case l.Username != "" || l.InURL != nil:
		user, password, err := l.Basic()
		req.SetBasicAuth(user, password)
		return append(secrets, base64.StdEncoding.EncodeToString([]byte(user+":"+password)), password), err
	case l.Token.IsSet() || l.OAuth != nil:
		token, err := l.Bearer(req.Context())
		req.Header.Set("Authorization", "Bearer "+token)
		return append(secrets, token), err
	}
	return secrets, nil
}

// send uses a connection of its own, so that it sees rotated certificates.
func (t *Transport) send(req *http.Request, settings config.TLS) (*http.Response, error) {
	if req.URL.Scheme == "http" {
		return http.DefaultTransport.RoundTrip(req)
	}
	c, err := TLS(settings)
	if err != nil {
		return nil, err
	}
	reply, err := (&http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: c, DisableKeepAlives: true}).RoundTrip(req)
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return nil, health.Stopf("%s does not speak TLS", t.Name).WithFix("use its TLS port, or write http:// in its URL under %s", t.Key)
	}
	return reply, cmp.Or(ExplainTLS(err, t.Name, t.Key+".tls", settings), err)
}

// Redact hides secrets in what a server said. Hiding one of a few letters would
// garble the text, and the gaps would give it away.
func Redact(text string, secrets ...string) string {
	for _, secret := range secrets {
		if len(secret) >= 6 {
			text = strings.ReplaceAll(text, secret, "(secret)")
		}
	}
	return text
}
