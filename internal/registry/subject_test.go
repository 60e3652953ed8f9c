package registry

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
)

func TestASubjectIsNotAbsentWhileTheRegistryListsIt(t *testing.T) {
	fake := srfake.New()
	defer fake.Close()
	r, err := New(config.Registry{URL: fake.URL()})
	if err != nil {
		t.Fatal(err)
	}
	r.subjectLag = 0
	fake.SeedSchema("hidden-value", 1, 1, sr.Schema{Schema: `{"type":"record","name":"R","fields":[{"name":"id","type":"long"}]}`})
	fake.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		hidden := strings.HasPrefix(r.URL.Path, "/subjects/hidden-value")
		if hidden {
			w.WriteHeader(http.StatusForbidden)
		}
		return hidden
	})
	_, _, err = r.latestFor(t.Context(), "hidden-value", AppendHeader(nil, 1))
	if err == nil || health.KindOf(err) != health.Wait {
		t.Errorf("a subject that is listed gave %v", err)
	}
	for _, id := range []int{1, 50} {
		if _, exists, err := r.latestFor(t.Context(), "other-value", AppendHeader(nil, id)); exists || err != nil {
			t.Errorf("id %d gave %t, %v", id, exists, err)
		}
	}
}

func TestMissesShareOneWait(t *testing.T) {
	var m misses
	start := time.Now()
	for _, c := range []struct {
		at, age time.Duration
		proven  bool
	}{
		{0, time.Hour, false},
		{19 * time.Second, time.Hour, false},
		{20 * time.Second, time.Hour, true},
		{21 * time.Second, -time.Hour, true},
		{22 * time.Second, time.Second, false},
		{42 * time.Second, 21 * time.Second, true},
		{70 * time.Second, time.Hour, false},
		{time.Hour, time.Hour, false},
	} {
		if now := start.Add(c.at); m.outlastLag("s", now.Add(-c.age), now) != c.proven {
			t.Errorf("after %s, a record of the age %s: want %v", c.at, c.age, c.proven)
		}
	}
}
