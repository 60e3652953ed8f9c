package sink_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// verify checks what `verify` finds, each as its kind, its key and the beginning of its reason.
func (l *lab) verify(repair bool, want ...string) {
	l.T.Helper()
	p := l.Start("verify", "sink:s", "--json", "--repair="+strconv.FormatBool(repair))
	code := p.Wait()
	var report struct {
		Differences []struct{ Kind, Key, Reason string }
	}
	if err := json.Unmarshal([]byte(p.Stdout()), &report); err != nil || code != 3*min(1, len(want)) {
		l.T.Fatalf("verify exited with %d: %s%s", code, p.Stdout(), p.Stderr())
	}
	var got []string
	for _, d := range report.Differences {
		got = append(got, strings.TrimSpace(d.Kind+" "+d.Key+" "+d.Reason))
	}
	if slices.Sort(got); !slices.EqualFunc(got, slices.Sorted(slices.Values(want)), strings.HasPrefix) {
		l.T.Fatalf("verify found %q, want %q", got, want)
	}
}

// verifyAndRepair checks that some differences are found, stay until they are repaired, and are gone then.
func (l *lab) verifyAndRepair(want ...string) {
	l.T.Helper()
	l.verify(false, want...)
	l.verify(true, want...)
	l.verify(false)
}

func inBothModes(t *testing.T, test func(t *testing.T, mode string)) {
	t.Parallel()
	for _, mode := range []string{"mode: mirror", "mode: merge, merge: {interval: 200ms}"} {
		name, _, _ := strings.Cut(strings.TrimPrefix(mode, "mode: "), ",")
		t.Run(name, func(t *testing.T) { test(t, mode) })
	}
}

// wrongRowsAreRepaired uses SQL that suits any database.
func wrongRowsAreRepaired(l *lab, mode string, exec func(string)) {
	exec("CREATE TABLE t (shop int, sku char(4), price decimal(6,2), note text, mine int, PRIMARY KEY (shop, sku))")
	l.sink("format: json, " + mode)
	item := func(sku string, value any) *kgo.Record { return record(`{"shop":3,"sku":"`+sku+`"}`, value) }
	l.produce(item("A", `{"price":1}`), item("A ", `{"price":1.5,"note":""}`), item("B", `{"price":2}`), item("C", `{"price":3}`),
		item("D", `{"price":4}`), item("D", nil))
	l.once()
	exec("UPDATE t SET mine = 1")
	l.verify(false)
	exec("UPDATE t SET note = NULL, price = 9 WHERE sku = 'A'")
	exec("UPDATE t SET note = 'added' WHERE sku = 'B'")
	exec("DELETE FROM t WHERE sku = 'C'")
	exec("INSERT INTO t (shop, sku) VALUES (3, 'D'), (4, 'a,=')")
	l.verifyAndRepair("stale shop=3,sku=A differs in price, note", "stale shop=3,sku=B differs in note", "missing shop=3,sku=C",
		"extra shop=3,sku=D", `extra shop=4,sku=a\,=`)
}

func TestVerifyRepairsWrongRows(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode string) {
		l := newLab(t, 1)
		wrongRowsAreRepaired(l, mode, func(sql string) { l.Exec(sql) })
		l.want("SELECT sku::text, price, note, mine FROM t ORDER BY sku", `(A,1.50,"",1)`, "(B,2.00,,1)", "(C,3.00,,)")
	})
}

func TestVerifyRepairsAPartitionedTableThatWasChangedByHand(t *testing.T) {
	l := newLab(t, 1)
	value := l.avro("value", recordOf("Order", "id", `"long"`, "day", `{"type": "int", "logicalType": "date"}`))
	order := func(id, day int64) *kgo.Record {
		return record(nil, value(fields{"id": id, "day": time.Unix(day*86400, 0).UTC()}))
	}
	l.sink("mode: merge, key: [id], partition_by: day")
	l.produce(order(1, 0), order(2, 1))
	l.once()
	l.Exec("UPDATE t SET day = '1970-01-02' WHERE id = 1; INSERT INTO t VALUES (3, '1970-01-01')")
	l.verifyAndRepair("stale 1 differs in day", "extra 3")
	l.produce(order(1, 2))
	l.once()
	l.want("SELECT * FROM t ORDER BY id", "(1,1970-01-03)", "(2,1970-01-02)")
}

