package observe

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// serveProcessors runs two: sums has a join and a window, and large reads its results.
// They get two good records, a late one and a bad one, and large has a result that is refused.
func serveProcessors(t *testing.T) (_ *rig.Process, produce func(topic, value string, minute int)) {
	r := rig.New(t)
	testenv.CreateTopics(t, r.Admin(), 1, map[string]*string{"retention.ms": new("-1")}, r.Topic("orders"), r.Topic("shops"))
	must(t, os.WriteFile(filepath.Join(r.Dir, "auditrelay.yaml"), []byte(strings.ReplaceAll(fmt.Sprintf(`
name: %s
kafka: {brokers: %q}
registry: {url: %q}
processors:
  sums:
    url: "${DATABASE_URL}"
    sql: INSERT INTO @sums SELECT STREAM sum(o.n) AS n FROM @orders o JOIN @shops s ON s.open = (o.n > 0) GROUP BY TUMBLE(1, m)
    inputs: {@orders: {format: json, columns: {n: bigint}}, @shops: {format: json, columns: {open: boolean}}}
  large:
    url: "${DATABASE_URL}"
    sql: INSERT INTO @large SELECT STREAM repeat('x', CASE n WHEN 1 THEN 2000000 ELSE 1 END) AS padding FROM @sums
`, r.Name, r.Brokers[0], r.RegistryURL), "@", r.Topic(""))), 0o600))
	producer := r.Kafka()
	produce = func(topic, value string, minute int) {
		record := &kgo.Record{Topic: r.Topic(topic), Key: []byte("k"), Value: []byte(value), Timestamp: time.Date(2024, 1, 1, 0, minute, 0, 0, time.UTC)}
		must(t, producer.ProduceSync(t.Context(), record).FirstErr())
	}
	produce("shops", `{"open": true}`, 0)
	produce("orders", `{"n": 1}`, 0)
	produce("orders", `{"n": 2}`, 30)
	produce("orders", `{"n": 3}`, 0)
	produce("orders", `{"n": "<img src=x>"}`, 30)
	return r.Serve(), produce
}

// scrapeProcessors is part of another test, which needs a scrape with every metric.
func scrapeProcessors(t *testing.T) string {
	p, _ := serveProcessors(t)
	const stream, tables = `{name="sums",stage="processor"} `, `{name="sums",stage="processor-tables"} `
	const results, refused = `{name="sums",stage="processor-results"} `, `{name="large",stage="processor-results"} `
	scraped := awaitMetrics(t, consoleOf(t, p), `stage_state{name="sums",stage="processor-results",state="running"} 1`,
		"records_read_total"+stream+"4", "records_written_total"+stream+"2", "parked_total"+stream+"1", "late_total"+stream+"1",
		"dead_letters"+stream+"1", "late_letters"+stream+"1", "lag_records"+stream+"0", "stage_copies"+stream+"1",
		"records_written_total"+tables+"1", "lag_records"+tables+"0", "records_written_total"+results+"2", "lag_records"+results+"0",
		"parked_total"+refused+"1", "dead_letters"+refused+"1", "records_written_total"+refused+"1")
	if strings.Contains(scraped, `name="large",stage="processor-tables"`) {
		t.Error("a processor without a join has a stage for tables")
	}
	promtool(t, scraped, "check", "metrics")
	p.Stop()
	return scraped
}
