package bigquery

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	bq "google.golang.org/api/bigquery/v2"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

// mark is how far the merges of one partition have come.
type mark struct {
	Topic      string `json:"topic"`
	Partition  int32  `json:"partition"`
	Next       int64  `json:"next_offset"`
	MergedAt   stamp  `json:"merged_at"`
	RestagedAt stamp  `json:"restaged_at"` // of the newest letter that was retried
	ExpiredAt  stamp  `json:"expired_at"`  // rows up to here may be gone
}

func (m mark) partition() dest.Partition { return dest.Partition{Topic: m.Topic, Number: m.Partition} }

// marks is the one row of the table beside a staging table. It is also that table's
// lock: BigQuery cancels one of two transactions that update a table, but would let
// two MERGEs insert the same key.
type marks struct {
	turn stamp // rises with each change
	all  []mark
}

func (ms marks) of(p dest.Partition) mark {
	if i := slices.IndexFunc(ms.all, func(m mark) bool { return m.partition() == p }); i >= 0 {
		return ms.all[i]
	}
	return mark{Topic: p.Topic, Partition: p.Number}
}

// marksOf names a staging table's marks. The name has a dash, so it cannot be that of a topic's table.
func marksOf(staging dest.Name) dest.Name {
	return dest.Name{Schema: staging.Schema, Table: staging.Table + "-merges"}
}

func (d dialect) createMarks(staging dest.Name) string {
	return fmt.Sprintf("CREATE TABLE IF NOT EXISTS %s AS SELECT %d AS version, CAST(0 AS INT64) AS turn, '[]' AS marks",
		d.qualified(marksOf(staging)), formatVersion)
}

// readMarks runs no job, so it is free.
func (w *Warehouse) readMarks(ctx context.Context, staging dest.Name) (ms marks, err error) {
	name := marksOf(staging)
	data, err := call(ctx, w.client, func(ctx context.Context, a *apis) (*bq.TableDataList, error) {
		return a.rest.Tabledata.List(w.project, w.datasetOf(name), name.Table).Context(ctx).Do()
	})
	if err != nil {
		return ms, err
	}
	var version int64
	var text string
	if len(data.Rows) == 1 && scan(data.Rows[0], &version, &ms.turn, &text) == nil {
		if err := checkVersion(version, name); err != nil || json.Unmarshal([]byte(text), &ms.all) == nil {
			return ms, err
		}
	}
	return ms, health.Stopf("table %s does not have the one row that the sink keeps there", name).
		WithFix("drop it and %s, and rewind the topic with `auditrelay cursor set`", staging)
}

// successor returns the marks with some of them changed.
func (w *Warehouse) successor(ms marks, changed ...mark) marks {
	kept := slices.DeleteFunc(slices.Clone(ms.all), func(m mark) bool {
		return slices.ContainsFunc(changed, func(c mark) bool { return c.partition() == m.partition() })
	})
	return marks{w.stampAfter(ms.turn), append(kept, changed...)}
}

// transaction replaces the marks and runs some statements. It fails with errBusy
// unless the marks are as they were read, and the condition, if any, holds.
func (d dialect) transaction(staging dest.Name, from, to marks, condition string, statements ...string) string {
	text, _ := json.Marshal(to.all) // of strings and numbers
	if condition != "" {
		condition = "\n  AND " + condition
	}
	return strings.Join(slices.Concat([]string{
		"BEGIN TRANSACTION",
		fmt.Sprintf("UPDATE %s SET turn = %d, marks = %s\nWHERE turn = %d%s",
			d.qualified(marksOf(staging)), to.turn, literal(string(text)), from.turn, condition),
		"ASSERT @@row_count = 1 AS " + literal(errBusy.Error()),
	}, statements, []string{"COMMIT TRANSACTION"}), ";\n")
}

// retryIfBusy starts again when another instance has changed the marks first. Instances that
// share a table do that all the time.
func retryIfBusy(ctx context.Context, do func() error) error {
	losses := 0
	return retryWhile(ctx, func(err error) bool {
		losses++
		return losses < 4 && errors.Is(err, errBusy)
	}, do)
}

// markColumns describes the ledger of merges: a copy of all tables' marks, for Progress.
func markColumns() []dest.Column {
	return []dest.Column{
		column("sink", row.String), column("topic", row.String), column("kafka_partition", row.Long), column("turn", row.Long),
		column("next_offset", row.Long), column("merged_at", row.Timestamp), column("restaged_at", row.Timestamp),
	}
}

// publish copies marks to the ledger. If a crash comes first, the partitions seem to
// wait, and the merge that follows finds nothing to do but this.
func (w *Warehouse) publish(ctx context.Context, ms marks, partitions []dest.Partition) error {
	return w.toMerges.record(ctx, markColumns(), xslices.Map(partitions, func(p dest.Partition) [][]byte {
		m := ms.of(p)
		return cellsOf(w.sink, m.Topic, m.Partition, int64(ms.turn), m.Next, m.MergedAt, m.RestagedAt)
	}))
}

// insertMark publishes a mark that has gone back, which no later merge would make up for.
func (w *Warehouse) insertMark(turn stamp, m mark) string {
	return fmt.Sprintf("INSERT INTO %s (%s)\nVALUES (%s, %s, %d, %d, %d, %s, %s)",
		w.qualified(w.merges), sqldest.List(markColumns(), func(c dest.Column) string { return c.Name }),
		literal(w.sink), literal(m.Topic), m.Partition, turn, m.Next, m.MergedAt.literal(), m.RestagedAt.literal())
}
