package opensearch

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/retry"
)

const rebuiltMark = "-rebuilt-"

// Replace fills a new index for each topic, and then gives each the name that readers use, as an alias.
func (r *replica) Replace(ctx context.Context, topics []string, fill func(dest.JSONReplica) error) error {
	if err := r.SetUp(ctx); err != nil {
		return err
	}
	fresh := newReplica(r.client, r.cfg, r.stateIndex)
	fresh.rebuilt = map[string]string{}
	stamp := strings.Replace(time.Now().UTC().Format("20060102-150405.000"), ".", "", 1)
	for _, topic := range topics {
		fresh.rebuilt[topic] = r.Place(topic) + rebuiltMark + stamp
	}
	err := r.replaceWith(ctx, fresh, fill)
	late, cancel := retry.Linger(ctx, 10*time.Second)
	defer cancel()
	for topic, name := range fresh.rebuilt {
		err = cmp.Or(err, r.deleteUnused(late, topic, name))
	}
	return err
}

func (r *replica) replaceWith(ctx context.Context, fresh *replica, fill func(dest.JSONReplica) error) error {
	for topic, name := range fresh.rebuilt {
		if err := r.deleteUnused(ctx, topic, r.Place(topic)+rebuiltMark+"*"); err != nil {
			return err
		}
		if err := r.createSuccessor(ctx, topic, name); err != nil {
			return err
		}
	}
	if err := fill(fresh); err != nil {
		return err
	}
	var actions []object
	for topic, name := range fresh.rebuilt {
		if err := r.refresh(ctx, name); err != nil {
			return err
		}
		old, err := r.describeTopic(ctx, topic, everything)
		if err != nil {
			return err
		}
		actions = append(actions, swap(old, name, r.Place(topic))...)
	}
	return r.call(ctx, http.MethodPost, "/_aliases", object{"actions": actions}, nil)
}

// swap returns the actions that delete an index, which may be nil, and give another its place and its aliases.
func swap(old *description, name, place string) (actions []object) {
	aliases := map[string]object{place: {}}
	if old != nil {
		maps.Copy(aliases, old.Aliases)
		actions = append(actions, object{"remove_index": object{"index": old.name}})
	}
	for alias, settings := range aliases {
		if !strings.Contains(alias, aliasMark) {
			add := object{"index": name, "alias": alias}
			maps.Copy(add, settings)
			actions = append(actions, object{"add": add})
		}
	}
	return actions
}

// createSuccessor makes the index that is to follow a topic's. What the user's templates say of it wins. If they give
// it no mapping it gets that of the old index, and likewise each group of settings, since the user may have made that by hand.
func (r *replica) createSuccessor(ctx context.Context, topic, name string) error {
	old, err := r.describeTopic(ctx, topic, everything)
	if err != nil {
		return err
	}
	// Making it is the one way to learn what all kinds of template give it.
	if err := r.call(ctx, http.MethodPut, pathOf(name), nil, nil); err != nil {
		return err
	}
	bare, err := r.describe(ctx, name, everything)
	if bare == nil {
		return cmp.Or(err, dest.ErrChanged)
	}
	wanted := description{Settings: object{}}
	if old != nil {
		wanted = inherit(old, bare)
	}
	if err := r.call(ctx, http.MethodDelete, pathOf(name), nil, nil); err != nil {
		return err
	}
	if err := r.call(ctx, http.MethodPut, pathOf(name), wanted, nil); err != nil {
		return err
	}
	// A template's aliases would show readers the index while it is being filled.
	var actions []object
	for alias := range bare.Aliases {
		actions = append(actions, object{"remove": object{"index": name, "alias": alias}})
	}
	if actions == nil {
		return nil
	}
	return r.call(ctx, http.MethodPost, "/_aliases", object{"actions": actions}, nil)
}

// ownSettings matches the settings that belong to one index and its history.
var ownSettings = regexp.MustCompile(`^index\.(uuid|provided_name|creation_date|version|history|blocks|resize|shrink|verified_\w+|` +
	`routing\.allocation\.initial_recovery|remote_store|frozen)(\.|$)`)

func inherit(old, bare *description) description {
	wanted := description{Settings: object{}}
	if len(bare.Mappings) == 0 {
		wanted.Mappings = old.Mappings
	}
	// An analyser is several settings, which a template replaces together.
	groupOf := func(name string) string {
		parts := strings.Split(name, ".")
		return strings.Join(parts[:min(len(parts), 4)], ".")
	}
	given := map[string]bool{}
	for name, value := range bare.Settings {
		isDefault := value == "1" && (name == "index.number_of_shards" || name == "index.number_of_replicas")
		given[groupOf(name)] = !isDefault
	}
	for name, value := range old.Settings {
		if !given[groupOf(name)] && !ownSettings.MatchString(name) {
			wanted.Settings[name] = value
		}
	}
	return wanted
}

// deleteUnused deletes the indexes that a rebuild has made for a topic, that match a pattern and that readers do not use.
func (r *replica) deleteUnused(ctx context.Context, topic, pattern string) error {
	if err := r.checkName(topic); err != nil {
		return err
	}
	var found map[string]description
	if err := r.call(ctx, http.MethodGet, pathOf(pattern)+"?ignore_unavailable=true", nil, &found); err != nil {
		return err
	}
	ours := regexp.MustCompile(fmt.Sprintf(`^%s\d{8}-\d{9}$`, regexp.QuoteMeta(r.Place(topic)+rebuiltMark)))
	for name, d := range found {
		if _, inUse := d.Aliases[r.Place(topic)]; inUse || !ours.MatchString(name) {
			continue
		}
		if err := r.call(ctx, http.MethodDelete, pathOf(name), nil, nil); err != nil {
			return err
		}
	}
	return r.forgetDeleted(ctx, topic)
}
