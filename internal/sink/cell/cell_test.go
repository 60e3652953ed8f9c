package cell

import (
	"math"
	"math/big"
	"strings"
	"testing"

	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/row"
)

func TestJSONValuesBecomeCells(t *testing.T) {
	money := row.Type{Kind: row.Decimal, Precision: 4, Scale: 2}
	of := func(kind row.Kind) row.Type { return row.Type{Kind: kind} }
	// An outcome that starts with ! is part of an error.
	for _, c := range []struct {
		column row.Type
		cases  map[string]string
	}{
		{of(row.Long), map[string]string{
			`9223372036854775807`: "9223372036854775807", `"-9223372036854775808"`: "-9223372036854775808", `9223372036854775808`: "!64-bit",
			`12.0`: "12", `1.2e3`: "1200", `" +007 "`: "7", `-0`: "0", `1.5`: "!64-bit", `""`: "!64-bit", `"1,000"`: "!64-bit", `true`: "1", `[1]`: "!64-bit",
		}},
		{money, map[string]string{`"39.98"`: "39.98", `39.9800`: "39.98", `-1e-2`: "-0.01", `".5"`: "0.5", `100`: "!overflow", `0.001`: "!rounding", `"NaN"`: "!decimal"}},
		{of(row.Decimal), map[string]string{`0.1000000000000000055511151231257827`: "0.1000000000000000055511151231257827", `1e999999999`: "!1000 digits", `1e-1001`: "!1000 digits", `0e5000`: "0"}},
		{of(row.Double), map[string]string{`0.1`: "0.1", `"Infinity"`: "+Inf", `1e999`: "!double", `"0x1p2"`: "!double"}},
		{of(row.Float), map[string]string{`16777217`: "1.6777216e+07", `1e39`: "!float"}},
		{of(row.Bool), map[string]string{`true`: "1", `"FALSE"`: "0", `0`: "0", `2`: "!boolean", `{}`: "!boolean"}},
		{of(row.String), map[string]string{`"a\tb"`: "a\tb", `1.10`: "1.10", `[1, 2]`: "[1, 2]", `false`: "false"}},
		{of(row.Record), map[string]string{`"a"`: `"a"`, `1.10`: "1.10", `[1]`: "[1]"}},
		{of(row.Bytes), map[string]string{`"/w=="`: "\xff", `"not base64!"`: "!base64", `1`: "!base64"}},
		{of(row.UUID), map[string]string{`"00112233445566778899AABBCCDDEEFF"`: "00112233-4455-6677-8899-aabbccddeeff", `"0011"`: "!uuid"}},
		{of(row.Timestamp), map[string]string{
			`"2023-12-08T12:30:00Z"`: "2023-12-08 12:30:00", `"2023-12-08 12:30:00.1234569+0530"`: "2023-12-08 07:00:00.123456", `"2023-12-08T00:30+01:00"`: "2023-12-07 23:30:00",
			`"2023-12-08T12:30:00"`: "!no time zone", `"2023-12-08"`: "!no time zone", `1702038600`: "!seconds or milliseconds", `"08/12/2023"`: "!ambiguous",
			`"2023-12-08 12:30:00 UTC"`: "2023-12-08 12:30:00", `"2023-12-08 12:30:00.5 +0100"`: "2023-12-08 11:30:00.5", `"2023-12-08t12:30:00z"`: "2023-12-08 12:30:00",
			`"2023-12-08T12:30:00.123456789-03:00[America/Argentina/Buenos_Aires]"`: "2023-12-08 15:30:00.123456", `"2023-12-08T12:30:00[Europe/Paris]"`: "!ISO 8601",
			`"2023-12-08 12:30:00 CST"`: "!ISO 8601", `"2023-12-08 12:30:00 +0100 UTC"`: "!ISO 8601", `"2023-12-08 +01"`: "!ISO 8601",
			`"2023-02-30T00:00:00Z"`: "!ISO 8601", `"0000-12-31T00:00:00Z"`: "!years 1 to 9999", `"now"`: "!ISO 8601",
		}},
		{of(row.LocalTimestamp), map[string]string{`"2023-12-08T12:30:00"`: "2023-12-08 12:30:00", `"2023-12-08T12:30:00-01"`: "2023-12-08 13:30:00", `"2023-12-08"`: "2023-12-08 00:00:00"}},
		{of(row.Date), map[string]string{`"2023-12-08"`: "2023-12-08", `"2023-12-08T12:30:00Z"`: "2023-12-08", `"2023-12-08T23:30:00-05:00"`: "!another one in UTC", `"03-04-2023"`: "!ambiguous"}},
		{of(row.Time), map[string]string{`"12:30"`: "12:30:00", `"9:30:00.123456789"`: "09:30:00.123456", `"24:00:00"`: "24:00:00", `"12:30:00+01:00"`: "!time"}},
	} {
		for text, want := range c.cases {
			flat, err := new(record.Reader).JSON([]byte(`{"a":` + text + `}`))
			if err != nil {
				t.Fatal(err)
			}
			got, err := Append([]byte("before "), &c.column, &flat.Members[0])
			if part, refused := strings.CutPrefix(want, "!"); refused != (err != nil) || refused && !strings.Contains(err.Error(), part) || !refused && string(got) != "before "+want {
				t.Errorf("%s as a %s: got %q, %v; want %s", text, c.column.Kind, got, err, want)
			}
		}
	}
}

// Avro lets a float field become a double, and the column that was made for it stays.
func TestAnAvroDoubleIsNotRoundedToAFloat(t *testing.T) {
	for v, want := range map[float64]string{0.1: "0.1", float64(float32(0.1)): "0.1", math.Inf(1): "+Inf", 48.20817412: "", 16777217: "", 1e-60: ""} {
		got, err := Append(nil, &row.Type{Kind: row.Float}, &record.Member{Kind: row.Double, Float: v})
		if string(got) != want || (err != nil) != (want == "") {
			t.Errorf("%v: got %q, %v; want %q", v, got, err, want)
		}
	}
}

// Whatever is accepted must have the same value in math/big, and be its own cell.
func FuzzCells(f *testing.F) {
	for _, seed := range []string{"-0012.3400e-3", "1E18", "2023-12-08T12:30:00.5+01:00", "12:30:00.5", "00112233-4455-6677-8899-aabbccddeeff"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for kind := row.Bool; kind <= row.Decimal; kind++ {
			column := &row.Type{Kind: kind}
			cell, err := Append(nil, column, &record.Member{Kind: row.String, Bytes: []byte(text)})
			if err != nil {
				continue
			}
			if kind == row.Timestamp {
				column.Kind = row.LocalTimestamp
			}
			if again, err := Append(nil, column, &record.Member{Kind: row.String, Bytes: cell}); err != nil || string(again) != string(cell) {
				t.Fatalf("the %s %q became %q, and then %q, %v", kind, text, cell, again, err)
			}
			if (kind == row.Long || kind == row.Decimal) && string(cell) != "0" {
				got, _ := new(big.Rat).SetString(string(cell))
				if want, ok := new(big.Rat).SetString(strings.TrimSpace(text)); !ok || got.Cmp(want) != 0 {
					t.Fatalf("%q became %s", text, cell)
				}
			}
		}
	})
}
