package desttest

import (
	"encoding/json"
	"testing"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
)

func TestKeyValue(t *testing.T) {
	const refused = `{"n":"one"}`
	RunReplica(t, func(t *testing.T) Destination {
		sinks := map[string]*KeyValue{}
		open := func(sink string, _ []string) (dest.JSONReplica, error) {
			if sinks[sink] == nil {
				sinks[sink] = NewKeyValue()
				sinks[sink].Refuse = func(r dest.Record) error {
					if string(r.Value) == refused {
						return health.Parkf("n is not a number")
					}
					return nil
				}
			}
			return sinks[sink], nil
		}
		values := func(topic string) map[string]string {
			byID := map[string]string{}
			for key, value := range sinks["orders"].values[topic] {
				var id string
				if err := json.Unmarshal([]byte(key), &id); err != nil {
					t.Fatal(err)
				}
				byID[id] = value
			}
			return byID
		}
		return Destination{Open: open, Values: values, Refused: refused}
	})
}
