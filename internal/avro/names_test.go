package avro

import (
	"regexp"
	"testing"
)

func TestAvroName(t *testing.T) {
	for name, want := range map[string]string{
		"adId": "adId", "pos_x": "pos_x", "_xml1": "_xml1", "class": "class",
		"first name": "first_x0020_name", "2nd": "_x0032_nd", "größe": "gr_x00F6__x00DF_e", "🙂": "_x1F642_",
		"first_x0020_name": "first_x005F_x0020_name", "_": "_x005F_", "\xff": "_xDCFF_",
	} {
		if got := EscapeName(name); got != want {
			t.Errorf("avroName(%q) = %q, want %q", name, got, want)
		}
		if got := UnescapeName(want); got != name {
			t.Errorf("columnName(%q) = %q, want %q", want, got, name)
		}
	}
}

func TestAvroNamesAreValidAndDistinct(t *testing.T) {
	valid := regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	origin := map[string]string{}
	var try func(prefix string, pieces int)
	try = func(prefix string, pieces int) {
		for _, piece := range []string{"_", "x", "0020", "005F", " ", "a", "1", "é"} {
			name := prefix + piece
			mapped := EscapeName(name)
			if other, taken := origin[mapped]; taken || !valid.MatchString(mapped) {
				t.Fatalf("%q maps to %q, which is invalid or taken by %q", name, mapped, other)
			}
			if back := UnescapeName(mapped); back != name {
				t.Fatalf("%q maps to %q, and back to %q", name, mapped, back)
			}
			if origin[mapped] = name; pieces > 1 {
				try(name, pieces-1)
			}
		}
	}
	try("", 5)
}
