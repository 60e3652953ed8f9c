package opensearch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/desttest"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

// lab is a sink of one topic, whose index has the topic's name.
type lab struct {
	server
	topic string
}

func newLab(t *testing.T) lab {
	t.Parallel()
	s := newServer(t)
	return lab{s, s.name + ".ad"}
}

func (l lab) must(err error) {
	l.Helper()
	if err != nil {
		l.Fatal(err)
	}
}

// instance opens the sink at an address, and makes it ready.
func (l lab) instance(address string) dest.JSONReplica {
	l.Helper()
	r, err := l.connect(address, config.Sink{Name: "s", Topics: []string{l.topic}})
	l.must(err)
	l.Cleanup(r.Close)
	l.must(r.SetUp(l.Context()))
	l.must(r.Prepare(l.Context(), l.topic))
	return r
}

func (l lab) put(offset int64, id string, n int) dest.Record {
	return desttest.Put(l.topic, offset, id, n)
}

func (l lab) write(r dest.Replica, from int64, records ...dest.Record) {
	l.Helper()
	l.must(r.Write(l.Context(), desttest.BatchOf(from, records...)))
}

func (l lab) want(values map[string]string) {
	l.Helper()
	if got := l.search(l.topic, ""); !maps.Equal(got, values) {
		l.Fatalf("the index has %v, want %v", got, values)
	}
}

func (l lab) wantNext(r dest.Replica, want ...int64) {
	l.Helper()
	offsets, err := r.Offsets(l.Context())
	l.must(err)
	if got := xslices.Map(offsets, func(o dest.Offset) int64 { return o.Next }); !slices.Equal(got, want) {
		l.Fatalf("the offsets are %v, want %v", got, want)
	}
}

func (l lab) forwarder() http.Handler {
	target, err := url.Parse(l.url)
	l.must(err)
	return httputil.NewSingleHostReverseProxy(target)
}

// proxy hands each bulk request of records to a function, which answers it or else returns false.
func (l lab) proxy(intercept func(w http.ResponseWriter, path, body string) bool) string {
	forward := l.forwarder()
	p := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		if !strings.Contains(r.URL.RawQuery, "require_alias") || !intercept(w, r.URL.RequestURI(), string(body)) {
			forward.ServeHTTP(w, r)
		}
	}))
	l.Cleanup(p.Close)
	return p.URL
}

// The network holds a request until a later record has deleted its key, and the server has forgotten that version.
func TestALateRequestCannotBringADocumentBack(t *testing.T) {
	for _, next := range []string{"the same instance", "another instance", "the instance that wrote before it"} {
		t.Run(next, func(t *testing.T) {
			l := newLab(t)
			var hold atomic.Bool
			held := make(chan [2]string, 1)
			late := l.instance(l.proxy(func(w http.ResponseWriter, path, body string) bool {
				if !hold.Swap(false) {
					return false
				}
				held <- [2]string{path, body}
				w.WriteHeader(http.StatusGatewayTimeout)
				return true
			}))
			first, second := late, late
			if next != "the same instance" {
				second = l.instance(l.url)
			}
			if next == "the instance that wrote before it" {
				first = second
			}
			l.do("PUT", "/"+l.topic+"/_settings", `{"index.gc_deletes":"0s"}`)
			l.write(first, dest.Nowhere, l.put(0, "other", 0))

			hold.Store(true)
			err := late.Write(t.Context(), desttest.BatchOf(1, l.put(1, "7", 1), desttest.Tombstone(l.topic, 2, "other")))
			if err == nil || health.KindOf(err) != health.Wait {
				t.Fatalf("a timeout gave %v", err)
			}
			l.write(second, 1, l.put(1, "7", 1), desttest.Tombstone(l.topic, 2, "other"), desttest.Tombstone(l.topic, 3, "7"))
			l.write(second, 4, l.put(4, "other", 4), desttest.Tombstone(l.topic, 5, "probe"))
			testenv.Eventually(t, "the server forgets the deletes", func() error {
				if status, text := l.ask("PUT", "/"+l.topic+"/_doc/probe?version=1&version_type=external", "{}"); status != http.StatusCreated {
					return errors.New(text)
				}
				return nil
			})
			request := <-held
			l.ask("POST", request[0], request[1])
			_, onlyDelete, _ := strings.Cut(request[1], `{"n":1}`+"\n")
			l.ask("POST", request[0], onlyDelete)
			l.want(map[string]string{"other": `{"n":4}`, "probe": "{}"})
			if got := l.indexes(l.topic); len(got) != 1 {
				t.Errorf("the late request has made an index: %v", got)
			}
		})
	}
}

