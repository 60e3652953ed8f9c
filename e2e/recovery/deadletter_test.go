package recovery

import (
	"testing"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

type letter struct{ Key, Reason string }

func (s shop) setTopicConfig(topic, name, value string) {
	s.T.Helper()
	testenv.SetTopicConfig(s.T, s.Admin(), s.Topic(topic), name, value)
}

func TestLargeEntityIsParkedAndCanBeRetried(t *testing.T) {
	s := newShop(t)
	s.Exec(`INSERT INTO ad VALUES (1, 'small'), (2, repeat('x', 2000000)), (3, 'small')`)
	s.Run(3, "run", "--once")
	if ads := s.Subscribe("ad").Latest("id"); len(ads) != 2 || ads[int64(2)] != nil {
		t.Fatalf("%d ads arrived, want the two small ones", len(ads))
	}
	letters := decode[[]letter](t, s.Run(3, "dead-letters", "list", "ad", "--json"))
	if len(letters) != 1 || letters[0].Key != "2" {
		t.Fatalf("parked: %+v", letters)
	}
	wantText(t, letters[0].Reason, "max.message.bytes")

	s.setTopicConfig("ad", "max.message.bytes", "3000000")
	s.Run(0, "dead-letters", "retry", "ad")
	s.Run(0, "run", "--once")
	s.awaitEqual("ad")
	s.Run(0, "dead-letters", "list", "ad")
}

func TestEntityWithTooManyChildrenIsParkedUntilItsNextSuccess(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	s := install(r, settings+"max_child_rows: 1000")
	s.Exec(threeAds)
	s.Run(0, "run", "--once")
	s.Exec(`UPDATE ad SET title = 'new'; INSERT INTO image (ad) SELECT 2 FROM generate_series(1, 20000)`)
	s.Run(3, "run", "--once")
	ads := s.Subscribe("ad").Latest("id")
	if ads[int64(1)]["title"] != "new" || ads[int64(2)]["title"] != "b" || ads[int64(3)]["title"] != "new" {
		t.Fatalf("want ad 2 as it was and the others new: %v", ads)
	}
	wantText(t, s.Run(3, "dead-letters", "list", "ad").Stdout(), "images", "max_child_rows")
	wantText(t, s.Run(3, "verify", "ad").Stdout(), "failed   2")

	s.Exec(`DELETE FROM image`)
	s.Run(0, "run", "--once") // another process than the one that parked it
	s.awaitEqual("ad")
	s.Run(0, "dead-letters", "list", "ad")
}
