package processor

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/streamsql"
)

// Outline is what the statement's text alone tells. Unlike a Plan it needs no server,
// so it is there when a processor cannot run.
type Outline struct {
	Inputs []*Input // as in a Plan, but their taps have only a group
	Window string   // as the statement could write it, or ""
	Output kafka.Output
	Schema string
	// ID is the publisher's group and transactional id.
	ID string
}

// OutlineOf parses a processor's statement. It needs no URL.
func OutlineOf(service *config.Config, cfg config.Processor) (Outline, error) {
	p, err := parse(service, cfg)
	if err == nil {
		err = p.CheckStanding()
	}
	if err != nil {
		return Outline{}, fmt.Errorf("processor %s: %w", cfg.Name, err)
	}
	return p.Outline(), nil
}

// Outline does no I/O.
func (p *Processor) Outline() Outline {
	s := p.statement
	o := Outline{Window: windowText(s.Window), Output: p.Output(), Schema: p.schema, ID: p.id()}
	add := func(name string, source streamsql.Source) {
		o.Inputs = append(o.Inputs, &Input{Name: name, Topic: topicOf(source, s.With), Tap: dest.Tap{Group: p.id() + "." + name}})
	}
	add("stream", s.From)
	for i, j := range s.Joins {
		add(fmt.Sprintf("table%d", i+1), j.Source)
	}
	return o
}

// Topics lists the inputs' topics, the stream's first.
func (o Outline) Topics() (topics []string) {
	for _, in := range o.Inputs {
		topics = append(topics, in.Topic)
	}
	return topics
}

// topicOf follows a source through the entries of WITH, as the compiler does.
func topicOf(source streamsql.Source, with []streamsql.Named) string {
	for _, named := range slices.Backward(with) {
		if strings.EqualFold(named.Name.Text, source.Name.Text) {
			source = named.From
		}
	}
	return source.Name.Text
}

func windowText(w *streamsql.Window) string {
	if w == nil {
		return ""
	}
	arguments := spanText(w.Size)
	if w.Kind == streamsql.Hop {
		arguments += ", " + spanText(w.Advance)
	}
	if w.Zone != nil {
		arguments += fmt.Sprintf(", '%s'", w.Zone)
	}
	return fmt.Sprintf("%s(%s)", strings.ToUpper(string(w.Kind)), arguments)
}

func spanText(d time.Duration) string {
	for i, unit := range []time.Duration{24 * time.Hour, time.Hour, time.Minute, time.Second} {
		if d%unit == 0 {
			return fmt.Sprintf("%d, %c", d/unit, "dhms"[i])
		}
	}
	return fmt.Sprintf("%d, ms", d.Milliseconds())
}
