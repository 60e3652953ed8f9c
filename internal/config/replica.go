package config

import "slices"

// Replica is the settings of a sink whose destination has no SQL.
type Replica struct {
	Index  string // "" for the topic's name
	Prefix string // "" for the topic's name and a colon
	TLS    *TLS   // nil unless the config has the key

	APIKey    Secret
	AWSRegion string // of an index that takes AWS logins

	Secret  Secret // signs a webhook's requests; every webhook has one
	Headers map[string]string
}

// replicaKeys are the keys of a sink that only some destinations take.
var replicaKeys = []string{"index", "prefix", "tls", "api_key", "api_key_file", "aws_region", "secret", "secret_file", "headers"}

func readReplica(m mapping, s Sink, destination Backend) Replica {
	for _, e := range m.found {
		if slices.Contains(replicaKeys, e.key) && destination.Name != "" && !destination.takesKey(e.key) {
			e.fail("remove the key, or correct the url", "has no effect on %s", destination.Name)
		}
	}
	access := m
	access.unused = m.unused || s.URL == "" // A command that needs no URL must also do without these variables.
	r := Replica{
		Index:     m.get("index").filled(""),
		Prefix:    m.get("prefix").filled(""),
		APIKey:    access.secret("api_key"),
		AWSRegion: access.get("aws_region").filled(""),
		Secret:    access.secret("secret"),
		Headers:   readHeaders(access.get("headers")),
	}
	if v := access.get("secret"); v.unused && v.node != nil {
		r.Secret.text = v.node.Value // It is never read then, but still marks a webhook.
	}
	if v := access.get("tls"); v.node != nil {
		r.TLS = new(readHTTPS(v, s.URL))
	}
	for _, key := range []string{"index", "prefix"} {
		if v := m.get(key); v.node != nil && len(s.Topics) != 1 {
			v.fail("remove it, so that each topic has its own, or make a sink for each topic",
				"is only for a sink of one topic, since the keys of two topics could be the same")
		}
	}
	if destination.takesKey("secret") && !r.Secret.IsSet() {
		m.get("secret").fail(`add secret: "${WEBHOOK_SECRET}", and make one with: echo whsec_$(openssl rand -base64 32)`, "is missing")
	}
	if s.KeyFormat == FormatNone && (destination.takesKey("index") || destination.takesKey("prefix")) {
		m.get("key_format").fail("remove it", "cannot be none for %s, which stores each value under its key", destination.Name)
	}
	return r
}
