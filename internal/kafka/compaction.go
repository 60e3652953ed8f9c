package kafka

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/auditrelay/auditrelay/internal/health"
)

// Kafka never compacts the segment that is being written, and it starts a new segment
// only when something is appended. So max.compaction.lag.ms alone bounds nothing in a
// partition that has gone idle. A transaction that names a partition and writes no
// record appends just its marker, which no consumer hands to its application.

const (
	// idleShare is the part of its deadline for which a partition may be idle: 12 hours of a week.
	idleShare = 14
	// These bound the time between two passes.
	leastPassInterval, greatestPassInterval = time.Second, time.Hour
	// missingTopicInterval is the longest such time while a topic is yet to be created.
	missingTopicInterval = 5 * time.Second
)

// CompactionPass is the outcome of MarkIdlePartitions.
type CompactionPass struct {
	Findings health.Findings // as from CheckSettings
	Next     time.Duration   // how soon to make the next pass
}

// MarkIdlePartitions appends a transaction marker to each idle partition of some
// compacted topics, so that Kafka keeps their deadlines, until all of its records are past them.
// It goes by what the topics hold, so any number of instances may call it, and a restart delays nothing.
func (c *Cluster) MarkIdlePartitions(ctx context.Context, compacted []Spec, erased ErasedPartitions) (CompactionPass, error) {
	topics, err := c.describe(ctx, compacted)
	if err != nil {
		return CompactionPass{}, err
	}
	pass := CompactionPass{Findings: checkSettings(topics), Next: greatestPassInterval}
	var idle []kmsg.AddPartitionsToTxnRequestTopic
	var failures []error
	for _, t := range topics {
		if t.Partitions == 0 {
			pass.Next = min(pass.Next, missingTopicInterval)
			continue
		}
		limit := t.idleLimit()
		pass.Next = min(pass.Next, limit)
		// One topic that cannot be read must not keep deleted data in the others.
		ends, err := c.idlePartitions(ctx, t.Name, time.Now().Add(-limit))
		failures = append(failures, err)
		partitions, err := c.needMarkers(ctx, t, ends, erased)
		failures = append(failures, err)
		if len(partitions) > 0 {
			idle = append(idle, kmsg.AddPartitionsToTxnRequestTopic{Topic: t.Name, Partitions: partitions})
		}
	}
	if len(idle) > 0 {
		failures = append(failures, c.appendMarkers(ctx, idle))
	}
	return pass, errors.Join(failures...)
}

// deadline returns the topic's max.compaction.lag.ms, or ours where it has none or hides it.
func (t description) deadline() time.Duration {
	if lag, ok := t.settings.span(maxCompactionLag); ok {
		return lag
	}
	lag, _ := settings(t.spec.Config).span(maxCompactionLag)
	return cmp.Or(max(lag, 0), week)
}

// idlePartitions returns the ends of those that hold something, but nothing from after a time.
func (c *Cluster) idlePartitions(ctx context.Context, topic string, since time.Time) (Offsets, error) {
	idle := Offsets{}
	err := c.do(ctx, func(ctx context.Context) error {
		firsts, err := c.admin.ListOffsetsAfterMilli(ctx, since.UnixMilli(), topic)
		if err != nil {
			return err
		}
		for number, first := range firsts[topic] {
			// Where no record is that new, the answer is the partition's end, with no time.
			if first.Err == nil && first.Timestamp < 0 && first.Offset > 0 {
				idle[number] = first.Offset
			}
		}
		return firsts.Error()
	})
	return idle, err
}

func (c *Cluster) markerID() string { return c.Name + ".compaction" }