func TestVerifyDeletesNoRowThatItCannotName(t *testing.T) {
	l := newLab(t, 1)
	l.Exec("CREATE TABLE t (at timestamptz(3) PRIMARY KEY, n smallint, _timestamp timestamptz)")
	l.sink("format: json, mode: mirror, key: [at]")
	l.produce(record(nil, `{"at":"2024-01-01T01:00:00.5+01:00","n":99999}`))
	l.once()
	l.verify(false, "failed 2024-01-01T00:00:00.5Z")
	l.Exec("ALTER TABLE t ALTER n TYPE int; INSERT INTO t VALUES ('infinity'), ('2024-01-02 00:00Z')")
	l.Run(0, "dead-letters", "retry", "sink:s")
	l.verify(true, "extra 2024-01-02T00:00:00Z", "failed infinity")

	l.produce(record(nil, `{"at":"2024-01-03T00:00:00.0006Z"}`))
	l.once()
	l.mentions(l.Run(2, "verify", "sink:s", "--repair").Stderr(), "rounds the time")
	l.want("SELECT count(*), count(_timestamp) FROM t", "(3,1)")
}

func TestARepairKeepsRowsThatItsTopicCannotSpeakFor(t *testing.T) {
	l := newLab(t, 1)
	other := l.Topic("other")
	l.createTopic(other, 1)
	l.Exec("CREATE TABLE t (id int PRIMARY KEY); CREATE SCHEMA apart; CREATE TABLE apart.t (id int PRIMARY KEY)")
	l.produce(record("shop", `{"id":1}`), &kgo.Record{Topic: other, Value: []byte(`{"id":2}`)})
	beside := func(table string) {
		const rest = "format: json, mode: mirror, key: [id]"
		l.sinks(fmt.Sprintf(`s: {topics: [%s], url: "${DATABASE_URL}", table: t, %s}`, l.topic, rest),
			fmt.Sprintf(`other: {topics: [%s], url: %q, table: %s, %s}`, other, strings.Replace(l.DatabaseURL, "127.0.0.1", "localhost", 1), table, rest))
		l.Once()
	}
	beside("apart.t")
	l.Exec("INSERT INTO t VALUES (9)")
	l.says(3, "verify sink:s --repair", "1 extra")

	beside("public.t")
	l.says(0, "verify sink:s --repair", "sink other writes there too")

	l.sink("format: json, mode: mirror, key: [id]")
	testenv.SetTopicConfig(t, l.Admin(), l.topic, "cleanup.policy", "compact")
	l.says(0, "verify sink:s --repair", "is compacted by its own keys")
	l.want("SELECT id FROM t ORDER BY id", "(1)", "(2)")
}

func TestVerifyNamesTheGrantThatItLacks(t *testing.T) {
	l := newLab(t, 1)
	l.Exec("CREATE TABLE t (id text PRIMARY KEY, n int)")
	l.sink("format: json, mode: mirror")
	l.produce(record("a", `{"n":1}`))
	l.once()
	l.Exec(fmt.Sprintf("CREATE ROLE %[1]s LOGIN; GRANT ALL ON ALL TABLES IN SCHEMA public TO %[1]s; "+
		"REVOKE SELECT ON t FROM %[1]s; GRANT SELECT (id) ON t TO %[1]s", l.Name))
	t.Cleanup(func() { l.Exec("DROP OWNED BY " + l.Name + "; DROP ROLE " + l.Name) })
	l.sinks(fmt.Sprintf(`s: {topics: %s, table: t, url: "%s&user=%s", mode: mirror, format: json}`, l.topic, l.DatabaseURL, l.Name))
	l.mentions(l.Run(1, "verify", "sink:s").Stderr(), `fix: GRANT SELECT ON "public"."t"`)
}

