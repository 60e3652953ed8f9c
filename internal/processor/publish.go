package processor

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/retry"
)

const (
	pollInterval  = 200 * time.Millisecond
	sweepInterval = time.Second
	// grace is how long a transaction may go on after its term has ended.
	grace     = 3 * time.Second
	cursorKey = "cursor"
	// OutputLetters is the name under which results that Kafka cannot take are parked.
	OutputLetters = "output"
)

// PublishOptions says how to publish.
type PublishOptions struct {
	Status *health.Status
	Counts *ResultStage
	// Letters is the database, opened with the Options of OutputLetters.
	Letters dest.Database
	// Once publishes what waits, in no group.
	Once bool
}

// cursor is stored in the state topic, in the transaction that has the records it covers.
type cursor struct {
	mark
	Generation string `json:"generation"`
	// A key's results must keep their bytes and their partition, or they would not replace one another.
	Topic      string `json:"topic"`
	Partitions int    `json:"partitions"`
	KeySchema  int    `json:"keySchema,omitempty"`
	// Schemas are the ids that results on the topic may carry, those of earlier statements included.
	Schemas []carriedSchema `json:"schemas,omitempty"`
}

// fits reports whether a key would still go to the partition that has its earlier results.
func (c cursor) fits(t kafka.Topic) bool { return c.Topic == t.ID && c.Partitions == t.Partitions }

// Publish moves results from the outbox to the topic, each exactly once, and closes
// windows. Copies elect one of them to do it. It returns after any error.
func (j *Job) Publish(ctx context.Context, cluster *kafka.Cluster, opts PublishOptions) (err error) {
	defer func() {
		if err != nil {
			j.publishFailure.Store(&err)
		}
	}()
	output, state, err := cluster.EnsureOutput(ctx, j.Output())
	if err != nil {
		return err
	}
	// This comes first, since registering in a wiped registry can give an id that is in results another meaning.
	if err := j.CheckSchemas(ctx, cluster); err != nil {
		return err
	}
	e, err := j.newEncoder(ctx, output)
	if err != nil {
		return err
	}
	lead := func(ctx context.Context) error {
		p := &publisher{Job: j, PublishOptions: opts, cluster: cluster, encoder: e, state: j.stateIn(cluster, state)}
		defer p.state.Close()
		// Fenced first, so that the cursor is the last that any earlier leader will write.
		if p.producer, err = cluster.Fence(ctx, j.id(), output, state); err != nil {
			return err
		}
		defer p.producer.Close()
		if err := p.resume(ctx); err != nil {
			return err
		}
		return p.run(ctx)
	}
	if opts.Once {
		return lead(ctx)
	}
	return cluster.Lead(ctx, j.id(), state.Name, func() { opts.Status.Set(health.Standby) }, lead)
}

func (j *Job) stateIn(cluster *kafka.Cluster, topic kafka.Topic) *kafka.State {
	return cluster.State(topic, "processor/"+j.cfg.Name+"/")
}

// publisher is one term of a leader.
type publisher struct {
	*Job
	PublishOptions
	*encoder
	cluster  *kafka.Cluster
	producer *kafka.Producer
	state    *kafka.State
	cursor   cursor

	warnedOfRefused, warnedOfExpired time.Time
}

func (p *publisher) resume(ctx context.Context) error {
	var old cursor
	err := p.state.Sync(ctx)
	if err == nil {
		_, err = p.state.Get(cursorKey, &old)
	}
	if err != nil {
		return err
	}
	p.cursor = cursor{Generation: p.generation, Topic: p.topic.ID, Partitions: p.topic.Partitions, KeySchema: p.keySchema}
	if old.Topic == p.topic.ID {
		p.cursor.Schemas = old.Schemas
	}
	if old.Generation != p.generation {
		if err := p.begin(ctx); err != nil {
			return err
		}
	} else if p.cursor.mark = old.mark; p.Key != nil && (!old.fits(p.topic) || old.KeySchema != p.keySchema) {
		return health.Stopf("topic %s was made again, or its partitions or its key's schema id have changed, "+
			"so new results would not replace the old", p.topic.Name).WithFix("start again with %s", p.rebuildCommand())
	}
	ends, err := p.cluster.Ends(ctx, p.topic.Name)
	if err != nil {
		return err
	}
	p.cursor.Schemas = succeed(p.cursor.Schemas, p.schemas, ends)
	if err := p.commit(ctx, nil); err != nil {
		return err
	}
	// The last leader may have died before it could do this.
	return p.transact(ctx, func(conn *pgx.Conn) error {
		if _, err := conn.Exec(ctx, "UPDATE "+p.table("processor")+" SET clear_output = false WHERE clear_output"); err != nil {
			return err
		}
		return p.forget(ctx, conn, p.cursor.mark)
	})
}

