package testenv

import (
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"
)

// RestorableRegistry is one address behind which a fake schema registry can be replaced.
type RestorableRegistry struct {
	URL string

	t       testing.TB
	current atomic.Pointer[srfake.Registry]
}

// NewRestorableRegistry starts an empty one, which lasts until the test ends.
func NewRestorableRegistry(t testing.TB) *RestorableRegistry {
	r := &RestorableRegistry{t: t}
	r.Restore()
	server := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(request *httputil.ProxyRequest) {
		target, _ := url.Parse(r.current.Load().URL()) // it is a test server's
		request.SetURL(target)
	}})
	t.Cleanup(server.Close)
	r.URL = server.URL
	return r
}

// Backup returns every version of every subject.
func (r *RestorableRegistry) Backup() []sr.SubjectSchema {
	r.t.Helper()
	client, err := sr.NewClient(sr.URLs(r.URL))
	if err != nil {
		r.t.Fatal(err)
	}
	subjects, err := client.Subjects(r.t.Context())
	if err != nil {
		r.t.Fatal(err)
	}
	var all []sr.SubjectSchema
	for _, subject := range subjects {
		versions, err := client.Schemas(r.t.Context(), subject)
		if err != nil {
			r.t.Fatal(err)
		}
		all = append(all, versions...)
	}
	return all
}

// Restore replaces the registry with one that holds just these versions.
func (r *RestorableRegistry) Restore(backup ...sr.SubjectSchema) {
	restored := srfake.New()
	r.t.Cleanup(restored.Close)
	for _, v := range backup {
		restored.SeedSchema(v.Subject, v.Version, v.ID, v.Schema)
	}
	r.current.Store(restored)
}

// ForeignSchema is another application's schema, which has been given an id.
func ForeignSchema(id int) sr.SubjectSchema {
	return sr.SubjectSchema{Subject: "orders-value", Version: 1, ID: id, Schema: sr.Schema{Schema: `"string"`}}
}