// appendMarkers makes its own requests, since the client begins a transaction only for
// a record. Such a transaction holds up no reader while it is open.
func (c *Cluster) appendMarkers(ctx context.Context, topics []kmsg.AddPartitionsToTxnRequestTopic) error {
	id := c.markerID()
	producer, err := c.Fence(ctx, id)
	if err != nil {
		return err
	}
	defer producer.Close()
	return producer.do(ctx, func(ctx context.Context) error {
		producerID, epoch, err := producer.client.ProducerID(ctx)
		if err != nil {
			return err
		}
		add := kmsg.AddPartitionsToTxnRequest{TransactionalID: id, ProducerID: producerID, ProducerEpoch: epoch, Topics: topics}
		added, err := add.RequestWith(ctx, producer.client)
		if err != nil {
			return err
		}
		for _, t := range added.Topics {
			for _, p := range t.Partitions {
				if err := kerr.ErrorForCode(p.ErrorCode); err != nil && !errors.Is(err, kerr.OperationNotAttempted) {
					return err
				}
			}
		}
		end := kmsg.EndTxnRequest{TransactionalID: id, ProducerID: producerID, ProducerEpoch: epoch, Commit: true}
		ended, err := end.RequestWith(ctx, producer.client)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(ended.ErrorCode)
	})
}

const (
	// mostMarkers bounds the markers that are awaited after a partition's last record.
	mostMarkers = 256
	// tailOffsets is how much of a partition's end is read, which leaves room to find a gap before those.
	tailOffsets = 2 * mostMarkers
)

// ErasedPartitions remembers the partitions that need no more markers, so that each is read only once.
type ErasedPartitions map[partitionID]int64 // the ends that they had

type partitionID struct {
	topicID string
	number  int32
}

// idleLimit is how long a partition may go without an append while it holds something to erase.
func (t description) idleLimit() time.Duration { return max(t.deadline()/idleShare, leastPassInterval) }

// markersDue is how many markers span the life of a tombstone: a deadline until it is first
// compacted, its retention, and a deadline until it is compacted again. They are counted, rather
// than the time since the record, because nothing is marked while no instance runs.
func (t description) markersDue() int64 {
	retention, ok := t.settings.span(deleteRetention)
	if !ok {
		retention = week
	}
	limit := t.idleLimit()
	return min(2*(int64(t.deadline()/limit)+2)+int64(retention/limit), mostMarkers)
}

// tail is what follows the last record of a partition, aborted or not.
type tail struct {
	from, end int64
	next      int64 // how far it has been read
	markers   int64 // how many markers are left in it
}

// erased reports whether all that came before the tail is past every deadline. The cleaner removes
// a marker by the same two steps as a tombstone, so a gap shows that it has really come that far.
func (t tail) erased(due int64) bool {
	return t.next >= t.end && t.end-t.from >= due && t.markers < t.end-t.from
}

// needMarkers returns those of some idle partitions, given with their ends, that may still hold
// something to erase. It notes the others in erased.
func (c *Cluster) needMarkers(ctx context.Context, t description, ends Offsets, erased ErasedPartitions) (numbers []int32, _ error) {
	tails := map[Partition]*tail{}
	for number, end := range ends {
		if erased[partitionID{t.ID, number}] != end {
			tails[Partition{t.Name, number}] = &tail{end: end}
		}
	}
	err := c.readTails(ctx, t, tails) // a partition that could not be read gets a marker
	for p, tail := range tails {
		if tail.erased(t.markersDue()) {
			erased[partitionID{t.ID, p.Number}] = tail.end
		} else {
			numbers = append(numbers, p.Number)
		}
	}
	return numbers, err
}

func (c *Cluster) readTails(ctx context.Context, t description, tails map[Partition]*tail) error {
	if len(tails) == 0 {
		return nil
	}
	starts, err := c.Starts(ctx, t.Name)
	if err != nil {
		return err
	}
	pull := &Pull{Places: map[Partition]Place{}, Uncommitted: true}
	for p, tail := range tails {
		tail.from = max(starts[p.Number], tail.end-tailOffsets)
		pull.Places[p] = Place{Next: tail.from, Epoch: -1}
	}
	return c.pullAll(ctx, pull, func(records []Pulled) {
		for _, r := range records {
			p := Partition{r.Topic, r.Partition}
			tail := tails[p]
			tail.next = r.Offset + 1
			if r.Attrs.IsControl() {
				tail.markers++
			} else if !r.Skipped {
				tail.from, tail.markers = tail.next, 0
			}
			if tail.next >= tail.end || tail.end-tail.from < t.markersDue() {
				delete(pull.Places, p)
			}
		}
	})
}
