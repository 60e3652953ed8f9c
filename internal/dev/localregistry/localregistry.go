// Package localregistry is a schema registry inside this process, for the demo and for fault
// injection. It is franz-go's srfake, which calls every schema compatible, with the checks added.
// It takes Avro schemas without references.
package localregistry

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"
)

const maxRequestBytes = 1 << 20 // srfake's own limit

// Registry serves Confluent's API on loopback. As there, the default level is BACKWARD.
type Registry struct {
	*srfake.Registry // whose interceptors also see the requests of store
	// store reads the fake, which shows its versions and compatibility levels only through its HTTP API.
	store       *sr.Client
	server      *httptest.Server
	registering sync.Mutex // makes a check and its registration one step
}

// Start serves an empty registry on a free loopback port, until Close.
func Start() (*Registry, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("starting the embedded registry: %w", err)
	}
	mux := http.NewServeMux()
	r := &Registry{
		Registry: srfake.NewRegistry(srfake.WithGlobalCompat(sr.CompatBackward)),
		server:   &httptest.Server{Listener: listener, Config: &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}},
	}
	mux.Handle("POST /subjects/{subject}/versions", schemaHandler(r.register))
	mux.Handle("POST /compatibility/subjects/{subject}/versions", schemaHandler(r.check))
	mux.Handle("POST /compatibility/subjects/{subject}/versions/{version}", schemaHandler(r.check))
	mux.HandleFunc("GET /schemas/ids/{id}/schema", r.schemaText)
	mux.HandleFunc("GET /subjects/{subject}/versions/{version}/schema", r.schemaText)
	mux.Handle("/", r.Handler())
	r.server.Start()
	r.store, err = sr.NewClient(sr.URLs(r.URL()), sr.HTTPClient(r.server.Client()))
	return r, err
}

// URL is the address to give to clients.
func (r *Registry) URL() string { return r.server.URL }

// Close stops serving, once the requests under way have been answered.
func (r *Registry) Close() { r.server.Close() }

// schemaText sends the schema itself where srfake sends a JSON string that holds it.
func (r *Registry) schemaText(w http.ResponseWriter, req *http.Request) {
	recorder := httptest.NewRecorder()
	r.Handler().ServeHTTP(recorder, req)
	body := recorder.Body.Bytes()
	if schema := ""; json.Unmarshal(body, &schema) == nil { // an error is an object
		body = []byte(schema)
	}
	w.Header().Set("Content-Type", recorder.Header().Get("Content-Type"))
	w.WriteHeader(recorder.Code)
	_, _ = w.Write(body) // fails only if the client has gone
}

func (r *Registry) register(w http.ResponseWriter, req *http.Request, schema sr.Schema) error {
	subject := req.PathValue("subject")
	r.registering.Lock()
	defer r.registering.Unlock()
	// A schema that the subject already has keeps its id, whatever came after it.
	if _, err := r.store.LookupSchema(req.Context(), subject, schema); err != nil {
		conflicts, err := r.conflicts(req.Context(), subject, "", schema)
		if err != nil {
			return err
		}
		if len(conflicts) > 0 {
			return refusal(http.StatusConflict, http.StatusConflict,
				"Schema being registered is incompatible with an earlier schema for subject %q, details: %v", subject, conflicts)
		}
	}
	r.Handler().ServeHTTP(w, req)
	return nil
}

func (r *Registry) check(w http.ResponseWriter, req *http.Request, schema sr.Schema) error {
	conflicts, err := r.conflicts(req.Context(), req.PathValue("subject"), req.PathValue("version"), schema)
	if err == nil {
		respond(w, http.StatusOK, sr.CheckCompatibilityResult{Is: len(conflicts) == 0, Messages: conflicts})
	}
	return err
}

