package opensearch

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

// lettersPage is small, because a letter holds its record.
const lettersPage = 50

// letter is a dead letter as a document beside the state. Its format has the state's version.
type letter struct {
	Owner      string    `json:"owner"` // the sink, and the key of the progress that it belongs to
	ID         int64     `json:"id"`
	At         time.Time `json:"at"`
	Topic      string    `json:"topic"`
	Partition  int32     `json:"partition"`
	Offset     int64     `json:"offset"`
	Key        []byte    `json:"key"`
	Value      []byte    `json:"value"`
	Reason     string    `json:"reason"`
	RowKey     []byte    `json:"rowKey"`
	Superseded bool      `json:"superseded"`
}

func letterOf(owner string, l dest.Letter) letter {
	return letter{owner, l.ID, l.At, l.Topic, l.Partition, l.Offset, l.Key, l.Value, l.Reason, l.RowKey, l.Superseded}
}

func (l letter) plain() dest.Letter {
	return dest.Letter{
		ID: l.ID, At: l.At, Topic: l.Topic, Partition: l.Partition, Offset: l.Offset,
		Key: l.Key, Value: l.Value, Reason: l.Reason, RowKey: l.RowKey, Superseded: l.Superseded,
	}
}

// documentID lets a letter replace an earlier one of the same record.
func (l letter) documentID() string { return fmt.Sprintf("%s/%d/%d", l.Owner, l.Partition, l.Offset) }

type storedLetter struct {
	revision
	Source letter `json:"_source"`
}

func (r *replica) owner(uuid, topic string) string {
	return r.cfg.Name + "/" + progressKey(uuid, topic)
}

func terms[T any](field string, values ...T) object {
	return object{"terms": object{field: append([]T{}, values...)}}
}

func idAbove(id int64) object { return object{"range": object{"id": object{"gt": id}}} }

// ours returns the condition for the sink's letters, or nil if there can be none. Those of a topic
// that it no longer reads are among them, so that they can be seen and dropped.
func (r *replica) ours(ctx context.Context, s *state) (object, error) {
	if s.LastLetter == 0 {
		return nil, nil
	}
	all, err := r.current(ctx, s)
	for _, p := range s.Indexes {
		if !r.cfg.Reads(p.Topic) {
			all = append(all, p)
		}
	}
	return terms("owner", xslices.Map(all, func(p *progress) string { return r.owner(p.UUID, p.Topic) })...), err
}

// searchLetters returns the first letters that meet all of some conditions, and counts them all.
func (r *replica) searchLetters(ctx context.Context, limit int, conditions ...object) ([]storedLetter, int64, error) {
	var reply struct {
		Hits struct {
			Total struct{ Value int64 }
			Hits  []storedLetter
		}
	}
	err := r.call(ctx, http.MethodPost, pathOf(r.stateIndex)+"/_search?allow_partial_search_results=false", object{
		"query": object{"bool": object{"filter": conditions}}, "sort": "id", "size": limit,
		"track_total_hits": limit == 0, "seq_no_primary_term": true,
	}, &reply)
	return reply.Hits.Hits, reply.Hits.Total.Value, err
}

func (r *replica) list(ctx context.Context, after int64, limit int) ([]storedLetter, int64, error) {
	stored, err := r.load(ctx)
	if err != nil {
		return nil, 0, err
	}
	ours, err := r.ours(ctx, &stored.Source)
	if ours == nil || err != nil {
		return nil, 0, err
	}
	return r.searchLetters(ctx, limit, ours, idAbove(after))
}

func (r *replica) Letters(ctx context.Context, after int64, limit int) ([]dest.Letter, error) {
	found, _, err := r.list(ctx, after, limit)
	return xslices.Map(found, func(l storedLetter) dest.Letter { return l.Source.plain() }), err
}

func (r *replica) Parked(ctx context.Context) (int64, error) {
	_, count, err := r.list(ctx, 0, 0)
	return count, err
}

// findLetters returns those of some letters that are still stored, and have not been superseded since they were read.
func (r *replica) findLetters(ctx context.Context, s *state, letters []dest.Letter) ([]storedLetter, error) {
	if len(letters) == 0 {
		return nil, nil
	}
	ours, err := r.ours(ctx, s)
	if ours == nil || err != nil {
		return nil, err
	}
	ids := xslices.Map(letters, func(l dest.Letter) int64 { return l.ID })
	found, _, err := r.searchLetters(ctx, len(ids), ours, terms("id", ids...))
	return slices.DeleteFunc(found, func(l storedLetter) bool {
		return letters[slices.Index(ids, l.Source.ID)].Superseded != l.Source.Superseded
	}), err
}

