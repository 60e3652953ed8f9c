// Package registry is the client of a schema registry with Confluent's API. It finds the
// schema that a record names, and tells a schema that is lost from a registry that lags.
package registry

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/auditrelay/auditrelay/internal/auth"
	"github.com/auditrelay/auditrelay/internal/avro"
	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
)

const (
	requestTimeout = 10 * time.Second
	maxReferences  = 100 // that one schema may pull in
)

// Client is a schema registry with Confluent's API. It is safe for concurrent
// use. A nil Client, like one with no URL, serves whatever needs no Avro.
type Client struct {
	Address      string // the URL without credentials, for messages
	AutoRegister bool   // the config allows auditrelay to register schemas

	client    *sr.Client
	loginKeys string // the settings that hold the credentials, or ""

	ownSchemas     sync.Map    // id → *avro.Schema, for our own topics, whose ids Holds checks
	foreignSchemas schemaCache // for the records of other producers
	lastLatest     sync.Map    // subject → *avro.Schema or nil: the registry's last answer, for use in an outage

	misses     misses
	subjectLag time.Duration // how long a subject is waited for
	timedOut   sync.Map      // subject → true, once it has been waited for in vain
}

// New sends no request. A user and password in the URL are sent as basic
// authentication.
func New(cfg config.Registry) (*Client, error) {
	r := &Client{AutoRegister: cfg.AutoRegister, subjectLag: registryLag, foreignSchemas: schemaCache{lifetime: schemaLifetime}}
	if cfg.URL == "" {
		return r, nil
	}
	u, err := url.Parse(cfg.URL)
	// The parser's error quotes the URL. An @ after the host means that a / ? or
	// # cut a password short, which would then be shown as part of the address.
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return nil, health.Usagef("registry.url is not an http or https URL").
			WithFix("write it as http://host:8081 or https://user:password@host, with special characters in the password percent-encoded")
	}
	login := &auth.Login{Login: cfg.Login, InURL: u.User}
	_, tlsErr := auth.TLS(cfg.TLS)
	if err := cmp.Or(tlsErr, login.Check()); err != nil {
		return nil, err
	}
	r.loginKeys = login.Keys()
	if u.User != nil {
		r.loginKeys = "the user and password in registry.url"
	}
	u.User = nil
	r.Address = u.String()
	client := &http.Client{Timeout: requestTimeout, Transport: &auth.Transport{
		Name: "schema registry " + r.Address, Key: "registry", Origin: u, TLS: cfg.TLS, Login: login, Headers: cfg.Headers,
	}}
	if r.client, err = sr.NewClient(sr.URLs(r.Address), sr.UserAgent("auditrelay"), sr.HTTPClient(client)); err != nil {
		return nil, health.Usagef("registry.url: %w", err)
	}
	return r, nil
}

// Configured reports whether there is a registry to ask.
func (r *Client) Configured() bool { return r != nil && r.client != nil }

// Require returns a usage error unless there is a registry to ask.
func (r *Client) Require() error {
	if !r.Configured() {
		return health.Usagef("Avro needs a schema registry, and none is configured").
			WithFix("set registry.url, or use format: json")
	}
	return nil
}

// absent reports whether the registry answer that it has no such subject or
// schema. A 404 without one of its codes comes from a wrong URL.
func absent(err error) bool {
	e, ok := errors.AsType[*sr.ResponseError](err)
	return ok && e.StatusCode == http.StatusNotFound && e.ErrorCode/100 == http.StatusNotFound
}

func aboutSubject(subject string) health.Plain { return health.Plain("subject " + subject) }

// unlessAbsent is failure for a request whose subject or schema need not exist.
func (r *Client) unlessAbsent(about any, err error) error {
	if err == nil || absent(err) {
		return nil
	}
	return r.failure(about, err)
}

