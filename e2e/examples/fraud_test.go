package examples

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// The example runs as it is written, so its topics have no prefix.
func TestFraud(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	brokers := strings.Join(r.Brokers, ",")
	r.Env = []string{"KAFKA_BROKERS=" + brokers, "REGISTRY_URL=" + r.RegistryURL, "STATE_DATABASE_URL=" + r.DatabaseURL}
	r.ConfigureAll(read(t, example(t, "fraud", "auditrelay.yaml")))
	admin := r.Admin()
	testenv.Eventually(t, "an earlier run's topics are gone", func() error {
		deleted, err := admin.DeleteTopics(context.Background(), "cc_payments", "cc_data", "cc_payments_fraud")
		for _, d := range deleted {
			if !errors.Is(d.Err, kerr.UnknownTopicOrPartition) {
				err = errors.Join(err, fmt.Errorf("%s was there", d.Topic))
			}
		}
		return err
	})

	binary := filepath.Join(t.TempDir(), "fraud")
	output(t, "go", "build", "-race", "-o", binary, example(t, "fraud"))
	output(t, binary, brokers, r.RegistryURL)
	r.Run(0, "run", "--once")

	type total struct{ cents, usage int64 }
	cents := func(amount any) int64 { return new(big.Rat).Mul(amount.(*big.Rat), big.NewRat(100, 1)).Num().Int64() }
	got, want := map[string]total{}, map[string]total{}
	for _, p := range r.SubscribeTo("cc_payments", kgo.ReadCommitted()).All() {
		if card, _ := strconv.Atoi(strings.TrimPrefix(p.V["creditCardId"].(string), "card-")); card%10 == 0 {
			key := fmt.Sprint(p.V["currency"], " ", p.Timestamp.Truncate(time.Minute).Unix())
			want[key] = total{want[key].cents + cents(p.V["amount"]), want[key].usage + 1}
		}
	}
	for _, f := range r.SubscribeTo("cc_payments_fraud", kgo.ReadCommitted()).All() {
		got[fmt.Sprint(plain(f.K["currency"]), " ", f.K["window_start"].(time.Time).Unix())] = total{cents(plain(f.V["total"])), plain(f.V["usage"]).(int64)}
	}
	if len(want) < 9 || !maps.Equal(got, want) {
		t.Errorf("the totals are\n%v, want\n%v", got, want)
	}
}

// plain takes a value out of its union.
func plain(v any) any {
	if union, ok := v.(map[string]any); ok {
		for _, branch := range union {
			return branch
		}
	}
	return v
}