// begin starts a generation, by retracting the results of the one before if the rebuild asked for that.
func (p *publisher) begin(ctx context.Context) error {
	var clear bool
	err := p.transact(ctx, func(conn *pgx.Conn) error {
		return conn.QueryRow(ctx, "SELECT clear_output FROM "+p.table("processor")).Scan(&clear)
	})
	type key struct {
		partition int32
		bytes     string
	}
	live := map[key]bool{}
	if err == nil && clear {
		err = p.cluster.Read(ctx, p.topic.Name, nil, func(r *kgo.Record) error {
			if k := (key{r.Partition, string(r.Key)}); r.Value != nil && r.Key != nil {
				live[k] = true
			} else {
				delete(live, k)
			}
			return nil
		})
	}
	if err != nil {
		return err
	}
	for keys := range slices.Chunk(slices.Collect(maps.Keys(live)), pageRows) {
		var tombstones []*kgo.Record
		for _, k := range keys {
			tombstones = append(tombstones, &kgo.Record{Topic: p.topic.Name, Partition: k.partition, Key: []byte(k.bytes)})
		}
		if err := p.producer.Commit(ctx, tombstones); err != nil {
			return err
		}
	}
	if clear {
		p.cursor.Schemas = nil
		return nil
	}
	// The old results stay. A rebuild gives up on those whose schema is lost, or nothing would end the stop.
	lost, err := p.lostSchemas(ctx, p.cluster, p.cursor.Schemas)
	for _, s := range lost {
		p.Status.Log().Warn("results from before the rebuild carry a lost schema id", "topic", p.topic.Name, "id", s.ID)
	}
	p.cursor.Schemas = without(p.cursor.Schemas, lost)
	return err
}

func (p *publisher) commit(ctx context.Context, records []*kgo.Record) error {
	cursor, err := p.state.Record(cursorKey, p.cursor)
	if err != nil {
		return err
	}
	return p.producer.Commit(ctx, append(records, cursor))
}

func (p *publisher) run(ctx context.Context) error {
	late, cancel := retry.Linger(ctx, grace)
	defer cancel()
	var sweptAt, checkedAt time.Time
	for ctx.Err() == nil {
		start := time.Now()
		more, err := p.publishPage(late)
		if err == nil && (time.Since(sweptAt) >= sweepInterval || p.Once && !more) {
			sweptAt, err = start, p.Sweep(ctx, p.cluster)
		}
		if err == nil && time.Since(checkedAt) >= 10*sweepInterval {
			checkedAt, err = start, p.checkOutput(ctx)
		}
		if err != nil || p.Once && !more {
			return err
		}
		p.publishFailure.Store(nil)
		if p.Status.Set(health.Running); !more {
			_ = retry.Sleep(ctx, pollInterval-time.Since(start)) // the loop sees why it was cut short
		}
	}
	return ctx.Err()
}

func (p *publisher) checkOutput(ctx context.Context) error {
	topic, _, err := p.cluster.EnsureOutput(ctx, p.Output())
	if err == nil && topic != p.topic {
		return health.Waitf("topic %s has changed", topic.Name)
	}
	if err != nil {
		return err
	}
	lost, _ := p.lostSchemas(ctx, p.cluster, p.cursor.Schemas) // A registry that does not answer holds nothing up.
	return p.refuseLost(lost)
}

func (p *publisher) publishPage(ctx context.Context) (more bool, _ error) {
	results, more, err := p.Results(ctx)
	if err != nil || len(results) == 0 {
		return false, err
	}
	records := make([]*kgo.Record, 0, len(results)+1)
	var refused []dest.Letter
	var ids []int64
	for i := range results {
		record, err := p.record(&results[i])
		if err == nil {
			records = append(records, record)
			continue
		}
		ids = append(ids, results[i].id)
		refused = append(refused, dest.Letter{Topic: record.Topic, Partition: -1, Offset: -1, Key: record.Key, Value: record.Value, Reason: err.Error()})
	}
	if refused != nil {
		if err := p.park(ctx, ids, refused); err != nil {
			return false, err
		}
	}
	p.date(records)
	p.cursor.mark = markOf(results)
	if err := p.commit(ctx, records); err != nil {
		return false, err
	}
	p.Counts.Published.Add(int64(len(records)))
	return more, p.Forget(ctx, results)
}

// park comes before the cursor passes those results, or a crash would lose them.
func (p *publisher) park(ctx context.Context, ids []int64, letters []dest.Letter) error {
	if !p.cfg.Park {
		return health.Stopf("a result cannot be published: %s", letters[0].Reason).WithFix("mend the cause, or set on_error: park")
	}
	err := p.Guard(p.Letters).Write(ctx, func(tx dest.Tx) error {
		tag, err := tx.(dest.SQL).Conn().Exec(ctx, "DELETE FROM "+p.table("outbox")+" WHERE id = ANY ($1::bigint[])", ids)
		if err == nil && tag.RowsAffected() != int64(len(ids)) {
			err = dest.ErrMoved
		}
		if err != nil {
			return err
		}
		return tx.Park(ctx, letters)
	})
	if err == nil {
		p.Counts.Parked.Add(int64(len(letters)))
		p.Status.Log().Warn("parked", "results", len(letters), "reason", letters[0].Reason)
	}
	return err
}
