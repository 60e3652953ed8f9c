package sink_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/auditrelay/auditrelay/e2e/rig"
)

// captured holds records from the real connectors; its README says how.
const captured = "../../internal/record/testdata/debezium/"

// The forms that a converter gives a record.
const (
	withSchema = "json"
	noSchema   = "plain"
	inAvro     = "avro"
)

type capturedPart struct {
	Schema int
	JSON   json.RawMessage
	Avro   []byte
}

type capturedLine struct {
	Schema        int
	Connect, Avro json.RawMessage
	Table         string
	Key, Value    *capturedPart
}

func newDebeziumLab(t *testing.T) *lab {
	t.Parallel()
	r := rig.New(t)
	return &lab{Rig: r, producer: r.Kafka(kgo.RecordPartitioner(kgo.ManualPartitioner()))}
}

// capture returns the records of some tables, each for a new topic of its own.
func (l *lab) capture(file, form string, tables ...string) (records []*kgo.Record) {
	text, err := os.ReadFile(captured + file + ".jsonl")
	l.must(err)
	registry, err := sr.NewClient(sr.URLs(l.RegistryURL))
	l.must(err)
	schemas, ids := map[int]capturedLine{}, map[string]int{}
	encode := func(subject string, p *capturedPart) []byte {
		switch {
		case p == nil:
			return nil
		case form == noSchema:
			return p.JSON
		case form == withSchema:
			return fmt.Appendf(nil, `{"schema":%s,"payload":%s}`, schemas[p.Schema].Connect, p.JSON)
		}
		version := fmt.Sprint(subject, p.Schema)
		if ids[version] == 0 {
			if strings.Contains(subject, ".other-") { // these came from several topics
				subject = version
			}
			ids[version], err = registry.RegisterSchema(l.T.Context(), subject, sr.Schema{Schema: string(schemas[p.Schema].Avro)}, -1, -1)
			l.must(err)
		}
		return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(ids[version])), p.Avro...)
	}
	for raw := range bytes.Lines(text) {
		var line capturedLine
		l.must(json.Unmarshal(raw, &line))
		if topic := l.Topic(line.Table); line.Table == "" {
			schemas[line.Schema] = line
		} else if slices.Contains(tables, line.Table) {
			records = append(records, &kgo.Record{Topic: topic, Key: encode(topic+"-key", line.Key), Value: encode(topic+"-value", line.Value)})
		}
	}
	for _, table := range tables {
		l.createTopic(l.Topic(table), 1)
	}
	return records
}

// debezium configures s to copy every topic of the lab.
func (l *lab) debezium(form, mode, more string) {
	if form == noSchema {
		form = withSchema
	}
	if mode == "merge" {
		more += ", merge: {interval: 1s}"
	}
	l.sinks(fmt.Sprintf(`s: {pattern: '%s\..*', url: "${DATABASE_URL}", envelope: debezium, format: %s, mode: %s%s}`, l.Name, form, mode, more))
}

// copyOf names the table that the sink fills.
func (l *lab) copyOf(table string) string {
	return strings.ToLower(strings.NewReplacer(".", "_", "-", "_").Replace(l.Topic(table)))
}

// makeSource does again what the connector saw done.
func (l *lab) makeSource() {
	script, err := os.ReadFile(captured + "postgres.sql")
	l.must(err)
	l.Exec(string(script))
}

// wantAsSource compares what some expressions give for a table and for its copy.
func (l *lab) wantAsSource(table, expressions string) {
	l.T.Helper()
	source, _, _ := strings.Cut(table, "_")
	query := "SELECT " + expressions + " FROM %s ORDER BY 1, 2"
	var want []string
	l.must(l.DB.QueryRow(l.T.Context(), "SELECT array(SELECT q::text FROM ("+fmt.Sprintf(query, source)+") q)").Scan(&want))
	if err := l.rows(fmt.Sprintf(query, l.copyOf(table)), want...); err != nil || len(want) == 0 {
		l.T.Errorf("%s differs from its source: %v", table, err)
	}
}

