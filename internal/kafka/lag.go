package kafka

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// What a measurement reads, at most.
const (
	lagRecords        = 1000     // of one partition, give or take a fetch
	lagRounds         = 8        // fetches from each broker, and as many again behind open transactions
	lagRoundBytes     = 4 << 20  // shared among the partitions
	lagPartitionBytes = 64 << 10 // in one round
)

// Backlog is what a reader has yet to read.
type Backlog struct {
	Records     int64
	Oldest      time.Time // zero if no record was found
	Approximate bool      // past the first records, offsets were counted instead
}

// Add makes b the backlog of two partitions together.
func (b *Backlog) Add(other Backlog) {
	b.Records += other.Records
	b.Approximate = b.Approximate || other.Approximate
	if b.Oldest.IsZero() || !other.Oldest.IsZero() && other.Oldest.Before(b.Oldest) {
		b.Oldest = other.Oldest
	}
}

// Backlog measures a topic from the given offsets to its end.
func (c *Cluster) Backlog(ctx context.Context, topic string, from Offsets) (b Backlog, err error) {
	ends, err := c.Ends(ctx, topic)
	if err != nil || from.Behind(ends) == 0 {
		return b, err
	}
	starts, err := c.Starts(ctx, topic)
	if err != nil {
		return b, err
	}
	unread := map[Partition]Unread{}
	for number, end := range ends {
		unread[Partition{topic, number}] = Unread{max(from[number], starts[number]), end}
	}
	backlogs, err := c.Backlogs(ctx, unread)
	for _, one := range backlogs {
		b.Add(one)
	}
	return b, err
}

// Unread is the offsets of a partition from From, which it must still hold, up to End.
type Unread struct{ From, End int64 }

// gauge is one partition's backlog, measured up to From.
type gauge struct {
	Partition
	Unread
	Backlog
	// hidden says that an open transaction hides the rest. If it hangs, that must show as lag.
	hidden bool
}

func (g *gauge) done() bool {
	return g.From >= g.End || g.Records > 0 && g.Records+g.End-g.From > lagRecords
}

// Backlogs measures some partitions, in a few requests to each broker however many
// they are. Transaction markers and aborted records take up offsets too, so it
// looks at what is there.
func (c *Cluster) Backlogs(ctx context.Context, unread map[Partition]Unread) (map[Partition]Backlog, error) {
	var gauges []*gauge
	var topics []string
	for _, p := range slices.SortedFunc(maps.Keys(unread), Partition.Compare) {
		if u := unread[p]; u.From < u.End {
			gauges = append(gauges, &gauge{Partition: p, Unread: u})
			topics = append(topics, p.Topic)
		}
	}
	backlogs := map[Partition]Backlog{}
	if len(gauges) == 0 {
		return backlogs, nil
	}
	err := c.do(ctx, func(ctx context.Context) error {
		details, err := c.admin.ListTopics(ctx, slices.Compact(topics)...)
		if err := errors.Join(err, details.Error()); err != nil {
			return err
		}
		for _, hidden := range []bool{false, true} {
			if err := c.measure(ctx, details, gauges, hidden); err != nil {
				return err
			}
		}
		return c.estimateAges(ctx, slices.DeleteFunc(slices.Clone(gauges), (*gauge).ageKnown))
	})
	for _, g := range gauges {
		if g.From < g.End {
			g.Add(Backlog{Records: g.End - g.From, Approximate: true})
		}
		backlogs[g.Partition] = g.Backlog
	}
	return backlogs, err
}

func (g *gauge) ageKnown() bool { return g.Records > 0 || g.From >= g.End }

func (c *Cluster) measure(ctx context.Context, topics kadm.TopicDetails, gauges []*gauge, hidden bool) error {
	for range lagRounds {
		byLeader, n := map[int32][]*gauge{}, 0
		for _, g := range gauges {
			if !g.done() && g.hidden == hidden {
				leader := topics[g.Topic].Partitions[g.Number].Leader
				byLeader[leader] = append(byLeader[leader], g)
				n++
			}
		}
		for leader, led := range byLeader {
			if err := c.sample(ctx, topics, leader, led, int32(min(lagPartitionBytes, lagRoundBytes/n))); err != nil {
				return err
			}
		}
	}
	return nil
}

// sample makes one fetch on the cluster's own client, for gauges that are in order
// and all hidden or not. A Reader would cost new connections and megabytes of
// read-ahead, every few seconds.
func (c *Cluster) sample(ctx context.Context, topics kadm.TopicDetails, leader int32, gauges []*gauge, bytesEach int32) error {
	request := kmsg.NewPtrFetchRequest()
	request.MaxBytes = lagRoundBytes
	if !gauges[0].hidden {
		request.IsolationLevel = readCommitted
	}
	asked := map[Partition]*gauge{}
	for _, g := range gauges {
		addToFetch(request, g.Partition, topics[g.Topic].ID, g.From, bytesEach)
		asked[g.Partition] = g
	}
	reply, err := fetch(ctx, c.client.Broker(int(leader)), request)
	if err != nil {
		return err
	}
	decompressor := kgo.DefaultDecompressor()
	for partition, raw := range fetchedPartitions(request, reply) { // there are none if the broker throttles us
		if g := asked[partition]; g != nil {
			if err := g.count(raw, decompressor); err != nil {
				return err
			}
		}
	}
	return nil
}

func (g *gauge) count(reply *kmsg.FetchResponseTopicPartition, decompressor kgo.Decompressor) error {
	opts := kgo.ProcessFetchPartitionOpts{Topic: g.Topic, Partition: g.Number, Offset: g.From}
	if !g.hidden {
		opts.IsolationLevel = kgo.ReadCommitted()
	}
	fetched, next := kgo.ProcessFetchPartition(opts, reply, decompressor, nil)
	for _, r := range fetched.Records {
		g.Add(Backlog{Records: 1, Oldest: r.Timestamp})
	}
	g.From = next
	g.hidden = g.hidden || next >= reply.LastStableOffset
	return fetched.Err
}

// Nine halvings of this range, on a logarithmic scale, leave 4%.
const (
	leastAge, greatestAge = 500 * time.Millisecond, 365 * 24 * time.Hour
	ageRounds             = 9
)

// estimateAges estimates the time of records that no fetch has brought: of the batches that
// exceed their share of a reply, a broker sends only the first. It bisects, by asking
// for the offset at some time.
func (c *Cluster) estimateAges(ctx context.Context, gauges []*gauge) error {
	if len(gauges) == 0 {
		return nil
	}
	now := time.Now()
	step := math.Sqrt(float64(greatestAge / leastAge))
	ages := slices.Repeat([]float64{float64(leastAge)}, len(gauges)) // each record is known to be older
	guess := func(i int) int64 { return now.Add(-time.Duration(ages[i] * step)).UnixMilli() }
	var partitions []Partition
	for _, g := range gauges {
		partitions = append(partitions, g.Partition)
	}
	for range ageRounds {
		listed, err := listOffsets(ctx, c.client, readUncommitted, partitions, guess)
		if err != nil {
			return err
		}
		for i, g := range gauges {
			if first := listed[g.Partition]; first.err != nil {
				return first.err
			} else if first.offset < 0 || first.offset > g.From {
				ages[i] *= step
			}
		}
		step = math.Sqrt(step)
	}
	for i, g := range gauges {
		g.Oldest = now.Add(-time.Duration(ages[i]))
	}
	return nil
}
