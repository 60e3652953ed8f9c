package opensearch

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"net/http"
	"slices"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
)

const (
	// generationShift leaves a partition a trillion offsets before its versions reach those of the next generation.
	generationShift = 40
	maxGeneration   = 1<<(63-generationShift) - 2
	// maxAttempts bounds how often rivals can have one write start again.
	maxAttempts = 10
	// severalWriters is the writer of a partition that more than one may have sent requests for.
	severalWriters = "*"
)

var (
	errOutdated = errors.New("the records have to be sent again")
	errBusy     = health.Waitf("other instances keep changing the sink's state in the search server")
)

// write is one call of Write.
type write struct {
	*replica
	dest.Batch
	writer  string
	indexes map[string]*index // by topic
	// outranked has, by topic, a generation that the versions of some stored documents have reached.
	outranked map[string]int64
	sentUnder map[string]progress // by topic, of those that have records
}

func (r *replica) Write(ctx context.Context, b dest.Batch) (err error) {
	w := &write{replica: r, Batch: b, indexes: map[string]*index{}, outranked: map[string]int64{}}
	for _, topic := range w.topics() {
		if w.indexes[topic], err = r.ensure(ctx, topic); err != nil {
			return err
		}
		if b.Repair { // A repair replaces even the document of the same offset, which someone may have edited.
			w.outranked[topic] = 0
		}
	}
	for range maxAttempts {
		if err := w.attempt(ctx); !errors.Is(err, errOutdated) {
			return err
		}
	}
	return errBusy
}

func (w *write) topics() []string {
	topics := map[string]bool{}
	for _, m := range w.Moves {
		topics[m.Topic] = true
	}
	for _, r := range w.Records {
		topics[r.Topic] = true
	}
	for _, l := range w.Park {
		topics[l.Topic] = true
	}
	return slices.Sorted(maps.Keys(topics))
}

func (w *write) attempt(ctx context.Context) error {
	w.mu.Lock()
	w.writer = w.replica.writer
	w.mu.Unlock()
	s, err := w.update(ctx, w.begin)
	if err != nil {
		return err
	}
	clear(w.outranked)
	// The letters are read after the state. So whoever supersedes one after this has the same generation, or a later one.
	retried, err := w.findLetters(ctx, s, w.Unpark)
	if err != nil {
		return err
	}
	if len(retried) < len(w.Unpark) {
		return dest.ErrMoved
	}
	if err := w.supersede(ctx, s); err != nil {
		return err
	}
	if err := w.send(ctx); err != nil {
		return err
	}
	if err := w.park(ctx); err != nil {
		return err
	}
	if err := w.deleteLetters(ctx, retried); err != nil {
		return err
	}
	if w.Repair || len(w.Moves) == 0 {
		return nil
	}
	return w.commit(ctx)
}

// follows returns ErrMoved unless the batch was made for the stored offsets.
func (w *write) follows(s *state) error {
	for _, m := range w.Moves {
		p, err := s.progressOf(m.Topic, w.indexes[m.Topic])
		if err != nil {
			return err
		}
		at, stored := p.Offsets[m.Partition]
		if stored == (m.From == dest.Nowhere) || m.From >= 0 && m.From != at.Next {
			return dest.ErrMoved
		}
	}
	return nil
}

// begin checks the offsets, and says in the state that requests are on their way. While one instance follows
// its own last write, the state says so already.
func (w *write) begin(s *state) error {
	if err := w.follows(s); err != nil || len(w.Records) == 0 {
		return err
	}
	w.sentUnder = map[string]progress{}
	for topic, in := range w.indexes {
		p, err := s.progressOf(topic, in)
		if err != nil {
			return err
		}
		if reached, ok := w.outranked[topic]; ok {
			p.Generation = max(p.Generation, reached) + 1
		}
		if p.Generation > maxGeneration {
			return health.Stopf("index %s has a document whose version cannot be raised", health.Plain(in.name)).
				WithFix("run `auditrelay sinks rebuild %s`", health.Plain(w.cfg.Name))
		}
		w.sentUnder[topic] = *p
	}
	for _, m := range w.Moves {
		w.join(w.sentUnder[m.Topic], m.Partition)
	}
	for _, l := range w.Unpark {
		w.join(w.sentUnder[l.Topic], l.Partition)
	}
	return nil
}

func (w *write) join(p progress, partition int32) {
	if other := p.Writers[partition]; other == "" {
		p.Writers[partition] = w.writer
	} else if other != w.writer {
		p.Writers[partition] = severalWriters
	}
}

// commit stores the offsets. If anyone else may have sent a request for the old ones, it then shuts that request out.
func (w *write) commit(ctx context.Context) error {
	var fenced map[string]*progress
	_, err := w.update(ctx, func(s *state) error {
		if err := w.follows(s); err != nil {
			return err
		}
		fenced = map[string]*progress{}
		for _, m := range w.Moves {
			p := s.Indexes[progressKey(w.indexes[m.Topic].uuid, m.Topic)]
			if sent, ok := w.sentUnder[m.Topic]; ok && sent.Generation != p.Generation {
				return errOutdated // Whoever has raised it may have replaced our records with earlier ones.
			}
			if other := p.Writers[m.Partition]; other != "" && other != w.writer {
				p.Fence = newFence()
				fenced[m.Topic] = p
			}
			p.Writers[m.Partition] = w.writer
			p.Offsets[m.Partition] = offset{m.Next, m.State}
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, p := range fenced {
		if err := w.setAlias(ctx, *p); err != nil {
			return err
		}
	}
	return nil
}

// aliasPrefix begins the names of the aliases that this sink writes a topic through. The capital keeps the
// server from making an index of that name once the alias is gone, which it does for a delete despite require_alias.
func (r *replica) aliasPrefix(topic string) string {
	return fmt.Sprintf("%s%s%08x-", r.Place(topic), aliasMark, crc32.ChecksumIEEE([]byte(r.stateIndex+"/"+r.cfg.Name+"/"+topic)))
}

const aliasMark = "-Writer-"

// setAlias makes the alias of a fence the only one.
func (r *replica) setAlias(ctx context.Context, p progress) error {
	prefix := r.aliasPrefix(p.Topic)
	return r.call(ctx, http.MethodPost, "/_aliases", object{"actions": []object{
		{"remove": object{"index": p.Index, "alias": prefix + "*"}},
		{"add": object{"index": p.Index, "alias": prefix + p.Fence, "is_hidden": true}},
	}}, nil)
}

// recoverAlias follows a request that found no alias. Its index is gone, or its fence is new, or a later one has replaced it.
func (w *write) recoverAlias(ctx context.Context, topic string) error {
	now, err := w.find(ctx, topic)
	if err != nil {
		return err
	}
	if now == nil || now.uuid != w.indexes[topic].uuid {
		return dest.ErrMoved
	}
	stored, err := w.load(ctx)
	if err != nil {
		return err
	}
	if p := stored.Source.Indexes[progressKey(now.uuid, topic)]; p != nil {
		err = w.setAlias(ctx, *p)
	}
	return cmp.Or(err, errOutdated)
}

// doubt notes that a request may yet be carried out. The next write then counts as another writer's.
func (r *replica) doubt() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.writer = rand.Text()
}