// wantReasons checks the letters of one table, in order.
func (l *lab) wantReasons(letters []letter, table string, reasons ...string) {
	l.T.Helper()
	letters = slices.DeleteFunc(slices.Clone(letters), func(x letter) bool { return x.Topic != l.Topic(table) })
	if len(letters) != len(reasons) {
		l.T.Fatalf("%s has %d letters, want %d: %+v", table, len(letters), len(reasons), letters)
	}
	for i, reason := range reasons {
		l.mentions(letters[i].Reason, reason)
	}
}

// finite moves infinity to the ends of the years 1 to 9999.
func finite(column, first, last string) string {
	return fmt.Sprintf("CASE WHEN %[1]s > '%[3]s' THEN '%[3]s' WHEN %[1]s < '%[2]s' THEN '%[2]s' ELSE %[1]s END", column, first, last)
}

func instant(column string) string {
	return finite(column, "0001-01-01 00:00Z", "9999-12-31 23:59:59.999999Z")
}

const (
	// What no setting of the connector changes.
	plainKinds = `id, flag, small, big, single, double, clocktz::timetz AT TIME ZONE 'UTC', name, doc, token, mood::text, to_jsonb(tags),
		to_jsonb(attrs), address::inet, extract(epoch FROM span::interval), `
	otherKinds = `bits::text, varbits::text, to_jsonb(days), clock3, `
	pages      = `id, n, body, doc, to_jsonb(tags), to_jsonb(counts), to_jsonb(bigs), to_jsonb(tokens), to_jsonb(attrs)`
	decimals   = `trim_scale(price::numeric), trim_scale(amount::numeric), `
)

func TestDebeziumTablesEqualTheirSource(t *testing.T) {
	for _, c := range [][2]string{{withSchema, "mirror"}, {inAvro, "mirror"}, {withSchema, "merge"}, {inAvro, "merge"}} {
		form, mode := c[0], c[1]
		t.Run(form+" "+mode, func(t *testing.T) {
			l := newDebeziumLab(t)
			l.makeSource()
			l.debezium(form, mode, "")
			records := slices.Concat(
				l.capture("postgres", form, "kinds", "pages", "orders", "moved", "odd", "rare", "other", "kinds_connect", "pages_connect", "kinds_iso", "kinds_nano"),
				l.capture("mariadb", form, "items"))
			// The snapshot goes first, so that one page's large values are in the table, and the other's in the batch.
			first := 1 + slices.IndexFunc(records, func(r *kgo.Record) bool { return r.Topic == l.Topic("pages") })
			l.produce(records[:first]...)
			l.mentions(l.Run(0, "sinks", "print").Stdout(), `"price" numeric(12,2)`, `PRIMARY KEY ("shop", "id")`)
			l.once()
			l.produce(records[first:]...)
			if log := l.once().Stderr(); strings.Count(log, "are skipped") != 3 {
				t.Errorf("want one warning each for heartbeats, transactions and messages in:\n%s", log)
			}

			times := strings.Join([]string{finite("day", "0001-01-01", "9999-12-31"), instant("at3"), instant("attz")}, ", ")
			exact := plainKinds + otherKinds + decimals + `raw, clock, translate(to_jsonb(prices)::text, '"', ''), ` + times + ", " + instant("at")
			l.wantAsSource("kinds", exact)
			l.wantAsSource("kinds_iso", strings.Replace(exact, "clock, ", "nullif(nullif(clock, '24:00'), '00:00'), ", 1))
			l.wantAsSource("kinds_nano", plainKinds+otherKinds+"price::float8, amount::float8, clock, "+times+", "+instant("at"))
			l.wantAsSource("kinds_connect", plainKinds+otherKinds+decimals+times)
			l.wantAsSource("pages", pages+", raw")
			l.wantAsSource("pages_connect", pages)
			l.wantAsSource("orders", "shop, id, code, total, placed")
			l.wantAsSource("rare", "id, n, filler, to_jsonb(days), to_jsonb(docs), x::text")
			l.want("SELECT raws->>0 FROM "+l.copyOf("rare"), "(AQI=)")
			l.want("SELECT * FROM "+l.copyOf("items")+" ORDER BY id",
				`(1,18446744073709551615,1,t,1000000011,-12.345,2024,2024-02-29,12:30:01.000002,"2024-02-29 12:30:01","2024-02-29 12:30:01.123456",`+
					`"2024-02-29 12:30:01.123+00",m,"red,blue","{""a"": 1}","\\x00ff",new)`, "(4,,,,,,,,,,,,,,,,)")
			l.want(strings.Replace(columnsOfT, "'t'", "'"+l.copyOf("kinds")+"'", 1), `("id:bigint flag:boolean small:bigint big:bigint single:real `+
				`double:double precision price:numeric(12;2) amount:numeric day:date clock3:time without time zone clock:time without time zone `+
				`clocktz:text at3:timestamp without time zone at:timestamp without time zone attz:timestamp with time zone span:text name:text `+
				`raw:bytea doc:jsonb token:uuid mood:text bits:text varbits:text tags:jsonb prices:jsonb days:jsonb attrs:jsonb address:text")`)

			letters := l.letters("s")
			l.wantReasons(letters, "moved", "lacks its large value for column body")
			l.want("SELECT id FROM " + l.copyOf("moved"))
			l.wantReasons(letters, "odd", "outside the years", "was truncated")
			if len(letters) != 3 {
				t.Errorf("the letters are %+v", letters)
			}
		})
	}
}

