package postgres

import (
	"context"

	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/source"
)

// AuditTableSize implements source.Database.
func (d *Database) AuditTableSize(ctx context.Context, name string, known entity.Memory) (source.TableSize, error) {
	cfg, err := d.cfg.Entity(name)
	if err != nil {
		return source.TableSize{}, err
	}
	names, ids := known.Sought(cfg)
	catalog, _, err := d.catalog(ctx, names, ids)
	if err != nil {
		return source.TableSize{}, err
	}
	catalog.Known = known
	table, err := entity.FindAuditTable(cfg, d.cfg.Source.Schema, catalog)
	if err != nil {
		return source.TableSize{}, err
	}
	log := &auditLog{conn: d.conn, table: qualified(table)}
	return history{log}.Size(ctx)
}
