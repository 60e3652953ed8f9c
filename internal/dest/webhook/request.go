package webhook

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/auditrelay/auditrelay/internal/auth"
	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/jsontext"
	"github.com/auditrelay/auditrelay/internal/retry"
)

const (
	requestTimeout = 30 * time.Second
	secretPrefix   = "whsec_"
	minSecretBytes = 24 // as Standard Webhooks says
)

// receiver is the service that takes the requests. It is safe for concurrent use.
type receiver struct {
	url       *url.URL     // without its user and password
	origin    health.Plain // all of the URL that may be shown
	key       health.Plain // where the sink stands in the config
	header    http.Header
	secret    config.Secret
	tls       config.TLS
	hidden    []string // what a reply might echo and no error may show
	transport *http.Transport
	timeout   time.Duration
	pause     retry.Pause
	pace      pace

	mu          sync.Mutex
	refused     int  // the records in the last request that was answered for good, if it was refused
	interrupted bool // a request has failed for now since then
}

func newReceiver(s config.Sink) (*receiver, error) {
	key := health.Plain("sinks." + s.Name)
	u, err := url.Parse(s.URL)
	if err != nil || u.Hostname() == "" { // The parser's error would quote the URL.
		return nil, health.Usagef("%s.url is not a URL with a host", key).
			WithFix("write it like https://example.org/ads, with special characters percent-encoded")
	}
	r := &receiver{url: u, origin: originOf(u), key: key, secret: s.Secret, timeout: requestTimeout, pace: pace{limit: maxRecords}}
	if r.header, err = headerOf(s.Headers, u.User, key); err != nil {
		return nil, err
	}
	r.hidden = secretsOf(u, s.Headers, r.header.Get("Authorization"))
	u.User = nil
	if s.TLS != nil {
		r.tls = *s.TLS
	}
	if r.transport, err = auth.KeptTransport(r.tls); err != nil {
		return nil, err
	}
	r.transport.MaxResponseHeaderBytes = maxReplyBytes
	r.transport.DisableCompression = true
	r.transport.OnProxyConnectResponse = r.interpretTunnel
	return r, nil
}

func originOf(u *url.URL) health.Plain { return health.Plain(u.Scheme + "://" + u.Host) }

// headerOf returns the headers that all requests have.
func headerOf(configured map[string]string, user *url.Userinfo, key health.Plain) (http.Header, error) {
	header := http.Header{"Content-Type": {"application/json"}, "User-Agent": {"auditrelay"}}
	for name, value := range configured {
		lower := strings.ToLower(name)
		if strings.HasPrefix(lower, "webhook-") || strings.HasPrefix(lower, "content-") || lower == "transfer-encoding" {
			return nil, health.Usagef("%s.headers cannot set %s, which describes the body or its signature", key, name).WithFix("remove it")
		}
		header.Set(name, value)
	}
	if user == nil {
		return header, nil
	}
	if header.Get("Authorization") != "" {
		return nil, health.Usagef("%s has both a user in its url and an Authorization header", key).WithFix("remove one of them")
	}
	password, _ := user.Password()
	header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	return header, nil
}

// signer reads the secret afresh, so that a rotated file needs no restart. It also returns the secret's base64.
func (r *receiver) signer() (*standardwebhooks.Webhook, string, error) {
	text, err := auth.Read(r.secret)
	if err != nil {
		return nil, "", err
	}
	encoded, prefixed := strings.CutPrefix(strings.TrimSpace(text), secretPrefix)
	key, err := base64.StdEncoding.DecodeString(encoded)
	if !prefixed || err != nil || len(key) < minSecretBytes {
		return nil, "", health.Usagef("%s is not whsec_ followed by the base64 of at least %d bytes", health.Plain(r.secret.Key()),
			minSecretBytes).WithFix("make one with: echo whsec_$(openssl rand -base64 32)")
	}
	signer, err := standardwebhooks.NewWebhookRaw(key)
	return signer, encoded, err
}