func TestDebeziumWithoutSchemas(t *testing.T) {
	l := newDebeziumLab(t)
	l.makeSource()
	l.debezium(noSchema, "mirror", "")
	l.produce(l.capture("postgres", noSchema, "kinds_iso", "pages", "orders", "kinds")...)
	l.produce(l.capture("mariadb", noSchema, "other")...)
	l.mentions(l.Run(1, "run", "--only", "sink:s", "--once").Stderr(), "no schema of their rows", "schemas.enable=true", "primary key")

	for _, table := range []string{"kinds_iso", "pages", "orders", "kinds"} {
		source, _, _ := strings.Cut(table, "_")
		l.Exec(fmt.Sprintf("CREATE TABLE %s (LIKE %s INCLUDING INDEXES)", l.copyOf(table), source))
		if source != "orders" {
			l.Exec("ALTER TABLE " + l.copyOf(table) + " ALTER attrs TYPE jsonb USING NULL")
		}
		if source == "kinds" {
			l.Exec("ALTER TABLE " + l.copyOf(table) + " ALTER bits TYPE bytea USING NULL, ALTER varbits TYPE bytea USING NULL")
		}
	}
	// These are not the source's types, which must not change any value.
	l.Exec("ALTER TABLE " + l.copyOf("orders") + " ALTER total TYPE numeric(8,3)")
	l.Exec("ALTER TABLE " + l.copyOf("kinds") + " ALTER price TYPE text, ALTER at3 TYPE timestamp(6)")
	l.mentions(l.Run(1, "run", "--only", "sink:s", "--once").Stderr(), "connector.decimal_scales")
	l.want("SELECT id FROM " + l.copyOf("orders") + " UNION ALL SELECT id FROM " + l.copyOf("kinds"))

	l.debezium(noSchema, "mirror", fmt.Sprintf(`,
    connector: {decimal_scales: {total: 2, "%[1]s:price": 2, "%[1]s:prices": 2, "*": none}},
    time_units: {clock3: milliseconds, at3: milliseconds, clock: microseconds, at: microseconds, span: microseconds}`,
		l.copyOf("kinds")))
	l.once()
	exact := plainKinds + decimals + "raw, clock3, prices, days, " + finite("day", "0001-01-01", "9999-12-31") + ", " +
		instant("at3") + ", " + instant("at") + ", " + instant("attz")
	l.wantAsSource("kinds_iso", exact)
	l.wantAsSource("kinds", exact+", clock")
	l.wantAsSource("pages", pages+", raw")
	l.wantAsSource("orders", "shop, id, trim_scale(total), placed")
	l.wantParked()
}

