package processorflow

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/processor"
	"github.com/auditrelay/auditrelay/internal/processor/compile"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/streamsql"
)

// explanation is a plan as `processors explain --json` prints it.
type explanation struct {
	Processor string                `json:"processor"`
	Inputs    []explainedInput      `json:"inputs"`
	Window    *explainedWindow      `json:"window"`
	Topic     string                `json:"topic"`
	Key       []explainedField      `json:"key"` // nil where each result has its record's key
	Value     []explainedField      `json:"value"`
	Schema    string                `json:"schema"`
	State     processor.StateStatus `json:"state"`
	Tables    []string              `json:"tables"`
	Batch     string                `json:"batch"`
}

type explainedInput struct {
	Name    string           `json:"name"`
	Topic   string           `json:"topic"`
	Format  config.Format    `json:"format"`
	Group   string           `json:"group"`
	Fields  []explainedField `json:"fields"`
	Indexes []string         `json:"indexes,omitempty"`
}

type explainedField struct {
	Name   string `json:"name"`
	Type   string `json:"type"`
	Column string `json:"column,omitempty"` // what the SQL calls an input's field
}

type explainedWindow struct {
	Kind     streamsql.WindowKind `json:"kind"`
	Size     string               `json:"size"`
	Advance  string               `json:"advance,omitempty"`
	Zone     string               `json:"zone,omitempty"`
	Time     string               `json:"time"`
	TimeUnit config.TimeUnit      `json:"timeUnit,omitempty"`
	Grace    string               `json:"grace"`
}

// Explain hands the plan to show, and then checks that the topic's subscribers could read the results.
func (f *Processor) Explain(ctx context.Context, show func(flow.Result) error) error {
	return f.with(nil, func(p *processor.Processor, cluster *kafka.Cluster) error {
		plan, state, err := p.Plan(ctx, cluster)
		if err != nil {
			return err
		}
		if err := show(f.explain(p, plan, state)); err != nil {
			return err
		}
		return p.CheckOutput(ctx, plan)
	})
}

func (f *Processor) explain(p *processor.Processor, plan *compile.Plan, state processor.StateStatus) (r flow.Result) {
	e := &explanation{
		Processor: f.cfg.Name, Topic: p.Output.Name, Key: resultFields(plan.Key), Value: resultFields(plan.Value),
		Schema: p.Schema, State: state, Tables: plan.Tables, Batch: plan.Batch,
	}
	r.JSON = e
	section := func(format string, args ...any) { r.Lines = append(r.Lines, "", fmt.Sprintf(format, args...)) }
	indent := func(lines []string) {
		for _, line := range lines {
			r.Printf("  %s", line)
		}
	}
	r.Printf("processor %s", e.Processor)
	for _, in := range plan.Inputs {
		input := explainedInput{in.Name, in.Topic, f.cfg.Input(in.Topic).Format, in.Sink.Group, inputFields(in), in.Indexes}
		e.Inputs = append(e.Inputs, input)
		section("%s: topic %s (%s), in group %s", input.Name, input.Topic, input.Format, input.Group)
		indent(fieldLines(input.Fields))
		for _, index := range in.Indexes {
			r.Printf("  index on %s", index)
		}
	}
	if plan.Window != nil {
		w := f.explainWindow(plan.Window)
		e.Window = w
		section("window: %s %s%s%s, by %s%s, with a grace of %s",
			w.Kind, w.Size, prefixed(" every ", w.Advance), prefixed(" in ", w.Zone), w.Time, prefixed(" in ", string(w.TimeUnit)), w.Grace)
	}
	if e.Key == nil {
		section("result: topic %s, with each record's own key", e.Topic)
	} else {
		section("result: topic %s, created compacted", e.Topic)
		r.Printf("key:")
		indent(fieldLines(e.Key))
	}
	r.Printf("value:")
	indent(fieldLines(e.Value))
	section("state: schema %s %s", e.Schema, map[processor.StateStatus]string{
		processor.Absent:  "has none yet, and `auditrelay run` makes it",
		processor.Current: "is of this statement",
		processor.Changed: "is of another statement, so this one needs `auditrelay processors rebuild " + e.Processor + "`",
	}[state])
	section("tables, beside processor, offsets and dead_letters:")
	indent(strings.Split(strings.Join(e.Tables, ";\n")+";", "\n"))
	section("each batch, with the stream's records as the table input:")
	indent(strings.Split(e.Batch+";", "\n"))
	return r
}

func (f *Processor) explainWindow(w *streamsql.Window) *explainedWindow {
	e := &explainedWindow{
		Kind: w.Kind, Size: w.Size.String(), Time: cmp.Or(f.cfg.Time, "_timestamp"), TimeUnit: f.cfg.TimeUnit, Grace: f.cfg.Grace.String(),
	}
	if w.Zone != nil {
		e.Zone = w.Zone.String()
	}
	if w.Kind == streamsql.Hop {
		e.Advance = w.Advance.String()
	}
	return e
}

// inputFields names each column after the part of a record that it holds, in the words of a statement.
func inputFields(in *compile.Input) (fields []explainedField) {
	for i, c := range in.Sink.Table.Columns {
		take := in.Sink.Takes[i]
		name := map[dest.Part]string{
			dest.FromValue: take.Field, dest.FromKey: "_key" + prefixed(".", take.Field),
			dest.FromKeyBytes: "(the key's bytes)", dest.FromProduced: "_timestamp",
		}[take.From]
		fields = append(fields, explainedField{cmp.Or(name, "_"+string(take.From)), compile.SQLType(c.Type), c.Name})
	}
	return fields
}

func resultFields(fields []row.Field) (explained []explainedField) {
	for _, f := range fields {
		name := f.Type.Kind.String()
		if f.Type.Kind == row.Decimal {
			name = fmt.Sprintf("decimal(%d,%d)", f.Type.Precision, f.Type.Scale)
		}
		explained = append(explained, explainedField{Name: f.Name, Type: name})
	}
	return explained
}

func fieldLines(fields []explainedField) []string {
	var rows [][]string
	for _, f := range fields {
		rows = append(rows, []string{f.Name, f.Type + prefixed(", as ", f.Column)})
	}
	return flow.Columns(rows)
}

// prefixed returns "" for a text that is "".
func prefixed(prefix, text string) string {
	if text == "" {
		return ""
	}
	return prefix + text
}
