package opensearch

import (
	"context"
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/jsontext"
	"github.com/auditrelay/auditrelay/internal/retry"
)

const (
	// A shard works through a request on one thread, so a batch is sent as several at once.
	requestBytes   = 900 << 10
	requestsAtOnce = 4
	// batchBytes is the documents that fill those requests. The server has nothing to do while a batch's offsets are stored.
	batchBytes = 3300 << 10
	// busyTries is how often items that the server is too busy for are sent, before the sink shows that it waits.
	busyTries  = 5
	maxIDBytes = 512
)

// send writes the last record of each key. If it returns nil or Refusals, all the others are durable.
func (w *write) send(ctx context.Context) error {
	refusals := dest.Refusals{}
	for topic, places := range w.latest(refusals) {
		if err := w.mapFields(ctx, w.into[topic], places); err != nil {
			return w.orRecover(ctx, topic, err)
		}
		if err := w.sendTopic(ctx, topic, places, refusals); err != nil {
			return w.orRecover(ctx, topic, err)
		}
	}
	switch {
	case len(w.outranked) > 0:
		return errOutdated
	case len(refusals) > 0:
		return refusals
	default:
		return nil
	}
}

func (w *write) orRecover(ctx context.Context, topic string, err error) error {
	if isRefusal(err, noSuchIndex, badIndexName) {
		return w.recoverAlias(ctx, topic)
	}
	return err
}

// latest returns, by topic, where each key's last record is in the batch. It refuses those that would fail a whole request.
func (w *write) latest(refusals dest.Refusals) map[string][]int {
	byTopic := map[string][]int{}
	seen := make(map[[2]string]bool, len(w.Records))
	for i, r := range slices.Backward(w.Records) {
		key := [2]string{r.Topic, r.ID}
		storable := r.ID != "" && len(r.ID) <= maxIDBytes
		switch {
		case seen[key], !storable && r.Value == nil:
		case !storable:
			refusals[i] = health.Parkf("its key has %d bytes as text, and a document's id has 1 to %d", len(r.ID), maxIDBytes)
		case r.Value != nil && r.Value[0] != '{':
			refusals[i] = health.Parkf("its value is not an object, which a document must be")
		default:
			byTopic[r.Topic] = append(byTopic[r.Topic], i)
		}
		seen[key] = true
	}
	for _, places := range byTopic {
		slices.Reverse(places)
	}
	return byTopic
}

// sendTopic sends some records of one topic. Each may fail by itself, in a reply that says 200.
func (w *write) sendTopic(ctx context.Context, topic string, places []int, refusals dest.Refusals) error {
	var backoff retry.Backoff
	for try := 1; ; try++ {
		failures, err := w.sendAll(ctx, w.sentUnder[topic], places)
		if err != nil {
			return err
		}
		var again []int
		for i, failure := range failures {
			switch {
			case failure == nil:
			case failure.Type == conflict:
				w.outranked[topic] = max(w.outranked[topic], storedVersion(failure)>>generationShift)
			case failure.isAboutRecord():
				refusals[places[i]] = health.Parkf("%w", failure)
			case failure.status == http.StatusTooManyRequests && try < busyTries:
				again = append(again, places[i])
			default:
				return w.explain(failure)
			}
		}
		if again == nil {
			return nil
		}
		places = again
		if err := retry.Sleep(ctx, backoff.Next()); err != nil {
			return err
		}
	}
}

// isAboutRecord reports whether an item has failed for what it holds, and not for the state of the index.
func (r *refusal) isAboutRecord() bool {
	noPipeline := strings.HasPrefix(r.Reason, "pipeline with id") // It has no type of its own.
	return r.status == http.StatusBadRequest && r.Type != indexClosed && r.Type != badIndexName && !noPipeline
}

var currentVersion = regexp.MustCompile(`version conflict, current version \[(\d+)\][^\[]*\[\d+\]$`)

// storedVersion returns 0 if the server words a conflict in another way. The generation then rises one at a time.
func storedVersion(r *refusal) int64 {
	match := currentVersion.FindStringSubmatch(r.Reason)
	if match == nil {
		return 0
	}
	version, _ := strconv.ParseInt(match[1], 10, 64) // They are the digits of a long.
	return version
}

// sendAll returns why each of some records has failed, or nil where it has not.
func (w *write) sendAll(ctx context.Context, under *progress, places []int) ([]*refusal, error) {
	alias := w.aliasPrefix(under.Topic) + under.Fence
	failures := make([]*refusal, len(places))
	var requests errgroup.Group
	requests.SetLimit(requestsAtOnce)
	for from := 0; from < len(places); {
		body, n := w.encode(places[from:], under.Generation)
		part := failures[from : from+n]
		from += n
		requests.Go(func() error {
			err := w.bulk(ctx, alias, "require_alias=true", body, part)
			if err != nil {
				w.doubt()
			}
			return err
		})
	}
	return failures, requests.Wait()
}

// encode returns one request for the first n of some records.
func (w *write) encode(places []int, generation int64) (body lines, n int) {
	const actionBytes = 80
	size := 0
	for ; n < len(places) && size < requestBytes; n++ {
		r := &w.Records[places[n]]
		size += actionBytes + len(r.ID) + len(r.Value)
	}
	body = make(lines, 0, size)
	for _, i := range places[:n] {
		r := &w.Records[i]
		action := `{"index":{"_id":`
		if r.Value == nil {
			action = `{"delete":{"_id":`
		}
		body = jsontext.AppendString(append(body, action...), r.ID)
		body = strconv.AppendInt(append(body, `,"version":`...), generation<<generationShift+r.Offset, 10)
		body = append(body, `,"version_type":"external_gte"}}`+"\n"...)
		if r.Value != nil {
			body = append(append(body, r.Value...), '\n')
		}
	}
	return body, n
}

// bulk sends a request, and notes why each of its items has failed.
func (c *client) bulk(ctx context.Context, index, option string, body lines, failures []*refusal) error {
	var reply struct {
		Errors *bool
		Items  json.RawMessage
	}
	err := c.call(ctx, http.MethodPost, pathOf(index)+"/_bulk?"+option+"&filter_path=errors,items.*.status,items.*.error", body, &reply)
	if err != nil || reply.Errors != nil && !*reply.Errors {
		return err
	}
	var items []map[string]struct {
		Status int
		Error  *refusal
	}
	if json.Unmarshal(reply.Items, &items) != nil || len(items) != len(failures) {
		return health.Waitf("the search server at %s has not said what became of each document", health.Plain(c.host))
	}
	for i, item := range items {
		for _, outcome := range item {
			if outcome.Error != nil {
				outcome.Error.status = outcome.Status
				failures[i] = outcome.Error
			}
		}
	}
	return nil
}
