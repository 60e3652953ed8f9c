package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/processor"
	"github.com/auditrelay/auditrelay/internal/processor/query"
	"github.com/auditrelay/auditrelay/internal/row"
)

const (
	// A table's columns are sized by its first rows, so that it need not fit in memory.
	heldRows  = 1000
	heldBytes = 4 << 20
	// widestColumn keeps one long value from padding every row. Nothing is cut.
	widestColumn = 60
)

// rowPrinter prints a query's results, as a table or as lines of JSON.
type rowPrinter struct {
	w            *bufio.Writer // Flush reports the failure of any write.
	json, follow bool

	fields []query.Column
	marked bool // each row begins with + or -, since rows can be retracted
	held   [][]string
	size   int
	widths []int
}

func (p *rowPrinter) begin(columns []query.Column, keyed bool) {
	p.fields = columns
	p.marked = p.follow && keyed
	p.widths = make([]int, len(p.fields))
	if !p.json {
		p.hold(" ", func(i int) string { return p.fields[i].Name })
	}
}

func (p *rowPrinter) add(results []processor.Result) error {
	for _, r := range results {
		if p.json {
			_, _ = p.w.WriteString(flow.Printable(p.object(r)) + "\n")
			continue
		}
		mark := "+"
		if r.Retracted {
			mark = "-"
		}
		p.hold(mark, func(i int) string { return cellText(p.fields[i].Type, r.Value[i]) })
	}
	if p.json || p.follow || len(p.held) >= heldRows || p.size >= heldBytes {
		return p.flush()
	}
	return nil
}

func (p *rowPrinter) hold(mark string, cell func(int) string) {
	cells := []string{mark}
	for i := range p.fields {
		text := flow.Printable(cell(i))
		cells = append(cells, text)
		p.size += len(text)
		p.widths[i] = max(p.widths[i], min(utf8.RuneCountInString(text), widestColumn))
	}
	p.held = append(p.held, cells)
}

func (p *rowPrinter) flush() error {
	for _, cells := range p.held {
		for i, text := range cells[1:] {
			padding := strings.Repeat(" ", max(0, p.widths[i]-utf8.RuneCountInString(text)))
			if p.fields[i].Number {
				cells[i+1] = padding + text
			} else if i < len(p.fields)-1 {
				cells[i+1] = text + padding
			}
		}
		if !p.marked {
			cells = cells[1:]
		}
		_, _ = p.w.WriteString(strings.Join(cells, "  ") + "\n")
	}
	p.held, p.size = nil, 0
	return p.w.Flush()
}

func (p *rowPrinter) object(r processor.Result) string {
	var members []string
	if r.Retracted {
		members = append(members, `"_retracted":true`)
	}
	for i, f := range p.fields {
		members = append(members, jsonText(f.Name)+":"+cellJSON(f, r.Value[i]))
	}
	return "{" + strings.Join(members, ",") + "}"
}

func cellText(t row.Type, v any) string {
	switch v := v.(type) {
	case nil:
		return "NULL"
	case row.Unfit:
		return "(" + v.Reason + ")"
	default:
		return row.Format(t, v)
	}
}

// cellJSON writes numbers in full, and nested fields as they are. NaN and the infinities, which JSON lacks, are strings.
func cellJSON(f query.Column, v any) string {
	var compact bytes.Buffer
	switch text := cellText(f.Type, v); {
	case v == nil:
		return "null"
	case (f.Number || f.JSON || f.Type.Kind == row.Bool) && json.Compact(&compact, []byte(text)) == nil:
		return compact.String()
	default:
		return jsonText(text)
	}
}

func jsonText(text string) string {
	var b strings.Builder
	e := json.NewEncoder(&b)
	e.SetEscapeHTML(false)
	_ = e.Encode(text) // Any string can be encoded.
	return strings.TrimSuffix(b.String(), "\n")
}

// interruptible gives up on a write when its context ends. One to a pager can block for ever,
// and the query has yet to drop its state.
type interruptible struct {
	ctx context.Context
	w   io.Writer
}

func (i interruptible) Write(p []byte) (int, error) {
	if err := i.ctx.Err(); err != nil {
		return 0, err
	}
	var n int
	done, text := make(chan error, 1), bytes.Clone(p)
	go func() {
		var err error
		n, err = i.w.Write(text)
		done <- err
	}()
	select {
	case err := <-done:
		return n, err
	case <-i.ctx.Done():
		return 0, i.ctx.Err()
	}
}
