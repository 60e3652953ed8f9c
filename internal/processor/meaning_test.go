package processor

import (
	"testing"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/row"
)

func TestAKeyFormatKeepsTheStateOnlyIfItChangesNoKey(t *testing.T) {
	with := func(format config.Format) *Processor {
		inputs := []config.Input{{Topic: "cc_data", Format: config.FormatAvro, KeyFormat: format}}
		return open(t, config.Processor{URL: unusedURL, SQL: fraud, Inputs: inputs})
	}
	text, long := field{Type: row.Type{Kind: row.String}}, field{Type: row.Type{Kind: row.Long}}
	for _, c := range []struct {
		key     field
		was, is config.Format
		keeps   bool
	}{
		{text, "", config.FormatString, true},
		{long, "", config.FormatLong, true},
		{field{Name: "id", Type: text.Type}, "", config.FormatJSON, true},
		{long, config.FormatLong, config.FormatLong, true},
		{text, "", config.FormatJSON, true},
		{text, "", config.FormatLong, false},
		{long, "", config.FormatInt, false},
		{long, config.FormatJSON, config.FormatLong, false},
		{long, config.FormatLong, "", false},
	} {
		stored := &state{Meaning: with(c.was).meaning(), Catalog: catalog{"cc_data": {Key: []field{c.key}}}}
		if got := with(c.is).continues(stored); got != c.keeps {
			t.Errorf("%+v: got %t", c, got)
		}
	}
	proven := &state{Meaning: with("").meaning(), Catalog: catalog{"cc_data": {Key: []field{text}, KeyFormat: config.FormatString}}}
	if with(config.FormatJSON).continues(proven) {
		t.Error("keys that were proven to be text may be read as JSON")
	}
}
