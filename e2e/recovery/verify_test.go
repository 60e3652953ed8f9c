package recovery

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

type verified struct {
	Checked, InFlight, Republished int
	Differences                    []struct{ Kind, Key string }
}

func (v verified) String() string {
	var found []string
	for _, d := range v.Differences {
		found = append(found, d.Kind+" "+d.Key)
	}
	slices.Sort(found)
	return fmt.Sprint(found)
}

func TestVerifyFindsAndRepairs(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Exec(schema + `ALTER TABLE ad ADD views int`)
	r.Configure(settings + "ignore: [views]")
	r.Run(0, "triggers", "install")
	s := shop{r}
	s.Exec(threeAds + `, (4, 'd'), (5, 'e')`)
	s.Run(0, "run", "--once")
	s.Exec(`UPDATE ad SET views = 7`)
	if v := decode[verified](t, s.Run(0, "verify", "ad", "--json")); v.Checked != 5 {
		t.Fatalf("checked %d keys", v.Checked)
	}

	s.unlogged(`UPDATE ad SET title = 'z' WHERE id = 1; INSERT INTO image (ad) VALUES (2); DELETE FROM ad WHERE id = 3; INSERT INTO ad VALUES (6, 'f')`)
	s.Exec(`UPDATE ad SET title = 'not relayed yet' WHERE id = 4`)
	const want = "[extra 3 missing 6 stale 1 stale 2]"
	if v := decode[verified](t, s.Run(3, "verify", "ad", "--json")); v.String() != want || v.InFlight != 1 || v.Republished != 0 {
		t.Fatalf("found %v with %d in flight, want %s with 1", v, v.InFlight, want)
	}
	if v := decode[verified](t, s.Run(3, "verify", "ad", "--repair", "--json")); v.Republished != 4 {
		t.Fatalf("republished %d", v.Republished)
	}
	s.Run(0, "run", "--once")
	s.awaitEqual("ad")
	if v := decode[verified](t, s.Run(0, "verify", "ad", "--json")); v.InFlight != 0 {
		t.Fatalf("%d keys are still in flight", v.InFlight)
	}

	s.must(s.Kafka().ProduceSync(context.Background(), &kgo.Record{Topic: s.Topic("ad"), Key: []byte("stray"), Value: []byte("x")}).FirstErr())
	wantText(t, s.Run(3, "verify", "ad").Stdout(), "foreign", "stray")
}

func TestVerifyRaisesNoFalseAlarmUnderLiveWrites(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Exec(schema + `
		CREATE TABLE seller (id int PRIMARY KEY, name text);
		INSERT INTO seller SELECT g, 'x' FROM generate_series(0, 19) g;
		ALTER TABLE ad ADD seller int REFERENCES seller;
		INSERT INTO ad SELECT g, 'x', g % 20 FROM generate_series(0, 799) g`)
	r.Configure(settings + "lookups: {owner: {table: seller, columns: [name]}}")
	r.Run(0, "triggers", "install")
	r.Run(0, "run", "--once")
	r.Serve()

	ctx, stop := context.WithCancel(context.Background())
	var writer sync.WaitGroup
	defer writer.Wait()
	defer stop()
	writer.Go(func() {
		random := rand.New(rand.NewPCG(1, 2))
		writes := []string{
			`UPDATE ad SET title = md5(title) WHERE id = $1`,
			`INSERT INTO image (ad) SELECT id FROM ad WHERE id = $1`,
			`DELETE FROM ad WHERE id = $1`,
			`INSERT INTO ad VALUES ($1, 'back', 1) ON CONFLICT DO NOTHING`,
			`UPDATE seller SET name = md5(name) WHERE id = $1::bigint / 10`,
		}
		for ctx.Err() == nil {
			_, err := r.DB.Exec(ctx, `WITH w AS (`+writes[random.IntN(len(writes))]+`) SELECT pg_sleep(0.005)`, random.IntN(800))
			if err != nil && ctx.Err() == nil {
				t.Error(err)
				return
			}
		}
	})
	// Every run must pass, and they go on until enough have met changes in flight.
	var met int
	testenv.Eventually(t, "verify has met changes in flight five times", func() error {
		if decode[verified](t, r.Run(0, "verify", "ad", "--json")).InFlight > 0 {
			met++
		}
		if met < 5 {
			return fmt.Errorf("%d times", met)
		}
		return nil
	})
}

func TestTruncateGivesTombstones(t *testing.T) {
	s := newShop(t)
	s.Serve()
	s.Exec(threeAds)
	s.awaitEqual("ad")
	// Under this isolation level, a trigger that listed the keys would miss ad 4.
	tx := s.Begin(`SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1`)
	s.Exec(`INSERT INTO ad VALUES (4, 'd')`)
	s.awaitEqual("ad")
	_, err := tx.Exec(context.Background(), `TRUNCATE ad CASCADE`)
	s.must(err)
	s.must(tx.Commit(context.Background()))
	s.awaitEqual("ad")
}

