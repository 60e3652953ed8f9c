package console

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/auditrelay/auditrelay/internal/auth"
)

// IsLoopback reports whether a console at an address can do without a token.
func IsLoopback(address net.Addr) bool {
	tcp, ok := address.(*net.TCPAddr)
	return ok && tcp.IP.IsLoopback()
}

// guarded is for whatever shows entity data.
func (c *console) guarded(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if refused := c.admit(r); refused != nil {
			refused.send(w)
			return
		}
		next(w, r)
	}
}

// admit returns nil if a request may see entity data. A token, once configured,
// is needed on loopback too, where a proxy may be passing on anyone's requests.
func (c *console) admit(r *http.Request) *refusal {
	// Another site's page could not read a reply, but it could set off traces.
	if site := r.Header.Get("Sec-Fetch-Site"); site == "cross-site" || site == "same-site" {
		return &refusal{http.StatusForbidden, "the request comes from another site's page", "open the console's own address"}
	}
	token, err := c.HTTP.ReadToken()
	switch {
	case err != nil:
		return &refusal{http.StatusServiceUnavailable, "the file that http.token_file names no longer holds a usable token", "put one back"}
	case token == "" && !c.loopback:
		return &refusal{http.StatusForbidden, "auditrelay listens beyond loopback and has no token, so it shows no entity data",
			"set http.token or http.token_file, and restart it"}
	case token == "":
		return c.checkHost(r)
	case !bears(r, token):
		return &refusal{http.StatusUnauthorized, "the token is missing or wrong",
			"send what http.token or http.token_file holds, as Authorization: Bearer TOKEN"}
	default:
		return nil
	}
}

// checkHost keeps out a page whose own name has been made to resolve to loopback.
// The port is free to differ, as it does behind a tunnel.
func (c *console) checkHost(r *http.Request) *refusal {
	if !c.loopback || c.HTTP.Token.IsSet() || auth.IsLocal((&url.URL{Host: r.Host}).Hostname()) {
		return nil
	}
	return &refusal{http.StatusForbidden, "the Host header does not name loopback",
		"open the console as localhost or 127.0.0.1; behind a proxy, set http.token"}
}

// bears compares digests, so that its time tells not even the token's length.
func bears(r *http.Request, token string) bool {
	scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	have, want := sha256.Sum256([]byte(strings.TrimSpace(given))), sha256.Sum256([]byte(token))
	return strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare(have[:], want[:]) == 1
}
