package processor

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/sink"
)

// seekTries bounds how often a running instance may commit under a seek.
const seekTries = 20

// Position is how far one of a processor's inputs has come in one partition.
type Position struct {
	Input string `json:"input"`
	sink.Position
}

// Positions lists the partitions that exist. Kafka is asked after the ledger was
// read, so no offset in it seems to be past an end.
func (p *Processor) Positions(ctx context.Context, cluster *kafka.Cluster, ledger Ledger) ([]Position, error) {
	if ledger.Standing == Changed { // Its offsets may be those of other topics.
		return nil, p.ErrChanged()
	}
	o := p.Outline()
	found, err := cluster.Find(ctx, kafka.Subscription{Topics: o.Topics()})
	if err != nil {
		return nil, err
	}
	extents, err := cluster.Extents(ctx, slices.Collect(maps.Keys(found)))
	if err != nil {
		return nil, err
	}
	positions := []Position{}
	for i, in := range o.Inputs {
		for _, partition := range slices.SortedFunc(maps.Keys(extents), kafka.Partition.Compare) {
			if partition.Topic != in.Topic {
				continue
			}
			extent := extents[partition]
			next, stored := ledger.Next[in.Name][partition]
			if i == 0 && p.cfg.Latest && ledger.Standing == Absent {
				next = extent.Stable
			} else if !stored {
				next = extent.Start
			}
			positions = append(positions, Position{in.Name, sink.Position{
				Topic: in.Topic, Partition: partition.Number, Stored: stored,
				Next: next, Start: extent.Start, End: extent.End, Lag: max(0, extent.End-next),
			}})
		}
	}
	return positions, nil
}

// Seek moves one input: the one with that name, or else with the topic, or
// else the stream. It makes the state if there is none.
func (p *Processor) Seek(ctx context.Context, cluster *kafka.Cluster, input string, to sink.Seek) ([]Position, error) {
	chosen, err := chooseInput(p.Outline(), input, to.Topic)
	if err != nil {
		return nil, err
	}
	job, err := p.Open(ctx, cluster)
	if err != nil {
		return nil, err
	}
	in := job.Inputs[chosen]
	tap, err := job.openSink(in, nil)
	if err != nil {
		return nil, err
	}
	defer tap.Close()
	moved, err := tap.Seek(ctx, cluster, to)
	for try := 1; errors.Is(err, dest.ErrMoved) && try < seekTries; try++ {
		moved, err = tap.Seek(ctx, cluster, to)
	}
	switch {
	case errors.Is(err, dest.ErrMoved):
		return nil, health.Waitf("a running copy keeps moving the offsets").WithFix("stop the copies, or set one partition at a time")
	case errors.Is(err, sink.ErrRewind):
		return nil, health.Usagef("%w: %s", err, harmOfRewind(job, chosen)).
			WithFix("start again with `auditrelay processors rebuild %s`, or add --force to go back all the same", p.Name())
	}
	var positions []Position
	for _, position := range moved {
		positions = append(positions, Position{in.Name, position})
	}
	return positions, err
}

func harmOfRewind(job *Job, input int) string {
	switch {
	case input > 0:
		return "the stream would join old rows until the table has caught up"
	case job.Key != nil:
		return "the aggregates would count them again"
	default:
		return "their results would be published again"
	}
}

// chooseInput never moves two at once: an offset that skips one record of a table would
// make the stream skip or repeat many.
func chooseInput(o Outline, name, topic string) (int, error) {
	var all []string
	var matching []int
	for i, in := range o.Inputs {
		all = append(all, in.Name+" ("+in.Topic+")")
		if (name == "" || name == in.Name) && (topic == "" || topic == in.Topic) {
			matching = append(matching, i)
		}
	}
	switch {
	case len(matching) == 0:
		return 0, health.Usagef("it has no such input or topic").WithFix("its inputs are %s", strings.Join(all, ", "))
	case len(matching) > 1 && topic != "":
		return 0, health.Usagef("several of its inputs read topic %s", topic).WithFix("add --input with one of %s", strings.Join(all, ", "))
	default:
		return matching[0], nil
	}
}
