// Package recovery tests, one fault at a time, that each is noticed and that the
// way back which the runbook gives works.
package recovery

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

func TestMain(m *testing.M) { os.Exit(rig.Main(m)) }

const (
	schema = `
		CREATE TABLE ad (id bigint PRIMARY KEY, title text);
		CREATE TABLE image (id serial PRIMARY KEY, ad bigint REFERENCES ad ON DELETE CASCADE);
		CREATE INDEX ON image (ad);`
	threeAds = `INSERT INTO ad VALUES (1, 'a'), (2, 'b'), (3, 'c')`
	settings = `
		table: ad
		poll: 100ms
		collapse: {quiet: 100ms, max_wait: 1s}
		children: {images: {table: image}}
`
)

// shop is a rig with the schema above and its triggers.
type shop struct {
	*rig.Rig
}

func newShop(t *testing.T) shop {
	t.Parallel()
	return install(rig.New(t), settings)
}

func install(r *rig.Rig, settings string) shop {
	r.Exec(schema)
	r.Configure(settings)
	r.Run(0, "triggers", "install")
	return shop{r}
}

func (s shop) must(err error) {
	s.T.Helper()
	if err != nil {
		s.T.Fatal(err)
	}
}

// awaitEqual waits until a public topic holds the ads' titles and nothing else.
func (s shop) awaitEqual(topic string) {
	s.T.Helper()
	subscriber := s.Subscribe(topic)
	testenv.Eventually(s.T, "the topic equals the database", func() error {
		var got []string
		for id, ad := range subscriber.Latest("id") {
			got = append(got, fmt.Sprintf("%v %.20v", id, ad["title"]))
		}
		want := rig.Column[string](s.Rig, `SELECT id || ' ' || left(title, 20) FROM ad`)
		if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
			return fmt.Errorf("the topic has %.300q, the database %.300q", got, want)
		}
		return nil
	})
}

// wantEachAuditRowOnce compares the relay's own records with the audit table.
func (s shop) wantEachAuditRowOnce() {
	s.T.Helper()
	var got []int64
	for _, r := range s.Subscribe("ad.audit").All() {
		if r.Header("auditrelay.reason") == "" {
			got = append(got, r.V["adAuditId"].(int64))
		}
	}
	slices.Sort(got)
	if want := rig.Column[int64](s.Rig, `SELECT adAuditId FROM adAudit ORDER BY 1`); !slices.Equal(got, want) {
		s.T.Fatalf("the audit topic has ids %v, the table %v", got, want)
	}
}

// awaitStage waits until /readyz shows a stage in a state, with a reason or fix
// that holds some text.
func awaitStage(t *testing.T, p *rig.Process, state, text string) {
	t.Helper()
	testenv.Eventually(t, "a stage is "+state+": "+text, func() error {
		ready, stages := p.Ready()
		for _, s := range stages {
			if s.State == state && strings.Contains(s.Reason+" "+s.Fix, text) && ready == (state == "standby" || state == "running") {
				return nil
			}
		}
		return fmt.Errorf("%+v", stages)
	})
}

func awaitReady(t *testing.T, p *rig.Process) {
	t.Helper()
	awaitStage(t, p, "running", "")
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is not in:\n%s", part, text)
		}
	}
}

func decode[T any](t *testing.T, p *rig.Process) (v T) {
	t.Helper()
	if err := json.Unmarshal([]byte(p.Stdout()), &v); err != nil {
		t.Fatalf("%v in %s", err, p.Stdout())
	}
	return v
}

// unlogged changes rows without firing any trigger of ours, and without leaving
// a trace in the catalog that would set off a repair.
func (s shop) unlogged(sql string) {
	s.T.Helper()
	s.Exec(`BEGIN; ` + sql + `; DELETE FROM adAudit WHERE xmin = pg_current_xact_id()::xid; COMMIT`)
}
