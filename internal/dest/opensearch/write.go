package opensearch

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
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
)

var (
	errOutdated = errors.New("the records have to be sent again")
	errBusy     = health.Waitf("other instances keep changing the sink's state in the search server")
)

// write is one call of Write.
type write struct {
	*replica
	dest.Batch
	as   string            // the writer that it goes by
	into map[string]*index // by topic
	// outranked has, by topic, a generation that the versions of some stored documents have reached.
	outranked map[string]int64
	sentUnder map[string]*progress // by topic, of those that have records
}

func (r *replica) Write(ctx context.Context, b dest.Batch) (err error) {
	w := &write{replica: r, Batch: b, into: map[string]*index{}, outranked: map[string]int64{}}
	for _, topic := range w.topics() {
		if !r.cfg.Reads(topic) {
			return health.Parkf("the sink no longer reads topic %s", topic)
		}
		if w.into[topic], err = r.ensure(ctx, topic); err != nil {
			return err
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
	w.as = w.writer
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
		p, err := s.progressOf(m.Topic, w.into[m.Topic])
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
	w.sentUnder = map[string]*progress{}
	for topic, in := range w.into {
		p, err := s.progressOf(topic, in)
		if err != nil {
			return err
		}
		// A repair takes a new generation at once, which has a running instance send what it has not committed again.
		if reached, isOutranked := w.outranked[topic]; isOutranked || w.Repair {
			p.Generation = max(p.Generation, reached) + 1
		}
		if p.Generation > maxGeneration {
			return health.Stopf("index %s has a document whose version cannot be raised", health.Plain(in.name)).
				WithFix("run `auditrelay sinks rebuild %s`", health.Plain(w.cfg.Name))
		}
		w.sentUnder[topic] = p
	}
	for _, m := range w.Moves {
		w.sentUnder[m.Topic].addWriter(m.Partition, w.as)
	}
	for _, l := range w.Unpark {
		w.sentUnder[l.Topic].addWriter(l.Partition, w.as)
	}
	return nil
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
			p := s.Indexes[progressKey(w.into[m.Topic].uuid, m.Topic)]
			if sent, ok := w.sentUnder[m.Topic]; ok && sent.Generation != p.Generation {
				return errOutdated // Whoever has raised it may have replaced our records with earlier ones.
			}
			if other := p.Writers[m.Partition]; other != "" && other != w.as {
				p.Fence = newFence()
				fenced[m.Topic] = p
			}
			p.Writers[m.Partition] = w.as
			p.Offsets[m.Partition] = offset{m.Next, m.State}
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, p := range fenced {
		if err := w.setAlias(ctx, p); err != nil {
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
func (r *replica) setAlias(ctx context.Context, p *progress) error {
	prefix := r.aliasPrefix(p.Topic)
	return r.changeAliases(ctx,
		object{"remove": object{"index": p.Index, "alias": prefix + "*"}},
		object{"add": object{"index": p.Index, "alias": prefix + p.Fence, "is_hidden": true}})
}

// recoverAlias follows a request that found no alias. Its index is gone, or its fence is new, or a later one has replaced it.
func (w *write) recoverAlias(ctx context.Context, topic string) error {
	now, err := w.find(ctx, topic)
	if err != nil {
		return err
	}
	if now == nil || now.uuid != w.into[topic].uuid {
		return dest.ErrMoved
	}
	stored, err := w.load(ctx)
	if err != nil {
		return err
	}
	if p := stored.Source.Indexes[progressKey(now.uuid, topic)]; p != nil {
		err = w.setAlias(ctx, p)
	}
	return cmp.Or(err, errOutdated)
}

// doubt notes that a request may yet be carried out. The next write then counts as another writer's.
func (r *replica) doubt() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.writer = rand.Text()
}
