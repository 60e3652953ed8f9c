package service

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/auditrelay/auditrelay/internal/config"
)

const shop = `
kafka: {brokers: "127.0.0.1:1"}
registry: {url: "http://127.0.0.1:1"}
source: {url: "postgres://127.0.0.1:1/shop"}
entities: {ad: {table: ad}, Seller: {table: seller}}
`

const subscribers = `
sinks: {copy: {topics: [ad], url: "postgres://127.0.0.1:1/copy"}}
processors: {sums: {url: "postgres://127.0.0.1:1/sums", sql: "INSERT INTO sums SELECT id FROM ad"}}
`

func open(t *testing.T, text string, need config.Section) (*Service, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "auditrelay.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	s, err := Open(path, need, slog.New(slog.DiscardHandler))
	if err == nil {
		t.Cleanup(s.Close)
	}
	return s, err
}

func TestOnlyChoosesStages(t *testing.T) {
	for only, want := range map[string]string{
		"":                      "ad/relay ad/enricher Seller/relay Seller/enricher processor:sums/processor processor:sums/processor-results sink:copy/sink",
		"relay":                 "ad/relay Seller/relay",
		"enricher:seller, sink": "Seller/enricher sink:copy/sink",
		"relay:ad,enricher:ad":  "ad/relay ad/enricher",
		"processor:SUMS":        "processor:sums/processor processor:sums/processor-results",
		"relays":                `"relays" is not a stage`,
		"sink:ad":               `no sink is named "ad"`,
	} {
		var opts RunOptions
		if only != "" {
			opts.Only = strings.Split(only, ",")
		}
		s, err := open(t, shop+subscribers, opts.Needs())
		if err != nil {
			t.Fatal(err)
		}
		r, err := s.NewRunner(opts)
		if err != nil {
			if !strings.Contains(err.Error(), want) {
				t.Errorf("--only %s: %v", only, err)
			}
			continue
		}
		var running []string
		for _, view := range r.Views() {
			for _, stage := range view.Stages {
				if stage.Report != nil {
					running = append(running, view.Ref+"/"+stage.Kind)
				}
			}
		}
		if got := strings.Join(running, " "); got != want {
			t.Errorf("--only %s runs %s", only, got)
		}
	}
}

func TestAReferenceNamesItsKind(t *testing.T) {
	for ref, want := range map[string]string{"ad": "entity ad", "sink": "entity sink", "sink:a": "sink a", "processor:a": "processor a"} {
		if kind, name := KindOf(ref); kind.Name+" "+name != want {
			t.Errorf("%s is the %s %s", ref, kind.Name, name)
		}
	}
}

func TestASourceThatCannotBeOpenedStopsOnlyTheEntitiesUntilItIsFixed(t *testing.T) {
	services := filepath.Join(t.TempDir(), "services")
	broken := strings.Replace(shop, "/shop", "/shop?service=shop&servicefile="+services, 1)
	if _, err := open(t, broken, Needs()); err == nil {
		t.Error("a config that has only entities was not refused")
	}
	s, err := open(t, broken+subscribers, Needs())
	if err != nil {
		t.Fatal(err)
	}
	if _, err := s.Source(); err == nil {
		t.Fatal("the source was opened without its file")
	}
	if err := os.WriteFile(services, []byte("[shop]\nuser=relay\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := s.Source(); err != nil {
		t.Errorf("with the file in place: %v", err)
	}
}
