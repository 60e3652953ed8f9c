package sink_test

import (
	"database/sql"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// abroad is a lab whose destination is not PostgreSQL. Its SQL suits every other.
type abroad struct {
	*lab
	db *sql.DB
}

type newDatabase func(*testing.T) (url string, db *sql.DB)

// onAnyDestination runs the cases in which the database could make a difference.
func onAnyDestination(t *testing.T, database newDatabase, more map[string]func(abroad)) {
	cases := map[string]func(abroad){
		"the last operation wins":       lastOperationWins,
		"record 487 of 500 is rejected": oneRecordIsRejected,
		"wrong rows are repaired":       func(a abroad) { wrongRowsAreRepaired(a.lab, "mode: mirror", a.exec) },
		"JSON fills an existing table":  jsonFillsAnExistingTable,
		"a schema makes and widens":     schemaMakesAndWidensTheTable,
	}
	maps.Copy(cases, more)
	for name, test := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, db := database(t)
			r := &rig.Rig{T: t, Name: testenv.Name(t), Dir: t.TempDir(), DatabaseURL: url, Brokers: testenv.Brokers(t), RegistryURL: testenv.Registry(t)}
			test(abroad{labOn(r, 1), db})
		})
	}
}

func (a abroad) exec(statement string) {
	a.T.Helper()
	_, err := a.db.Exec(statement)
	a.must(err)
}

// rows compares the values of a query that has one column.
func (a abroad) rows(query string, want ...string) error {
	rows, err := a.db.Query(query)
	if err != nil {
		return err
	}
	defer rows.Close()
	var got []string
	for rows.Next() {
		var text string
		if err := rows.Scan(&text); err != nil {
			return err
		}
		got = append(got, text)
	}
	if err := rows.Err(); err != nil || slices.Equal(got, want) {
		return err
	}
	return fmt.Errorf("%s\n got %q\nwant %q", query, got, want)
}

func (a abroad) want(query string, want ...string) {
	a.T.Helper()
	a.must(a.rows(query, want...))
}

const joinedTally = "SELECT CONCAT(COUNT(*), ' ', COUNT(DISTINCT n)) FROM t"

func lastOperationWins(a abroad) {
	a.exec("CREATE TABLE t (id varchar(9) PRIMARY KEY, v int)")
	a.exec("INSERT INTO t VALUES ('gone', 0), ('old', 0)")
	a.sink("format: json, mode: mirror")
	a.produce(record("never", nil), record("kept", `{"v": 1}`), record("gone", nil), record("kept", nil), record("gone", `{"v": 2}`),
		record("kept", `{"v": 3}`), record("gone", nil), record("old", `{"v": 4}`))
	a.once()
	a.want("SELECT CONCAT(id, v) FROM t ORDER BY id", "kept3", "old4")
	a.wantParked()
}

func oneRecordIsRejected(a abroad) {
	a.exec("CREATE TABLE t (n int, _offset bigint, CONSTRAINT picky CHECK (n <> 487))")
	a.sink("format: json")
	a.produce(numbered(1, 500)...)
	a.once()
	a.once()
	a.want(joinedTally+" WHERE n = _offset + 1", "499 499")
	if letter := a.wantParked("picky")[0]; letter.Offset != 486 || string(letter.Value) != `{"n": 487}` {
		a.T.Errorf("parked %+v", letter)
	}
	a.exec("ALTER TABLE t DROP CONSTRAINT picky")
	a.Run(0, "dead-letters", "retry", "sink:s")
	a.want(joinedTally, "500 500")
	a.Run(0, "cursor", "set", "sink:s", "--offset", "499")
	a.once()
	a.want(joinedTally, "501 500")
}

func jsonFillsAnExistingTable(a abroad) {
	a.exec("CREATE TABLE t (ORDER_ID bigint, Total decimal(30, 2), Order_Date datetime, note varchar(40) DEFAULT 'none')")
	a.sink("format: json")
	a.produce(
		record(nil, `{"order_id":"123","total":"39.98","order_date":"2023-12-08T12:30:00Z"}`),
		record(nil, `{"order_id":9007199254740993,"total":1234567890123456789012345678.01,"order_date":"2023-12-08T14:30:00+02:00","note":"'); DROP TABLE t; -- \\\""}`),
		record(nil, `{"order_id":1,"total":0.001}`), record(nil, `{"order_id":2,"note":"`+strings.Repeat("x", 41)+`"}`))
	a.once()
	a.want("SELECT CONCAT(order_id, ' ', total, ' ', note) FROM t WHERE order_date = '2023-12-08T12:30:00' ORDER BY order_id",
		"123 39.98 none", `9007199254740993 1234567890123456789012345678.01 '); DROP TABLE t; -- \"`)
	a.wantParked("0.001", "note")
	a.Run(0, "doctor")
}

func schemaMakesAndWidensTheTable(a abroad) {
	first := []string{
		"price", `{"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2}`,
		"seen", `{"type": "long", "logicalType": "timestamp-micros"}`, "tags", `{"type": "array", "items": "string"}`,
	}
	key := a.avro("key", recordOf("Key", "code", `"string"`))
	old := a.avro("value", recordOf("Ad", first...))
	a.sink("mode: mirror")
	ad := fields{"price": big.NewRat(3998, 100), "seen": time.Date(2040, 1, 2, 3, 4, 5, 0, time.UTC), "tags": []string{"a"}}
	a.produce(record(key(fields{"code": "a"}), old(ad)), record(key(fields{"code": "A"}), old(ad)))
	a.mentions(a.Run(0, "sinks", "print").Stdout(), "CREATE TABLE", "decimal(12,2)", "_sink_offsets")
	a.once()

	wider := a.avro("value", recordOf("Ad", append(first, "city", `"string", "default": ""`)...))
	ad["city"] = "Oslo"
	a.produce(record(key(fields{"code": "a"}), wider(ad)))
	a.once()
	a.want("SELECT CONCAT(code, ' ', price, ' ', COALESCE(city, '-')) FROM t WHERE seen = '2040-01-02T03:04:05' ORDER BY code", "A 39.98 -", "a 39.98 Oslo")
	a.want("SELECT tags FROM t", `["a"]`, `["a"]`)
	a.wantParked()
}
