package opensearch

import (
	"cmp"
	"context"
	"net/http"
	"regexp"
	"strings"

	"github.com/auditrelay/auditrelay/internal/health"
)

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

// identity changes whenever an index may have lost documents. A snapshot that is restored over it keeps only its UUID.
func (d *description) identity() string { return d.setting("uuid") + d.setting("history.uuid") }

func (d *description) isCalled(name string) bool {
	_, isAlias := d.Aliases[name]
	return isAlias || d.name == name
}

// These are what describe can ask for.
const (
	onlyUUID    = "/_settings/index.*uuid?flat_settings=true"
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
	name := r.Place(topic)
	d, err := r.describe(ctx, cmp.Or(r.rebuilt[topic], name), part)
	if d == nil {
		return nil, err
	}
	alias := d.Aliases[name]
	routing, _ := d.Mappings["_routing"].(object)
	if alias["filter"] != nil || alias["index_routing"] != nil || alias["search_routing"] != nil || routing["required"] == true {
		return nil, health.Stopf("%s has a filter or a routing, and the sink needs a whole index in which ids decide the shard",
			health.Plain(name)).WithFix("give the sink another index")
	}
	return d, nil
}

// checkUnshared refuses to look for extra documents in an index that a sink also fills under another name.
func (r *replica) checkUnshared(d *description, topic string) error {
	for alias := range d.Aliases {
		if other, _, isWriters := strings.Cut(alias, aliasMark); isWriters && other != r.Place(topic) {
			return health.Stopf("index %s is also filled under the name %s, whose documents would count as extra",
				health.Plain(d.name), health.Plain(other)).
				WithFix("give each sink an index of its own; if no sink uses that name now, delete the alias %s", health.Plain(alias))
		}
	}
	return nil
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
			found.Fail("index", "free some disk on the server, or remove that setting",
				"%s has index.%s", health.Plain(d.name), health.Plain(block))
		}
	}
	if strings.EqualFold(d.setting("translog.durability"), "async") {
		found.Warn("index", "set it to request, or run `auditrelay verify` with --repair after each crash",
			"%s has index.translog.durability: async, so a crash of the server can lose documents that the sink has passed", d.name)
	}
}
