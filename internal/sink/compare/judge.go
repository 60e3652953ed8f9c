package compare

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/sink"
)

// repairPatience is how long a repair waits for a gap between two of the sink's writes.
const repairPatience = 2 * time.Minute

// judge clears the suspects that are in flight. It reports the rest, and repairs them if asked to.
func (t *table) judge(ctx context.Context, suspects []suspect) error {
	if len(suspects) == 0 {
		return nil
	}
	if err := t.keys.catchUp(ctx, func() {}); err != nil {
		return err
	}
	if err := t.checkPartitions(ctx); err != nil {
		return err
	}
	var wrong []suspect
	for _, s := range suspects {
		switch {
		case t.keys.isInFlight(s.id):
			t.report.InFlight++
		case t.Repair && s.Kind != sink.Failed:
			wrong = append(wrong, s)
		default:
			t.report.add(t.name, s.id, s.Difference)
		}
	}
	return t.repair(ctx, wrong)
}

var errChanged = health.Waitf("the sink's topics or partitions have changed during the comparison, or its offsets are gone").
	WithFix("run the command again")

// checkPartitions makes sure that no partition which is not being read has begun to fill the table.
// A sink stores a partition's cursor before it applies any of its records.
func (t *table) checkPartitions(ctx context.Context) error {
	stored, err := t.sink.StoredCursors(ctx)
	for p := range stored {
		if _, known := t.start.Cursors[p]; known || slices.Contains(t.keys.partitions, p) || p.Number < 0 {
			continue
		}
		if name, _ := t.sink.Mode.Table(p.Topic); name == t.name {
			return errChanged
		}
	}
	return err
}

// repair halves its way around the keys that the destination refuses.
func (t *table) repair(ctx context.Context, wrong []suspect) error {
	if len(wrong) == 0 {
		return nil
	}
	switch err := t.rewrite(ctx, wrong); {
	case err == nil:
		t.report.Repaired += int64(len(wrong))
	case health.KindOf(err) != health.Park:
		return err
	case len(wrong) == 1:
		wrong[0].Difference = sink.Difference{Kind: sink.Failed, Reason: err.Error()}
	default:
		if err := t.repair(ctx, wrong[:len(wrong)/2]); err != nil {
			return err
		}
		return t.repair(ctx, wrong[len(wrong)/2:])
	}
	for _, s := range wrong {
		t.report.add(t.name, s.id, s.Difference)
	}
	return nil
}

// rewrite writes some keys between two of the sink's own writes. It leaves out those that the sink has a later record of.
func (t *table) rewrite(ctx context.Context, wrong []suspect) error {
	for deadline := time.Now().Add(repairPatience); time.Now().Before(deadline); {
		stored, err := t.sink.StoredCursors(ctx)
		if err != nil {
			return err
		}
		ours := t.keys.cursorsIn(stored)
		if len(ours) < len(t.keys.cursorsIn(t.start.Cursors)) {
			return errChanged
		}
		if err := t.keys.readTo(ctx, ours); err != nil {
			return err
		}
		records, unnamed := recordsOf(slices.DeleteFunc(slices.Clone(wrong), func(s suspect) bool { return t.keys.isInFlight(s.id) }))
		if len(records)+len(unnamed) == 0 {
			return nil
		}
		if err := t.rows.Repair(ctx, records, unnamed, ours.MovesTo(ours)); !errors.Is(err, dest.ErrMoved) {
			return err
		}
	}
	return health.Waitf("the sink has written without a pause for %s, so nothing could be repaired in between", repairPatience).
		WithFix("try again when it has caught up, or stop it meanwhile")
}