// conflicts says why a schema may not follow one version of subject (a number or "latest"), or, if
// version is empty, the versions that the subject's compatibility level covers.
func (r *Registry) conflicts(ctx context.Context, subject, version string, next sr.Schema) ([]string, error) {
	schema, err := avro.Parse(next.Schema)
	if err != nil {
		return nil, refusal(http.StatusUnprocessableEntity, sr.ErrInvalidSchema.Code, "Invalid schema: %v", err)
	}
	config := r.store.Compatibility(sr.WithParams(ctx, sr.DefaultToGlobal), subject)[0]
	if config.Err != nil {
		return nil, config.Err
	}
	is := func(levels ...sr.CompatibilityLevel) bool { return slices.Contains(levels, config.Level) }
	backward := is(sr.CompatBackward, sr.CompatBackwardTransitive, sr.CompatFull, sr.CompatFullTransitive)
	forward := is(sr.CompatForward, sr.CompatForwardTransitive, sr.CompatFull, sr.CompatFullTransitive)
	if version == "" && !is(sr.CompatBackwardTransitive, sr.CompatForwardTransitive, sr.CompatFullTransitive) {
		version = "latest"
	}

	earlier, err := r.versions(ctx, subject, version)
	if err != nil {
		return nil, err
	}
	var conflicts []string
	for _, stored := range earlier {
		old, err := avro.Parse(stored.Schema.Schema)
		if err != nil {
			return nil, err
		}
		if err := avro.CheckCompatibility(old, schema); backward && err != nil {
			conflicts = append(conflicts, fmt.Sprintf("it cannot read version %d: %v", stored.Version, err))
		}
		if err := avro.CheckCompatibility(schema, old); forward && err != nil {
			conflicts = append(conflicts, fmt.Sprintf("version %d cannot read it: %v", stored.Version, err))
		}
	}
	return conflicts, nil
}

// versions returns one version of subject, or all if version is empty. A new subject has none.
func (r *Registry) versions(ctx context.Context, subject, version string) ([]sr.SubjectSchema, error) {
	if version != "" && version != "latest" && version != "-1" {
		number, err := strconv.Atoi(version)
		if err != nil {
			return nil, refusal(http.StatusUnprocessableEntity, sr.ErrInvalidVersion.Code, "Invalid version %q", version)
		}
		one, err := r.store.SchemaByVersion(ctx, subject, number)
		return []sr.SubjectSchema{one}, err
	}

	all, err := r.store.Schemas(ctx, subject)
	if refused, ok := errors.AsType[*sr.ResponseError](err); ok && refused.ErrorCode == sr.ErrSubjectNotFound.Code {
		return nil, nil
	}
	if version != "" && len(all) > 0 {
		all = []sr.SubjectSchema{slices.MaxFunc(all, func(a, b sr.SubjectSchema) int { return a.Version - b.Version })}
	}
	return all, err
}

// schemaHandler answers a request that posts a schema, or returns why it does not.
type schemaHandler func(http.ResponseWriter, *http.Request, sr.Schema) error

// ServeHTTP leaves the body in place, for the fake to read again.
func (handle schemaHandler) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	var schema sr.Schema
	body, err := io.ReadAll(http.MaxBytesReader(w, req.Body, maxRequestBytes))
	req.Body = io.NopCloser(bytes.NewReader(body))
	if malformed := cmp.Or(err, json.Unmarshal(body, &schema)); malformed != nil {
		err = refusal(http.StatusBadRequest, http.StatusBadRequest, "%v", malformed)
	} else {
		err = handle(w, req, schema)
	}
	if err == nil {
		return
	}
	refused, ok := errors.AsType[*sr.ResponseError](err)
	if !ok {
		refused = refusal(http.StatusInternalServerError, sr.ErrStoreError.Code, "%v", err)
	}
	respond(w, refused.StatusCode, map[string]any{"error_code": refused.ErrorCode, "message": refused.Message})
}

func refusal(status, code int, format string, args ...any) *sr.ResponseError {
	return &sr.ResponseError{StatusCode: status, ErrorCode: code, Message: fmt.Sprintf(format, args...)}
}

func respond(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/vnd.schemaregistry.v1+json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // fails only if the client has gone
}
