package opensearch

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
)

const stateVersion = 1

// state is the one document that holds a sink's offsets. It is replaced only if nobody has changed it since it was read.
type state struct {
	Version    int                  `json:"version"`
	LastLetter int64                `json:"lastLetter"` // the highest ID that a dead letter has got
	Indexes    map[string]*progress `json:"indexes"`    // by progressKey
}

// progress is how far one topic has come in one index.
type progress struct {
	Topic string `json:"topic"`
	Index string `json:"index"`
	UUID  string `json:"uuid"` // as description.identity gives it
	// Generation stands above the offset in each version. Raising it lets records replace whatever was written before.
	Generation int64 `json:"generation"`
	// Fence ends the name of the alias that requests go through.
	Fence   string           `json:"fence"`
	Offsets map[int32]offset `json:"offsets"`
	// Writers says who may have sent requests for each partition since its fence was last replaced.
	Writers map[int32]string `json:"writers"`
}

type offset struct {
	Next  int64  `json:"next"`
	State string `json:"state"`
}

func progressKey(uuid, topic string) string { return uuid + "/" + topic }

// progressOf returns a topic's progress in an index, and adds it if there is none.
func (s *state) progressOf(topic string, in *index) (*progress, error) {
	key := progressKey(in.uuid, topic)
	if p := s.Indexes[key]; p != nil {
		return p, nil
	}
	for _, other := range s.Indexes {
		if other.UUID == in.uuid && strings.EqualFold(other.Topic, topic) {
			return nil, health.Stopf("topic %s and topic %s would fill the same index", topic, other.Topic).
				WithFix("make a sink for each, with an index of its own")
		}
	}
	s.Indexes[key] = &progress{
		Topic: topic, Index: in.name, UUID: in.uuid, Fence: newFence(), Offsets: map[int32]offset{}, Writers: map[int32]string{},
	}
	return s.Indexes[key], nil
}

// addWriter notes that someone is about to send requests for a partition.
func (p *progress) addWriter(partition int32, writer string) {
	if other := p.Writers[partition]; other != "" && other != writer {
		writer = "*" // It stands for several.
	}
	p.Writers[partition] = writer
}

func newFence() string { return rand.Text()[:10] }

// revision is where a document stands in its shard's history.
type revision struct {
	SeqNo int64 `json:"_seq_no"`
	Term  int64 `json:"_primary_term"` // 0 if there is no such document
}

// storedState is the state as it was read.
type storedState struct {
	revision
	Source  state `json:"_source"`
	noIndex bool  // there is no index to keep it in
}

// load reads the state as it is now, which a search would not.
func (r *replica) load(ctx context.Context) (*storedState, error) {
	var reply struct {
		Docs [1]struct {
			revision
			Source json.RawMessage `json:"_source"`
			Error  *refusal
		}
	}
	err := r.call(ctx, http.MethodPost, pathOf(r.stateIndex)+"/_mget", object{"ids": []string{r.cfg.Name}}, &reply)
	if err != nil {
		return nil, err
	}
	doc := reply.Docs[0]
	stored := &storedState{revision: doc.revision, Source: state{Version: stateVersion, Indexes: map[string]*progress{}}}
	switch {
	case doc.Error != nil && doc.Error.Type == noSuchIndex:
		stored.noIndex = true
	case doc.Error != nil:
		return nil, r.explainUnread(doc.Error)
	case doc.Source != nil:
		stored.Source.Version = 0
		if err := json.Unmarshal(doc.Source, &stored.Source); err != nil || stored.Source.Version != stateVersion {
			return nil, health.Stopf("the sink's offsets in index %s were written by a newer auditrelay, or by hand",
				health.Plain(r.stateIndex)).
				WithFix("upgrade auditrelay; or delete the document with the sink's name, and the sink reads its topics from the start")
		}
	}
	return stored, nil
}

