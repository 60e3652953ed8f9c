package processor

import (
	"reflect"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/registry"
)

// A stored state is refused unless its meaning is this, byte for byte.
func TestMeaningOfVersion1(t *testing.T) {
	const statement = "insert into cc_payments_fraud select stream p . currency , sum ( p . amount ) as total , count ( * ) as usage " +
		"from cc_payments p join cc_data c on p . creditCardId = c . _key where c . blocked group by tumble ( 1 , m ) , p . currency\n"
	json := config.Input{Topic: "cc_payments", Format: config.FormatJSON, Columns: []config.Pair{{From: "amount", To: "NUMERIC(12, 2)"}, {From: "card.Id", To: "text"}}}
	for want, cfg := range map[string]config.Processor{
		// None of these settings is a part of it.
		statement: {Grace: time.Hour, Latest: true, Park: true, Output: config.Output{Partitions: 3}, Inputs: []config.Input{{Topic: "cc_data", Format: config.FormatAvro}}},
		statement + "paidAt\ncc_data avro long \n" + `cc_payments json  "amount" "numeric(12,2)" "card.Id" "text"`: {
			Time: "paidAt", Inputs: []config.Input{json, {Topic: "cc_data", Format: config.FormatAvro, KeyFormat: config.FormatLong}},
		},
	} {
		cfg.SQL, cfg.URL = fraud, "postgres://localhost/unused"
		if got := open(t, cfg).meaning(); got != want {
			t.Errorf("got  %q\nwant %q", got, want)
		}
	}
}

func TestCursorOfVersion1(t *testing.T) {
	const stored = `{"version":1,"data":{"id":4711,"madeAt":"2026-03-01T08:00:00.123456Z","generation":"G1","topic":"AAAAAAAAAAAAAAAAAAAAAQ","partitions":6,"keySchema":3}}`
	want := cursor{
		mark:       mark{ID: 4711, MadeAt: time.Date(2026, 3, 1, 8, 0, 0, 123456000, time.UTC)},
		Generation: "G1", Topic: "AAAAAAAAAAAAAAAAAAAAAQ", Partitions: 6, KeySchema: 3,
	}
	wantStoredAs(t, want, stored)
}

func TestCursorOfVersion1WithSchemas(t *testing.T) {
	const stored = `{"version":1,"data":{"id":0,"madeAt":"0001-01-01T00:00:00Z","generation":"G1","topic":"T","partitions":1,` +
		`"schemas":[{"subject":"out-value","id":4,"fingerprint":"0123456789abcdef","until":{"0":7}}]}}`
	ids := []carriedSchema{{registry.SchemaID{Subject: "out-value", ID: 4, Fingerprint: "0123456789abcdef"}, map[int32]int64{0: 7}}}
	wantStoredAs(t, cursor{Generation: "G1", Topic: "T", Partitions: 1, Schemas: ids}, stored)
}

func wantStoredAs(t *testing.T, want cursor, stored string) {
	t.Helper()
	var got cursor
	if err := kafka.Unmarshal(cursorKey, []byte(stored), &got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("it reads as %+v (%v)", got, err)
	}
	if written, err := kafka.Marshal(want); err != nil || string(written) != stored {
		t.Errorf("it is written as %s (%v)", written, err)
	}
}