// deliver posts records, unless they are sure to be narrowed.
//
// The sink finds a refused record by halving its batch, and after a wait it begins with a whole batch again. A receiver that
// allows fewer requests in a row than that takes would never see the end of it. So the halving goes on where it was interrupted.
func (r *receiver) deliver(ctx context.Context, records []dest.Record) error {
	r.mu.Lock()
	tooMany := r.interrupted && r.refused > 1 && len(records) >= r.refused
	r.mu.Unlock()
	if tooMany {
		return health.Parkf("%s has just refused as many records", r.origin)
	}
	err := r.post(ctx, records)
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case err == nil:
		r.refused, r.interrupted = 0, false
	case health.KindOf(err) == health.Park:
		r.refused, r.interrupted = len(records), false
	default:
		r.interrupted = true
	}
	return err
}

// bodyOf returns a new buffer each time, since the transport may still be reading one after an early reply.
func bodyOf(records []dest.Record) []byte {
	const framing = 96
	size := framing
	for _, r := range records {
		size += framing + len(r.Topic) + len(r.Key) + len(r.Value)
	}
	b := append(make([]byte, 0, size), `{"records":[`...)
	for i, r := range records {
		b = jsontext.AppendComma(b, i)
		b = jsontext.AppendString(append(b, `{"topic":`...), r.Topic)
		b = strconv.AppendInt(append(b, `,"partition":`...), int64(r.Partition), 10)
		b = strconv.AppendInt(append(b, `,"offset":`...), r.Offset, 10)
		b = appendOrNull(append(b, `,"key":`...), r.Key)
		b = appendOrNull(append(b, `,"value":`...), r.Value)
		b = append(b, '}')
	}
	return append(b, "]}"...)
}

func appendOrNull(b, json []byte) []byte {
	if json == nil {
		return append(b, "null"...)
	}
	return append(b, json...)
}

func (r *receiver) post(parent context.Context, records []dest.Record) error {
	signer, secret, err := r.signer()
	if err != nil {
		return err
	}
	body := bodyOf(records)
	digest := sha256.Sum256(body)
	id, now := "msg_"+hex.EncodeToString(digest[:16]), time.Now()
	signature, err := signer.Sign(id, now, body)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(parent, r.timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, string(r.origin), bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.URL, request.Header, request.Host = r.url, r.header.Clone(), r.header.Get("Host")
	request.Header.Set(standardwebhooks.HeaderWebhookID, id)
	request.Header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	request.Header.Set(standardwebhooks.HeaderWebhookSignature, signature)

	// Unlike a client, a transport follows no redirect and puts no URL in its errors.
	reply, err := r.transport.RoundTrip(request)
	switch {
	case err == nil:
		defer reply.Body.Close()
		if reply.StatusCode == http.StatusGatewayTimeout {
			r.pace.timedOut(time.Since(now))
		} else if reply.StatusCode/100 == 2 {
			r.pace.succeeded(len(records), time.Since(now))
		}
		return r.interpret(reply, slices.Concat([]string{secret, signature}, r.hidden))
	case parent.Err() != nil:
		return parent.Err()
	case ctx.Err() != nil:
		r.pace.timedOut(r.timeout)
		return health.Waitf("%s did not answer within %s", r.origin, r.timeout).
			WithFix("check that it is up, and have it answer before it does slow work")
	default:
		return r.explain(err)
	}
}

func (r *receiver) isProxied() bool {
	proxy, err := r.transport.Proxy(&http.Request{URL: r.url})
	return proxy != nil || err != nil
}

// connect makes a connection, with its handshake, and sends nothing.
func (r *receiver) connect(ctx context.Context) error {
	dial, port := r.transport.DialContext, "80"
	if r.url.Scheme == "https" {
		dial, port = r.transport.DialTLSContext, "443"
	}
	conn, err := dial(ctx, "tcp", net.JoinHostPort(r.url.Hostname(), cmp.Or(r.url.Port(), port)))
	if err != nil {
		return r.explain(err)
	}
	_ = conn.Close() // It has shown all that it was made for.
	return nil
}
