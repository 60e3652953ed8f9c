package console

import (
	"bytes"
	"cmp"
	"context"
	"embed"
	"encoding/json"
	"errors"
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
)

//go:embed page
var page embed.FS

// contentTypes does not depend on the machine's tables, as package mime does.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
}

// asset serves the page's files. They hold no data, and ask for the token themselves.
func asset(w http.ResponseWriter, r *http.Request) {
	name := cmp.Or(r.PathValue("file"), "index.html")
	content, err := page.ReadFile("page/" + name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", contentTypes[path.Ext(name)])
	_, _ = w.Write(content) // the browser has gone
}

const (
	traceTimeout = time.Minute
	// maxDocument is as much of an entity as is worth putting on a page.
	maxDocument = 256 << 10
)

// trace is the one request that reaches the servers, so it runs alone.
func (c *console) trace(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	if !query.Has("entity") || !query.Has("key") {
		refusal{http.StatusBadRequest, "a trace needs an entity and a key", "ask for api/trace?entity=ENTITY&key=KEY"}.send(w)
		return
	}
	select {
	case c.tracing <- struct{}{}:
		defer func() { <-c.tracing }()
	default:
		refusal{http.StatusTooManyRequests, "another trace is running", "try again in a moment"}.send(w)
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), traceTimeout)
	defer cancel()
	t, err := c.Trace(ctx, query.Get("entity"), query.Get("key"))
	if err != nil {
		traceRefusal(ctx, err).send(w)
		return
	}
	// The documents go as text, since JavaScript would round their large numbers.
	documents := map[string]string{"database": indented(t.Database)}
	t.Database = nil
	if t.Published != nil {
		documents["topic"] = indented(t.Published.Value)
		t.Published.Value = nil
	}
	reply(w, http.StatusOK, map[string]any{"trace": t, "documents": documents})
}

func traceRefusal(ctx context.Context, err error) refusal {
	if unknown, ok := errors.AsType[*config.Error](err); ok {
		return refusal{http.StatusBadRequest, unknown.Message, unknown.Fix}
	}
	switch {
	case ctx.Err() != nil:
		return refusal{http.StatusGatewayTimeout, "the trace took more than a minute", "`auditrelay trace` has no time limit"}
	case health.KindOf(err) == health.Usage:
		return refusal{http.StatusBadRequest, err.Error(), health.FixOf(err)}
	default:
		return refusal{http.StatusBadGateway, err.Error(), health.FixOf(err)}
	}
}

// indented returns "" for no document. A large one is cut short as it is, since
// indenting could multiply it.
func indented(document json.RawMessage) string {
	if len(document) > maxDocument {
		return strings.ToValidUTF8(string(document[:maxDocument]), "") + "…"
	}
	var b bytes.Buffer
	if string(document) == "null" || json.Indent(&b, document, "", "  ") != nil {
		return ""
	}
	return b.String()
}
