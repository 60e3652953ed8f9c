package security

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

func TestBackendTokenIsRotatedWhileRunning(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	var current atomic.Value
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != fmt.Sprint("Bearer ", current.Load()) {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		fmt.Fprintf(w, `{"path":%q}`, r.URL.Path)
	}))
	t.Cleanup(backend.Close)
	rotate := func(token string) {
		current.Store(token)
		s.write("token", token+"\n")
	}
	rotate("old-" + mark)
	s.Configure("table: ad\nformat: json\nfetch: {http: {url: '" + backend.URL + "/ads/{id}', token_file: token}}")
	s.run(0, "triggers", "install")
	service := s.Serve()
	testenv.Eventually(t, "the first ad is published", s.published("/ads/1"))

	rotate("new-" + mark)
	s.Exec("INSERT INTO ad VALUES (2, 'tandem')")
	testenv.Eventually(t, "the second ad is published", s.published("/ads/2"))
	service.Stop()
	output(t, service)
}
