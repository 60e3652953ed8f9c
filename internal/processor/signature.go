package processor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/processor/compile"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/row"
)

// signature is a text of all that decides what the state holds. It is stored, so how it is made may never change.
func (p *Processor) signature() string { return p.signatureWith(p.cfg.Inputs) }

func (p *Processor) signatureWith(settings []config.Input) string {
	var inputs []string
	for _, in := range settings {
		var columns []string
		for _, c := range in.Columns {
			columns = append(columns, fmt.Sprintf("%q %q", c.From, strings.ToLower(strings.ReplaceAll(c.To, " ", ""))))
		}
		if in.Format != config.FormatAvro || in.KeyFormat != "" {
			inputs = append(inputs, fmt.Sprintf("\n%s %s %s %s", in.Topic, in.Format, in.KeyFormat, strings.Join(columns, " ")))
		}
	}
	slices.Sort(inputs)
	time := p.cfg.Time
	// A state that names no unit has counted milliseconds.
	if unit := p.cfg.TimeUnit; unit != "" && unit != config.Milliseconds {
		time += " in " + string(unit)
	}
	return p.Statement.Canonical() + "\n" + time + strings.Join(inputs, "")
}

// owns reports whether a stored state is this processor's. A key_format may have been added
// since, if it only says how the state has been reading those keys.
func (p *Processor) owns(s *state) bool {
	settings := slices.Clone(p.cfg.Inputs)
	for i, in := range settings {
		if fields := s.Catalog[in.Topic]; !s.hasFormats(in) && fields != nil && keysAreReadAs(fields, in.KeyFormat) {
			settings[i].KeyFormat = ""
		}
	}
	return s.Signature == p.signatureWith(settings)
}

// hasFormats reports whether the state was made with an input's present formats.
func (s *state) hasFormats(in config.Input) bool {
	return strings.Contains(s.Signature, fmt.Sprintf("\n%s %s %s ", in.Topic, in.Format, in.KeyFormat))
}

// unwrappedJSON reports whether key_format: string has come after keys such as "a" or {"id":"a"} may have been read as a.
func (s *state) unwrappedJSON(in config.Input) bool {
	fields := s.Catalog[in.Topic]
	return in.KeyFormat == config.FormatString && !s.hasFormats(in) && fields != nil && fields.KeyFormat != config.FormatString
}

// keysAreReadAs reports whether a key that was found without a key_format has that format. What was
// taken for text in any other format has left wrong keys in the state.
func keysAreReadAs(t *compile.Topic, format config.Format) bool {
	if t.KeyFormat != "" && t.KeyFormat != record.FormatUnknown {
		return t.KeyFormat == format
	}
	key := t.Key
	single := len(key) == 1 && key[0].Name == ""
	switch format {
	case config.FormatString:
		return single
	case config.FormatLong:
		return single && key[0].Type.Kind == row.Long
	case config.FormatAvro:
		return !single || key[0].Type.Kind != row.String
	case config.FormatJSON: // A state that stores no format has read JSON strings as text.
		return t.KeyFormat == "" || !single || key[0].Type.Kind != row.String
	default:
		return false
	}
}