// failure classifies the error of a request about a subject or a schema. Only a subject is
// health.Plain, since what seems to be a schema's id may be the first bytes of a user's value.
func (r *Client) failure(about any, err error) error {
	const reach = "check that the schema registry is running, and that registry.url points to it, with the right scheme"
	if explained, ok := errors.AsType[*health.Error](err); ok {
		return explained
	}
	e, ok := errors.AsType[*sr.ResponseError](err)
	if !ok {
		return health.Waitf("schema registry %s: %w", r.Address, err).WithFix(reach)
	}
	answer := health.Stopf("schema registry %s answered %d for %s: %.300s",
		r.Address, e.StatusCode, about, strings.Join(strings.Fields(e.Error()), " "))
	switch code := e.StatusCode; {
	case code >= 500 || code == http.StatusRequestTimeout || code == http.StatusTooManyRequests:
		return health.Waitf("%w", answer).WithFix(reach)
	case (code == http.StatusUnauthorized || code == http.StatusForbidden) && r.loginKeys == "":
		return answer.WithFix("registry.url needs a login: " +
			"set registry.username and registry.password, or registry.token, or registry.oauth")
	case code == http.StatusUnauthorized:
		return answer.WithFix("check %s", r.loginKeys)
	case code == http.StatusForbidden:
		return answer.WithFix("give auditrelay's user access to %s; if it may only read, "+
			"register the files from `auditrelay schemas print` and set registry.auto_register: false", about)
	case code == http.StatusConflict:
		return answer.WithFix("undo the change, relax the registry's compatibility level for %s, or publish to a new topic", about)
	case code == http.StatusUnprocessableEntity:
		return answer.WithFix("check that the registry is writable and accepts the schema that `auditrelay schemas print` shows")
	default:
		return answer.WithFix("check that registry.url is the root of a Confluent-compatible API")
	}
}

// parse reads a registered schema, after those that it refers to. One that is not valid Avro is a Park error.
func (r *Client) parse(ctx context.Context, s sr.Schema) (Cached, error) {
	p := new(avro.Parser)
	n, err := r.parseWith(ctx, p, s, map[sr.SubjectVersion]bool{})
	return Cached{Schema: n, texts: p.Texts}, err
}

// parseIfAvro is parse, except that it returns nil for a schema that is not valid Avro.
func (r *Client) parseIfAvro(ctx context.Context, s sr.Schema) (*avro.Schema, error) {
	parsed, err := r.parse(ctx, s)
	if isNotAvro(err) {
		return nil, nil
	}
	return parsed.Schema, err
}

func isNotAvro(err error) bool { return err != nil && health.KindOf(err) == health.Park }

func (r *Client) parseWith(ctx context.Context, p *avro.Parser, s sr.Schema, seen map[sr.SubjectVersion]bool) (*avro.Schema, error) {
	if s.Type != sr.TypeAvro {
		return nil, health.Parkf("the schema is %s, not Avro", s.Type)
	}
	for _, ref := range s.References {
		version := sr.SubjectVersion{Subject: ref.Subject, Version: ref.Version}
		if seen[version] {
			continue
		}
		seen[version] = true
		if len(seen) > maxReferences {
			return nil, health.Parkf("the schema refers to more than %d others", maxReferences)
		}
		referred, err := r.client.SchemaByVersion(ctx, ref.Subject, ref.Version)
		if absent(err) { // it cannot be deleted while it is referred to
			return nil, health.Waitf("schema registry %s does not show version %d of subject %s, which a schema refers to",
				r.Address, ref.Version, ref.Subject).WithFix("check that auditrelay may read that subject")
		}
		if err != nil {
			return nil, r.failure(aboutSubject(ref.Subject), err)
		}
		if _, err := r.parseWith(ctx, p, inContext(referred), seen); err != nil {
			return nil, err
		}
	}
	n, err := p.Parse(s.Schema)
	if err != nil {
		return nil, health.Parkf("the schema is not valid Avro: %w", err)
	}
	return n, nil
}

func hasStatus(err error, status int) bool {
	e, ok := errors.AsType[*sr.ResponseError](err)
	return ok && e.StatusCode == status
}
