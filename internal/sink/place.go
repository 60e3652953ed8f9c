package sink

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
)

const placeVersion = 1

// place is what the destination stores for one partition. All but Next goes into
// the column state, as JSON.
type place struct {
	Next    int64  `json:"-"`
	Version int    `json:"version"`
	TopicID string `json:"topicId,omitempty"`
	Epoch   int32  `json:"leaderEpoch"`
	// Table is where the partition's rows have gone, once there are any.
	Table string `json:"table,omitempty"`
	// Columns are those of a mirror that records have filled. A record that lacks
	// one of them clears it; the table's other columns are someone else's.
	Columns []string `json:"columns,omitempty"`
	// KeyFormat is how the topic's keys have been read, unless the config has said so.
	KeyFormat config.Format `json:"keyFormat,omitempty"`
	// Checkpoints tell how far behind a mirror is in time, the oldest first.
	Checkpoints []checkpoint `json:"checkpoints,omitempty"`
	FirstLoad   firstLoad    `json:"firstLoad,omitzero"`
	// StagedFrom is where the loads had come when the staging table was last found to be gone.
	StagedFrom int64 `json:"stagedFrom,omitempty"`

	// What a warehouse says of the merges; see dest.Progress.
	waiting bool
	merged  int64
}

func newPlace(topicID string, next int64) place {
	return place{Next: next, Version: placeVersion, TopicID: topicID, Epoch: -1}
}

// move returns what stores a place over the offset from.
func (p place) move(partition kafka.Partition, from int64) dest.Move {
	state, _ := json.Marshal(p) // it holds only numbers and text
	return dest.Move{Offset: dest.Offset{Topic: partition.Topic, Partition: partition.Number, Next: p.Next, State: string(state)}, From: from}
}

func readPlace(o dest.Offset) (place, error) {
	p := place{Next: o.Next}
	if err := json.Unmarshal([]byte(o.State), &p); err != nil || p.Version != placeVersion || o.Next < 0 {
		return p, health.Stopf("the stored offset of topic %s partition %d was written by a newer auditrelay, or by hand", o.Topic, o.Partition).
			WithFix("upgrade auditrelay; or note that row's next_offset, delete the row, and use `auditrelay cursor set`")
	}
	return p, nil
}

// places reads what is stored, also for partitions that the sink no longer reads.
func (s *Sink) places(ctx context.Context) (map[kafka.Partition]place, error) {
	if s.merges() {
		return placesOf(s.warehouse.Progress(ctx))
	}
	offsets, err := s.database.Offsets(ctx)
	progress := make([]dest.Progress, len(offsets))
	for i, o := range offsets {
		progress[i].Offset = o
	}
	return placesOf(progress, err)
}

func placesOf(progress []dest.Progress, err error) (map[kafka.Partition]place, error) {
	if err != nil {
		return nil, err
	}
	places := make(map[kafka.Partition]place, len(progress))
	for _, p := range progress {
		at, err := readPlace(p.Offset)
		if err != nil {
			return nil, err
		}
		at.waiting, at.merged = p.Waiting, p.Merged
		places[kafka.Partition{Topic: p.Topic, Number: p.Partition}] = at
	}
	return places, nil
}

// OffsetError says that a sink cannot go on from its stored offsets. Its fix names a command that sets them.
type OffsetError struct{ error }

func (e OffsetError) Unwrap() error { return e.error }

// checkPlace refuses to go on from a place where records would be missed. The
// place must have been read before the topic and the table.
func (s *Sink) checkPlace(p kafka.Partition, at place, topic kafka.Found, extent kafka.Extent, table *dest.Table) (err error) {
	defer func() {
		if err != nil {
			err = OffsetError{err}
		}
	}()
	again := fmt.Sprintf("`auditrelay cursor set %s --topic %s --offset earliest`", s.ref(), p.Topic)
	afresh := "empty the table first if its rows should go"
	if s.tap != nil {
		afresh = fmt.Sprintf("that keeps what the old records did, and `auditrelay processors rebuild %s` does not", s.cfg.Name)
	}
	switch {
	case at.TopicID != "" && topic.ID != "" && at.TopicID != topic.ID:
		return health.Stopf("topic %s was deleted and recreated, so the stored offsets belong to another log", p.Topic).
			WithFix("to read the new topic from its start, run %s; %s", again, afresh)
	case at.Next > extent.End:
		return health.Stopf("%s ends at offset %d, before the stored offset %d: the topic was recreated, or has lost records", p, extent.End, at.Next).
			WithFix("to read it from its start, run %s; %s", again, afresh)
	case at.Next < extent.Start:
		return health.Stopf("retention has passed the stored offset: %s has lost offsets %d to %d, which the sink never read", p, at.Next, extent.Start-1).
			WithFix("to go on without them, run %s", s.seekCommand(p, "earliest"))
	case at.FirstLoad.Failed:
		return s.errMissedDeletes(p, at)
	case at.Table != "" && (table == nil || table.Name.String() != at.Table):
		return health.Stopf("the rows of topic %s went to table %s, which is gone or is no longer the sink's", p.Topic, at.Table).
			WithFix("to fill the table from the start, run %s; to go on from here, set each partition to the offset that `cursor show` gives", again)
	}
	return nil
}

func (s *Sink) seekCommand(p kafka.Partition, offset any) health.Plain {
	const command = "`auditrelay cursor set %s --topic %s --partition %d --offset %v`"
	return health.Plain(fmt.Sprintf(command, s.ref(), p.Topic, p.Number, offset))
}

// storePlaces stores places that have not moved, but have new notes.
func (l *loader) storePlaces(ctx context.Context, places map[kafka.Partition]place) error {
	if len(places) == 0 {
		return nil
	}
	if err := l.store(ctx, &write{moves: l.movesTo(places)}); err != nil {
		return err
	}
	maps.Copy(l.places, places)
	return nil
}

func (l *loader) movesTo(places map[kafka.Partition]place) (moves []dest.Move) {
	for _, p := range slices.SortedFunc(maps.Keys(places), kafka.Partition.Compare) {
		from := dest.Nowhere
		if at, stored := l.places[p]; stored {
			from = at.Next
		}
		moves = append(moves, places[p].move(p, from))
	}
	return moves
}
