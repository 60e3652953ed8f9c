package kafka

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
)

// discoveryInterval is how soon a group hears of new topics and partitions.
const discoveryInterval = 5 * time.Second

// Subscription is a set of anyone's topics: those listed, or those that match a pattern.
type Subscription struct {
	Topics  []string
	Pattern string
	Except  []string // topics that the pattern is not to match
}

// Found is a topic that exists.
type Found struct {
	ID         string // as Kafka's tools print it; "" before Kafka 2.8
	Partitions int32
}

// Find returns those topics of a subscription that exist.
func (c *Cluster) Find(ctx context.Context, s Subscription) (map[string]Found, error) {
	pattern := regexp.MustCompile(s.Pattern) // the config has checked it
	found := map[string]Found{}
	return found, c.do(ctx, func(ctx context.Context) error {
		details, err := c.admin.ListTopics(ctx, s.Topics...)
		for name, d := range details {
			if !pattern.MatchString(name) || slices.Contains(s.Except, name) || errors.Is(d.Err, kerr.UnknownTopicOrPartition) {
				continue
			}
			if d.Err != nil {
				return fmt.Errorf("topic %s: %w", name, d.Err)
			}
			found[name] = Found{ID: topicID(d.ID), Partitions: int32(len(d.Partitions))}
		}
		return err
	})
}

func topicID(id [16]byte) string {
	if id == [16]byte{} {
		return ""
	}
	return base64.RawURLEncoding.EncodeToString(id[:])
}

// Share is the partitions that one instance is to read.
type Share struct {
	Partitions []Partition // sorted
	// Publish shows offsets to lag monitors, some with a note for Notes to read. It
	// does not report a failure.
	Publish func(ctx context.Context, next map[Partition]int64, notes map[Partition]string)
}

// Divide joins a group, which reads nothing, and runs work on our share of a
// subscription. Whenever that share changes, it ends work's context and calls it
// again. It returns when the context ends, or the group or work fails.
func (c *Cluster) Divide(ctx context.Context, group string, s Subscription, work func(context.Context, Share) error) error {
	a := newAssignment(func(Partition) bool { return true })
	opts := []kgo.Opt{kgo.ConsumeTopics(s.Topics...), kgo.MetadataMaxAge(discoveryInterval), kgo.OnPartitionsAssigned(a.gain)}
	if s.Pattern != "" {
		opts = append(opts, kgo.ConsumeTopics(s.Pattern), kgo.ConsumeRegex())
	}
	if len(s.Except) > 0 {
		names := strings.ReplaceAll(strings.Join(s.Except, "|"), ".", `\.`)
		opts = append(opts, kgo.ConsumeExcludeTopics("^(?:"+names+")$"))
	}
	// What is wrong with a topic is for its reader to find.
	fatal := func(failed kgo.FetchError) bool { return failed.Topic == "" }
	return c.runTerms(ctx, group, opts, a, fatal, work)
}

// Lead competes for partition 0 of a topic in a group, and runs lead for as long
// as it holds it. While another member does, it calls standby. It returns when
// the context ends, or the group or lead fails.
func (c *Cluster) Lead(ctx context.Context, group, topic string, standby func(), lead func(context.Context) error) error {
	a := newAssignment(func(p Partition) bool { return p.Number == 0 })
	passedOver := make(chan struct{}, 1)
	assigned := func(ctx context.Context, client *kgo.Client, partitions map[string][]int32) {
		a.gain(ctx, client, partitions)
		if !slices.Contains(partitions[topic], 0) {
			notify(passedOver)
		}
	}
	// The client id tells Leader who won. This client moves no records, so quotas that go by the usual id lose nothing.
	opts := []kgo.Opt{kgo.ConsumeTopics(topic), kgo.ClientID(c.Name + "@" + Instance()), kgo.OnPartitionsAssigned(assigned)}
	fatal := func(kgo.FetchError) bool { return true }
	return c.runTerms(ctx, group, opts, a, fatal, func(term context.Context, share Share) error {
		for len(share.Partitions) == 0 {
			select {
			case <-term.Done():
				return term.Err()
			case <-passedOver: // a member that the group has not admitted is no standby
				standby()
			}
		}
		return lead(term)
	})
}

// runTerms joins a group and calls work once for each term of an assignment, until work returns before its term has ended.
func (c *Cluster) runTerms(
	ctx context.Context, group string, opts []kgo.Opt, a *assignment,
	fatal func(kgo.FetchError) bool, work func(context.Context, Share) error,
) error {
	member, err := c.join(group, a.lose, opts...)
	if err != nil {
		return err
	}
	defer member.Close()
	publish := func(ctx context.Context, next map[Partition]int64, notes map[Partition]string) {
		_ = member.commit(ctx, next, func(p Partition) string { return notes[p] }) // only monitors read these offsets
	}
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error {
		for ctx.Err() == nil {
			// Polling is the only way to hear that the group refuses us.
			for _, failed := range member.client.PollFetches(ctx).Errors() {
				if fatal(failed) && ctx.Err() == nil {
					return c.classify(failed.Err)
				}
			}
		}
		return nil
	})
	g.Go(func() error {
		for {
			select {
			case <-ctx.Done():
			case <-a.changed:
			}
			if ctx.Err() != nil {
				return ctx.Err()
			}
			term, end, owned := a.begin(ctx)
			err := work(term, Share{owned, publish})
			over := term.Err() != nil
			end()
			if !over {
				return err
			}
		}
	})
	return g.Wait()
}

// assignment turns a group's callbacks into terms. A term lasts as long as we own the same partitions.
type assignment struct {
	counts  func(Partition) bool // the other partitions are ignored
	changed chan struct{}

	mu      sync.Mutex
	owned   map[Partition]bool
	endTerm context.CancelFunc
}

func newAssignment(counts func(Partition) bool) *assignment {
	return &assignment{counts: counts, changed: make(chan struct{}, 1), owned: map[Partition]bool{}}
}

func (a *assignment) gain(_ context.Context, client *kgo.Client, partitions map[string][]int32) {
	client.PauseFetchTopics(slices.Collect(maps.Keys(partitions))...) // we want the partitions, not their records
	a.change(partitions, true)
}

func (a *assignment) lose(partitions map[string][]int32) { a.change(partitions, false) }

func (a *assignment) change(partitions map[string][]int32, gained bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	before := len(a.owned)
	for topic, numbers := range partitions {
		for _, number := range numbers {
			if p := (Partition{topic, number}); gained && a.counts(p) {
				a.owned[p] = true
			} else {
				delete(a.owned, p)
			}
		}
	}
	if a.endTerm != nil {
		if len(a.owned) == before {
			return
		}
		a.endTerm()
	}
	notify(a.changed)
}

func (a *assignment) begin(ctx context.Context) (context.Context, context.CancelFunc, []Partition) {
	a.mu.Lock()
	defer a.mu.Unlock()
	select {
	case <-a.changed: // this term has that change already
	default:
	}
	ctx, a.endTerm = context.WithCancel(ctx)
	return ctx, a.endTerm, slices.SortedFunc(maps.Keys(a.owned), Partition.Compare)
}

// notify wakes whoever waits on a channel with room for one. Signals that have not been taken count as one.
func notify(signal chan struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}
