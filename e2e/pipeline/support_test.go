package pipeline

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

const (
	adTable = `CREATE TABLE ad (id bigint PRIMARY KEY, title text);`
	allAds  = `SELECT to_jsonb(ad) FROM ad`

	// brisk is for tests that are not about timing.
	brisk = "poll: 100ms\ncollapse: {quiet: 50ms, max_wait: 500ms}\n"

	reasonHeader  = "auditrelay.reason"
	auditIDHeader = "auditrelay.audit-id"
)

// installed returns a rig with some tables, and the triggers of the entity ad.
func installed(t *testing.T, tables, settings string) *rig.Rig {
	t.Helper()
	r := rig.New(t)
	r.Exec(tables)
	r.Configure(settings)
	r.Run(0, "triggers", "install")
	return r
}

// entity returns one item of the entities section, from settings as Configure takes them.
func entity(r *rig.Rig, name, settings string) string {
	text := "  " + name + ":\n    " + r.Topics(name) + "\n"
	for line := range strings.Lines(strings.TrimSpace(settings) + "\n") {
		text += "    " + strings.TrimLeft(line, "\t")
	}
	return text
}

// atRate configures the entity ad under a source.rate.
func atRate(r *rig.Rig, rate, settings string) {
	r.ConfigureAll(`source: {url: "${DATABASE_URL}", rate: ` + rate + "}\nentities:\n" + entity(r, "ad", settings))
}

// within is the rig for a subtest, whose failures must be reported to that subtest.
func within(t *testing.T, r *rig.Rig) *rig.Rig {
	sub := *r
	sub.T = t
	return &sub
}

func writeFile(r *rig.Rig, name, text string) {
	r.T.Helper()
	must(r.T, os.WriteFile(filepath.Join(r.Dir, name), []byte(text), 0o600))
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func mentions(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

// result runs a command with --json, and decodes what it prints.
func result[T any](r *rig.Rig, code int, args ...string) (v T) {
	r.T.Helper()
	must(r.T, json.Unmarshal([]byte(r.Run(code, append(args, "--json")...).Stdout()), &v))
	return v
}

func one[T any](r *rig.Rig, sql string, args ...any) T {
	r.T.Helper()
	return rig.Column[T](r, sql, args...)[0]
}

// plain drops the wrappers that hamba/avro puts around some members of unions.
func plain(v any) any {
	switch v := v.(type) {
	case map[string]any:
		fields := map[string]any{}
		for name, field := range v {
			if strings.Contains(name, ".") { // a type's name, since no field's has a dot
				return plain(field)
			}
			fields[name] = plain(field)
		}
		return fields
	case []any:
		items := []any{}
		for _, item := range v {
			items = append(items, plain(item))
		}
		return items
	}
	return v
}

// canonical respells JSON so that equal values are equal texts.
func canonical(t testing.TB, text []byte) string {
	t.Helper()
	var v any
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	must(t, decoder.Decode(&v))
	text, err := json.Marshal(v)
	must(t, err)
	return string(text)
}

// state returns a record's value as canonical JSON.
func state(t testing.TB, record rig.Record) string {
	t.Helper()
	if record.V == nil {
		return canonical(t, record.Value)
	}
	text, err := json.Marshal(plain(record.V))
	must(t, err)
	return string(text)
}

// compacted returns what compaction would leave, which goes by partition and key bytes.
func compacted(s *rig.Subscriber) map[string]rig.Record {
	last := map[string]rig.Record{}
	for _, record := range s.All() {
		key := fmt.Sprintf("%d/%x", record.Partition, record.Key)
		if last[key] = record; record.Value == nil {
			delete(last, key)
		}
	}
	return last
}

// differs compares a compacted topic with a query that returns each entity as JSON.
func differs(r *rig.Rig, s *rig.Subscriber, sql string) error {
	r.T.Helper()
	surplus := map[string]int{}
	for _, record := range compacted(s) {
		surplus[state(r.T, record)]++
	}
	for _, text := range rig.Column[[]byte](r, sql) {
		surplus[canonical(r.T, text)]--
	}
	var lines []string
	for text, n := range surplus {
		if n > 0 {
			lines = append(lines, text+" is only on the topic")
		} else if n < 0 {
			lines = append(lines, text+" is only in the database")
		}
	}
	if slices.Sort(lines); len(lines) > 0 {
		return fmt.Errorf("%d differences:\n%s", len(lines), strings.Join(lines[:min(6, len(lines))], "\n"))
	}
	return nil
}

func converges(r *rig.Rig, s *rig.Subscriber, sql string) {
	r.T.Helper()
	testenv.Eventually(r.T, "the topic to equal the database", func() error { return differs(r, s, sql) })
}

func awaitRecords(t testing.TB, s *rig.Subscriber, least int) []rig.Record {
	t.Helper()
	var all []rig.Record
	testenv.Eventually(t, fmt.Sprint(least, " records"), func() error {
		if all = s.All(); len(all) < least {
			return fmt.Errorf("there are %d", len(all))
		}
		return nil
	})
	return all
}

func awaitTrue(r *rig.Rig, sql string) {
	r.T.Helper()
	testenv.Eventually(r.T, sql, func() error {
		if !one[bool](r, sql) {
			return fmt.Errorf("it is false")
		}
		return nil
	})
}

// awaitState waits until /readyz shows a stage in some state, and returns that stage.
func awaitState(t testing.TB, p *rig.Process, state string) (found rig.Stage) {
	t.Helper()
	testenv.Eventually(t, "a stage that is "+state, func() error {
		_, stages := p.Ready()
		for _, found = range stages {
			if found.State == state {
				return nil
			}
		}
		return fmt.Errorf("%+v", stages)
	})
	return found
}

// ofAd returns the public records of one ad, oldest first.
func ofAd(s *rig.Subscriber, id int64) []rig.Record {
	return slices.DeleteFunc(slices.Clone(s.All()), func(record rig.Record) bool { return record.K["id"] != id })
}

func noTombstones(t testing.TB, s *rig.Subscriber) {
	t.Helper()
	for _, record := range s.All() {
		if record.Value == nil {
			t.Errorf("a tombstone for %v", record.K)
		}
	}
}

// sorted returns one long field of some records' values, in order.
func sorted(records []rig.Record, field string) []int64 {
	var values []int64
	for _, record := range records {
		values = append(values, record.V[field].(int64))
	}
	slices.Sort(values)
	return values
}

// holdsAuditTable waits until the audit topic has the audit table's ids, once each.
func holdsAuditTable(r *rig.Rig, audit *rig.Subscriber) {
	r.T.Helper()
	want := rig.Column[int64](r, `SELECT adAuditId FROM adAudit ORDER BY 1`)
	if got := sorted(awaitRecords(r.T, audit, len(want)), "adAuditId"); !slices.Equal(got, want) {
		r.T.Fatalf("the audit topic has ids %v, want %v", got, want)
	}
}
