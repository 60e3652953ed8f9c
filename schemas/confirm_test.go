package schemas_test

import (
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dev/localregistry"
	"github.com/auditrelay/auditrelay/internal/registry"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/schemas"
)

func TestAMomentOf404IsNoLostSchema(t *testing.T) {
	server := must(localregistry.Start())
	defer server.Close()
	reg := must(registry.New(config.Registry{URL: server.URL(), AutoRegister: true}))
	codec := must(register(t.Context(), reg, adWith()))

	var requests atomic.Int64
	server.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		if requests.Add(1) > 2 { // Both ways of asking have been denied once.
			return false
		}
		http.Error(w, `{"error_code":40401,"message":"not found"}`, http.StatusNotFound)
		return true
	})
	equal(t, codec.Confirm(t.Context()), nil)
	equal(t, requests.Load() > 2, true)
}

func TestAWritersIDIsNotLostToAMomentOf404OrAnOutage(t *testing.T) {
	server := must(localregistry.Start())
	defer server.Close()
	reg := must(registry.New(config.Registry{URL: server.URL(), AutoRegister: true}))
	writer := must(schemas.NewWriter("total-value", "shop", "total", []row.Field{
		{Name: "n", Type: row.Type{Kind: row.Long}, Required: true},
		{Name: "sum", Type: row.Type{Kind: row.Decimal, Precision: 12, Scale: 2}},
	}))
	id := must(writer.Register(t.Context(), reg))
	equal(t, id.Fingerprint, "0a84ff96c618e9f1") // Cursors store it, so it may never change.

	for _, status := range []int{http.StatusNotFound, http.StatusServiceUnavailable} {
		var requests atomic.Int64
		server.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
			if requests.Add(1) > 1 {
				return false
			}
			http.Error(w, `{"error_code":40403,"message":"not found"}`, status)
			return true
		})
		lost, err := reg.Lost(t.Context(), []registry.SchemaID{id})
		equal(t, len(lost), 0)
		equal(t, err != nil, status == http.StatusServiceUnavailable)
	}
}
