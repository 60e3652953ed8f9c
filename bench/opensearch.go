package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

// adIndex is what every loader fills, each in its turn.
const adIndex = "ads"

// searchServer is the run's OpenSearch.
type searchServer struct {
	url  string
	warm bool // it has indexed the ads before
}

// openSearch starts the server at its first use. It then stays, so that its JVM warms up only once.
func (l *lab) openSearch(ctx context.Context) (*searchServer, error) {
	if l.search == nil {
		url, err := l.startServer(ctx, "opensearch")
		if err != nil {
			return nil, err
		}
		l.search = &searchServer{url: url}
	}
	return l.search, nil
}

// sink returns the keys of a sink that fills the index.
func (s *searchServer) sink() string {
	return fmt.Sprintf(`url: "opensearch://%s?tls=false", index: %s`, strings.TrimPrefix(s.url, "http://"), adIndex)
}

// call sends a request to a path under the index. The body and the reply are JSON, and may be nil.
func (s *searchServer) call(ctx context.Context, method, path string, body, reply any) (err error) {
	var text []byte
	if body != nil {
		if text, err = json.Marshal(body); err != nil {
			return err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, s.url+"/"+adIndex+path, bytes.NewReader(text))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	text, err = io.ReadAll(response.Body)
	switch {
	case err != nil:
		return err
	case response.StatusCode != http.StatusOK:
		return fmt.Errorf("%s %s: %s: %.300s", method, request.URL.Path, response.Status, text)
	case reply == nil:
		return nil
	default:
		return json.Unmarshal(text, reply)
	}
}

// deleteIndex goes by a pattern, since the sink's index has the name only as an alias.
func (s *searchServer) deleteIndex(ctx context.Context) error {
	return s.call(ctx, http.MethodDelete, "*", nil, nil)
}

// count returns how many documents a search can find.
func (s *searchServer) count(ctx context.Context) (int, error) {
	var reply struct{ Count int }
	err := s.call(ctx, http.MethodGet, "/_count", nil, &reply)
	return reply.Count, err
}

// get returns some documents as they are now, without waiting for a refresh. A missing one is empty.
func (s *searchServer) get(ctx context.Context, ids []string) ([][]byte, error) {
	var reply struct {
		Docs []struct {
			Source json.RawMessage `json:"_source"`
		}
	}
	if err := s.call(ctx, http.MethodPost, "/_mget", map[string]any{"ids": ids}, &reply); err != nil {
		return nil, err
	}
	documents := make([][]byte, len(ids))
	for i, d := range reply.Docs {
		documents[i] = d.Source
	}
	return documents, nil
}

// check fails unless the index has as many documents as there are ads, and a sample of them says what the database does.
func (s *searchServer) check(ctx context.Context, db *database) error {
	if err := s.call(ctx, http.MethodPost, "/_refresh", nil, nil); err != nil {
		return err
	}
	n, err := s.count(ctx)
	if err != nil {
		return err
	}
	if n != db.ads {
		return fmt.Errorf("the index has %d of %d ads", n, db.ads)
	}
	ids := db.sampleIDs()
	sample, err := s.get(ctx, ids)
	if err != nil {
		return err
	}
	return db.checkAds(ctx, ids, sample)
}

// settle returns when the server has finished merging the segments of a load.
func (s *searchServer) settle(ctx context.Context) error {
	return await(ctx, "the index has no merge left", 200*time.Millisecond, func() (bool, error) {
		var reply struct {
			All struct {
				Total struct{ Merges struct{ Current int } }
			} `json:"_all"`
		}
		err := s.call(ctx, http.MethodGet, "/_stats/merge", nil, &reply)
		return reply.All.Total.Merges.Current == 0, err
	})
}
