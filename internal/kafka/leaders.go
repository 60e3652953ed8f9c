package kafka

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// lookTimeout bounds how long one silent broker delays the news from the others.
const lookTimeout = 5 * time.Second

// Sighting is a partition at one moment.
type Sighting struct {
	TopicID string
	Stable  int64 // how far it can be read
	Err     error
}

// Look finds how far sorted partitions can be read, in one request to each leader. An error
// that concerns one partition is in that partition's result.
func (p *Puller) Look(ctx context.Context, partitions []Partition) (map[Partition]Sighting, error) {
	if err := p.findLeaders(ctx, partitions); err != nil {
		return nil, err
	}
	seen := make(map[Partition]Sighting, len(partitions))
	led := map[int32][]Partition{}
	for _, partition := range partitions {
		if r := p.route(partition); r.err != nil {
			seen[partition] = Sighting{Err: p.fail(partition, r.err)}
		} else {
			led[r.leader] = append(led[r.leader], partition)
		}
	}
	var mu sync.Mutex
	var brokers sync.WaitGroup
	for leader, partitions := range led {
		brokers.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, lookTimeout)
			defer cancel()
			ends, err := listOffsets(ctx, p.client.Broker(int(leader)), readCommitted, partitions, func(int) int64 { return latest })
			mu.Lock()
			defer mu.Unlock()
			for _, partition := range partitions {
				end, listed := ends[partition]
				s := Sighting{TopicID: topicID(p.route(partition).topicID), Stable: end.offset}
				if !listed {
					s.Err = p.fail(partition, cmp.Or(err, error(kerr.UnknownTopicOrPartition)))
				} else if end.err != nil {
					s.Err = p.fail(partition, end.err)
				}
				seen[partition] = s
			}
		})
	}
	brokers.Wait()
	return seen, ctx.Err()
}

// findLeaders asks for metadata itself. The client's cache cannot follow a topic
// that was made again.
func (p *Puller) findLeaders(ctx context.Context, partitions []Partition) error {
	p.mu.Lock()
	unknown := slices.ContainsFunc(partitions, func(partition Partition) bool {
		_, ok := p.routes[partition]
		return !ok
	})
	current := !p.stale && !unknown && time.Since(p.routedAt) < discoveryInterval
	p.mu.Unlock()
	if current || len(partitions) == 0 { // Kafka would take no topics for all topics
		return nil
	}
	request := kmsg.NewPtrMetadataRequest()
	request.AllowAutoTopicCreation = false
	for i, partition := range partitions {
		if i == 0 || partitions[i-1].Topic != partition.Topic {
			request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &partition.Topic})
		}
	}
	return p.cluster.do(ctx, func(ctx context.Context) error {
		reply, err := request.RequestWith(ctx, p.client)
		if err != nil {
			return err
		}
		routes, refused := map[Partition]route{}, map[string]error{}
		for _, t := range reply.Topics {
			if t.Topic == nil {
				continue
			}
			refused[*t.Topic] = kerr.ErrorForCode(t.ErrorCode)
			for _, part := range t.Partitions {
				r := route{topicID: t.TopicID, leader: part.Leader, epoch: part.LeaderEpoch}
				if part.Leader < 0 {
					r.err = kerr.LeaderNotAvailable
				}
				routes[Partition{*t.Topic, part.Partition}] = r
			}
		}
		for _, partition := range partitions {
			if _, ok := routes[partition]; !ok {
				routes[partition] = route{err: cmp.Or(refused[partition.Topic], error(kerr.UnknownTopicOrPartition))}
			}
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.routes, p.routedAt = routes, time.Now()
		p.stale = false
		return nil
	})
}
