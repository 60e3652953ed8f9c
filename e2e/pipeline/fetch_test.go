package pipeline

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

const (
	adsWithImages = adTable + `CREATE TABLE image (id int PRIMARY KEY, ad bigint REFERENCES ad ON DELETE CASCADE);
		INSERT INTO ad VALUES (1, 'bike'), (2, 'sofa')`
	watchImages = "table: ad\nchildren: {images: {table: image}}\n" + brisk
	summaries   = `SELECT id, upper(title) AS shout, (SELECT count(*) FROM image WHERE image.ad = ad.id) AS pictures FROM ad`
	allSummary  = `SELECT to_jsonb(s) FROM (` + summaries + `) s`
)

func TestFetchBySQL(t *testing.T) {
	t.Parallel()
	r := installed(t, adsWithImages, watchImages+"fetch:\n  sql: "+summaries+" WHERE id = ANY($1)")
	r.Serve()
	ads := r.Subscribe("ad")
	converges(r, ads, allSummary)
	r.Exec(`INSERT INTO image VALUES (1, 1), (2, 1); DELETE FROM ad WHERE id = 2`)
	converges(r, ads, allSummary)
	r.Run(0, "verify", "ad")

	r.Configure(watchImages + "fetch:\n  sql: SELECT id, titel FROM ad WHERE id = ANY($1)")
	refusal(t, r.Run(2, "run"), "fetch.sql", "titel")
}

// backend serves ads from the database, or claims to have none.
type backend struct {
	lagging  atomic.Bool
	notFound atomic.Int64
}

func (b *backend) handler(r *rig.Rig) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /ads/{id}", func(w http.ResponseWriter, req *http.Request) {
		if req.Header.Get("Authorization") != "Bearer "+password {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		var ad []byte
		err := r.DB.QueryRow(req.Context(), allSummary+` WHERE id::text = $1`, req.PathValue("id")).Scan(&ad)
		if err != nil || b.lagging.Load() {
			b.notFound.Add(1)
			w.WriteHeader(http.StatusNotFound)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(ad)
	})
	return mux
}

func TestFetchByHTTP(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Exec(adsWithImages)
	var b backend
	server := httptest.NewServer(b.handler(r))
	t.Cleanup(server.Close)
	writeFile(r, "ad.avsc", `{"type": "record", "name": "Summary", "fields": [
		{"name": "id", "type": "long"}, {"name": "shout", "type": "string"}, {"name": "pictures", "type": "int"}]}`)
	r.Env = []string{"TOKEN=" + password}
	r.Configure(watchImages + `fetch: {http: {url: "` + server.URL + `/ads/{adId}", schema: ad.avsc, headers: {Authorization: "Bearer ${TOKEN}"}}}`)
	r.Run(0, "triggers", "install")
	service := r.Serve()
	ads := r.Subscribe("ad")
	converges(r, ads, allSummary)

	b.lagging.Store(true)
	r.Exec(`INSERT INTO ad VALUES (3, 'new'); INSERT INTO image VALUES (1, 1)`)
	testenv.Eventually(t, "the backend to be asked again", func() error {
		if n := b.notFound.Load(); n < 6 {
			return fmt.Errorf("it has answered 404 %d times", n)
		}
		return nil
	})
	b.lagging.Store(false)
	converges(r, ads, allSummary)
	noTombstones(t, ads)

	r.Exec(`DELETE FROM ad WHERE id = 2`)
	converges(r, ads, allSummary)
	r.Run(0, "verify", "ad")
	service.Stop()
	keepsSecret(t, service)
	if strings.Contains(service.Stderr(), "msg=stopped") {
		t.Error("the entity stopped")
	}
}

func TestDoctorChecksTheBackendsURL(t *testing.T) {
	t.Parallel()
	r := installed(t, adsWithImages, watchImages)
	r.Configure(watchImages + "format: json\nfetch: {http: {url: 'https://backend.invalid/ads/{nope}'}}")
	mentions(t, r.Run(3, "doctor").Stdout(), "fetch.http.url", "{nope}")
}
