package jsontext

import (
	"bytes"
	"encoding/json"
	"testing"
)

func TestEveryCharacterIsEscapedWhereverItStands(t *testing.T) {
	for _, filler := range []string{"a", "é", "!", "#", "]"} {
		for c := range rune(0x100) {
			for before := range 18 {
				want := string(bytes.Repeat([]byte(filler), before)) + string(c) + "and some more"
				var got string
				if err := json.Unmarshal(AppendString(nil, want), &got); err != nil || got != want {
					t.Fatalf("%q comes back as %q, %v", want, got, err)
				}
			}
		}
	}
}
