package processor

import (
	"maps"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/processor/compile"
)

func TestPagesOfLettersCrossFromOneInputToTheNext(t *testing.T) {
	t.Parallel()
	p := open(t, config.Processor{URL: testenv.Database(t), SQL: fraud})
	// The inputs take turns, so the ids of each lie among those of the other. Every 500th record is bad, and the rest are late.
	const all, bad = 3 * sweepRows, 2 * 3 * sweepRows / 500
	must(t, p.Transact(t.Context(), func(conn *pgx.Conn) error {
		must(t, p.createTables(t.Context(), conn, &compile.Plan{}))
		_, err := conn.Exec(t.Context(), "INSERT INTO "+p.Table("processor")+" VALUES (1, '', '', '', '{}', false, 0, '{}')")
		must(t, err)
		_, err = conn.Exec(t.Context(), "INSERT INTO "+p.Table("dead_letters")+` (sink, topic, kafka_partition, kafka_offset, reason, superseded)
			SELECT CASE n % 2 WHEN 0 THEN 'stream' ELSE 'table1' END, 't', 0, n, CASE WHEN n % 500 < 2 THEN 'bad' ELSE $1 END, false
			FROM generate_series(1, $2::int) n`, dest.LatePrefix, all)
		return err
	}))
	wantBadLetters := func(kind LetterKind) {
		t.Helper()
		got := map[string]int{}
		must(t, p.Letters(t.Context(), kind, func(l Letter) error {
			got[l.Input]++
			return nil
		}))
		if !maps.Equal(got, map[string]int{"stream": bad / 2, "table1": bad / 2}) {
			t.Errorf("of kind %q it lists %v", kind, got)
		}
	}
	wantBadLetters(BadRecord)
	dropped, err := p.DropLetters(t.Context(), LateRecord)
	must(t, err)
	if dropped != all-bad {
		t.Errorf("it dropped %d", dropped)
	}
	wantBadLetters("")
}
