package enricher

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/pipeline"
)

// partition is an audit partition that we own, and the producer that publishes
// its keys.
//
// A key's states can only move forward because every fetch comes after its
// producer was fenced in, and a producer is never used again after an error. An
// instance that froze with an old state in hand is refused by the broker when it
// wakes, whatever its consumer group has told it since.
type partition struct {
	id       int32
	next     int64           // the offset after the last record read
	producer *kafka.Producer // nil until open
	parked   map[string]int  // DeadLetter.Tries, by key
}

// open fences the partition's last owner, and then reads what that one parked.
func (p *partition) open(ctx context.Context, pl *pipeline.Pipeline) error {
	producer, err := pl.Kafka.Fence(ctx, pl.EnricherID(p.id), pl.Topics.Public, pl.Topics.DeadLetters, pl.Topics.Audit)
	if err != nil {
		return err
	}
	letters, err := pipeline.DeadLetters(ctx, pl.Kafka, pl.Topics.DeadLetters.Name, kafka.Offsets{p.id: 0})
	if err != nil {
		producer.Close()
		return err
	}
	p.producer = producer
	p.parked = map[string]int{}
	for _, letter := range letters {
		p.parked[letter.Key] = max(1, letter.Tries)
	}
	return nil
}

func (p *partition) commit(ctx context.Context, records []*kgo.Record) error {
	err := p.producer.Commit(ctx, records)
	if err != nil {
		p.close()
	}
	return err
}

func (p *partition) close() {
	if p.producer != nil {
		p.producer.Close()
		p.producer = nil
	}
}
