package flow

import (
	"fmt"
	"strings"
	"testing"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
)

func TestExposedCredentialsAreWarnedOf(t *testing.T) {
	const login = "username: u, password: hunter2"
	for _, c := range []struct{ kafka, registry, want string }{
		{"", "url: 'http://r'", ""},
		{"sasl: {mechanism: plain, " + login + "}", "url: 'https://r', " + login, ""},
		{"tls: false, sasl: {mechanism: scram-sha-512, " + login + "}", "url: 'http://localhost', " + login, ""},
		{"tls: false, sasl: {mechanism: plain, " + login + "}", "url: 'http://r'", "to Kafka unencrypted"},
		{"", "url: 'http://u:hunter2@r'", "to r unencrypted"},
		{"", "url: 'http://r', headers: {x-api-key: hunter2}", "to r unencrypted"},
		{"", "url: 'http://r?apiKey=hunter2'", "to r unencrypted"},
		{"", "url: 'https://r', tls: {insecure_skip_verify: true}", "registry.tls.insecure_skip_verify"},
		{"", "url: 'https://r', oauth: {token_url: 'http://idp', client_id: c, client_secret: hunter2}", "to idp unencrypted"},
	} {
		text := fmt.Sprintf("kafka: {brokers: k:1, %s}\nregistry: {%s}\nentities: {ad: {table: ad}}", c.kafka, c.registry)
		cfg, err := config.Parse("a.yaml", []byte(text), config.KafkaSection|config.RegistrySection, nil, nil)
		if err != nil {
			t.Fatal(err)
		}
		found := CheckEncryption(cfg)
		if said := fmt.Sprint(found); (len(found) == 0) != (c.want == "") || !strings.Contains(said, c.want) || strings.Contains(said, "hunter2") {
			t.Errorf("%s\ngives %v, want %q", text, found, c.want)
		}
	}
}

func TestCredentialsForABackendOverHTTPAreWarnedOf(t *testing.T) {
	for fetch, want := range map[string]bool{
		"url: 'http://b/ads/{id}'":                              false,
		"url: 'http://b/ads?key={id}'":                          false,
		"url: 'https://b/ads/{id}', token: hunter2":             false,
		"url: 'http://127.0.0.1/ads/{id}', token: hunter2":      false,
		"url: 'HTTP://b/ads/{id}', token: hunter2":              true,
		"url: 'http://u:hunter2@b/ads/{id}'":                    true,
		"url: 'http://b/ads?id={id}&access_token=hunter2'":      true,
		"url: 'http://b/ads/{id}', headers: {Cookie: hunter2x}": true,
	} {
		text := "entities: {ad: {table: ad, format: json, fetch: {http: {" + fetch + "}}}}"
		cfg, err := config.Parse("a.yaml", []byte(text), config.EntitiesSection, nil, nil)
		if err != nil {
			t.Fatal(err)
		}
		var found health.Findings
		CheckFetchEncryption(&found, cfg.Entities[0].Fetch.HTTP)
		if (len(found) > 0) != want || strings.Contains(fmt.Sprint(found), "hunter2") {
			t.Errorf("%s gives %v", fetch, found)
		}
	}
}