// The commonest set-up: no schemas, and the connector's default encodings.
func TestDebeziumWithoutSchemasButWithItsSettings(t *testing.T) {
	// One value of at is so near to 1970 that it could be a date's count of days.
	for table, settings := range map[string]string{
		"kinds": "connector: {decimal_scales: {price: 2}}, " +
			"time_units: {clock3: milliseconds, at3: milliseconds, clock: microseconds, at: microseconds}",
		"kinds_connect": "connector: {decimal_handling_mode: string, time_precision_mode: connect}, time_units: {at: milliseconds}",
		"kinds_nano":    "connector: {decimal_handling_mode: double, time_precision_mode: nanoseconds}, time_units: {at: nanoseconds}",
	} {
		t.Run(table, func(t *testing.T) {
			l := newDebeziumLab(t)
			l.makeSource()
			l.Exec(fmt.Sprintf("CREATE TABLE %s AS SELECT id, price, day, clock3, clock, at3, at, attz FROM kinds WITH NO DATA; ALTER TABLE %[1]s ADD PRIMARY KEY (id)", l.copyOf(table)))
			l.debezium(noSchema, "merge", ", columns: [price, day, clock3, clock, at3, at, attz], "+settings)
			l.produce(l.capture("postgres", noSchema, table)...)
			l.once()
			l.wantParked()
			compared := "id, price, clock3, " + finite("day", "0001-01-01", "9999-12-31") + ", " + instant("at3") + "::timestamp(0), " + instant("attz")
			if table != "kinds_connect" { // which cuts them to milliseconds
				compared += ", clock, " + instant("at")
			}
			l.wantAsSource(table, compared)
		})
	}
}

// MySQL's default has milliseconds for a DATETIME, and microseconds for a DATETIME(6).
func TestDebeziumWithoutSchemasStopsUntilTheConfigSays(t *testing.T) {
	l := newDebeziumLab(t)
	items := l.copyOf("items")
	l.Exec("CREATE TABLE " + items +
		" (id int PRIMARY KEY, big numeric, price numeric(10,4), day date, clock time(0), at timestamp(6), at6 timestamp)")
	const connector = "connector: {decimal_handling_mode: precise, time_precision_mode: adaptive_time_microseconds"
	const columns = ", columns: [big, price, day, clock, at, at6], "
	l.produce(l.capture("mariadb", noSchema, "items")[0])
	l.debezium(noSchema, "merge", columns+connector+"}")
	l.mentions(l.Run(1, "run", "--only", "sink:s", "--once").Stderr(), items+`:at6": UNIT`, items+`:price": SCALE`)
	l.debezium(noSchema, "merge",
		columns+connector+", decimal_scales: {big: 0, price: 3}}, time_units: {at: milliseconds, at6: microseconds}")
	l.once()
	l.want("SELECT * FROM "+items,
		`(1,18446744073709551615,-12.3450,2024-02-29,12:30:01,"2024-02-29 12:30:01","2024-02-29 12:30:01.123456")`)
}

