package sink

import (
	"bytes"
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
)

// readableDirect is direct for a destination that can be read back.
type readableDirect struct{ *direct }

// NewComparer implements Comparable. Each topic has a place of its own.
func (d readableDirect) NewComparer(_ context.Context, cluster *kafka.Cluster, stored Cursors, topics []string, _ bool) (Comparer, error) {
	return directComparer{d.newDecoder(cluster, stored), topics[0]}, nil
}

// directComparer compares bytes, since a replica stores a value as it is given.
type directComparer struct {
	*decoder
	topic string
}

func (c directComparer) ID(ctx context.Context, r *kgo.Record) (string, bool, error) {
	c.text = c.text[:0]
	decoded, err := c.decodeKey(ctx, withSchemaNames(r))
	if errors.Is(err, errNoKey) {
		return "", false, nil
	}
	return decoded.ID, err == nil, err
}

func (c directComparer) IDs(ctx context.Context, each func(id string) error) error {
	return c.readable.IDs(ctx, c.topic, each)
}

func (c directComparer) Compare(ctx context.Context, records []*kgo.Record) ([]Difference, error) {
	c.text = c.text[:0]
	found := make([]Difference, len(records))
	ids := make([]string, len(records))
	wanted := make([][]byte, len(records))
	for i, r := range records {
		decoded, err := c.decode(ctx, withSchemaNames(r))
		if err != nil && health.KindOf(err) != health.Park {
			return nil, err
		}
		if err != nil {
			found[i] = Difference{Failed, reason(err)}
		}
		ids[i], wanted[i] = decoded.ID, decoded.Value
	}
	stored, err := c.readable.Values(ctx, c.topic, ids)
	if err != nil {
		return nil, err
	}
	for i, have := range stored {
		switch {
		case found[i].Kind == Failed, have == nil && wanted[i] == nil:
		case have == nil:
			found[i].Kind = Missing
		case wanted[i] == nil:
			found[i].Kind = Extra
		case !bytes.Equal(have, wanted[i]):
			found[i].Kind = Stale
		}
	}
	return found, nil
}

func (c directComparer) Repair(ctx context.Context, records []*kgo.Record, extra []string, moves []dest.Move) error {
	c.text = c.text[:0]
	batch := dest.Batch{Moves: moves, Repair: true}
	for _, r := range records {
		decoded, err := c.decode(ctx, withSchemaNames(r))
		if err != nil {
			return err
		}
		batch.Records = append(batch.Records, decoded)
	}
	for _, id := range extra {
		batch.Records = append(batch.Records, dest.Record{Topic: c.topic, ID: id})
	}
	return c.replica.Write(ctx, batch)
}
