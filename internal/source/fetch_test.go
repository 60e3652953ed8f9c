package source

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/row"
)

func TestBisect(t *testing.T) {
	slow, down, bad := errors.New("slow"), errors.New("down"), health.Parkf("bad")
	isSlow := func(err error) bool { return errors.Is(err, slow) }
	for cause, want := range map[error][]error{
		nil:  {nil, nil, nil, nil},
		bad:  {nil, bad, nil, nil},
		slow: {nil, ErrNotTried, ErrNotTried, ErrNotTried},
		down: nil,
	} {
		fetch := func(keys []row.Key) ([]Result, error) {
			if cause != nil && slices.ContainsFunc(keys, func(key row.Key) bool { return key[0] == 2 }) {
				return nil, cause
			}
			return make([]Result, len(keys)), nil
		}
		results, err := Bisect([]row.Key{{1}, {2}, {3}, {4}}, fetch, isSlow, isSlow)
		var got []error
		for _, r := range results {
			got = append(got, r.Err)
		}
		if !slices.Equal(got, want) || (err != nil) != (want == nil) {
			t.Errorf("with the failure %v: got %v and %v, want %v", cause, got, err, want)
		}
	}
}

func TestCollector(t *testing.T) {
	c := Collector{Results: make([]Result, 5), MaxEntityBytes: 32 << 20}
	for _, r := range []struct{ key, size int }{{0, 1}, {0, 1}, {1, 0}, {2, maxFetchBytes}, {3, 1}} {
		if c.Accept(r.key, r.size) {
			c.Results[r.key].Value = "kept"
		}
	}
	want := []Result{
		{Err: ErrSeveralRows}, {Err: errors.New("the entity is larger than 32 MiB")}, {Value: "kept"}, {Err: ErrNotTried}, {},
	}
	if fmt.Sprint(c.Results) != fmt.Sprint(want) {
		t.Errorf("got %v, want %v", c.Results, want)
	}
}