func (r *replica) Discard(ctx context.Context, letters []dest.Letter) error {
	for page := range slices.Chunk(letters, lettersPage) {
		stored, err := r.load(ctx)
		if err != nil {
			return err
		}
		found, err := r.findLetters(ctx, &stored.Source, page)
		if err != nil {
			return err
		}
		if err := r.deleteLetters(ctx, found); err != nil {
			return err
		}
	}
	return nil
}

func (r *replica) deleteLetters(ctx context.Context, letters []storedLetter) error {
	return r.changeLetters(ctx, "delete", letters)
}

func (r *replica) deleteLettersOf(ctx context.Context, p *progress) error {
	for {
		page, _, err := r.searchLetters(ctx, lettersPage, terms("owner", r.owner(p.UUID, p.Topic)))
		if len(page) == 0 {
			return err
		}
		if err := r.deleteLetters(ctx, page); err != nil {
			return err
		}
	}
}

// changeLetters writes or deletes letters, and makes that visible to searches. It passes over one that has changed since it was read.
func (r *replica) changeLetters(ctx context.Context, action string, letters []storedLetter) error {
	for page := range slices.Chunk(letters, lettersPage) {
		var body bytes.Buffer
		encoder := json.NewEncoder(&body)
		for _, l := range page {
			target := object{"_id": l.Source.documentID()}
			if l.Term > 0 {
				target["if_seq_no"], target["if_primary_term"] = l.SeqNo, l.Term
			}
			_ = encoder.Encode(object{action: target}) // These hold only numbers and text.
			if action != "delete" {
				_ = encoder.Encode(l.Source)
			}
		}
		failures := make([]*refusal, len(page))
		if err := r.bulk(ctx, r.stateIndex, "refresh=true", lines(body.Bytes()), failures); err != nil {
			return err
		}
		for _, failure := range failures {
			if failure != nil && failure.Type != conflict {
				return r.explain(failure)
			}
		}
	}
	return nil
}

// park checks the offsets once more as it takes the IDs, so that an instance which has been overtaken parks nothing.
func (w *write) park(ctx context.Context) error {
	if len(w.Park) == 0 {
		return nil
	}
	s, err := w.update(ctx, func(s *state) error {
		s.LastLetter += int64(len(w.Park))
		for _, l := range w.Park {
			if _, err := s.progressOf(l.Topic, w.into[l.Topic]); err != nil {
				return err
			}
		}
		return w.follows(s)
	})
	if err != nil {
		return err
	}
	letters := make([]storedLetter, len(w.Park))
	for i, l := range w.Park {
		l.ID = s.LastLetter - int64(len(w.Park)-1-i)
		l.At = time.Now().UTC()
		letters[i].Source = letterOf(w.owner(w.into[l.Topic].uuid, l.Topic), l)
	}
	return w.changeLetters(ctx, "index", letters)
}

// supersede erases the letters of the keys that the batch has later records of.
func (w *write) supersede(ctx context.Context, s *state) error {
	if w.Supersede == nil || s.LastLetter == 0 {
		return nil
	}
	var owners []string
	for topic, in := range w.into {
		owners = append(owners, w.owner(in.uuid, topic))
	}
	ours := terms("owner", owners...)
	if _, live, err := w.searchLetters(ctx, 0, ours, object{"exists": object{"field": "rowKey"}}); live == 0 {
		return err
	}
	const maxTerms = 50_000 // The server takes 65,536 in a query.
	for rowKeys := range slices.Chunk(w.Supersede(), maxTerms) {
		for after := int64(0); ; {
			page, _, err := w.searchLetters(ctx, lettersPage, ours, terms("rowKey", rowKeys...), idAbove(after))
			if err != nil {
				return err
			}
			if len(page) == 0 {
				break
			}
			after = page[len(page)-1].Source.ID
			page = slices.DeleteFunc(page, w.precedes)
			for i, l := range page {
				page[i].Source = letterOf(l.Source.Owner, l.Source.plain().Erased())
			}
			if err := w.changeLetters(ctx, "index", page); err != nil {
				return err
			}
		}
	}
	return nil
}

// precedes reports whether the batch ends before a letter's record, as that of an instance which was frozen may.
func (w *write) precedes(l storedLetter) bool {
	return slices.ContainsFunc(w.Moves, func(m dest.Move) bool {
		return m.Topic == l.Source.Topic && m.Partition == l.Source.Partition && m.Next <= l.Source.Offset
	})
}
