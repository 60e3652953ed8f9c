package processor

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/streamsql"
)

// Explanation is a plan, for a person to read.
type Explanation struct {
	Processor string           `json:"processor"`
	Inputs    []ExplainedInput `json:"inputs"`
	Window    *ExplainedWindow `json:"window"`
	Topic     string           `json:"topic"`
	Key       []ExplainedField `json:"key"` // nil where each result has its record's key
	Value     []ExplainedField `json:"value"`
	Schema    string           `json:"schema"`
	State     Standing         `json:"state"`
	Tables    []string         `json:"tables"`
	Batch     string           `json:"batch"`
}

// ExplainedInput is the stream or a table.
type ExplainedInput struct {
	Name    string           `json:"name"`
	Topic   string           `json:"topic"`
	Format  config.Format    `json:"format"`
	Group   string           `json:"group"`
	Fields  []ExplainedField `json:"fields"`
	Indexes []string         `json:"indexes,omitempty"`
}

// ExplainedField is a field that is taken from an input, or one of the result.
type ExplainedField struct {
	Name   string `json:"name"`
	Type   string `json:"type"`
	Column string `json:"column,omitempty"` // what the SQL calls an input's field
}

// ExplainedWindow has durations such as 1m0s.
type ExplainedWindow struct {
	Kind     streamsql.WindowKind `json:"kind"`
	Size     string               `json:"size"`
	Advance  string               `json:"advance,omitempty"`
	Zone     string               `json:"zone,omitempty"`
	Time     string               `json:"time"`
	TimeUnit config.TimeUnit      `json:"timeUnit,omitempty"`
	Grace    string               `json:"grace"`
}

// Explain describes what Plan has returned.
func (p *Processor) Explain(plan *Plan, standing Standing) Explanation {
	e := Explanation{
		Processor: p.cfg.Name, Topic: p.statement.Into.Text, Key: explainFields(plan.Key), Value: explainFields(plan.Value),
		Schema: p.schema, State: standing, Tables: plan.Tables, Batch: plan.Batch,
	}
	for _, in := range plan.Inputs {
		input := ExplainedInput{Name: in.Name, Topic: in.Topic, Format: p.cfg.Input(in.Topic).Format, Group: in.Tap.Group, Indexes: in.indexed}
		for i, c := range in.Tap.Table.Columns {
			input.Fields = append(input.Fields, ExplainedField{takeName(in.Tap.Takes[i]), sqlType(c.Type), c.Name})
		}
		e.Inputs = append(e.Inputs, input)
	}
	if w := plan.Window; w != nil {
		e.Window = &ExplainedWindow{Kind: w.Kind, Size: w.Size.String(), Time: cmp.Or(p.cfg.Time, timestampField), Grace: p.cfg.Grace.String()}
		e.Window.TimeUnit = p.cfg.TimeUnit
		if w.Zone != nil {
			e.Window.Zone = w.Zone.String()
		}
		if w.Kind == streamsql.Hop {
			e.Window.Advance = w.Advance.String()
		}
	}
	return e
}

func explainFields(fields []row.Field) (explained []ExplainedField) {
	for _, f := range fields {
		name := f.Type.Kind.String()
		if f.Type.Kind == row.Decimal {
			name = fmt.Sprintf("decimal(%d,%d)", f.Type.Precision, f.Type.Scale)
		}
		explained = append(explained, ExplainedField{Name: f.Name, Type: name})
	}
	return explained
}

func takeName(take dest.Take) string {
	switch take.From {
	case dest.FromValue:
		return cmp.Or(take.Field, valueField)
	case dest.FromKey:
		return strings.TrimSuffix(keyField+"."+take.Field, ".")
	case dest.FromKeyBytes:
		return "(the key's bytes)"
	case dest.FromProduced:
		return timestampField
	default:
		return "_" + string(take.From)
	}
}
