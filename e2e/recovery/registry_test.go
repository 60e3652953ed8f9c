package recovery

import (
	"fmt"
	"testing"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

func shopOnRestorableRegistry(t *testing.T) (shop, *testenv.RestorableRegistry) {
	t.Parallel()
	registry := testenv.NewRestorableRegistry(t)
	r := rig.New(t)
	r.RegistryURL = registry.URL
	s := install(r, settings)
	s.Exec(threeAds)
	s.Run(0, "run", "--once")
	return s, registry
}

func TestAWipedRegistryStopsTheEntityAndIsNotWrittenTo(t *testing.T) {
	s, registry := shopOnRestorableRegistry(t)
	p := s.Serve()
	backup := registry.Backup()

	registry.Restore(testenv.ForeignSchema(1))
	awaitStage(t, p, "stopped", "has lost a schema")
	wantText(t, s.Run(3, "doctor").Stdout(), "has lost a schema", "restore the registry")
	if now := registry.Backup(); len(now) != 1 {
		t.Fatalf("the wiped registry now holds %v", now)
	}

	s.Exec(`UPDATE ad SET title = 'meanwhile'`)
	registry.Restore(backup...)
	s.awaitEqual("ad")
}

func TestRecordsWhoseSchemaARestoreLostAreRepublished(t *testing.T) {
	s, registry := shopOnRestorableRegistry(t)
	backup := registry.Backup()

	// This also shows that verify registers nothing, and compares by the new schema all the same.
	s.Exec(`ALTER TABLE ad ADD price int DEFAULT 5`)
	wantText(t, s.Run(3, "verify", "ad").Stdout(), "3 stale")
	if now := registry.Backup(); len(now) != len(backup) {
		t.Fatalf("verify has registered a schema: %v", now)
	}
	s.Run(0, "run", "--once")

	// The id of the new schema is either unknown after the restore, or has gone to someone else.
	for _, taken := range []int{len(backup) + 1, len(backup) + 5} {
		registry.Restore(append(backup, testenv.ForeignSchema(taken))...)
		wantText(t, s.Run(3, "doctor").Stdout(), "the records carry the schema id")
		wantText(t, s.Run(0, "run", "--once").Stderr(), "another id", "republished=3")
		s.Run(0, "verify", "ad")
	}
}

func TestARunningEntityRepublishesAfterTheRegistryIsRestored(t *testing.T) {
	s, registry := shopOnRestorableRegistry(t)
	backup := registry.Backup()
	s.Exec(`ALTER TABLE ad ADD price int DEFAULT 5`)
	s.Run(0, "run", "--once")
	p := s.Serve()

	// The id of the schema with the price goes to someone else.
	registry.Restore(append(backup, testenv.ForeignSchema(len(backup)+1))...)
	p.AwaitLog("has lost a schema")
	subscriber := s.Subscribe("ad")
	testenv.Eventually(t, "a new subscriber can read every ad", func() error {
		latest := subscriber.Latest("id")
		for id, ad := range latest {
			if ad["price"] == nil {
				return fmt.Errorf("ad %v is read as %v", id, ad)
			}
		}
		if len(latest) != 3 {
			return fmt.Errorf("the topic has %d ads", len(latest))
		}
		return nil
	})
	p.Stop()
	s.Run(0, "verify", "ad")
}
