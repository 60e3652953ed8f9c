package sinkflow

import (
	"cmp"
	"net/url"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/flow"
)

// place returns what the destination calls the place that a topic's records go to.
func (s *Sink) place() string { return cmp.Or(s.driver.Place, "table") }

// placesText says what kind of place some names stand for, unless they are tables.
func (s *Sink) placesText(names []string) string {
	if s.driver.Place == "" {
		return someNames(names)
	}
	return flow.Plural(len(names), s.driver.Place) + " " + someNames(names)
}

// configuredPlace says where records go, for as long as the destination has not answered.
func (s *Sink) configuredPlace() string {
	if u, err := url.Parse(s.cfg.URL); err == nil && s.cfg.Secret.IsSet() {
		return u.Scheme + "://" + u.Host // The rest of a webhook's URL may be a secret.
	}
	return cmp.Or(s.cfg.Table, s.cfg.Index, s.cfg.Prefix, "one for each topic")
}

// whereIs says where the key with an ID is kept, in the place with a name. The ID is "" if it is not known.
func (s *Sink) whereIs(name, id string) string {
	switch {
	case id == "" || s.driver.Place == "":
		return s.place() + " " + name
	case s.driver.Place == dest.KeyPrefix:
		return "cache key " + name + id
	default:
		return s.place() + " " + name + ", id " + id
	}
}
