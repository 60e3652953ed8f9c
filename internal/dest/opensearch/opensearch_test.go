package opensearch

import (
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/desttest"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// server is the shared server as one test sees it. All its indexes begin with its name, or that of a topic.
type server struct {
	*testing.T
	url, name string
}

func newServer(t *testing.T) server {
	s := server{t, testenv.OpenSearch(t), testenv.Name(t)}
	s.deleteAtEnd(s.name)
	return s
}

func (s server) deleteAtEnd(prefix string) {
	s.Cleanup(func() {
		for _, name := range s.indexes(prefix) {
			s.ask("DELETE", "/"+name, "")
		}
	})
}

// ask shares no code with the replica. It returns the status and the body.
func (s server) ask(method, path, body string) (int, string) {
	s.Helper()
	request, err := http.NewRequest(method, s.url+path, strings.NewReader(body))
	if err != nil {
		s.Fatal(err)
	}
	request.Header.Set("Content-Type", "application/json")
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		s.Fatal(err)
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if err != nil {
		s.Fatal(err)
	}
	return reply.StatusCode, string(text)
}

func (s server) do(method, path, body string) string {
	s.Helper()
	status, text := s.ask(method, path, body)
	if status >= 300 {
		s.Fatalf("%s %s: %d %s", method, path, status, text)
	}
	return text
}

func (s server) indexes(prefix string) []string {
	return strings.Fields(s.do("GET", "/_cat/indices/"+prefix+"*?h=index&s=index&expand_wildcards=all", ""))
}

// search returns the sources that a query finds, by id. An empty query finds all.
func (s server) search(index, query string) map[string]string {
	s.Helper()
	s.do("POST", "/"+index+"/_refresh?ignore_unavailable=true", "")
	var reply struct {
		Hits struct {
			Hits []struct {
				ID     string          `json:"_id"`
				Source json.RawMessage `json:"_source"`
			}
		}
	}
	text := s.do("POST", "/"+index+"/_search?ignore_unavailable=true", `{"size":10000,"query":`+cmp.Or(query, `{"match_all":{}}`)+`}`)
	if err := json.Unmarshal([]byte(text), &reply); err != nil {
		s.Fatal(err)
	}
	found := map[string]string{}
	for _, hit := range reply.Hits.Hits {
		found[hit.ID] = string(hit.Source)
	}
	return found
}

// connect reaches the server at an http:// address, which may be a proxy's.
func (s server) connect(address string, cfg config.Sink) (dest.JSONReplica, error) {
	cfg.URL = strings.Replace(address, "http", "opensearch", 1)
	return open(dest.ReplicaOptions{Service: &config.Config{Name: s.name}, Sink: cfg})
}

func TestConformance(t *testing.T) {
	t.Parallel()
	desttest.RunReplica(t, func(t *testing.T) desttest.Destination {
		s := newServer(t)
		prefixes := []string{s.name}
		return desttest.Destination{
			Open: func(sink string, topics []string) (dest.JSONReplica, error) {
				for _, topic := range topics {
					s.deleteAtEnd(topic)
				}
				prefixes = append(prefixes, topics...)
				return s.connect(s.url, config.Sink{Name: sink, Topics: topics})
			},
			Values: func(topic string) map[string]string { return s.search(topic, "") },
			Places: func() (all []string) {
				for _, prefix := range prefixes {
					all = append(all, s.indexes(prefix)...)
				}
				return slices.Compact(slices.Sorted(slices.Values(all)))
			},
			Refused: `{"n":"text"}`,
		}
	})
}
