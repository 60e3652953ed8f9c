package processor_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

const (
	lostSchema    = "the schema registry has lost a schema"
	lostSchemaFix = "restore the registry with its ids, or start again with `auditrelay processors rebuild p`"
)

func newRestorableLab(t *testing.T) (*lab, *testenv.RestorableRegistry) {
	t.Parallel()
	registry, r := testenv.NewRestorableRegistry(t), rig.New(t)
	r.RegistryURL = registry.URL
	return labOn(r), registry
}

// withNewestIDReused returns an older backup, after which another application has been given the newest id.
func withNewestIDReused(backup []sr.SubjectSchema) []sr.SubjectSchema {
	older := slices.SortedFunc(slices.Values(backup), func(a, b sr.SubjectSchema) int { return b.ID - a.ID })
	older[0] = testenv.ForeignSchema(older[0].ID)
	return older
}

func (l *lab) wantNothingRegistered(registry *testenv.RestorableRegistry, restored []sr.SubjectSchema) {
	l.T.Helper()
	if now := registry.Backup(); len(now) != len(restored) {
		l.T.Errorf("the registry was restored with %v, and holds %v", restored, now)
	}
}

func TestAProcessorStopsUntilTheRegistryHasItsIDsBack(t *testing.T) {
	l, registry := newRestorableLab(t)
	in := l.numbers()
	in.put(0, nil, n(1))
	l.processor("INSERT INTO @out SELECT STREAM n * 2 AS twice FROM @in", "")
	p := l.Serve()
	l.await(l.Subscribe("out"), "twice", "2")

	complete := registry.Backup()
	restored := withNewestIDReused(complete)
	registry.Restore(restored...)
	testenv.Eventually(t, "the processor is stopped", func() error {
		_, stages := p.Ready()
		if !slices.ContainsFunc(stages, func(s rig.Stage) bool { return s.State == "stopped" && strings.Contains(s.Reason, lostSchema) }) {
			return fmt.Errorf("%+v", stages)
		}
		return nil
	})
	in.put(0, nil, n(2))
	l.wantNothingRegistered(registry, restored)

	registry.Restore(complete...)
	l.await(l.Subscribe("out"), "twice", "2", "4")
	p.Stop()
}

func TestARebuildReplacesResultsWhoseSchemaIsLost(t *testing.T) {
	for name, restore := range map[string]func([]sr.SubjectSchema) []sr.SubjectSchema{
		"the value's id is reused": withNewestIDReused,
		"the registry is wiped":    func([]sr.SubjectSchema) []sr.SubjectSchema { return nil },
	} {
		t.Run(name, func(t *testing.T) {
			l, registry := newRestorableLab(t)
			in := l.topic("in", 1, "")
			in.put(0, nil, `{"g":"a","n":5}`)
			l.processor("INSERT INTO @out SELECT STREAM g, sum(n) AS total FROM @in GROUP BY g",
				"inputs: {@in: {format: json, columns: {g: text, n: bigint}}}")
			l.once()

			restored := restore(registry.Backup())
			registry.Restore(restored...)
			in.put(0, nil, `{"g":"b","n":6}`)
			// They run side by side, since each takes seconds to be sure.
			for p, code := range map[*rig.Process]int{l.Start("run", "--once"): 1, l.Start("doctor"): 3, l.Start("status"): 3} {
				if got := p.Wait(); got != code {
					t.Errorf("exit code %d, want %d", got, code)
				}
				l.mentions(p.Stdout()+p.Stderr(), lostSchema, lostSchemaFix)
			}
			l.wantNothingRegistered(registry, restored)

			l.Run(0, "processors", "rebuild", "p")
			l.once()
			l.same(compacted(l.Subscribe("out").All(), "g total"), "a|5", "b|6")
			l.Run(0, "doctor")
		})
	}
}

func TestTheSchemasOfEarlierStatementsAreConfirmedToo(t *testing.T) {
	l, registry := newRestorableLab(t)
	l.numbers().put(0, nil, n(1))
	rebuild := func(fields string) {
		l.processor("INSERT INTO @out SELECT STREAM "+fields+" FROM @in", "")
		l.Run(0, "processors", "rebuild", "p")
		l.once()
	}
	rebuild("n")
	rebuild("n, n * 2 AS twice")
	rebuild("n")

	registry.Restore(withNewestIDReused(registry.Backup())...)
	l.says(1, "run --once", lostSchema)
	rebuild("n") // The old results stay, and no longer stop it.
	l.Run(0, "doctor")
}

func TestASchemaWhoseResultsHaveExpiredMayBeDeleted(t *testing.T) {
	l, registry := newRestorableLab(t)
	in := l.numbers()
	in.put(0, nil, n(1))
	l.processor("INSERT INTO @out SELECT STREAM n FROM @in", "")
	l.once()
	l.processor("INSERT INTO @out SELECT STREAM n, n * 2 AS twice FROM @in", "")
	l.Run(0, "processors", "rebuild", "p")
	l.once()

	ends, err := l.Admin().ListEndOffsets(t.Context(), l.Topic("out"))
	l.must(err)
	_, err = l.Admin().DeleteRecords(t.Context(), ends.Offsets())
	l.must(err)
	isFirst := func(s sr.SubjectSchema) bool { return s.Subject == l.Topic("out-value") && s.Version == 1 }
	registry.Restore(slices.DeleteFunc(registry.Backup(), isFirst)...)
	in.put(0, nil, n(2))
	l.once()
	l.same(every(l.Subscribe("out").All(), "twice"), "4")
}

func TestACursorWithoutSchemaIDsGoesOnAndGainsThem(t *testing.T) {
	l, registry := newRestorableLab(t)
	l.numbers().put(0, nil, n(1))
	l.processor("INSERT INTO @out SELECT STREAM n, count(*) FROM @in GROUP BY n", "")
	l.once()
	cursors := l.Subscribe("state").All()
	last := cursors[len(cursors)-1]
	l.produce(&kgo.Record{Topic: last.Topic, Key: last.Key, Value: regexp.MustCompile(`,"schemas":\[.*\]`).ReplaceAll(last.Value, nil)})

	l.once()
	registry.Restore(withNewestIDReused(registry.Backup())...)
	l.says(1, "run --once", lostSchema)
}
