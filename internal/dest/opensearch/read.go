package opensearch

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

// Values reads documents as they are now, whether or not a search shows them yet.
func (r *replica) Values(ctx context.Context, topic string, ids []string) ([][]byte, error) {
	values := make([][]byte, len(ids))
	d, err := r.describeTopic(ctx, topic, everything)
	if d == nil {
		return values, err
	}
	if cause := d.changesDocuments(); cause != "" {
		return nil, health.Stopf("%w: index %s has %s", dest.ErrChangesValues, health.Plain(d.name), health.Plain(cause)).
			WithFix("`auditrelay sinks rebuild %s` fills it afresh", health.Plain(r.cfg.Name))
	}
	var reply struct {
		Docs []struct {
			ID     string          `json:"_id"`
			Source json.RawMessage `json:"_source"`
			Error  *refusal
		}
	}
	if asked := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return id == "" }); len(asked) > 0 {
		err = r.call(ctx, http.MethodPost, pathOf(d.name)+"/_mget", object{"ids": asked}, &reply)
	}
	byID := map[string][]byte{}
	for _, doc := range reply.Docs {
		if doc.Error != nil {
			return nil, r.explainUnread(doc.Error)
		}
		byID[doc.ID] = doc.Source
	}
	return xslices.Map(ids, func(id string) []byte { return byID[id] }), err
}

// explainUnread is explain for one document of several that were asked for, which comes with no status.
func (c *client) explainUnread(r *refusal) error {
	r.status = http.StatusServiceUnavailable
	if r.Type == "security_exception" {
		r.status = http.StatusForbidden
	}
	return c.explain(r)
}

// changesDocuments names what keeps the index from giving a document back as it was sent, or returns "".
func (d *description) changesDocuments() string {
	for _, name := range []string{"default_pipeline", "final_pipeline"} {
		if pipeline := d.setting(name); pipeline != "" && pipeline != "_none" {
			return "index." + name
		}
	}
	source, _ := d.Mappings["_source"].(object)
	derived := d.setting("derived_source.enabled") == "true" || strings.EqualFold(d.setting("mapping.source.mode"), "synthetic")
	if derived || source["enabled"] == false || source["mode"] == "synthetic" || source["includes"] != nil || source["excludes"] != nil {
		return "a mapping of _source"
	}
	return ""
}

// scrollPage is one page of a search through a whole index.
type scrollPage struct {
	ScrollID string `json:"_scroll_id"`
	Shards   struct {
		Total, Successful int
	} `json:"_shards"`
	Hits struct {
		Hits []struct {
			ID string `json:"_id"`
		}
	}
}

func (r *replica) IDs(ctx context.Context, topic string, each func(id string) error) error {
	const pageSize, keepAlive = 5000, "10m"
	in, err := r.describeTopic(ctx, topic, everything)
	if in == nil {
		return err
	}
	if err := r.checkUnshared(in, topic); err != nil {
		return err
	}
	if err := r.refresh(ctx, in.name); err != nil {
		return err
	}
	var page scrollPage
	query := object{"size": pageSize, "sort": "_doc", "_source": false}
	if err := r.call(ctx, http.MethodPost, pathOf(in.name)+"/_search?scroll="+keepAlive, query, &page); err != nil {
		return err
	}
	defer func() {
		_ = r.call(ctx, http.MethodDelete, "/_search/scroll", object{"scroll_id": page.ScrollID}, nil) // It expires by itself too.
	}()
	for {
		if page.Shards.Successful < page.Shards.Total {
			return health.Waitf("some shards of index %s did not answer", health.Plain(in.name))
		}
		if len(page.Hits.Hits) == 0 {
			return nil
		}
		for _, hit := range page.Hits.Hits {
			if err := each(hit.ID); err != nil {
				return err
			}
		}
		page.Hits.Hits = nil
		next := object{"scroll": keepAlive, "scroll_id": page.ScrollID}
		if err := r.call(ctx, http.MethodPost, "/_search/scroll", next, &page); err != nil {
			return err
		}
	}
}

// refresh lets searches see all that has been written.
func (r *replica) refresh(ctx context.Context, name string) error {
	return r.call(ctx, http.MethodPost, pathOf(name)+"/_refresh", nil, nil)
}