func TestDebeziumMakesTablesForDocuments(t *testing.T) {
	for _, c := range [][2]string{{withSchema, "merge"}, {noSchema, "mirror"}, {inAvro, "merge"}} {
		t.Run(c[0], func(t *testing.T) {
			l := newDebeziumLab(t)
			records := l.capture("mongodb", c[0], "people")
			l.produce(records[0])
			l.debezium(c[0], c[1], ", columns: [name]")
			l.mentions(l.Run(0, "doctor").Stdout(), "remove those settings")
			l.mentions(l.Run(1, "run", "--only", "sink:s", "--once").Stderr(), "remove those settings")

			l.debezium(c[0], c[1], "")
			l.mentions(l.Run(0, "sinks", "print").Stdout(), `"_document" jsonb`, `PRIMARY KEY ("_id", "_id_type")`)
			l.once()
			l.Exec("ALTER TABLE " + l.copyOf("people") + " ADD n int")
			l.produce(records[1:]...)
			l.once()
			l.want("SELECT _id, _document->>'name', n, _document#>>'{price,$numberDecimal}' FROM "+l.copyOf("people")+" ORDER BY 1",
				`(65e07a1f0000000000000001,"é ""q""",2,12.30)`, "(7,seven,,)", "(text,replaced,,)")
			l.wantParked()
		})
	}
}

// The connector writes an id as relaxed JSON in the key, and as strict JSON in the document.
func TestDebeziumDocumentIDs(t *testing.T) {
	l := newDebeziumLab(t)
	l.debezium(noSchema, "mirror", "")
	ids := map[string][2]string{
		"compound": {`{"shop": "a","n": 8}`, `{"shop": "a","n": {"$numberLong": "8"}}`},
		"date":     {`{"$date": "2024-02-29T12:30:01Z"}`, `{"$date": 1709209801000}`},
		"uuid":     {`{"$binary": {"base64": "b5YZ/4uG0BG0LQDAT8lk/w==","subType": "04"}}`, `{"$binary": "b5YZ/4uG0BG0LQDAT8lk/w==","$type": "04"}`},
	}
	for name, id := range ids {
		l.createTopic(l.Topic(name), 1)
		l.produce(&kgo.Record{Topic: l.Topic(name), Key: fmt.Appendf(nil, `{"id":%q}`, id[0]),
			Value: fmt.Appendf(nil, `{"op":"c","source":{"connector":"mongodb"},"after":%q}`, `{"_id": `+id[1]+`,"n": 1}`)})
	}
	l.once()
	l.wantParked()
	for name, id := range ids {
		l.want("SELECT _document->'n' FROM "+l.copyOf(name), "(1)")
		l.produce(&kgo.Record{Topic: l.Topic(name), Key: fmt.Appendf(nil, `{"id":%q}`, id[0])})
	}
	l.once()
	for name := range ids {
		l.want("SELECT _id FROM " + l.copyOf(name))
	}
}

func TestDebeziumAppendsDocuments(t *testing.T) {
	l := newDebeziumLab(t)
	l.debezium(withSchema, "append", "")
	l.produce(l.capture("mongodb", withSchema, "people")[7:]...)
	l.once()
	l.want("SELECT _operation, _id, _document->'n' FROM "+l.copyOf("people")+" ORDER BY _offset", "(update,8,2)", "(delete,8,)")
}

func TestDebeziumsOwnTopicsAreNoTrouble(t *testing.T) {
	for _, form := range []string{withSchema, inAvro} {
		t.Run(form, func(t *testing.T) {
			l := newDebeziumLab(t)
			l.debezium(form, "merge", ", on_error: stop")
			l.produce(l.capture("mariadb", form, "other")...)
			l.mentions(l.Run(0, "sinks", "print").Stdout(), "holds Debezium's schema changes")
			if report := l.Run(0, "doctor").Stdout(); strings.Contains(report, "refused") {
				t.Errorf("nothing will be refused, yet doctor says:\n%s", report)
			}
			l.mentions(l.once().Stderr(), "schema changes, which are skipped")
			l.want("SELECT to_regclass('"+l.copyOf("other")+"') IS NULL", "(t)")
		})
	}
}

