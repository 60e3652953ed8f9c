package sink

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/record"
)

// tapDefault is the value of a field that a shape lacks.
type tapDefault struct {
	field  string
	json   string
	value  record.Member
	column int // -1 if the tap does not take it
}

// tapDefaults returns the defaults that a shape needs, given the columns that its fields fill.
func (m *mapper) tapDefaults(part dest.Part, shape *record.Shape, filled []int) (defaults []tapDefault, _ error) {
	names := shape.Names()
	if names == nil {
		return nil, nil
	}
	for take, byRecord := range m.tap.Defaults {
		text, column := byRecord[names[0]], slices.Index(m.tap.Takes, take)
		written := shape.Has(take.Field) || shape.Has(m.tap.Aliases[take]...) || column >= 0 && slices.Contains(filled, column)
		if take.From != part || text == "" || written {
			continue
		}
		object, err := new(record.Reader).ConnectJSON([]byte(`{"default":` + text + `}`))
		if err != nil {
			return nil, fmt.Errorf("the default of %s: %w", take.Field, err)
		}
		defaults = append(defaults, tapDefault{take.Field, text, object.Members[0], column})
	}
	return defaults, nil
}

// keyDigest is the same for one key under any version of its schema.
// Digests are stored, so how they are made may never change.
func (m *mapper) keyDigest(key record.Flat) []byte {
	var parts []string
	for i, field := range key.Shape.Fields {
		name := field.Name
		for take, aliases := range m.tap.Aliases {
			if take.From == dest.FromKey && slices.Contains(aliases, field.Name) && !key.Shape.Has(take.Field) {
				name = take.Field
			}
		}
		if member := &key.Members[i]; member.Kind != 0 {
			parts = append(parts, name+":"+string(member.AppendJSON(nil)))
		}
	}
	for _, d := range m.tapBindingOf(dest.FromKey, key.Shape).defaults {
		parts = append(parts, d.field+":"+d.json)
	}
	slices.Sort(parts)
	if names := key.Shape.Names(); names != nil {
		parts = append(parts, names[0])
	}
	digest := sha256.Sum256([]byte(strings.Join(parts, "\n")))
	return digest[:]
}
