package sqlsink

import (
	"context"
	"errors"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/sink"
	"github.com/auditrelay/auditrelay/internal/sink/rowmap"
)

// Check implements dest.Replica.
func (s *Schema) Check(ctx context.Context) (found health.Findings) {
	switch isSetUp, err := s.IsSetUp(ctx); {
	case !found.Add("destination", err):
	case isSetUp:
		found.Pass("destination", "reachable, with the tables %s and %s", s.own.Offsets, s.own.Letters)
	case s.cfg.Create:
		found.Pass("destination", "reachable; `run` will create the tables %s and %s", s.own.Offsets, s.own.Letters)
	default:
		found.Add("destination", s.errNotSetUp())
	}
	return found
}

// CheckTopic implements sink.Mode.
func (s *Schema) CheckTopic(ctx context.Context, found *health.Findings, v *sink.Snapshot, topic string) {
	name, err := s.Tables.For(topic)
	if !found.Add("table", err) {
		return
	}
	table, more, err := s.Tables.Check(ctx, name, func(message string) {
		found.Warn("table", "add the columns _topic, _partition and _offset, or list the sink's columns", "%s", message)
	})
	*found = append(*found, more...)
	if !found.Add("table", err) {
		return
	}
	var existing string
	if table != nil {
		existing = table.Name.String()
	}
	v.CheckTopic(ctx, found, topic, existing)

	p := s.Tables.NewPlan(name, table)
	if !s.hasSchemas() {
		s.checkStaging(ctx, found, p, nil)
		return
	}
	fields, err := s.Tables.IncludeTopic(ctx, p, v, topic)
	switch {
	case errors.Is(err, rowmap.ErrSkipped):
		return
	case err != nil && health.KindOf(err) == health.Park:
		found.Warn("schemas", "check the sink's format, key and rename", "records of topic %s would be refused: %v", topic, err)
		return
	case !found.Add("schemas", err):
		return
	}
	s.checkStaging(ctx, found, p, fields)
	if !s.cfg.Create {
		found.Add("table", p.Refusal())
	} else if len(p.Statements()) > 0 {
		found.Pass("table", "`run` will create or widen %s, as `sinks print` shows", name)
	}
	if len(fields) == 0 {
		return
	}
	for _, field := range p.UnknownFields(fields) {
		found.Warn("schemas", "correct the sink's columns or rename", "no schema of topic %s has a field %s", topic, field)
	}
}

// hasSchemas reports whether the records say what their table should look like.
func (s *Schema) hasSchemas() bool { return s.cfg.Format == config.FormatAvro || s.cfg.Debezium }

func (s *Schema) checkStaging(ctx context.Context, found *health.Findings, p *rowmap.TablePlan, fields []string) {
	if s.Staging != nil {
		found.Add("staging", s.Staging.CheckStaging(ctx, p, fields))
	}
}
