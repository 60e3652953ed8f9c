package rest

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/auditrelay/auditrelay/internal/auth"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/source"
)

const maxRedirects = 5

var errRedirectLoop = errors.New("too many redirects")

func newClient(concurrency int) *http.Client {
	return &http.Client{
		Transport: &http.Transport{
			Proxy:                  http.ProxyFromEnvironment,
			ForceAttemptHTTP2:      true,
			DialContext:            (&net.Dialer{Timeout: 30 * time.Second}).DialContext,
			TLSHandshakeTimeout:    30 * time.Second,
			MaxIdleConnsPerHost:    concurrency,
			IdleConnTimeout:        30 * time.Second,
			MaxResponseHeaderBytes: 1 << 20,
		},
		CheckRedirect: checkRedirect,
	}
}

// checkRedirect is stricter than net/http, which passes on every header but a
// few, and those too to a subdomain, another port or plain HTTP.
func checkRedirect(next *http.Request, via []*http.Request) error {
	if len(via) > maxRedirects {
		return errRedirectLoop
	}
	next.Header.Del("Referer") // it holds the query, and with it any API key
	if slices.ContainsFunc(via, func(r *http.Request) bool {
		return r.URL.Scheme != next.URL.Scheme || !strings.EqualFold(r.URL.Host, next.URL.Host)
	}) {
		next.Header, next.Host = requestHeader(nil, nil), ""
	}
	return nil
}

func requestHeader(configured map[string]string, user *url.Userinfo) http.Header {
	h := http.Header{
		"Accept":        {"application/json"},
		"Cache-Control": {"no-cache"}, // a cached reply would be published as the last word
		"User-Agent":    {"auditrelay"},
	}
	if user != nil {
		password, _ := user.Password()
		h.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	for name, value := range configured {
		h.Set(name, value)
	}
	h.Del("Accept-Encoding") // net/http decompresses only what it asked for itself
	return h
}

// get returns an entity, or nil if it is gone.
func (c *call) get(callCtx context.Context, address string, exists bool) (row.Document, error) {
	ctx, cancel := context.WithTimeout(callCtx, c.timeout)
	defer cancel()
	var reached, connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn:              func(string) { connected.Store(false) },
		GotConn:              func(httptrace.GotConnInfo) { connected.Store(true) },
		GotFirstResponseByte: func() { reached.Store(true) },
	})
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, health.Parkf("the key does not make a valid URL") // err holds the URL
	}
	request.Header = c.header
	if c.token.IsSet() { // Its file is read each time, since the token may be rotated.
		token, err := auth.Read(c.token)
		if err != nil {
			return nil, outage{err}
		}
		request.Header = c.header.Clone()
		request.Header.Set("Authorization", "Bearer "+strings.TrimSpace(token))
	}
	request.Host = c.header.Get("Host")

	var document row.Document
	response, err := c.client.Do(request)
	if err == nil {
		defer func() { _ = response.Body.Close() }() // it is only read
		document, err = c.interpret(response, exists)
	}
	if _, classified := errors.AsType[*health.Error](err); err == nil || classified || errors.Is(err, source.ErrNotTried) {
		return document, err
	}

	// The text of any other error can hold the URL, or what the backend echoed
	// of the request, so only that of a failure to connect is passed on.
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		err = urlErr.Err
	}
	netErr, _ := errors.AsType[*net.OpError](err)
	switch refusedByTLS := netErr != nil && netErr.Op == "remote error"; {
	case callCtx.Err() != nil:
		return nil, source.ErrNotTried
	case !reached.Load() && (!connected.Load() || refusedByTLS):
		return nil, outage{health.Waitf("cannot connect to the backend %s: %w", c.url.origin, err).
			WithFix("check that it is up, that fetch.http.url is right, " +
				"and that its certificate is trusted (SSL_CERT_FILE names a private CA)")}
	case ctx.Err() != nil:
		return nil, health.Waitf("the backend %s did not answer within %s", c.url.origin, c.timeout).
			WithFix("if that is usual for it, raise fetch.http.timeout")
	case errors.Is(err, errRedirectLoop):
		return nil, health.Waitf("the backend %s redirected more than %d times", c.url.origin, maxRedirects).
			WithFix("set fetch.http.url to the final address")
	}
	return nil, health.Waitf("the reply of the backend %s was cut off, malformed, or a redirect that leads nowhere", c.url.origin).
		WithFix("look for the cause in the backend's log")
}

func (c *call) interpret(response *http.Response, exists bool) (row.Document, error) {
	code := response.StatusCode
	if code == http.StatusOK && exists {
		return c.readDocument(response.Body)
	}
	discard(response)
	// The reason phrase is ours: the backend's could echo anything.
	answered := health.Plain(strings.TrimSpace(fmt.Sprintf("the backend %s answered %d %s", c.url.origin, code, http.StatusText(code))))
	switch code {
	case http.StatusOK:
		return nil, health.Waitf("%s, but the row is gone from the database", answered).
			WithFix("if this lasts, check for a lagging replica or a cache behind fetch.http.url")
	case http.StatusNotFound, http.StatusGone:
		if !exists {
			return nil, nil
		}
		return nil, health.Waitf("%s, but the row exists in the database", answered).
			WithFix("if this lasts, check fetch.http.url, and that the backend serves every row of the table")
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusProxyAuthRequired:
		fix := health.Plain("check the credentials in fetch.http.headers, and that they may read every entity")
		if response.Request.Response != nil {
			fix += "; this came after a redirect, and they are not sent on to another host or scheme"
		}
		return nil, outage{health.Stopf("%s", answered).WithFix("%s", fix)}
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		err := health.Waitf("%s", answered).
			WithFix("check that it is up; if it is overloaded, lower fetch.http.rate or fetch.http.concurrency")
		c.pause.Extend(retryAfter(response.Header, time.Now()), err)
		return nil, outage{err}
	case http.StatusBadRequest, http.StatusRequestURITooLong, http.StatusUnprocessableEntity:
		return nil, health.Parkf("%s", answered).WithFix("check that fetch.http.url is right for this key")
	}
	return nil, health.Waitf("%s", answered).WithFix("it must answer 200 with the entity, or 404 or 410; look for the cause in its log")
}
