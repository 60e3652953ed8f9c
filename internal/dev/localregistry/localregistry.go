// Package localregistry is a schema registry inside this process, for the demo and for fault
// injection. It is franz-go's srfake, which calls every schema compatible, with the checks added.
// It takes Avro schemas without references.
package localregistry

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"
)

const maxRequestBytes = 1 << 20 // srfake's own limit

// Registry serves Confluent's API on loopback. As there, the default level is BACKWARD.
type Registry struct {
	fake   *srfake.Registry
	store  *sr.Client // reads the fake, out of reach of interceptors
	url    string
	server *http.Server
	served chan struct{}

	registering sync.Mutex // makes a check and its registration one step

	mu           sync.Mutex
	interceptors []srfake.Interceptor
}

// Start serves an empty registry on a free loopback port, until Close.
func Start() (*Registry, error) {
	fake := srfake.NewRegistry(srfake.WithGlobalCompat(sr.CompatBackward))
	store, err := sr.NewClient(sr.HTTPClient(&http.Client{Transport: inProcess{fake.Handler()}}))
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("starting the embedded registry: %w", err)
	}
	r := &Registry{fake: fake, store: store, url: "http://" + listener.Addr().String(), served: make(chan struct{})}

	mux := http.NewServeMux()
	mux.HandleFunc("POST /subjects/{subject}/versions", r.register)
	mux.HandleFunc("POST /compatibility/subjects/{subject}/versions", r.check)
	mux.HandleFunc("POST /compatibility/subjects/{subject}/versions/{version}", r.check)
	mux.Handle("GET /schemas/ids/{id}/schema", unquoted(fake.Handler()))
	mux.Handle("GET /subjects/{subject}/versions/{version}/schema", unquoted(fake.Handler()))
	mux.Handle("/", fake.Handler())
	r.server = &http.Server{Handler: r.intercepted(mux), ReadHeaderTimeout: time.Minute}
	go func() {
		defer close(r.served)
		_ = r.server.Serve(listener) // returns only on Close
	}()
	return r, nil
}

// URL is the address to give to clients.
func (r *Registry) URL() string { return r.url }

// Close stops serving and drops open connections.
func (r *Registry) Close() {
	_ = r.server.Close() // nothing to do about a listener that fails to close
	<-r.served
}

// Intercept shows each request to intercept first, which returns true if it has answered it.
func (r *Registry) Intercept(intercept srfake.Interceptor) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.interceptors = append(r.interceptors, intercept)
}

// ClearInterceptors undoes every Intercept.
func (r *Registry) ClearInterceptors() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.interceptors = nil
}

func (r *Registry) intercepted(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		r.mu.Lock()
		interceptors := r.interceptors
		r.mu.Unlock()
		for _, intercept := range interceptors {
			if intercept(w, req) {
				return
			}
		}
		next.ServeHTTP(w, req)
	})
}

func (r *Registry) register(w http.ResponseWriter, req *http.Request) {
	schema, parsed, err := readSchema(w, req)
	if err != nil {
		respondError(w, err)
		return
	}
	subject := req.PathValue("subject")

	r.registering.Lock()
	defer r.registering.Unlock()
	// A schema that the subject already has keeps its id, whatever came after it.
	if _, err := r.store.LookupSchema(req.Context(), subject, schema); err != nil {
		conflicts, err := r.conflicts(req.Context(), subject, "", parsed)
		if err == nil && len(conflicts) > 0 {
			err = refusal(http.StatusConflict, http.StatusConflict,
				"Schema being registered is incompatible with an earlier schema for subject %q, details: %v", subject, conflicts)
		}
		if err != nil {
			respondError(w, err)
			return
		}
	}
	r.fake.Handler().ServeHTTP(w, req)
}

func (r *Registry) check(w http.ResponseWriter, req *http.Request) {
	_, parsed, err := readSchema(w, req)
	if err != nil {
		respondError(w, err)
		return
	}
	conflicts, err := r.conflicts(req.Context(), req.PathValue("subject"), req.PathValue("version"), parsed)
	if err != nil {
		respondError(w, err)
		return
	}
	respond(w, http.StatusOK, sr.CheckCompatibilityResult{Is: len(conflicts) == 0, Messages: conflicts})
}

// readSchema leaves the body in place, for the fake to read again.
func readSchema(w http.ResponseWriter, req *http.Request) (sr.Schema, *avro.Schema, error) {
	var schema sr.Schema
	body, err := io.ReadAll(http.MaxBytesReader(w, req.Body, maxRequestBytes))
	if err == nil {
		err = json.Unmarshal(body, &schema)
	}
	if err != nil {
		return schema, nil, refusal(http.StatusBadRequest, http.StatusBadRequest, "%v", err)
	}
	req.Body = io.NopCloser(bytes.NewReader(body))

	parsed, err := avro.Parse(schema.Schema)
	if err != nil {
		return schema, nil, refusal(http.StatusUnprocessableEntity, sr.ErrInvalidSchema.Code, "Invalid schema: %v", err)
	}
	return schema, parsed, nil
}
