package sinkflow

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/inspect"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/sink"
)

// tracer finds out how one key stands in one sink. As package compare does, it reads the sink's offsets, then the
// destination, and then the rest of the topic. A key with a record from those offsets on is in flight, whatever was seen.
type tracer struct {
	flow  *Sink
	sink  *sink.Sink
	table string
	key   inspect.OnTopic // whose Last follows the topic
	found inspect.SinkTrace

	start  *sink.Snapshot
	reader *kafka.Reader
	topics []string // that go to the table
}

func (t *tracer) run(ctx context.Context) error {
	cluster, err := t.flow.env.Kafka()
	if err != nil {
		return err
	}
	defer cluster.Close()
	if err := t.readOffsets(ctx, cluster); err != nil {
		return err
	}
	p := t.key.Partition
	if t.reader, err = cluster.NewReader(ctx, p.Topic, kafka.Offsets{p.Number: t.key.Unread}); err != nil {
		return err
	}
	defer t.reader.Close()
	// The sink may have applied a later record than the one that the trace has found.
	if err := t.catchUp(ctx); err != nil {
		return err
	}
	if t.sink.IsComparable() {
		return t.judgeContents(ctx)
	}
	return t.judgeOffset(ctx)
}

func (t *tracer) readOffsets(ctx context.Context, cluster *kafka.Cluster) (err error) {
	if t.start, err = t.sink.Snapshot(ctx, cluster); err != nil {
		return err
	}
	t.topics = []string{t.key.Partition.Topic}
	for topic := range t.start.Topics {
		table, _ := t.sink.Mode.Table(topic) // A topic whose table has no name fills none.
		if table == t.table && !slices.Contains(t.topics, topic) {
			t.topics = append(t.topics, topic)
		}
	}
	t.start.Partitions = []kafka.Partition{t.key.Partition} // What is wrong with another's cursor says nothing of this key.
	return t.start.CheckCursors()
}

func (t *tracer) catchUp(ctx context.Context) error {
	return t.reader.CatchUp(ctx, func(r *kgo.Record) error {
		if bytes.Equal(r.Key, t.key.Key) {
			t.key.Last = r
		}
		return nil
	})
}

func (t *tracer) isInFlight() bool {
	return t.key.Last != nil && t.key.Last.Offset >= t.start.Applied(t.key.Partition)
}

func (t *tracer) say(verdict inspect.Verdict, format string, args ...any) {
	t.found.Verdict = verdict
	t.found.Explanation = fmt.Sprintf(format, args...)
}

// judgeOffset is for a destination that cannot be read back, or a record that asks nothing of it.
func (t *tracer) judgeOffset(ctx context.Context) error {
	if t.isInFlight() {
		return t.sayInFlight(ctx)
	}
	letter, err := t.findLetter(ctx)
	switch {
	case letter != nil:
		t.sayParked(letter)
	case t.key.Last == nil:
		t.say(inspect.Passed, "The topic has no record of it, so none waits for the sink. No more can be told.")
	default:
		t.say(inspect.Passed, "The sink's offset has passed its last record. No more can be told.")
	}
	return err
}

func (t *tracer) judgeContents(ctx context.Context) error {
	rows, err := t.sink.Mode.(sink.Comparable).NewComparer(ctx, t.start.Cluster, t.start.Cursors, t.topics, false)
	if err != nil {
		return err
	}
	record := t.key.Last
	if record == nil {
		record = &kgo.Record{Topic: t.key.Partition.Topic, Partition: t.key.Partition.Number, Key: t.key.Key, Timestamp: time.Now()}
	}
	id, asks, err := rows.ID(ctx, record)
	if err != nil && health.KindOf(err) != health.Park { // Compare gives the reason for a bad record.
		return err
	}
	t.found.Where = t.flow.whereIs(t.table, id)
	if t.isInFlight() {
		return t.sayInFlight(ctx)
	}
	if !asks && err == nil {
		return t.judgeOffset(ctx)
	}
	difference, letter, err := t.compare(ctx, rows, record)
	if err == nil && difference.Kind != "" {
		err = t.catchUp(ctx)
	}
	switch {
	case err != nil:
		return err
	case t.isInFlight():
		return t.sayInFlight(ctx)
	case difference.Kind == "" && record.Value == nil:
		t.say(inspect.Absent, "Neither the sink nor the topic has it.")
	case difference.Kind == "":
		t.say(inspect.Current, "The sink holds what the topic does.")
	case letter != nil:
		t.sayParked(letter)
	default:
		return t.sayDifferent(ctx, difference)
	}
	return nil
}