func TestVerifyDebezium(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode string) {
		l := newLab(t, 1)
		l.Exec("CREATE TABLE t (id int PRIMARY KEY, big text, n int)")
		l.sink("format: json, envelope: debezium, " + mode)
		l.produce(update(1, "large", 1), update(1, leftOut, 2), update(2, "large", 1), update(2, leftOut, 2), update(3, "large", 1),
			record(`{"id":3}`, `{"op":"d","source":{},"before":{"id":3}}`))
		l.once()
		l.verify(false)
		l.Exec("UPDATE t SET n = 0; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (3)")
		l.verify(true, "stale 1 differs in n", "failed 2 the row is missing, and its last event leaves out", "extra 3")
		l.want("SELECT * FROM t", "(1,large,2)")
	})
}

func TestRebuildFillsAnEntitysNewColumn(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode string) {
		t.Parallel()
		l := &lab{Rig: rig.New(t)}
		l.Exec(`CREATE TABLE ad (id int PRIMARY KEY, price numeric(8,2), title text); INSERT INTO ad VALUES (1, 5, 'bike'), (2, 7, 'sofa');
			CREATE TABLE image (id int PRIMARY KEY, ad_id int REFERENCES ad, width float8); INSERT INTO image VALUES (1, 1, 0.1), (2, 1, 1e21)`)
		configure := func(columns string) {
			l.ConfigureAll(fmt.Sprintf("entities: {ad: {table: ad, children: {images: {table: image}}, %s}}\n"+
				`sinks: {s: {topics: %s, url: "${DATABASE_URL}", table: t, columns: [%s], %s}}`, l.Topics("ad"), l.Topic("ad"), columns, mode))
		}
		configure("price, images")
		l.Run(0, "triggers", "install")
		l.Run(0, "run", "--once")
		l.Exec("UPDATE t SET images = images - 0 WHERE id = 1")
		l.verify(false, "stale 1 differs in images")

		configure("price, images, title")
		l.verify(false, "stale 1 differs in images, title", "stale 2 differs in title")
		l.wantColumns("id:bigint price:numeric(8;2) images:jsonb")
		l.Run(0, "sinks", "rebuild", "s")
		l.want("SELECT id, jsonb_array_length(images), title FROM t ORDER BY id", "(1,2,bike)", "(2,0,sofa)")
	})
}

func TestVerifyUnderLiveWrites(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode string) {
		l := newLab(t, 2)
		l.Exec("CREATE TABLE t (id text PRIMARY KEY, n int)")
		l.sink("format: json, " + mode)
		l.produce(record("still", `{"n":0}`))
		running := l.Start("run")
		l.await("SELECT count(*) FROM t", "(1)")
		stop, stopped := make(chan struct{}), make(chan struct{})
		go func() {
			defer close(stopped)
			for n := 0; ; n++ {
				r := to(l.topic, in(int32(n%2), record(strconv.Itoa(n%50), fmt.Sprintf(`{"n":%d}`, n))))
				if n%7 == 0 {
					r.Value = nil
				}
				l.producer.Produce(t.Context(), r, nil)
				select {
				case <-stop:
					return
				case <-t.Context().Done():
					return
				case <-time.After(2 * time.Millisecond):
				}
			}
		}()
		l.verify(false)
		l.Exec("UPDATE t SET n = 1 WHERE id = 'still'; INSERT INTO t VALUES ('unnamed')")
		l.verifyAndRepair("stale still", "extra unnamed")
		close(stop)
		<-stopped
		l.produce(record("still", `{"n":2}`))
		l.await("SELECT n FROM t WHERE id = 'still'", "(2)")
		l.verify(false)
		running.Stop()
	})
}