func TestDebeziumDocuments(t *testing.T) {
	for form, mode := range map[string]string{withSchema: "mirror", noSchema: "mirror", inAvro: "merge"} {
		t.Run(form, func(t *testing.T) {
			l := newDebeziumLab(t)
			for _, table := range []string{"people", "patches"} {
				l.Exec("CREATE TABLE " + l.copyOf(table) +
					" (id text PRIMARY KEY, name text, n int, big bigint, ratio float8, price numeric(6,2), born timestamptz, raw bytea, home jsonb, tags jsonb)")
			}
			l.debezium(form, mode, ", rename: {_id: id}")
			l.produce(l.capture("mongodb", form, "people", "patches")...)
			l.once()
			l.want("SELECT * FROM "+l.copyOf("people")+" ORDER BY id",
				`(65e07a1f0000000000000001,"é ""q""",2,9007199254740993,2.5,12.30,"1960-02-29 12:30:01.123+00","\\x00ff",`+
					`"{""zip"": {""$numberLong"": ""150""}, ""city"": ""Oslo""}","[""a"", 1]")`,
				"(7,seven,,,,,,,,)", "(text,replaced,,,,,,,,)")
			const fix = "capture.mode=change_streams_update_full"
			last := map[string]string{"mirror": "erased", "merge": fix}[mode] // a later event supersedes it
			l.wantParked(fix, fix, last)
		})
	}
}

func TestDebeziumWithAKeyOfOurOwn(t *testing.T) {
	for form, mode := range map[string]string{withSchema: "merge", inAvro: "mirror"} {
		t.Run(form, func(t *testing.T) {
			l := newDebeziumLab(t)
			l.debezium(form, mode, ", key: [code]")
			l.produce(l.capture("postgres", form, "notes", "orders")...)
			l.once()
			l.want("SELECT * FROM "+l.copyOf("notes")+" ORDER BY 1", "(b,two)", "(c,three)")
			letters := l.letters("s")
			l.wantReasons(letters, "notes", `changes the key column code from "c"`)
			// Under the default replica identity, a delete has "" for the code.
			l.wantReasons(letters, "orders", "REPLICA IDENTITY FULL", "REPLICA IDENTITY FULL")
		})
	}
}

func TestDebeziumAppended(t *testing.T) {
	l := newDebeziumLab(t)
	l.debezium(inAvro, "append", "")
	l.produce(l.capture("postgres", inAvro, "moved", "notes")...)
	l.once()
	l.want("SELECT _operation, id, n, length(body), _unchanged FROM "+l.copyOf("moved")+" ORDER BY _offset", "(insert,1,0,2100,)", "(delete,1,,,)",
		`(insert,2,0,,"[""body"",""raw"",""doc"",""tags"",""counts"",""bigs"",""tokens"",""attrs""]")`)
	l.want("SELECT _operation, code, body FROM "+l.copyOf("notes")+" WHERE _offset > 1 ORDER BY _offset", "(insert,c,three)", "(update,d,three)", "(delete,a,one)")
	l.wantParked()
}

// PostgreSQL checks the row that an upsert offers, even if it then updates another.
func TestDebeziumUnchangedAndNotNull(t *testing.T) {
	l := newDebeziumLab(t)
	l.Exec("CREATE TABLE " + l.copyOf("pages") + " (id int PRIMARY KEY, n int, body text NOT NULL)")
	l.debezium(withSchema, "mirror", ", columns: [id, n, body]")
	records := l.capture("postgres", withSchema, "pages")
	l.produce(records[0])
	l.once()
	l.produce(records[2])
	l.once()
	l.wantParked("not-null")
	l.Exec("ALTER TABLE " + l.copyOf("pages") + " ALTER body SET DEFAULT ''")
	l.Run(0, "dead-letters", "retry", "sink:s")
	l.want("SELECT id, n, length(body) FROM "+l.copyOf("pages"), "(1,1,2100)")
	l.mentions(l.Run(0, "doctor").Stdout(), "ready for mode mirror")
}