// update applies a change to the state, and stores the result if it differs. It starts again if someone else was quicker.
func (r *replica) update(ctx context.Context, change func(*state) error) (*state, error) {
	for {
		stored, err := r.load(ctx)
		if err != nil {
			return nil, err
		}
		s := &stored.Source
		before, _ := json.Marshal(s) // This cannot fail, since it holds only numbers and text.
		if err := change(s); err != nil {
			return nil, err
		}
		after, _ := json.Marshal(s)
		if bytes.Equal(before, after) {
			return s, nil
		}
		if stored.noIndex {
			if err := r.SetUp(ctx); err != nil {
				return nil, err
			}
		}
		condition := "op_type=create"
		if stored.Term > 0 {
			condition = fmt.Sprintf("if_seq_no=%d&if_primary_term=%d", stored.SeqNo, stored.Term)
		}
		err = r.call(ctx, http.MethodPut, pathOf(r.stateIndex)+"/_doc"+pathOf(r.cfg.Name)+"?"+condition, json.RawMessage(after), nil)
		if !isRefusal(err, conflict) {
			return s, err
		}
	}
}

func (r *replica) IsSetUp(ctx context.Context) (bool, error) {
	d, err := r.describe(ctx, r.stateIndex, onlyUUID)
	return d != nil, err
}

// SetUp makes the index that all sinks of the config keep their state and letters in.
func (r *replica) SetUp(ctx context.Context) error {
	if done, err := r.IsSetUp(ctx); done || err != nil {
		return err
	}
	keyword := object{"type": "keyword"}
	err := r.call(ctx, http.MethodPut, pathOf(r.stateIndex), description{
		Settings: object{
			"number_of_shards": 1, "auto_expand_replicas": "0-1", "translog.durability": "request", "default_pipeline": "_none",
		},
		Mappings: object{"dynamic": false, "properties": object{"owner": keyword, "rowKey": keyword, "id": object{"type": "long"}}},
	}, nil)
	if isRefusal(err, indexExists) {
		return nil
	}
	return err
}

// current returns the progress of each topic in the index that it goes to now.
func (r *replica) current(ctx context.Context, s *state) (all []*progress, _ error) {
	seen := map[string]bool{}
	for _, p := range s.Indexes {
		if seen[p.Topic] || !r.cfg.Reads(p.Topic) {
			continue
		}
		seen[p.Topic] = true
		now, err := r.find(ctx, p.Topic)
		if err != nil {
			return nil, err
		}
		if now != nil && s.Indexes[progressKey(now.uuid, p.Topic)] != nil {
			all = append(all, s.Indexes[progressKey(now.uuid, p.Topic)])
		}
	}
	return all, nil
}

func (r *replica) Offsets(ctx context.Context) (offsets []dest.Offset, _ error) {
	stored, err := r.load(ctx)
	if err != nil {
		return nil, err
	}
	all, err := r.current(ctx, &stored.Source)
	for _, p := range all {
		for partition, at := range p.Offsets {
			offsets = append(offsets, dest.Offset{Topic: p.Topic, Partition: partition, Next: at.Next, State: at.State})
		}
	}
	return offsets, err
}

// forgetOthers removes a topic's offsets and letters for the indexes that it no longer goes to, since
// nothing would erase those letters. It keeps those of an index that a rebuild is filling.
func (r *replica) forgetOthers(ctx context.Context, topic string) error {
	stored, err := r.load(ctx)
	if err != nil {
		return err
	}
	for key, p := range stored.Source.Indexes {
		if p.Topic != topic {
			continue
		}
		d, err := r.describe(ctx, p.Index, everything)
		if err != nil {
			return err
		}
		if d != nil && d.identity() == p.UUID && (d.isCalled(r.Place(topic)) || d.isCalled(unfinishedAlias(d.name))) {
			continue
		}
		if err := r.deleteLettersOf(ctx, p); err != nil {
			return err
		}
		_, err = r.update(ctx, func(s *state) error {
			delete(s.Indexes, key)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
