package pipeline

import (
	"fmt"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

type deadLetter struct{ Key, Reason string }

func TestValuesAreExact(t *testing.T) {
	t.Parallel()
	r := installed(t, `
		DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET timezone = ''Europe/Vienna''', current_database()); END $$;
		CREATE TABLE ad (id bigint PRIMARY KEY, amount numeric, price numeric(10,2), wall timestamp, instant timestamptz)`,
		liveOnly+brisk)
	r.Env = []string{"TZ=Asia/Tokyo"}
	r.Serve()
	// publish returns the topic once it has some number of ads.
	publish := func(r *rig.Rig, sql string, total int) map[any]map[string]any {
		r.T.Helper()
		r.Exec(sql)
		ads := r.Subscribe("ad")
		awaitRecords(r.T, ads, total)
		return ads.Latest("id")
	}

	t.Run("numeric with no precision", func(t *testing.T) {
		const long = "1234567890123456789012345678901234567891"
		ads := publish(within(t, r), `INSERT INTO ad (id, amount) VALUES (1, 1), (2, 0.05), (3, `+long+`)`, 3)
		for i, want := range []any{"1", "0.05", long} {
			equal(t, "amount", ads[int64(i+1)]["amount"], want)
		}
	})
	t.Run("the repeated autumn hour", func(t *testing.T) {
		ads := publish(within(t, r), `INSERT INTO ad (id, wall, instant) VALUES
			(4, '2024-10-27 02:30:00.000001', '2024-10-27 02:30+02'), (5, '2024-10-27 02:30:00.000001', '2024-10-27 02:30+01')`, 5)
		for id, want := range map[int64]string{4: "2024-10-27T00:30:00Z", 5: "2024-10-27T01:30:00Z"} {
			equal(t, "instant", plain(ads[id]["instant"]).(time.Time).UTC().Format(time.RFC3339Nano), want)
			equal(t, "wall", plain(ads[id]["wall"]).(time.Time).Format("2006-01-02 15:04:05.999999"), "2024-10-27 02:30:00.000001")
		}
	})
	t.Run("NaN between two good rows", func(t *testing.T) {
		r := within(t, r)
		ads := publish(r, `INSERT INTO ad (id, price) VALUES (6, 12.5), (7, 'NaN'), (8, -0.01)`, 7)
		equal(t, "prices", fmt.Sprint(plain(ads[int64(6)]["price"]), plain(ads[int64(8)]["price"])), "25/2 -1/100")
		letters := r.Subscribe("ad.dead-letters")
		awaitRecords(t, letters, 1)
		parked := result[[]deadLetter](r, 3, "dead-letters", "list", "ad")
		if len(parked) != 1 || parked[0].Key != "7" {
			t.Fatalf("parked: %v, want ad 7", parked)
		}
		mentions(t, parked[0].Reason, "price", "NaN")
		equal(t, "records of the parked ad", len(ofAd(r.Subscribe("ad"), 7)), 0)

		// Mended behind the triggers' back, so that only the retry can publish it.
		r.Exec(`BEGIN; UPDATE ad SET price = 3 WHERE id = 7; DELETE FROM adAudit WHERE adAuditId = currval('adaudit_seq'); COMMIT`)
		mentions(t, r.Run(0, "dead-letters", "retry", "ad").Stdout(), "Sent 1 key to")
		equal(t, "the mended price", fmt.Sprint(plain(publish(r, `SELECT`, 8)[int64(7)]["price"])), "3/1")
		equal(t, "ads sent as a retry", fmt.Sprint(sorted(sentFor(r.Subscribe("ad.audit"), "retry"), "adId")), "[7]")
		awaitRecords(t, letters, 2)
		equal(t, "parked after the retry", len(result[[]deadLetter](r, 0, "dead-letters", "list", "ad")), 0)
	})
}

func TestJSONNeedsNoRegistry(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Exec(`CREATE TABLE ad (id bigint PRIMARY KEY, "first name" text, price numeric(6,2), listed date);
		CREATE TABLE image (id int PRIMARY KEY, ad bigint REFERENCES ad);
		INSERT INTO ad VALUES (9007199254740993, 'Zoë', 12.5, '2024-02-29'), (2, NULL, NULL, NULL)`)
	writeFile(r, "auditrelay.yaml", fmt.Sprintf("name: %s\nsource: {url: \"${DATABASE_URL}\"}\nkafka: {brokers: %q}\nentities:\n", r.Name, testenv.Brokers(t)[0])+
		entity(r, "ad", brisk+"table: ad\nformat: json\nchildren: {images: {table: image, columns: [id]}}"))
	r.Run(0, "triggers", "install")
	r.Exec(`INSERT INTO image VALUES (1, 9007199254740993); DELETE FROM ad WHERE id = 2`)
	r.Run(0, "run", "--once")

	last := map[string]string{}
	for _, record := range r.Subscribe("ad").All() {
		last[string(record.Key)] = string(record.Value)
	}
	const ad = `{"id":9007199254740993,"first name":"Zoë","price":"12.50","listed":"2024-02-29","images":[{"id":1}]}`
	equal(t, "the topic", fmt.Sprint(last), `map[{"id":2}: {"id":9007199254740993}:`+ad+`]`)
	mentions(t, r.Run(0, "tail", "ad", "--from-start", "--follow=false").Stdout(), ad)
	mentions(t, r.Run(0, "tail", "ad", "--audit", "--from-start", "--follow=false").Stdout(), `{"adId":2}  {"adAuditId":2,"adId":2,`)
	r.Run(0, "verify", "ad")
	r.Run(0, "doctor")
	equal(t, "schemas", r.Run(0, "schemas", "print", "--json").Stdout(), "[]\n")
}
