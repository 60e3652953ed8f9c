package sink_test

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

func longKey(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }

func TestNoTableIsMadeUntilAKeyProvesToBeText(t *testing.T) {
	l := newLab(t, 1)
	value := l.avro("value", recordOf("R", "v", `"int"`))(fields{"v": 1})
	l.produce(record("1234", value))
	l.sink("mode: mirror")
	l.mentions(l.Run(1, "run", "--once").Stderr(), "needs a key_format", "digits, an int or a long")
	l.want("SELECT to_regclass('t') IS NULL", "(t)")
	l.produce(record("12345", value))
	l.once()
	l.want("SELECT _key FROM t ORDER BY 1", "(1234)", "(12345)")
}

// From 16,777,216 on, a long begins like the id of a schema.
func TestLargeLongKeysDoNotHaltASinkMidway(t *testing.T) {
	l := newLab(t, 1)
	value := l.avro("value", recordOf("R", "v", `"int"`))(fields{"v": 1})
	l.sinks(`s: {topics: [`+l.topic+`], table: t, url: "${DATABASE_URL}", columns: [v]}`,
		`m: {topics: [`+l.topic+`], table: m, url: "${DATABASE_URL}", mode: mirror}`)
	for _, key := range []uint64{1, 1 << 24} {
		l.produce(record(longKey(key), value))
		l.once()
		l.Once("--only", "sink:m")
	}
	l.want("SELECT v FROM t", "(1)", "(1)")
	l.want("SELECT _key FROM m ORDER BY 1", "(1)", "(16777216)")
}

func TestALetterThatWouldStopTheSinkDoesNotEndARetry(t *testing.T) {
	l := newLab(t, 1)
	l.Exec("CREATE TABLE t (id text PRIMARY KEY, n numeric(1,0), extra int)")
	l.produce(record("a", `{"n": 11, "extra": 1}`), record("b", `{"n": 12}`))
	l.sink("format: json, mode: mirror")
	l.once()
	l.Exec("ALTER TABLE t ALTER n TYPE int, DROP extra")
	retry := l.Run(3, "dead-letters", "retry", "sink:s")
	l.mentions(retry.Stdout()+retry.Stderr(), "no column for the fields", "add the columns")
	l.want("SELECT * FROM t", "(b,12)")
}

// Such are the results of a processor that reads an entity in JSON.
func TestAvroValuesWithJSONKeysNeedNoSetting(t *testing.T) {
	l := newLab(t, 1)
	l.produce(record(`{"id":8,"shop":3}`, l.avro("value", recordOf("R", "id", `"int"`))(fields{"id": 8})))
	l.sink("")
	l.once()
	l.want("SELECT id + 1, shop FROM t", "(9,3)")
}

func TestAKeyFormatOutlastsTheKeyThatProvedIt(t *testing.T) {
	for _, mode := range []string{"mirror", "merge"} {
		t.Run(mode, func(t *testing.T) {
			l := newLab(t, 1)
			value := l.avro("value", recordOf("R", "v", `"int"`))(fields{"v": 1})
			l.Exec("CREATE TABLE t (id bigint PRIMARY KEY, v int)")
			l.sink("mode: " + mode)
			l.produce(record("999", value), record("1000", value))
			l.once()
			var retained kadm.Offsets
			retained.AddOffset(l.topic, 0, 1, -1)
			_, err := l.Admin().DeleteRecords(t.Context(), retained)
			l.must(err)
			l.produce(record("1001", value))
			l.Run(0, "doctor")
			l.once()
			l.want("SELECT id FROM t ORDER BY 1", "(999)", "(1000)", "(1001)")
		})
	}
}

func TestKeysOfTwoFormatsNeverShareARow(t *testing.T) {
	for name, keys := range map[string][2]any{
		"text, then an object": {"7", `{"id":7}`},
		"an object, then text": {`{"id":7}`, "7"},
		"text, then a long":    {"7", longKey(7)},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t, 1)
			l.Exec("CREATE TABLE t (id bigint PRIMARY KEY, v int)")
			l.sink("format: json, mode: mirror")
			l.produce(record(keys[0], `{"v":1}`), record(keys[1], nil))
			for range 2 { // the second run begins with the other key
				l.mentions(l.Run(1, "run", "--once").Stderr(), "needs a key_format", "offset 1")
			}
			l.want("SELECT * FROM t", "(7,1)")
		})
	}
}

func TestAColumnAddedForTheKeyMakesARunningSinkAsk(t *testing.T) {
	l := newLab(t, 1)
	l.Exec("CREATE TABLE t (v int)")
	l.sink("format: json")
	l.produce(record([]byte{0, 0, 0, 1}, `{"v":1}`))
	p := l.Serve()
	l.await("SELECT v FROM t", "(1)")
	// The new field has the sink read its table again. The second key is the int 825,373,492.
	l.Exec("ALTER TABLE t ADD _key bigint, ADD w int")
	l.produce(record(nil, `{"v":2,"w":0}`), record("1234", `{"v":3}`))
	p.AwaitLog("needs a key_format")
	testenv.Eventually(t, "status to give the reason and the fix", func() error {
		status := l.Start("status")
		status.Wait()
		if shown := status.Stdout(); !strings.Contains(shown, "needs a key_format") || !strings.Contains(shown, "set the sink's key_format") {
			return errors.New(shown)
		}
		return nil
	})
	p.Stop()
	l.sink("format: json, key_format: int")
	l.once()
	l.want("SELECT v, _key FROM t ORDER BY 1", "(1,)", "(2,)", "(3,825373492)")
}

// Some hashes begin like the id or the GUID of a schema.
func TestABinaryColumnTakesEveryHash(t *testing.T) {
	l := newLab(t, 1)
	l.Exec("CREATE TABLE t (id bytea PRIMARY KEY, v int)")
	l.sink("format: json, mode: mirror")
	var records []*kgo.Record
	for n := range 1000 {
		hash := sha256.Sum256([]byte(strconv.Itoa(n)))
		records = append(records, record(hash[:], `{"v":1}`))
	}
	l.produce(records...)
	l.once()
	l.want("SELECT count(*) FROM t WHERE id IN (SELECT sha256(n::text::bytea) FROM generate_series(0, 999) n)", "(1000)")
}

// An id from 8,192 to 1,048,575 makes a key of eight bytes, and a subject that is named after the record is not found.
func TestAvroKeysAsLongAsALongAreNotLeftUnread(t *testing.T) {
	l := newLab(t, 1)
	key := l.avro("shop.Key", recordOf("Key", "id", `"long"`))
	l.Exec("CREATE TABLE t (id bigint, v int)")
	l.sink("format: json")
	l.produce(record(key(fields{"id": int64(10_000)}), `{"v":1}`), record(key(fields{"id": int64(10_001)}), `{"v":2}`))
	p := l.Start("run")
	p.AwaitLog("needs a key_format")
	p.Stop()
	l.sink("format: json, key_format: avro")
	l.once()
	l.want("SELECT * FROM t ORDER BY 1", "(10000,1)", "(10001,2)")
}
