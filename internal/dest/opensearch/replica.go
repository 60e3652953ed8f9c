// Package opensearch is the destination for OpenSearch and Elasticsearch. Each topic fills an index, with a document for each key.
//
// The server has no transactions, so the sink's offsets are one document in an index of its own (state.go), which is replaced
// after the records are durable (write.go). They are filed under the UUID of the index that they describe. So an index that was
// deleted is filled again, and one that was rebuilt (replace.go) comes with its own offsets.
//
// Two things keep a late request from undoing a later record. Each document has its record's offset as its version. And since
// the server soon forgets the version of a deleted document, requests go through an alias that is replaced whenever
// one may still be on its way.
package opensearch

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/http"
	"regexp"
	"strings"
	"sync"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
)

// Driver describes this back end.
func Driver() dest.Driver {
	return dest.Driver{Replica: open, CheckURL: checkURL, Place: "index", ConfigKeys: []string{"index", "tls", "api_key", "aws_region"}}
}

// replica is one sink's indexes.
type replica struct {
	*client
	cfg        config.Sink
	stateIndex string
	// rebuilt is nil unless the replica fills new indexes, whose names it has by topic.
	rebuilt map[string]string

	mu      sync.Mutex
	indexes map[string]*index // by topic, as they were last seen
	writer  string            // names this replica's requests in the state, until the outcome of one is unknown
}

// index is the one that a name stood for at some time.
type index struct {
	name, uuid string
	mapped     sync.Map // the schemas whose fields it is known to have
}

func open(opts dest.ReplicaOptions) (dest.JSONReplica, error) {
	c, err := connect(opts.Sink)
	if err != nil {
		return nil, err
	}
	return newReplica(c, opts.Sink, strings.ToLower(opts.Service.Name)+"-sinks"), nil
}

func newReplica(c *client, cfg config.Sink, stateIndex string) *replica {
	return &replica{client: c, cfg: cfg, stateIndex: stateIndex, indexes: map[string]*index{}, writer: rand.Text()}
}

func (r *replica) Close() { r.close() }

// Place returns the name that readers use. An index's name has no capitals.
func (r *replica) Place(topic string) string { return cmp.Or(r.cfg.Index, strings.ToLower(topic)) }

// indexName keeps out wildcards, lists and date math, as well as what the server refuses.
var indexName = regexp.MustCompile(`^[\pL\pN][^\\/*?"<>|,#:\s\pC]*$`)

func (r *replica) checkName(topic string) error {
	const maxBytes = 200 // This leaves room for what the names of aliases and rebuilt indexes add.
	name := r.Place(topic)
	if !indexName.MatchString(name) || name != strings.ToLower(name) || len(name) > maxBytes || name == r.stateIndex {
		return health.Usagef("the index of topic %s cannot be named %q", topic, name).
			WithFix("set the sink's index to at most %d lower-case letters, digits, - and _, starting with a letter", maxBytes)
	}
	return nil
}

// description is an index as the server describes it. Its settings are flat, as in index.uuid.
type description struct {
	name     string
	Aliases  map[string]object `json:"aliases,omitempty"`
	Mappings object            `json:"mappings,omitempty"`
	Settings object            `json:"settings,omitempty"`
}

func (d *description) setting(name string) string {
	text, _ := d.Settings["index."+name].(string)
	return text
}

// These are what describe can ask for.
const (
	onlyUUID    = "/_settings/index.uuid?flat_settings=true"
	onlyMapping = "/_mapping"
	everything  = "?flat_settings=true"
)

// describe returns the index that has a name or an alias, or nil if there is none.
func (r *replica) describe(ctx context.Context, name, part string) (*description, error) {
	var all map[string]*description
	err := r.call(ctx, http.MethodGet, pathOf(name)+part, nil, &all)
	if isRefusal(err, noSuchIndex) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	for concrete, d := range all {
		if len(all) == 1 && d != nil && !strings.HasPrefix(concrete, ".ds-") {
			d.name = concrete
			return d, nil
		}
	}
	return nil, health.Stopf("%s is a data stream, or an alias of several indexes, so a key has no one place", health.Plain(name)).
		WithFix("give the sink another index")
}

// describeTopic describes the index that a topic goes to now.
func (r *replica) describeTopic(ctx context.Context, topic, part string) (*description, error) {
	if err := r.checkName(topic); err != nil {
		return nil, err
	}
	return r.describe(ctx, cmp.Or(r.rebuilt[topic], r.Place(topic)), part)
}

// find asks which index a topic goes to now, and remembers that. It returns nil if there is none.
func (r *replica) find(ctx context.Context, topic string) (*index, error) {
	d, err := r.describeTopic(ctx, topic, onlyUUID)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if d == nil {
		delete(r.indexes, topic)
	} else if known := r.indexes[topic]; known == nil || known.uuid != d.setting("uuid") {
		r.indexes[topic] = &index{name: d.name, uuid: d.setting("uuid")}
	}
	return r.indexes[topic], nil
}

// ensure returns the index that a topic was last seen to go to, or else makes it.
func (r *replica) ensure(ctx context.Context, topic string) (*index, error) {
	r.mu.Lock()
	known := r.indexes[topic]
	r.mu.Unlock()
	if known != nil {
		return known, nil
	}
	if found, err := r.find(ctx, topic); found != nil || err != nil {
		return found, err
	}
	if r.rebuilt != nil {
		return nil, health.Stopf("the new index %s was deleted, perhaps by another rebuild", health.Plain(r.rebuilt[topic])).
			WithFix("run one rebuild at a time")
	}
	// It is made bare, since a mapping in the request would win over that of the user's template.
	if err := r.create(ctx, r.Place(topic), nil); err != nil {
		return nil, err
	}
	found, err := r.find(ctx, topic)
	if found == nil {
		return nil, cmp.Or(err, dest.ErrChanged)
	}
	return found, r.forgetDeleted(ctx, topic)
}

// create makes an index, unless another instance has just done so.
func (r *replica) create(ctx context.Context, name string, as any) error {
	err := r.call(ctx, http.MethodPut, pathOf(name), as, nil)
	if isRefusal(err, indexExists) {
		return nil
	}
	return err
}

func (r *replica) Prepare(ctx context.Context, topic string) error {
	_, err := r.ensure(ctx, topic)
	return err
}

func (r *replica) Check(ctx context.Context) (found health.Findings) {
	if r.tls.InsecureSkipVerify {
		found.Warn("encryption", "remove it, and set "+r.tlsKey+".ca_file",
			"with %s.insecure_skip_verify, anyone on the network can pose as the server", r.tlsKey)
	}
	for _, topic := range r.cfg.Topics {
		switch d, err := r.describeTopic(ctx, topic, everything); {
		case !found.Add("index", err):
		case d == nil:
			found.Pass("index", "`run` will create %s", r.Place(topic))
		default:
			d.check(&found)
			found.Pass("index", "%s exists", r.Place(topic))
		}
	}
	return found
}

func (d *description) check(found *health.Findings) {
	for _, block := range []string{"blocks.write", "blocks.read_only", "blocks.read_only_allow_delete"} {
		if d.setting(block) == "true" {
			found.Fail("index", "free some disk on the server, or remove that setting", "%s has index.%s", health.Plain(d.name), health.Plain(block))
		}
	}
	if strings.EqualFold(d.setting("translog.durability"), "async") {
		found.Warn("index", "set it to request, or run `auditrelay verify` with --repair after each crash",
			"%s has index.translog.durability: async, so a crash of the server can lose documents that the sink has passed", d.name)
	}
}
