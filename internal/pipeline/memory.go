package pipeline

import (
	"bytes"
	"context"
	"maps"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/source"
)

// Recall returns what `run` last stored of an entity's tables, or a zero Memory. A
// pipeline is opened on an entity that has been resolved with it, so it comes first.
func Recall(ctx context.Context, cfg *config.Config, name string) (known entity.Memory, err error) {
	err = peekAtState(ctx, cfg, name, func(s State) (err error) {
		known, err = s.Memory()
		return err
	})
	return known, err
}

// Memory returns the stored memory, or a zero one.
func (s State) Memory() (entity.Memory, error) { return get[entity.Memory](s, memoryKey) }

// storeMemory stores the entity's memory. Only the origin's may be stored.
func (p *Pipeline) storeMemory(ctx context.Context) error {
	stored, err := p.State.Memory()
	if err != nil {
		return err
	}
	was, _ := kafka.Marshal(stored) // both are plain data, and compare as stored
	is, _ := kafka.Marshal(p.Memory)
	if bytes.Equal(was, is) {
		return nil
	}
	if stored.AuditID != p.Memory.AuditID && stored.Tables[p.Config.Table].ID == p.Root.Table.ID && stored.AuditID != "" {
		if err := p.restartAuditTable(ctx); err != nil {
			return err
		}
	}
	return p.State.Put(ctx, memoryKey, p.Memory)
}

// noteTypes asks for a repair if a type has been altered, which changes values and fires no trigger.
func (p *Pipeline) noteTypes(ctx context.Context) error {
	stored, err := get[source.Types](p.State, typesKey)
	if err != nil || maps.Equal(stored, p.Types) {
		return err
	}
	if p.Types.Alters(stored) {
		if err := p.State.RequestRepair(ctx, Repair{Reason: "an enum label or a composite type has changed"}); err != nil {
			return err
		}
	}
	return p.State.Put(ctx, typesKey, p.Types)
}

// restartAuditTable moves the cursor to the start of an audit table that has been
// dropped and made again under the same entity. That is no restore, so nobody need
// be asked. The new layout brings the repair.
func (p *Pipeline) restartAuditTable(ctx context.Context) error {
	if err := p.State.Sync(ctx); err != nil {
		return err
	}
	cursor, _, err := p.State.Cursor()
	if err != nil {
		return err
	}
	page, err := p.Log.Poll(ctx, cursor.Mark, nil, 1)
	if err != nil || p.CheckMarkRow(cursor, page.Rows) == nil {
		return err
	}
	p.Logger.Warn("the audit table is new, so it is read from its start", "table", p.Audit.Table.String())
	// Every instance makes the same request, which is therefore carried out once.
	return p.State.Put(ctx, cursorRequestKey, CursorRequest{ID: "audit table " + p.Memory.AuditID})
}
