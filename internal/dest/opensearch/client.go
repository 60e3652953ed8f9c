package opensearch

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/opensearch-project/opensearch-go/v4/opensearchtransport"

	"github.com/auditrelay/auditrelay/internal/auth"
	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
)

const (
	// requestTimeout outlasts the minute for which a server waits for a shard.
	requestTimeout = 90 * time.Second
	maxErrorBytes  = 64 << 10
)

// client sends requests to one address, and sorts what comes back into the kinds of package health.
type client struct {
	api       *opensearchtransport.Client
	transport *http.Transport
	host      string
	encrypted bool
	tls       config.TLS
	tlsKey    string // where tls stands in the config
	user      *url.Userinfo
	apiKey    config.Secret
}

// object is a JSON object in a request or a reply.
type object = map[string]any

// lines is the body of a bulk request.
type lines []byte

func (c *client) close() {
	_ = c.api.Close() // It only stops the client's goroutines.
	c.transport.CloseIdleConnections()
}

// call sends a body, which may be nil, and decodes a successful reply into another value, which may be nil too.
func (c *client) call(parent context.Context, method, path string, body, into any) error {
	ctx, cancel := context.WithTimeout(parent, requestTimeout)
	defer cancel()
	request, err := newRequest(ctx, method, path, body)
	if err != nil {
		return err
	}
	secrets, err := c.logIn(request)
	if err != nil {
		return err
	}
	reply, err := c.api.Stream(request)
	if err != nil {
		return cmp.Or(parent.Err(), c.explainUnreachable(err))
	}
	defer reply.Body.Close()
	if reply.StatusCode >= http.StatusMultipleChoices {
		return c.explain(readRefusal(reply, secrets))
	}
	text, err := io.ReadAll(reply.Body)
	if err != nil {
		return cmp.Or(parent.Err(), c.explainUnreachable(err))
	}
	if into == nil {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber() // The numbers in a user's mapping are sent back as they came.
	if err := decoder.Decode(into); err != nil {
		return health.Waitf("%s does not answer as OpenSearch or Elasticsearch would: %v", health.Plain(c.host), err).
			WithFix("check the sink's url")
	}
	return nil
}

func newRequest(ctx context.Context, method, path string, body any) (_ *http.Request, err error) {
	contentType := "application/x-ndjson"
	text, isBulk := body.(lines)
	if !isBulk && body != nil {
		contentType = "application/json"
		if text, err = json.Marshal(body); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, path, bytes.NewReader(text))
	if err == nil && body != nil {
		request.Header.Set("Content-Type", contentType)
	}
	return request, err
}

// pathOf returns the path of an index or an alias.
func pathOf(name string) string { return "/" + url.PathEscape(name) }

func (c *client) explainUnreachable(err error) error {
	if _, explained := errors.AsType[*health.Error](err); explained {
		return err
	}
	host := health.Plain(c.host)
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return health.Stopf("the search server at %s does not offer TLS", host).
			WithFix("turn TLS on in the server; or, on a network that you trust, add ?tls=false to the sink's url")
	}
	fix := "check that it is running, and the sink's url"
	if !c.encrypted {
		fix += "; if it expects TLS, write ?tls=true there"
	}
	return cmp.Or[error](auth.ExplainTLS(err, "the search server at "+c.host, c.tlsKey, c.tls),
		health.Waitf("cannot reach the search server at %s: %w", host, err).WithFix("%s", health.Plain(fix)))
}

// refusal is what the server says of a request, or of one item in it, that has failed.
type refusal struct {
	status int
	Type   string   `json:"type"`
	Reason string   `json:"reason"`
	Cause  *refusal `json:"caused_by"`
}

// These are the types of refusal that the sink acts on.
const (
	noSuchIndex  = "index_not_found_exception"
	indexExists  = "resource_already_exists_exception"
	badIndexName = "invalid_index_name_exception"
	indexClosed  = "index_closed_exception"
	blocked      = "cluster_block_exception"
	noSuchAlias  = "aliases_not_found_exception"
	conflict     = "version_conflict_engine_exception"
)

func (r *refusal) Error() string {
	if r.Cause == nil {
		return r.Reason
	}
	return r.Reason + ": " + r.Cause.Error()
}

// isRefusal reports whether the server has refused something with one of these types.
func isRefusal(err error, types ...string) bool {
	r, ok := errors.AsType[*refusal](err)
	return ok && slices.Contains(types, r.Type)
}

// readRefusal also takes the reply of a gateway, which need not be JSON and may echo the credentials.
func readRefusal(reply *http.Response, secrets []string) *refusal {
	body, _ := io.ReadAll(io.LimitReader(reply.Body, maxErrorBytes)) // The status says enough.
	text := auth.Redact(string(body), secrets...)
	var parsed struct{ Error refusal }
	if json.Unmarshal([]byte(text), &parsed) != nil || parsed.Error.Reason == "" {
		// AWS quotes the session token when it refuses a signature.
		text, _, _ = strings.Cut(text, "The Canonical String")
		parsed.Error.Reason = fmt.Sprintf("%.300s", cmp.Or(strings.Join(strings.Fields(text), " "), http.StatusText(reply.StatusCode)))
	}
	parsed.Error.status = reply.StatusCode
	return &parsed.Error
}

// explain gives a refusal its kind. Only the caller knows whether a 400 is about a record.
func (c *client) explain(r *refusal) error {
	said := health.Waitf("the search server at %s answered %d: %w", health.Plain(c.host), r.status, r)
	switch {
	case r.Type == blocked:
		return health.Waitf("an index at %s is blocked: %w", health.Plain(c.host), r).
			WithFix("free some disk on the server, or remove the block from the index")
	case r.Type == indexClosed:
		return health.Waitf("an index at %s is closed: %w", health.Plain(c.host), r).WithFix("open the index")
	case r.status == http.StatusRequestEntityTooLarge: // The sink then tries smaller batches.
		return health.Parkf("the search server at %s refuses so large a request", c.host)
	case r.status == http.StatusUnauthorized:
		return health.Stopf("%w", said).WithFix("check the user and password in the sink's url, or its api_key or aws_region")
	case r.status == http.StatusForbidden:
		return health.Stopf("%w", said).WithFix("check the sink's login, and grant it the rights in docs/search.md")
	case r.status >= http.StatusInternalServerError, r.status == http.StatusTooManyRequests, r.status == http.StatusRequestTimeout,
		r.Type == noSuchIndex, r.Type == conflict:
		return said
	case r.Type == "":
		return health.Stopf("%w", said).WithFix("check that the sink's url names an OpenSearch or Elasticsearch server")
	default:
		return health.Stopf("%w", said)
	}
}