func TestChangesAmongPartitionsAreRepaired(t *testing.T) {
	t.Parallel()
	s := shop{rig.New(t)}
	s.Exec(`
		CREATE TABLE ad (id bigint PRIMARY KEY, title text) PARTITION BY LIST (id);
		CREATE TABLE ad1 PARTITION OF ad FOR VALUES IN (1);
		CREATE TABLE ad2 PARTITION OF ad FOR VALUES IN (2);
		CREATE TABLE ad3 PARTITION OF ad FOR VALUES IN (3);
		CREATE TABLE ad4 (LIKE ad); INSERT INTO ad4 VALUES (4, 'd');` + threeAds)
	s.Configure("table: ad")
	s.Run(0, "triggers", "install")
	s.Run(0, "run", "--once")
	for _, change := range []string{`TRUNCATE ad1`, `ALTER TABLE ad DETACH PARTITION ad2`} {
		s.Exec(change)
		s.Run(0, "run", "--once")
		s.awaitEqual("ad")
	}
	s.Serve()
	s.Exec(`ALTER TABLE ad ATTACH PARTITION ad4 FOR VALUES IN (4)`)
	s.awaitEqual("ad")
}

func TestDisabledTriggerIsNoticedAndWhatItMissedIsRepaired(t *testing.T) {
	s := newShop(t)
	p := s.Serve()
	s.Exec(`ALTER TABLE ad DISABLE TRIGGER USER; ` + threeAds)
	awaitStage(t, p, "stopped", "is disabled")
	wantText(t, s.Run(3, "doctor").Stdout(), "problem  triggers", "triggers install")
	wantText(t, s.Run(1, "run").Stderr(), "is disabled")
	s.Run(0, "triggers", "install")
	s.awaitEqual("ad")
	awaitReady(t, p)
	s.Run(0, "doctor")
}

func TestDoctorAndRunRefuseWhatWouldLoseData(t *testing.T) {
	s := newShop(t)
	s.Run(0, "run", "--once")
	s.Exec(`ALTER SEQUENCE adaudit_seq CACHE 10`)
	s.setTopicConfig("ad", "cleanup.policy", "delete")
	wantText(t, s.Run(3, "doctor").Stdout(), "CACHE 1 INCREMENT 1", "cleanup.policy=compact")
	wantText(t, s.Run(1, "run").Stderr(), `ALTER SEQUENCE "`+s.Name+`"."adaudit_seq" CACHE 1`)
	s.Exec(`ALTER SEQUENCE adaudit_seq CACHE 1`)
	wantText(t, s.Run(1, "run").Stderr(), "cleanup.policy=compact")
}

func TestPruningSparesHolesAndTheMark(t *testing.T) {
	t.Parallel()
	s := install(rig.New(t), settings+"audit: {keep: 1h}")
	s.Exec(`INSERT INTO ad SELECT g, 'x' FROM generate_series(1, 2500) g`)
	slow := s.Begin(`INSERT INTO ad VALUES (-1, 'late'); UPDATE adAudit SET auditDate = '2001-01-01' WHERE adAuditId = 2501`)
	s.Exec(`INSERT INTO ad VALUES (-2, 'x'), (-3, 'x'); UPDATE adAudit SET auditDate = '2001-01-01'`)
	s.Run(0, "run", "--once")
	s.must(slow.Commit(context.Background())) // old, below the mark, and not yet published
	s.Exec(`INSERT INTO ad VALUES (-4, 'x'); UPDATE adAudit SET auditDate = '2001-01-01' WHERE adAuditId = 2504`)

	// Each new leader prunes as far as the stored cursor allows.
	left := func(atMost int) {
		p := s.Serve()
		testenv.Eventually(t, "old rows are pruned", func() error {
			if n := rig.Column[int](s.Rig, `SELECT count(*) FROM adAudit`)[0]; n > atMost {
				return fmt.Errorf("%d rows are left", n)
			}
			return nil
		})
		s.awaitEqual("ad")
		p.Stop()
	}
	left(4)
	left(1)
	if ids := rig.Column[int](s.Rig, `SELECT adAuditId FROM adAudit`); !slices.Equal(ids, []int{2504}) {
		t.Fatalf("left: %v, want the mark's row alone", ids)
	}
}

func TestVerifyDoesNotExcuseChangesThatNothingMoves(t *testing.T) {
	s := newShop(t)
	wantText(t, s.Run(1, "verify", "ad").Stderr(), "does not exist")
	topics, err := s.Admin().ListTopics(t.Context(), s.Topic("ad"))
	if s.must(err); topics.Has(s.Topic("ad")) {
		t.Fatal("verify has created a topic")
	}
	s.Run(0, "run", "--once")
	s.Exec(threeAds)
	wantText(t, s.Run(3, "verify", "ad").Stdout(), "3 more differ", "no relay is running")
	s.Run(0, "run", "--once", "--only", "relay")
	wantText(t, s.Run(3, "verify", "ad").Stdout(), "3 more differ", "no enricher is running")
}

func TestARenamedEnumLabelIsRepairedAndANewOneCostsNothing(t *testing.T) {
	s := newShop(t)
	s.Exec(`CREATE TYPE state AS ENUM ('new'); ALTER TABLE ad ADD state state DEFAULT 'new'`)
	s.Exec(threeAds)
	s.Run(0, "run", "--once")
	s.Exec(`ALTER TYPE state ADD VALUE 'sold'`)
	if log := s.Run(0, "run", "--once").Stderr(); strings.Contains(log, "comparing") {
		t.Errorf("a new label has started a comparison:\n%s", log)
	}
	s.Exec(`ALTER TYPE state RENAME VALUE 'new' TO 'fresh'`)
	s.Run(0, "run", "--once")
	if state := s.Subscribe("ad").Latest("id")[int64(1)]["state"]; !strings.Contains(fmt.Sprint(state), "fresh") {
		t.Errorf("the state is %v", state)
	}
}
