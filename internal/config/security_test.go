package config

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// beside parses a config in a folder of its own, and returns a way to write the
// file named secret there.
func beside(t *testing.T) (parse func(string, Section) (*Config, error), write func(string)) {
	dir := t.TempDir()
	parse = func(text string, need Section) (*Config, error) {
		return Parse(filepath.Join(dir, "a.yaml"), []byte(text+"\nentities: {ad: {table: ad}}"), need, env("SECRET", "hunter2\n", "EMPTY", ""), Backends)
	}
	return parse, func(text string) {
		if err := os.WriteFile(filepath.Join(dir, "secret"), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func TestSecretFilesAsPeopleSaveThem(t *testing.T) {
	parse, write := beside(t)
	c, err := parse("kafka:\n  brokers: k:1\n  sasl: {mechanism: plain, username: u, password_file: secret}", KafkaSection)
	equal(t, err, nil)
	secret := c.Kafka.SASL.Password
	_, err = secret.Read()
	wantError(t, err, 3, "kafka.sasl.password_file cannot be read")

	for saved, want := range map[string]string{
		"pw": "pw", "pw\n": "pw", "pw\r\n": "pw", "pw\n\n": "pw", "\uFEFFpw\r\n": "pw", "\xff\xfep\x00w\x00\r\x00\n\x00": "pw",
		" p w \n": " p w ", "${SECRET}\n": "${SECRET}", "größe\n": "größe",
	} {
		write(saved)
		got, err := secret.Read()
		equal(t, err, nil)
		equal(t, got, want)
	}
	for saved, want := range map[string]string{
		"": "empty", "\n": "empty", "user\nhunter2\n": "more than one line", "hunter2\xff": "not text", strings.Repeat("x", maxFileSize+1): "1 MiB",
	} {
		write(saved)
		_, err := secret.Read()
		wantError(t, err, 3, want)
	}
}

func TestASecretDoesNotPrint(t *testing.T) {
	parse, _ := beside(t)
	c, err := parse("kafka: {brokers: k:1, sasl: {mechanism: plain, username: u, password: '${SECRET}'}}", KafkaSection)
	equal(t, err, nil)
	got, _ := c.Kafka.SASL.Password.Read()
	equal(t, got, "hunter2")
	encoded, _ := json.Marshal(c)
	if text := fmt.Sprintf("%v %+v %#v %s", c, c, c, encoded); strings.Contains(text, "hunter2") {
		t.Error(text)
	}
}

func TestURLsFromFiles(t *testing.T) {
	parse, write := beside(t)
	_, err := parse("source: {url_file: secret}", EntitiesSection)
	equal(t, err, nil) // not needed, so not read
	_, err = parse("source: {url_file: secret}", SourceSection)
	wantError(t, err, 1, "source.url_file cannot be read")

	for _, address := range []string{"postgres://u:p%40ss${X}@db/shop?sslmode=require", "host=db password='a b'"} {
		write(address + "\r\n")
		c, err := parse("source: {url_file: secret}", SourceSection)
		equal(t, err, nil)
		equal(t, c.Source.URL, address)
	}
	write("hunter2\n")
	_, err = parse("source: {url_file: secret}", SourceSection)
	wantError(t, err, 1, "source.url_file must start with")
	_, err = parse("registry: {url_file: secret}", RegistrySection)
	wantError(t, err, 1, "registry.url_file must be an http")
}

func TestTLSIsOnWithSASL(t *testing.T) {
	parse, _ := beside(t)
	const sasl = "sasl: {mechanism: SCRAM-SHA-512, username: u, password: p}"
	for settings, want := range map[string]bool{
		"": false, "tls: false": false, "tls: true": true, "tls: {}": true, sasl: true, "tls: off, " + sasl: false,
	} {
		c, err := parse("kafka: {brokers: k:1, "+settings+"}", KafkaSection)
		equal(t, err, nil)
		if got := c.Kafka.TLS != nil; got != want || got && c.Kafka.TLS.InsecureSkipVerify {
			t.Errorf("%s gives %+v", settings, c.Kafka.TLS)
		}
	}
}

func TestSecurityMistakes(t *testing.T) {
	parse, _ := beside(t)
	const oauth = "sasl: {mechanism: oauthbearer, oauth: "
	for settings, want := range map[string]string{
		"tls: ":                    "has no value",
		"tls: hunter2/ca.pem":      "true or false",
		"tls: {cafile: a}":         `did you mean "ca_file"`,
		"tls: {cert_file: a}":      "half of a client certificate",
		"tls: {ca: a, ca_file: b}": "ca_file cannot be used with ca",
		"tls: {ca_file: a, insecure_skip_verify: true}":                               "would ignore",
		"sasl: {username: u, password: hunter2}":                                      "mechanism is missing",
		"sasl: {mechanism: GSSAPI}":                                                   "one of plain",
		"sasl: {mechanism: plain, password: hunter2}":                                 "username is missing",
		"sasl: {mechanism: plain, username: u}":                                       "password is missing",
		"sasl: {mechanism: plain, username: u, password: '${EMPTY}'}":                 "password is empty",
		"sasl: {mechanism: plain, username: u, password: a,hunter2}":                  "comma",
		"sasl: {mechanism: plain, username: u, token: hunter2}":                       "token has no effect with plain",
		"sasl: {mechanism: aws-msk-iam, password: hunter2}":                           "no effect with aws-msk-iam",
		"sasl: {mechanism: aws-msk-iam}, tls: false":                                  "cannot be off",
		"sasl: {mechanism: oauthbearer}":                                              "no way to get a token",
		"sasl: {mechanism: oauthbearer, token: t, extensions: {a_b: c}}":              "not a valid SASL extension",
		oauth + "{token_url: 'https://i', client_id: c}}":                             "client_secret is missing",
		oauth + "{token_url: 'https://u:hunter2@i', client_id: c}}":                   "no user or password",
		oauth + "{token_url: 'https://i', client_id: c, client_secret: s}, token: t}": "more than one way",
	} {
		_, err := parse("kafka: {brokers: k:1, "+settings+"}", KafkaSection)
		wantError(t, err, 1, want)
	}
	for settings, want := range map[string]string{
		"url: 'http://r', tls: {ca_file: a}":                   "no effect on an http:// URL",
		"url: 'https://u:hunter2@r', token: t":                 "second way to log in",
		"url: 'https://r', username: u, password: p, token: t": "more than one way",
	} {
		_, err := parse("registry: {"+settings+"}", RegistrySection)
		wantError(t, err, 1, want)
	}
}