// Both instances have passed the check of the offsets, and the slower one has the shorter batch.
func TestAnOvertakenInstanceCannotWriteAnOlderValue(t *testing.T) {
	l := newLab(t)
	quick := l.instance(l.url)
	l.write(quick, dest.Nowhere, l.put(0, "7", 0))
	var overtaken atomic.Bool
	slow := l.instance(l.proxy(func(_ http.ResponseWriter, path, _ string) bool {
		if !overtaken.Swap(true) {
			if err := quick.Write(context.Background(), desttest.BatchOf(1, l.put(1, "7", 1), l.put(2, "7", 2))); err != nil {
				t.Error(err)
			}
			// This undoes the fence, so that only the version is left to stop the request.
			alias, _ := url.PathUnescape(strings.Split(path, "/")[1])
			l.ask("PUT", "/"+l.indexes(l.topic)[0]+"/_alias/"+alias, "")
		}
		return false
	}))
	if err := slow.Write(t.Context(), desttest.BatchOf(1, l.put(1, "7", 1))); !errors.Is(err, dest.ErrMoved) {
		t.Errorf("the slow instance got %v", err)
	}
	l.want(map[string]string{"7": `{"n":2}`})
}

// A repair that lands between a running instance's records and its offsets has that instance send them again.
func TestARepairCannotUndoARecordThatIsBeingWritten(t *testing.T) {
	l := newLab(t)
	repairer := l.instance(l.url)
	var armed atomic.Bool
	running := l.instance(l.proxy(func(w http.ResponseWriter, path, body string) bool {
		if !armed.Swap(false) {
			return false
		}
		_, reply := l.ask("POST", path, body)
		repair := desttest.BatchOf(1, l.put(0, "7", 0))
		repair.Repair = true
		if err := repairer.Write(context.Background(), repair); err != nil {
			t.Error(err)
		}
		fmt.Fprint(w, reply)
		return true
	}))
	l.write(running, dest.Nowhere, l.put(0, "7", 0))
	armed.Store(true)
	l.write(running, 1, l.put(1, "7", 1))
	l.want(map[string]string{"7": `{"n":1}`})
}

func TestARecordReplacesADocumentOfAnyVersion(t *testing.T) {
	l := newLab(t)
	l.do("PUT", "/"+l.topic+"/_doc/7?version_type=external&version=1798713827705000000", `{"n":-1}`)
	r := l.instance(l.url)
	l.write(r, dest.Nowhere, l.put(900, "7", 1), l.put(901, "8", 1))
	l.want(map[string]string{"7": `{"n":1}`, "8": `{"n":1}`})
	// The topic is made again, so its offsets start again.
	l.write(r, dest.Anywhere, l.put(0, "7", 2), desttest.Tombstone(l.topic, 1, "8"))
	l.want(map[string]string{"7": `{"n":2}`})
}

func TestItemsThatFailInASuccessfulReply(t *testing.T) {
	l := newLab(t)
	var busy atomic.Int64
	r := l.instance(l.proxy(func(w http.ResponseWriter, path, body string) bool {
		if !strings.Contains(body, `"_id":"busy"`) || busy.Add(-1) < 0 {
			return false
		}
		others, _, _ := strings.Cut(body, `{"index":{"_id":"busy"`)
		if others != "" {
			l.ask("POST", path, others)
		}
		fmt.Fprintf(w, `{"errors":true,"items":[%s{"index":{"status":429,"error":{"type":"rejected_execution_exception","reason":"full"}}}]}`,
			strings.Repeat(`{"index":{"status":201}},`, strings.Count(others, "\n")/2))
		return true
	}))
	l.write(r, dest.Nowhere, l.put(0, "a", 0))
	batch := desttest.BatchOf(1, l.put(1, "a", 1), l.put(2, "busy", 1))

	busy.Store(1000)
	if err := r.Write(t.Context(), batch); err == nil || health.KindOf(err) != health.Wait {
		t.Fatalf("a server that stays busy gave %v", err)
	}
	l.wantNext(r, 1)
	busy.Store(2)
	l.must(r.Write(t.Context(), batch))
	l.want(map[string]string{"a": `{"n":1}`, "busy": `{"n":1}`})

	records := []dest.Record{l.put(3, "text", 0), l.put(4, "a", 2), l.put(5, "", 0), l.put(6, strings.Repeat("é", 257), 0), l.put(7, "list", 0)}
	records[0].Value, records[4].Value = []byte(`{"n":"text"}`), []byte(`[1]`)
	refusals, _ := errors.AsType[dest.Refusals](r.Write(t.Context(), desttest.BatchOf(3, records...)))
	for i, want := range map[int]string{0: "[n]", 1: "<nil>", 2: "has 0 bytes", 3: "has 514 bytes", 4: "not an object"} {
		if got := fmt.Sprint(refusals[i]); !strings.Contains(got, want) {
			t.Errorf("record %d: got %s, want %s", i, got, want)
		}
	}
	l.wantNext(r, 3)
}

