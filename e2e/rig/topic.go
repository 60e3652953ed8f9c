package rig

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hamba/avro/v2"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// Kafka returns a client that lasts until the test ends.
func (r *Rig) Kafka(opts ...kgo.Opt) *kgo.Client {
	r.T.Helper()
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(r.Brokers...), kgo.MetadataMinAge(100*time.Millisecond))...)
	if err != nil {
		r.T.Fatal(err)
	}
	r.T.Cleanup(client.Close)
	return client
}

// Admin returns an admin client that lasts until the test ends.
func (r *Rig) Admin() *kadm.Client { return kadm.NewClient(r.Kafka()) }

// Record is a record, decoded by hamba/avro if it is in Confluent's wire format.
type Record struct {
	*kgo.Record
	K, V map[string]any // V is nil in a tombstone
}

// Header returns a header's value, or "".
func (r Record) Header(key string) string {
	for _, h := range r.Headers {
		if h.Key == key {
			return string(h.Value)
		}
	}
	return ""
}

// Subscriber collects a topic's records from its start.
type Subscriber struct {
	rig      *Rig
	topic    string
	client   *kgo.Client
	registry *sr.Client
	schemas  map[uint32]avro.Schema
	decoder  avro.API

	mu      sync.Mutex
	next    map[int32]int64
	records []Record
}

// Subscribe reads the committed records of a topic such as "ad" or "ad.audit".
func (r *Rig) Subscribe(topic string) *Subscriber {
	return r.SubscribeAs(topic, kgo.ReadCommitted())
}

// SubscribeAs is Subscribe at a given isolation level.
func (r *Rig) SubscribeAs(topic string, level kgo.IsolationLevel) *Subscriber {
	return r.SubscribeTo(r.Topic(topic), level)
}

// SubscribeTo is SubscribeAs for a topic's full name.
func (r *Rig) SubscribeTo(topic string, level kgo.IsolationLevel) *Subscriber {
	r.T.Helper()
	registry, err := sr.NewClient(sr.URLs(r.RegistryURL))
	if err != nil {
		r.T.Fatal(err)
	}
	s := &Subscriber{rig: r, topic: topic, registry: registry, schemas: map[uint32]avro.Schema{}, next: map[int32]int64{}}
	s.decoder = avro.Config{MaxByteSliceSize: 64 << 20}.Freeze()
	s.client = r.Kafka(kgo.ConsumeTopics(s.topic), kgo.FetchIsolationLevel(level), kgo.KeepControlRecords(), kgo.FetchMaxWait(500*time.Millisecond))
	return s
}

// All returns every record up to the topic's end, each partition's in order.
func (s *Subscriber) All() []Record {
	s.rig.T.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	var ends kadm.ListedOffsets
	testenv.Eventually(s.rig.T, "the end of "+s.topic+" is known", func() (err error) {
		ends, err = kadm.NewClient(s.client).ListEndOffsets(context.Background(), s.topic)
		return errors.Join(err, ends.Error())
	})
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	for partition, end := range ends[s.topic] {
		for s.next[partition] < end.Offset {
			for r := range s.client.PollFetches(ctx).RecordsAll() {
				if s.next[r.Partition] = r.Offset + 1; !r.Attrs.IsControl() {
					s.records = append(s.records, Record{r, s.decode(r.Key), s.decode(r.Value)})
				}
			}
			if ctx.Err() != nil {
				s.rig.T.Fatalf("reading %s: partition %d is stuck at %d of %d", s.topic, partition, s.next[partition], end.Offset)
			}
		}
	}
	return s.records[:len(s.records):len(s.records)]
}

// Latest returns the last value of each live key, by the value of a key field.
func (s *Subscriber) Latest(keyField string) map[any]map[string]any {
	s.rig.T.Helper()
	latest := map[any]map[string]any{}
	for _, r := range s.All() {
		if latest[r.K[keyField]] = r.V; r.Value == nil {
			delete(latest, r.K[keyField])
		}
	}
	return latest
}

func (s *Subscriber) decode(b []byte) map[string]any {
	if len(b) < 5 || b[0] != 0 || binary.BigEndian.Uint32(b[1:]) == 0 { // a small long starts with zeros too
		return nil
	}
	id := binary.BigEndian.Uint32(b[1:])
	if s.schemas[id] == nil {
		testenv.Eventually(s.rig.T, fmt.Sprintf("schema %d is in the registry", id), func() error {
			found, err := s.registry.SchemaByID(context.Background(), int(id))
			if err == nil {
				s.schemas[id], err = avro.ParseWithCache(found.Schema, "", &avro.SchemaCache{})
			}
			return err
		})
	}
	var fields map[string]any
	if s.schemas[id].Type() != avro.Record {
		return nil
	}
	if err := s.decoder.Unmarshal(s.schemas[id], b[5:], &fields); err != nil {
		s.rig.T.Fatalf("decoding a record of %s: %v", s.topic, err)
	}
	return fields
}
