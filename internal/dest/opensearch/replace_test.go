package opensearch

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/desttest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/retry"
)

func (l lab) replace(r dest.JSONReplica, fill func(dest.JSONReplica) error) error {
	return r.(dest.Replaceable).Replace(l.Context(), []string{l.topic}, fill)
}

func TestReadersKeepTheOldIndexUntilTheSwap(t *testing.T) {
	l := newLab(t)
	running := l.instance(l.url)
	l.write(running, dest.Nowhere, l.typed(5, "old", titleField, `{"title":"Red bike"}`))
	l.do("PUT", "/"+l.indexes(l.topic)[0]+"/_alias/"+l.name+"-own", `{"filter":{"ids":{"values":["new"]}}}`)
	l.do("PUT", "/"+l.topic+"-built-20200101-000000000", "") // A rebuild that was killed has left it.
	l.template(`{` + ownAnalyser + `,"mappings":{"properties":{"title":{"type":"text","analyzer":"own"}}}}`)
	fill := func(fresh dest.JSONReplica) error {
		l.write(fresh, dest.Nowhere, l.typed(0, "new", titleField, `{"title":"Red bike"}`), l.put(1, "other", 1))
		l.wantFound(`{"match":{"title":"bike"}}`, "old")
		l.wantNext(running, 6)
		return nil
	}
	failure := errors.New("interrupted")
	if err := l.replace(l.instance(l.url), func(fresh dest.JSONReplica) error { return cmp.Or(fill(fresh), failure) }); !errors.Is(err, failure) {
		t.Fatalf("got %v", err)
	}
	if got := l.indexes(l.topic); len(got) != 1 {
		t.Errorf("a failed rebuild has left %v", got)
	}

	l.must(l.replace(l.instance(l.url), fill))
	if err := running.Write(t.Context(), desttest.BatchOf(6, l.put(6, "late", 0))); !errors.Is(err, dest.ErrMoved) {
		t.Errorf("a write for the old index gave %v", err)
	}
	l.wantNext(running, 2)
	l.write(running, 2, l.put(2, "later", 0))
	l.wantFound("", "later", "new", "other")
	l.wantFound(`{"match":{"title":"bike"}}`)
	if got := l.search(l.name+"-own", ""); len(got) != 1 || len(l.indexes(l.topic)) != 1 {
		t.Errorf("the user's alias shows %v, and the indexes are %v", got, l.indexes(l.topic))
	}
}

func TestAnIndexThatChangesDocumentsIsNotCompared(t *testing.T) {
	l := newLab(t)
	l.do("PUT", "/"+l.topic, `{"mappings":{"_source":{"excludes":["n"]}}}`)
	if _, err := l.instance(l.url).(dest.Readable).Values(t.Context(), l.topic, []string{"1"}); !health.Halts(err) {
		t.Errorf("got %v", err)
	}
}

// A rebuild is interrupted, or another begins, while a busy server has yet to act on the swap.
func TestNoCleaningUpDeletesTheIndexOfASwap(t *testing.T) {
	for _, swapFirst := range []bool{true, false} {
		t.Run(fmt.Sprint("the swap lands first: ", swapFirst), func(t *testing.T) {
			l := newLab(t)
			l.write(l.instance(l.url), dest.Nowhere, l.put(0, "old", 0))
			forward := l.forwarder()
			var swap atomic.Pointer[string]
			proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body)
				r.Body = io.NopCloser(bytes.NewReader(body))
				if bytes.Contains(body, []byte(`"add"`)) && bytes.Contains(body, []byte("must_exist")) {
					swap.Store(new(string(body)))
					w.WriteHeader(http.StatusGatewayTimeout)
					return
				}
				if swapFirst && r.Method == http.MethodPost || r.Method == http.MethodDelete {
					if held := swap.Swap(nil); held != nil {
						l.ask("POST", "/_aliases", *held)
					}
				}
				forward.ServeHTTP(w, r)
			}))
			defer proxy.Close()
			err := l.replace(l.instance(proxy.URL), func(fresh dest.JSONReplica) error {
				return fresh.Write(t.Context(), desttest.BatchOf(dest.Nowhere, l.put(0, "new", 0)))
			})
			if err == nil {
				t.Error("the timeout was not reported")
			}
			l.wantFound("", map[bool]string{true: "new", false: "old"}[swapFirst])
		})
	}
}

func TestARebuildTakesCountsAndAliasesFromTheTemplate(t *testing.T) {
	l := newLab(t)
	l.do("PUT", "/"+l.topic+"-v1", `{"settings":{"number_of_shards":2,"number_of_replicas":0},"aliases":{"`+l.topic+`":{}}}`)
	r := l.instance(l.url)
	l.template(`{"settings":{"number_of_replicas":1},"aliases":{"` + l.topic + `":{},"` + l.name + `-all":{}}}`)
	l.must(l.replace(r, func(fresh dest.JSONReplica) error {
		l.write(fresh, dest.Nowhere, l.put(0, "7", 0))
		l.do("POST", "/"+l.topic+"*/_refresh", "")
		l.wantFound("")
		return nil
	}))
	counts := strings.Fields(l.do("GET", "/_cat/indices/"+l.name+"-all?h=pri,rep", ""))
	if !slices.Equal(counts, []string{"2", "1"}) {
		t.Errorf("its shards and replicas are %v", counts)
	}
	l.wantFound("", "7")
}

