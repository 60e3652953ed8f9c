package recovery

import (
	"context"
	"errors"
	"net/url"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/localpg"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// privateShop is a publishedShop on a server of its own.
func privateShop(t *testing.T) (shop, *localpg.Server) {
	t.Parallel()
	server := testenv.Postgres(t)
	s := install(rig.On(t, server.URL("postgres")), settings)
	s.Exec(threeAds)
	s.Run(0, "run", "--once")
	return s, server
}

// at is the same config, and so the same topics, with another database.
func (s shop) at(databaseURL string) shop { return shop{s.Elsewhere(databaseURL)} }

// snapshot is a server with the same system identifier, oids and rows.
func (s shop) snapshot(of *localpg.Server) shop {
	server := testenv.Standby(s.T, of)
	s.must(testenv.Promote(s.T.Context(), server))
	return s.at(server.URL("postgres"))
}

func (s shop) wantNeverPublished(title string) {
	s.T.Helper()
	for _, r := range s.Subscribe("ad").All() {
		if r.Value == nil || r.V["title"] == title {
			s.T.Fatalf("the topic has %v for ad %v", r.V, r.K)
		}
	}
}

func wantNoText(t *testing.T, text, part string) {
	t.Helper()
	if strings.Contains(text, part) {
		t.Fatalf("%q is in:\n%s", part, text)
	}
}

func TestCloneBesideProductionPublishesNothing(t *testing.T) {
	s, server := privateShop(t)
	staging := s.snapshot(server)
	production := s.Serve()
	s.Exec(`INSERT INTO ad VALUES (4, 'not in the clone')`)
	s.awaitEqual("ad")
	staging.Exec(`UPDATE ad SET title = 'staging'; ALTER TABLE ad ADD COLUMN draft text`)

	clone := staging.Start("run", "--listen", "127.0.0.1:0", "--only", "enricher")
	awaitStage(t, clone, "stopped", "this one is a clone")
	production.AwaitLog("is pointed at a clone of the database")
	doctor := staging.Run(3, "doctor").Stdout()
	wantText(t, doctor, "problem  origin", "published from another database")
	wantNoText(t, doctor+clone.Stderr(), "cursor set")
	wantText(t, staging.Run(1, "run", "--once").Stderr(), "this one is a clone")
	wantText(t, staging.Run(1, "cursor", "set", "ad", "--after-audit-id", "0").Stderr(), "this one is a clone")

	s.Exec(`INSERT INTO ad SELECT g, 'x' FROM generate_series(5, 40) g`)
	s.awaitEqual("ad")
	s.wantNeverPublished("staging")
	s.wantEachAuditRowOnce()
	wantText(t, s.Run(0, "doctor").Stdout(), "registered and compatible")
}

// The clone is in production's own cluster, and it holds the mark's row.
func TestCloneDoesNotTakeOverWhileIdleProductionRestarts(t *testing.T) {
	s := publishedShop(t)
	address, err := url.Parse(testenv.Database(t))
	s.must(err)
	admin := rig.On(t, strings.Replace(address.String(), address.Path, "/postgres", 1))
	original := rig.Column[string](s.Rig, `SELECT current_database()`)[0]
	s.DB.Reset()
	admin.Exec(`DROP DATABASE ` + address.Path[1:])
	admin.Exec(`CREATE DATABASE ` + address.Path[1:] + ` TEMPLATE ` + original)
	staging := s.at(address.String())
	staging.Exec(`UPDATE ad SET title = 'staging'`)
	link := testenv.Proxy(t, address.Host)
	staging.DatabaseURL = strings.Replace(staging.DatabaseURL, address.Host, link.Addr(), 1)

	production := s.Serve()
	clone := staging.Start("run", "--listen", "127.0.0.1:0")
	awaitStage(t, clone, "stopped", "this one is a clone")
	production.Stop()
	// Each try begins with a new connection, so the second shows that a whole try has passed.
	before := link.Accepted()
	testenv.Eventually(t, "the clone has tried again", func() error {
		if ready, _ := clone.Ready(); link.Accepted() < before+2 && !ready {
			return errors.New("not yet")
		}
		return nil
	})
	awaitStage(t, clone, "stopped", "this one is a clone")
	s.Exec(`UPDATE ad SET title = 'z' WHERE id = 1`)
	s.Run(0, "run", "--once")
	s.awaitEqual("ad")
	s.wantNeverPublished("staging")
}

// A stopped entity is in no consumer group, and the clone holds the mark's row.
func TestCloneDoesNotTakeOverWhileAMigrationHasStoppedProduction(t *testing.T) {
	s, server := privateShop(t)
	staging := s.snapshot(server)
	staging.Exec(`UPDATE ad SET title = 'staging' WHERE id = 1; DELETE FROM ad WHERE id = 2`)
	production := s.Serve()
	s.Exec(`ALTER TABLE ad DISABLE TRIGGER ALL`)
	awaitStage(t, production, "stopped", "is disabled")

	clone := staging.Start("run", "--listen", "127.0.0.1:0")
	awaitStage(t, clone, "stopped", "this one is a clone")
	s.Exec(`UPDATE ad SET title = 'fixture' WHERE id = 3; ALTER TABLE ad ENABLE TRIGGER ALL`)
	s.awaitEqual("ad")
	s.wantNeverPublished("staging")
}

// No relay is there to answer, so the other database can only wait.
func TestMoveWaitsUntilTheOldInstancesHaveStopped(t *testing.T) {
	s, server := privateShop(t)
	moved := s.snapshot(server)
	old := s.Serve("--only", "enricher")
	moved.Exec(`UPDATE ad SET title = 'moved' WHERE id = 1`)
	p := moved.Start("run", "--listen", "127.0.0.1:0")
	awaitStage(t, p, "waiting", "its instances are still running")
	old.Kill() // which leaves its member in the group
	moved.awaitEqual("ad")
	awaitReady(t, p)
}

func TestCloneOfAPipelineThatHasStoredNoOriginWaits(t *testing.T) {
	s, server := privateShop(t)
	staging := s.snapshot(server)
	s.forgetOrigin()
	// An earlier release is in the group, and answers no questions.
	member, err := kgo.NewClient(kgo.SeedBrokers(s.Brokers...), kgo.ConsumerGroup(s.Name+".relay.ad"), kgo.ConsumeTopics(s.Topic("state")))
	s.must(err)
	defer member.Close()
	s.must(member.PollFetches(t.Context()).Err())

	clone := staging.Start("run", "--listen", "127.0.0.1:0")
	awaitStage(t, clone, "waiting", "its instances are still running")
	s.Serve("--only", "enricher") // the upgraded instance
	wantNoText(t, clone.Stderr(), "msg=running")
}

func (s shop) forgetOrigin() {
	client, err := kgo.NewClient(kgo.SeedBrokers(s.Brokers...))
	s.must(err)
	defer client.Close()
	s.must(client.ProduceSync(context.Background(), &kgo.Record{Topic: s.Topic("state"), Key: []byte("entity/ad/origin")}).FirstErr())
}
