package pipeline

import (
	"encoding/binary"
	"fmt"
	"net/url"
	"strconv"
	"testing"

	"github.com/hamba/avro/v2"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// readOnlyRole has the product connect as a role that can read the tables, and do nothing else.
func readOnlyRole(r *rig.Rig) {
	r.Exec(fmt.Sprintf(`CREATE ROLE %[1]s LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC;
		GRANT SELECT ON ALL TABLES IN SCHEMA public TO %[1]s; GRANT SELECT ON ALL SEQUENCES IN SCHEMA public TO %[1]s`, r.Name))
	r.T.Cleanup(func() { r.Exec(fmt.Sprintf(`DROP OWNED BY %[1]s; DROP ROLE %[1]s`, r.Name)) })
	u, err := url.Parse(r.DatabaseURL)
	must(r.T, err)
	u.User = url.User(r.Name)
	r.DatabaseURL = u.String()
}

func TestAdoptingAConnectorsAuditTable(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Exec(adTable + `
		CREATE TABLE "AdChanges" (seq serial PRIMARY KEY, changed_by text, ad_ref int, changed_at timestamp DEFAULT now());
		CREATE FUNCTION log_ad() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			INSERT INTO "AdChanges" (ad_ref) VALUES (coalesce(NEW.id, OLD.id)); RETURN NULL;
		END $$;
		CREATE TRIGGER log_ad AFTER INSERT OR UPDATE OR DELETE ON ad FOR EACH ROW EXECUTE FUNCTION log_ad();
		INSERT INTO ad SELECT n, 'bike' FROM generate_series(1, 5) n`)
	readOnlyRole(r)
	r.Configure(liveOnly + brisk + `triggers: external
		audit: {table: '"AdChanges"', id: seq, key: [ad_ref], date: changed_at}`)
	r.Run(0, "doctor")

	mentions(t, r.Run(0, "cursor", "set", "ad", "--after-audit-id", "3").Stdout(), "after audit id 3")
	equal(t, "the cursor before the first run", fmt.Sprint(result[cursor](r, 0, "cursor", "show", "ad")), "{3 [] true}")
	r.Serve()
	ads, audit := r.Subscribe("ad"), r.Subscribe("ad.audit")
	r.Exec(`UPDATE ad SET title = 'sofa' WHERE id = 5`)
	converges(r, ads, allAds+` WHERE id > 3`)
	equal(t, "audit ids", fmt.Sprint(sorted(awaitRecords(t, audit, 3), "adAuditId")), "[4 5 6]")
	equal(t, "the cursor", fmt.Sprint(result[cursor](r, 0, "cursor", "show", "ad")), "{6 [] false}")

	// Rows that the connector skipped are below its offset.
	r.Run(3, "verify", "ad")
	r.Run(0, "backfill", "ad")
	converges(r, ads, allAds)

	r.Run(0, "cursor", "set", "ad", "--after-audit-id", "4")
	testenv.Eventually(t, "the running relay to go back", func() error {
		if ids := fmt.Sprint(sorted(sentFor(audit, ""), "adAuditId")); ids != "[4 5 5 6 6]" {
			return fmt.Errorf("it has sent %s", ids)
		}
		return nil
	})
}

const (
	oldKeySchema   = `{"type": "record", "name": "Key", "namespace": "com.example", "fields": [{"name": "ID", "type": "int"}]}`
	oldValueSchema = `{"type": "record", "name": "Listing", "namespace": "com.example", "fields": [
		{"name": "headline", "aliases": ["title"], "type": ["string", "null"]},
		{"name": "ID", "type": "int"},
		{"name": "origin", "type": "string", "default": "shop"}]}`
)

// oldAvro registers a schema, and returns a serializer like Confluent's.
func oldAvro(r *rig.Rig, subject, text string) func(map[string]any) []byte {
	id := register(r.T, r.Topic(subject), text)
	schema, err := avro.ParseWithCache(text, "", &avro.SchemaCache{})
	must(r.T, err)
	return func(fields map[string]any) []byte {
		body, err := avro.Marshal(schema, fields)
		must(r.T, err)
		return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(id)), body...)
	}
}