func TestAFaultOfTheIndexStopsTheSinkAndParksNothing(t *testing.T) {
	for name, body := range map[string]string{
		"a filter":           `{"aliases":{"TOPIC":{"filter":{"match_none":{}}}}}`,
		"a routing":          `{"aliases":{"TOPIC":{"routing":"1"}}}`,
		"a required routing": `{"aliases":{"TOPIC":{}},"mappings":{"_routing":{"required":true}}}`,
		"a missing pipeline": `{"aliases":{"TOPIC":{}},"settings":{"default_pipeline":"none"}}`,
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			l.do("PUT", "/"+l.topic+"-v1", strings.ReplaceAll(body, "TOPIC", l.topic))
			r, err := l.connect(l.url, config.Sink{Name: "s", Topics: []string{l.topic}})
			l.must(err)
			defer r.Close()
			if err := r.Write(t.Context(), desttest.BatchOf(dest.Nowhere, l.put(0, "7", 0))); !health.Halts(err) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestAnIndexThatIsFilledUnderTwoNamesIsNeitherSearchedNorReplaced(t *testing.T) {
	l := newLab(t)
	r := l.instance(l.url)
	l.do("PUT", "/"+l.indexes(l.topic)[0]+"/_alias/"+l.name+".shop", "")
	shop := lab{l.server, l.name + ".shop"}
	shop.write(shop.instance(l.url), dest.Nowhere, shop.put(0, "7", 0))
	for _, err := range []error{
		r.(dest.Readable).IDs(t.Context(), l.topic, func(string) error { return nil }),
		l.replace(r, func(dest.JSONReplica) error { return nil }),
	} {
		if !health.Halts(err) {
			t.Errorf("got %v", err)
		}
	}
	l.wantFound("", "7")
}

func TestLettersDoNotOutliveAChangeOfTheConfig(t *testing.T) {
	l := newLab(t)
	batch := desttest.BatchOf(dest.Nowhere, l.put(1, "7", 0))
	batch.Park = []dest.Letter{{Topic: l.topic, Value: []byte("private")}}
	l.must(l.instance(l.url).Write(t.Context(), batch))
	reconfigured := func(topic, index string) dest.JSONReplica {
		r, err := l.connect(l.url, config.Sink{Name: "s", Topics: []string{topic}, Replica: config.Replica{Index: index}})
		l.must(err)
		t.Cleanup(r.Close)
		l.must(r.Prepare(t.Context(), topic))
		return r
	}
	otherTopic := reconfigured("other", l.topic)
	letters, err := otherTopic.Letters(t.Context(), 0, 10)
	l.must(err)
	err = otherTopic.Write(t.Context(), dest.Batch{Records: []dest.Record{l.put(0, "7", 9)}, Unpark: letters})
	if len(letters) != 1 || health.KindOf(err) != health.Park {
		t.Errorf("a retry of %d letters of the former topic gave %v", len(letters), err)
	}
	reconfigured(l.topic, l.name+"-other")
	if stored := l.search(l.name+"-sinks", ""); len(stored) != 1 {
		t.Errorf("the former index has left %v", stored)
	}
}

func TestNoSearchFailsDuringTheFirstRebuild(t *testing.T) {
	l := newLab(t)
	r := l.instance(l.url)
	l.write(r, dest.Nowhere, l.put(0, "7", 0))
	ctx, stop := context.WithCancel(t.Context())
	var readers sync.WaitGroup
	defer readers.Wait()
	defer stop()
	l.must(l.replace(r, func(fresh dest.JSONReplica) error {
		for _, path := range []string{"/_doc/7", "/_search"} {
			readers.Go(func() {
				for retry.Sleep(ctx, 2*time.Millisecond) == nil {
					if status, text := l.ask("GET", "/"+l.topic+path, ""); status != http.StatusOK {
						t.Errorf("%s gave %d: %s", path, status, text)
						return
					}
				}
			})
		}
		return fresh.Write(t.Context(), desttest.BatchOf(dest.Nowhere, l.put(0, "7", 0)))
	}))
}

func TestATemplateForTheReadersNameAloneIsKept(t *testing.T) {
	l := newLab(t)
	l.do("PUT", "/_template/"+l.name, `{"index_patterns":["`+l.topic+`"],`+ownAnalyser+`,"mappings":{"properties":{"title":{"type":"text","analyzer":"own"}}}}`)
	t.Cleanup(func() { l.ask("DELETE", "/_template/"+l.name, "") })
	l.write(l.instance(l.url), dest.Nowhere, l.typed(0, "1", titleField, `{"title":"Red bike"}`))
	l.wantFound(`{"match":{"title":"bike"}}`)
	l.wantFound(`{"match":{"title":"red"}}`, "1")
}