// compare searches the dead letters only for a key that differs, since they may be many.
func (t *tracer) compare(ctx context.Context, rows sink.Comparer, record *kgo.Record) (sink.Difference, *dest.Letter, error) {
	differences, err := rows.Compare(ctx, []*kgo.Record{record})
	if err != nil || differences[0].Kind == "" {
		return sink.Difference{}, nil, err
	}
	letter, err := t.findLetter(ctx)
	if letter != nil || err != nil {
		return differences[0], letter, err
	}
	// A retry may have applied its letter between the two.
	if differences, err = rows.Compare(ctx, []*kgo.Record{record}); err != nil {
		return sink.Difference{}, nil, err
	}
	return differences[0], nil, nil
}

// findLetter returns the dead letter of the key's last record, or nil.
func (t *tracer) findLetter(ctx context.Context) (found *dest.Letter, _ error) {
	last := t.key.Last
	if last == nil {
		return nil, nil
	}
	enough := errors.New("enough")
	err := t.sink.Letters(ctx, func(l dest.Letter) error {
		if l.Superseded || l.Topic != last.Topic || l.Partition != last.Partition || l.Offset != last.Offset {
			return nil
		}
		found = &l
		return enough
	})
	if found != nil {
		return found, nil
	}
	return nil, err
}

func (t *tracer) sayParked(letter *dest.Letter) {
	t.say(inspect.Parked, "Its last record could not be applied: %s", letter.Reason)
	t.found.Fix = fmt.Sprintf("remove the cause, then run `auditrelay dead-letters retry %s`", t.flow.ref())
}

func (t *tracer) sayInFlight(ctx context.Context) error {
	waits := fmt.Sprintf("The record at %d/%d waits for the sink", t.key.Last.Partition, t.key.Last.Offset)
	if t.sink.Config.Partitions != nil {
		t.say(inspect.InFlight, "%s. With fixed partitions, it is not known whether an instance runs it.", waits)
		return nil
	}
	instances, err := t.start.Cluster.Members(ctx, t.sink.Group)
	if err != nil {
		return err
	}
	notices, err := flow.Notices(ctx, t.start.Cluster)
	if i := slices.IndexFunc(notices, func(n flow.Notice) bool { return n.Flow == t.flow.ref() && n.Report.Reason != "" }); i >= 0 {
		trouble := notices[i].Report
		t.say(inspect.InFlight, "%s, which is %s: %s.", waits, trouble.State, trouble.Reason)
		t.found.Fix = trouble.Fix
		return nil
	}
	if instances > 0 {
		t.say(inspect.InFlight, "%s, which is running.", waits)
		return err
	}
	t.say(inspect.InFlight, "%s, which is not running.", waits)
	t.found.Fix = "start `auditrelay run`; if it is up, `auditrelay status` says why the sink has stopped"
	return err
}

func (t *tracer) sayDifferent(ctx context.Context, d sink.Difference) error {
	doubt, err := t.whyInDoubt(ctx, d)
	if err != nil {
		return err
	}
	t.found.Fix = fmt.Sprintf("auditrelay verify %s --repair", t.flow.ref())
	switch {
	case doubt != "":
		t.say(inspect.Unknown, "The sink cannot be judged by this key alone, since %s.", doubt)
		t.found.Fix = fmt.Sprintf("`auditrelay verify %s` compares all that can be compared", t.flow.ref())
	case d.Kind == sink.Failed:
		t.say(inspect.Failed, "Its last record cannot be decoded or stored: %s", d.Reason)
		t.found.Fix = fmt.Sprintf("remove the cause, then run `%s`", t.found.Fix)
	case d.Kind == sink.Missing:
		t.say(inspect.Missing, "It is on the topic but not in the sink, and no record is on its way.")
	case d.Kind == sink.Extra:
		t.say(inspect.Extra, "It is in the sink but not on the topic, and no record is on its way.")
	case d.Reason != "":
		t.say(inspect.Stale, "The sink holds another state than the topic (it %s), and no record is on its way.", d.Reason)
	default:
		t.say(inspect.Stale, "The sink holds another state than the topic, and no record is on its way.")
	}
	return nil
}

// whyInDoubt returns why the destination may be right although it differs, or "".
func (t *tracer) whyInDoubt(ctx context.Context, d sink.Difference) (string, error) {
	switch {
	case len(t.topics) > 1:
		return "its row differs, and another topic fills the table too", nil
	case t.sink.Config.Key != nil:
		return "its row differs, and a record of another key can write the same row", nil
	case t.key.Last != nil:
		return t.flow.whyShared(ctx, t.start.Cluster, t.table)
	case d.Kind == sink.Failed:
		return "the key has no record, and does not show where one would go: " + d.Reason, nil
	}
	reason, err := t.flow.whyPartial(ctx, t.start.Cluster, t.table, t.topics)
	if reason == "" {
		return "", err
	}
	return "it has the key and the topic does not, but " + reason, err
}