// oldTopic makes the public topic of an earlier producer, with 12 ads in 5 partitions.
func oldTopic(r *rig.Rig, key func(id int) []byte, opts ...kgo.Opt) map[string]*kgo.Record {
	r.T.Helper()
	r.Exec(adTable + `INSERT INTO ad SELECT n, 'bike' FROM generate_series(1, 12) n`)
	testenv.CreateTopics(r.T, r.Admin(), 5, map[string]*string{"cleanup.policy": new("compact")}, r.Topic("ad"))
	value := oldAvro(r, "ad-value", oldValueSchema)
	writeFile(r, "key.avsc", oldKeySchema)
	writeFile(r, "value.avsc", oldValueSchema)

	byKey := map[string]*kgo.Record{}
	var records []*kgo.Record
	for id := 1; id <= 12; id++ {
		record := &kgo.Record{Topic: r.Topic("ad"), Key: key(id), Value: value(map[string]any{"headline": "bike", "ID": id, "origin": "shop"})}
		byKey[string(record.Key)], records = record, append(records, record)
	}
	must(r.T, r.Kafka(opts...).ProduceSync(r.T.Context(), records...).FirstErr())
	return byKey
}

func stringKey(id int) []byte { return []byte(strconv.Itoa(id)) }

func TestAnExistingTopicKeepsItsBytesAndPartitions(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		settings string
		keys     func(*rig.Rig) func(int) []byte
	}{
		"string": {
			"key_format: string\navro: {value_schema: value.avsc}",
			func(*rig.Rig) func(int) []byte { return stringKey },
		},
		"long": {
			"key_format: long\navro: {value_schema: value.avsc}",
			func(*rig.Rig) func(int) []byte {
				return func(id int) []byte { return binary.BigEndian.AppendUint64(nil, uint64(id)) }
			},
		},
		"avro": {
			"avro: {key_schema: key.avsc, value_schema: value.avsc}",
			func(r *rig.Rig) func(int) []byte {
				encode := oldAvro(r, "ad-key", oldKeySchema)
				return func(id int) []byte { return encode(map[string]any{"ID": id}) }
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			old := oldTopic(r, c.keys(r))
			r.Configure("table: ad\n" + brisk + c.settings)
			r.Run(0, "triggers", "install")
			r.Run(0, "doctor")
			r.Run(0, "verify", "ad")
			ads := r.Subscribe("ad")
			ads.All()

			r.Run(0, "run", "--once")
			ours := ads.All()[len(old):]
			equal(t, "our records", len(ours), len(old))
			for _, record := range ours {
				before := old[string(record.Key)]
				if before == nil {
					t.Fatalf("key %x is new", record.Key)
				}
				equal(t, "partition", record.Partition, before.Partition)
				equal(t, "value", fmt.Sprintf("%x", record.Value), fmt.Sprintf("%x", before.Value))
			}
			equal(t, "value schemas", versions(r, "ad-value"), 1)
		})
	}
}

func TestATopicWithForeignKeysIsRefused(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		settings string
		opts     []kgo.Opt
		want     []string
	}{
		"another format":      {"", nil, []string{"keys that are not this entity's", "key_format"}},
		"another partitioner": {"key_format: string", []kgo.Opt{kgo.RecordPartitioner(kgo.ManualPartitioner())}, []string{"partitioner", "topics.public"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			old := oldTopic(r, stringKey, c.opts...)
			r.Configure("table: ad\navro: {value_schema: value.avsc}\n" + c.settings)
			r.Run(0, "triggers", "install")
			mentions(t, r.Run(3, "doctor").Stdout(), c.want...)
			refusal(t, r.Run(1, "run"), c.want...)
			equal(t, "records", len(r.Subscribe("ad").All()), len(old))
			// A key schema left behind would be in the way of the right one.
			if _, err := registry(t).SubjectVersions(t.Context(), r.Topic("ad-key")); err == nil {
				t.Error("a key schema was registered for a topic that was refused")
			}
		})
	}
}