func TestAnIndexThatTakesNoWritesParksNothing(t *testing.T) {
	l := newLab(t)
	r := l.instance(l.url)
	l.write(r, dest.Nowhere, l.put(0, "7", 0))
	wantWait := func(fix string) {
		t.Helper()
		err := r.Write(t.Context(), desttest.BatchOf(1, l.put(1, "7", 1)))
		if health.KindOf(err) != health.Wait || !strings.Contains(health.FixOf(err), fix) {
			t.Errorf("got %v, with the fix %q", err, health.FixOf(err))
		}
	}
	l.do("PUT", "/"+l.topic+"/_settings", `{"index.blocks.write":true}`)
	wantWait("remove the block")
	if r.Check(t.Context()).Err() == nil {
		t.Error("the block is no problem to doctor")
	}
	l.do("PUT", "/"+l.topic+"/_settings", `{"index.blocks.write":null}`)
	l.do("POST", "/"+l.topic+"/_close", "")
	wantWait("open the index")
}

func TestADeletedIndexTakesItsOffsetsAndLettersWithIt(t *testing.T) {
	l := newLab(t)
	r := l.instance(l.url)
	batch := desttest.BatchOf(dest.Nowhere, l.put(1, "7", 0))
	batch.Park = []dest.Letter{{Topic: l.topic, Value: []byte("private")}}
	l.must(r.Write(t.Context(), batch))
	l.do("DELETE", "/"+l.indexes(l.topic)[0], "")
	if err := r.Write(t.Context(), desttest.BatchOf(2, l.put(2, "8", 0))); !errors.Is(err, dest.ErrMoved) {
		t.Errorf("a write to the deleted index gave %v", err)
	}
	l.wantNext(r)
	l.must(r.Prepare(t.Context(), l.topic))
	l.wantNext(r)
	if stored := l.search(l.name+"-sinks", ""); len(stored) != 1 || strings.Contains(stored["s"], l.topic) {
		t.Errorf("the sink's own index still has %v", stored)
	}
}

// The fixture is frozen, with UUID and TOPIC in place of what differs between servers.
func TestVersion1OfTheStateIsRead(t *testing.T) {
	l := newLab(t)
	l.do("PUT", "/"+l.topic, "")
	r := l.instance(l.url)
	fixture, err := os.ReadFile("testdata/state-v1.ndjson")
	l.must(err)
	uuid := strings.TrimSpace(l.do("GET", "/_cat/indices/"+l.topic+"?h=uuid", ""))
	stored := strings.NewReplacer("UUID", uuid, "TOPIC", l.topic).Replace(string(fixture))
	l.do("POST", "/"+l.name+"-sinks/_bulk?refresh=true", stored)

	l.wantNext(r, 12)
	letters, err := r.Letters(t.Context(), 0, 10)
	l.must(err)
	want := []dest.Letter{{
		ID: 3, At: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), Topic: l.topic, Offset: 9,
		Key: []byte("7"), Value: []byte("{"), Reason: "cut off", RowKey: []byte("0123456789abcdef"),
	}}
	if !reflect.DeepEqual(letters, want) {
		t.Errorf("got %+v", letters)
	}
	l.write(r, 12, l.put(12, "8", 1))
	if doc := l.do("GET", "/"+l.topic+"/_doc/8", ""); !strings.Contains(doc, fmt.Sprintf(`"_version":%d,`, 2<<40+12)) {
		t.Errorf("the generation was not kept: %s", doc)
	}

	l.do("PUT", "/"+l.name+"-sinks/_doc/s", `{"version":2}`)
	if _, err := r.Offsets(t.Context()); !health.Halts(err) {
		t.Errorf("a newer version gave %v", err)
	}
}
