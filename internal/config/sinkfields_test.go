package config

import (
	"strings"
	"testing"
)

func TestMistakesInFieldSettings(t *testing.T) {
	for settings, want := range map[string]string{
		"time_units: {at: ms}":                  "one of days, seconds",
		"time_units: {at: }":                    "has no value",
		"time_units: seconds":                   "must be a mapping",
		"connector: {decimal_scales: {a: 1.5}}": "a whole number",
		"connector: {decimal_scales: {'*': 2}}": "one scale to all fields",
	} {
		text := "kafka: {brokers: 'k:1'}\nsinks: {s: {topics: a, format: json, envelope: debezium, " + settings + "}}"
		if _, err := Parse("a.yaml", []byte(text), SinksSection, nil, Backends); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", settings, err, want)
		}
	}
}
