package webhook

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/auditrelay/auditrelay/internal/auth"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/retry"
)

const (
	maxReplyBytes = 64 << 10 // of its headers, and of what is read of its body
	// shortPause is the longest Retry-After that a Write sits out. During a longer one it fails at once.
	shortPause = time.Second
	maxPause   = time.Hour
)

// expectsTLS matches what Go, nginx and Apache answer to plain HTTP on a TLS port.
var expectsTLS = regexp.MustCompile(`HTTP request (was sent )?to (an )?HTTPS|plain HTTP to an SSL-enabled`)

// unescaped matches the parts of a secret that stay as they are in JSON, in a URL and in HTML.
var unescaped = regexp.MustCompile(`[A-Za-z0-9]+`)

// interpret sorts a reply by what the sink should do next.
func (r *receiver) interpret(reply *http.Response, secrets []string) error {
	code := reply.StatusCode
	var body []byte
	if code >= http.StatusOK { // The body of a 101 is the connection itself, and has no deadline.
		body, _ = io.ReadAll(io.LimitReader(reply.Body, maxReplyBytes)) // The status counts even if the rest is cut off.
	}
	// The reason phrase is ours, since the receiver's could echo anything.
	answered := health.Plain(strings.TrimSpace(fmt.Sprintf("%s answered %d %s", r.origin, code, http.StatusText(code))))
	switch {
	case code/100 == 2:
		return nil
	case code >= 500, code == http.StatusRequestTimeout, code == http.StatusTooEarly, code == http.StatusTooManyRequests:
		err := health.Waitf("%s", answered).WithFix("look for the cause in the receiver's log; the records will be sent again")
		if asked, ok := retry.After(reply.Header, time.Now()); ok {
			r.pause.Extend(min(asked, maxPause), err)
		}
		return err
	case code == http.StatusBadRequest && r.url.Scheme == "http" && expectsTLS.Match(body):
		return health.Stopf("%s expects TLS", r.origin).WithFix("write https:// in %s.url", r.key)
	}
	if fix := r.fixFor(code); fix != "" {
		return health.Stopf("%s", answered).WithFix("%s", fix)
	}
	if said := quote(body, secrets); said != "" {
		return health.Parkf("%s: %s", answered, said)
	}
	return health.Parkf("%s", answered)
}

// interpretTunnel sorts a proxy's reply to CONNECT, of which the transport would keep only the reason phrase.
func (r *receiver) interpretTunnel(_ context.Context, _ *url.URL, _ *http.Request, reply *http.Response) error {
	if code := reply.StatusCode; code == http.StatusProxyAuthRequired {
		return health.Stopf("the proxy before %s answered 407 Proxy Authentication Required", r.origin).WithFix("%s", r.fixFor(code))
	}
	return nil
}

// fixFor returns the fix for a status that any other records would get too, or else "".
func (r *receiver) fixFor(code int) health.Plain {
	switch code {
	case http.StatusUnauthorized, http.StatusForbidden:
		return "check that the receiver has the secret of " + r.key + ", the credentials in its url and headers, and both clocks"
	case http.StatusProxyAuthRequired:
		return "check the user and password in HTTPS_PROXY or HTTP_PROXY"
	case http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusGone, http.StatusRequestURITooLong, http.StatusMisdirectedRequest:
		return "check that " + r.key + ".url is where the receiver takes a POST"
	case http.StatusUnsupportedMediaType:
		return "have the receiver take application/json"
	case http.StatusPaymentRequired, http.StatusNotAcceptable, http.StatusLengthRequired, http.StatusExpectationFailed,
		http.StatusUpgradeRequired, http.StatusPreconditionRequired, http.StatusRequestHeaderFieldsTooLarge:
		return "look in the receiver's log for what it wants, and check " + r.key + ".headers"
	}
	if code < http.StatusBadRequest {
		return "set " + r.key + ".url to the final address, since no redirect is followed"
	}
	return ""
}

// explain classifies a failure to get a reply.
func (r *receiver) explain(err error) error {
	if health.Halts(err) { // A certificate's file cannot be read, or a proxy wants a login.
		return err
	}
	if explained := auth.ExplainTLS(err, string(r.origin), string(r.key)+".tls", r.tls); explained != nil {
		return explained
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return health.Stopf("%s does not speak TLS", r.origin).WithFix("use its TLS port, or write http:// in %s.url", r.key)
	}
	if netErr, ok := errors.AsType[*net.OpError](err); ok {
		return health.Waitf("cannot reach %s: %w", r.origin, netErr).WithFix("check that it is up, and that %s.url is right", r.key)
	}
	// The text of any other error can hold what the receiver echoed of the request.
	return health.Waitf("the connection to %s ended with no reply, or with one that is not HTTP", r.origin).
		WithFix("look for the cause in the log of the receiver, or of a proxy before it")
}

// quote returns the start of a reply's body, on one line.
func quote(body []byte, secrets []string) string {
	hidden := slices.Clone(secrets)
	for _, secret := range secrets {
		hidden = append(hidden, unescaped.FindAllString(secret, -1)...)
	}
	slices.SortFunc(hidden, func(a, b string) int { return cmp.Compare(len(b), len(a)) }) // One can hold another.
	text := strings.ToValidUTF8(auth.Redact(string(body), hidden...), "?")
	return fmt.Sprintf("%.300s", strings.Join(strings.Fields(text), " "))
}

// secretsOf lists the parts of a URL and of headers that may be secrets.
func secretsOf(u *url.URL, headers map[string]string, authorization string) []string {
	password, _ := u.User.Password()
	secrets := append(strings.Fields(authorization), u.User.Username(), password, u.Path, u.EscapedPath(), u.RawQuery)
	isSeparator := func(c rune) bool { return strings.ContainsRune("/&=", c) }
	for _, part := range strings.FieldsFunc(u.EscapedPath()+"/"+u.RawQuery, isSeparator) {
		inPath, _ := url.PathUnescape(part) // What cannot be unescaped is hidden as it is written.
		inQuery, _ := url.QueryUnescape(part)
		secrets = append(secrets, part, inPath, inQuery)
	}
	for _, value := range headers {
		secrets = append(append(secrets, value), strings.Fields(value)...)
	}
	return secrets
}
