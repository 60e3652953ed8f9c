package rowmap

import (
	"context"
	"encoding/hex"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/row"
)

// memory is a destination with the table t (k, v), and its one transaction.
type memory struct {
	dest.Store
	dest.Tx
	latest map[string]string
}

func (*memory) Identifier(name string) (string, error) { return name, nil }

func (*memory) Check(context.Context, *dest.Table, bool) (health.Findings, error) { return nil, nil }

func (*memory) Describe(_ context.Context, name dest.Name) (*dest.Table, error) {
	columns := []dest.Column{{Name: "k", Type: row.Type{Kind: row.String}}, {Name: "v", Type: row.Type{Kind: row.Long}}}
	return &dest.Table{Name: name, Columns: columns, Keys: [][]string{{"k"}}}, nil
}

func (m *memory) Upsert(_ context.Context, _ *dest.Table, _ []string, rows dest.Rows, _ []dest.Column) error {
	for i := range rows.Len {
		cells := rows.Row(i)
		m.latest[string(cells[0])] = string(cells[1])
	}
	return nil
}

func (m *memory) Delete(_ context.Context, _ *dest.Table, keys dest.Rows) error {
	for i := range keys.Len {
		delete(m.latest, string(keys.Row(i)[0]))
	}
	return nil
}

func inMemory(mode config.Mode) (*Tables, *memory) {
	db := &memory{latest: map[string]string{}}
	return NewTables(config.Sink{Mode: mode, Format: config.FormatJSON, Park: true}, db, nil, dest.Name{}), db
}

// Destinations hold these, so later releases must make the same.
func TestStoredRowKeys(t *testing.T) {
	s, _ := inMemory(config.ModeMirror)
	s.cfg.KeyFormat = config.FormatJSON
	b := NewBatch()
	if err := s.NewMapper(nil, nil, nil).Add(t.Context(), b, &kgo.Record{Topic: "t", Key: []byte(`"a"`)}); err != nil {
		t.Fatal(err)
	}
	if got := hex.EncodeToString(slices.Concat(b.rowKeys(&b.entries[0])...)); got != "c8980a016f575270eb715dae0a95a493"+"b631de57c2e970197771fb4575030a4c" {
		t.Errorf("the row keys are %s", got)
	}
}
