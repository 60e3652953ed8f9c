package postgres

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/row"
)

// declared returns the OID of a described column's type, and its modifier or -1.
func declared(c dest.Column) (oid uint32, modifier int) {
	if _, err := fmt.Sscanf(c.Declared, declaredForm, &oid, &modifier); err != nil {
		return 0, -1
	}
	return oid, modifier
}

// A modifier of varchar or numeric begins at this number.
const modifierBase = 4

// The modifier of an interval has its fields in the upper half, and its precision in the lower.
const (
	anyPrecision = 0xffff
	anyInterval  = 0x7fff<<16 | anyPrecision
)

// scaleOf reads the modifier of a numeric, whose scale has 11 bits and may be negative.
func scaleOf(modifier int) int { return ((modifier-modifierBase)&0x7ff ^ 0x400) - 0x400 }

// alters returns the test for a cell that the server would cut or round without an
// error. It returns nil for a column that has no such cells.
func alters(c dest.Column) func(cell []byte) bool {
	switch _, modifier := declared(c); {
	case c.SQLType == "character varying" && modifier >= modifierBase: // it cuts spaces
		length := modifier - modifierBase
		return func(cell []byte) bool { return len(cell) > length && utf8.RuneCount(cell) > length }
	case c.SQLType == "name":
		return func(cell []byte) bool { return len(cell) > maxNameLength }
	case c.SQLType == "money":
		return func(cell []byte) bool {
			_, fraction, _ := bytes.Cut(cell, []byte("."))
			return bytes.ContainsAny(fraction[min(len(fraction), c.Type.Scale):], "123456789")
		}
	case c.SQLType == "numeric" && modifier >= modifierBase && scaleOf(modifier) < 0:
		zeros := bytes.Repeat([]byte("0"), -scaleOf(modifier))
		return func(cell []byte) bool { return string(cell) != "0" && !bytes.HasSuffix(cell, zeros) }
	}
	return nil
}

// misreadSQL is a condition on text of which a type would drop or guess a part, or "" for a type that does neither.
// The session's time zone is UTC.
func misreadSQL(c dest.Column, text string) string {
	switch c.SQLType {
	case "name", `"char"`:
		return fmt.Sprintf(`%[1]s::%[2]s::text COLLATE "C" <> %[1]s`, text, c.SQLType)
	case "money":
		return fmt.Sprintf("%s ~ '[.][0-9]{%d,}[1-9]'", text, c.Type.Scale)
	case "interval": // a number with no unit
		return fmt.Sprintf("%[1]s ~ '^[-+0-9.[:space:]]*$' AND %[1]s !~ '[0-9]-' AND %[1]s ~ '[1-9]'", text)
	case "timestamp without time zone": // this and the next two ignore an offset from UTC
		return fmt.Sprintf("%[1]s::timestamp <> %[1]s::timestamptz::timestamp", text)
	case "date":
		return fmt.Sprintf("%[1]s::date <> %[1]s::timestamptz::date", text)
	case "time without time zone":
		return fmt.Sprintf("%[1]s::time::timetz <> %[1]s::timetz", text)
	}
	return ""
}

// cutSQL is a condition on a value that its column's modifier would cut or round, or "" for a column that has
// no such values. The value is text, or has the column's type without the modifier.
func cutSQL(c dest.Column, value string) string {
	switch _, modifier := declared(c); {
	case modifier < modifierBase:
	case c.Item != nil:
		return anyItem(value, cutSQL(*c.Item, "item"))
	case c.Type.Kind == row.Decimal:
		return fmt.Sprintf("round(%[1]s::numeric, %[2]d) <> %[1]s::numeric", value, scaleOf(modifier))
	case c.SQLType == "character varying": // what is too long without its spaces, the server refuses
		return fmt.Sprintf("length(%[1]s::text) > %[2]d AND length(rtrim(%[1]s::text)) <= %[2]d", value, modifier-modifierBase)
	case c.SQLType == "interval" && modifier|anyPrecision != anyInterval:
		// This function is the cast to a type such as interval day. Like any time, it may be rounded to its precision.
		return fmt.Sprintf(`pg_catalog."interval"(%[1]s::interval, %[2]d) <> %[1]s::interval`, value, modifier|anyPrecision)
	}
	return ""
}

// alteredSQL is a condition on text that a column would not store as it is, or "" if there is no such text.
func alteredSQL(c dest.Column, text string) string {
	if c.Item != nil {
		return anyItem(text, alteredSQL(*c.Item, "item"))
	}
	misread, cut := misreadSQL(c, text), cutSQL(c, text)
	if misread != "" && cut != "" {
		return misread + " OR " + cut
	}
	return misread + cut
}

func anyItem(array, test string) string {
	if test == "" {
		return ""
	}
	return fmt.Sprintf("EXISTS (SELECT FROM unnest(%s::text[]) item WHERE %s)", array, test)
}

// refuseAltered returns a Park error if the server would not store some cell as it is.
func (t tx) refuseAltered(ctx context.Context, rows dest.Rows) error {
	tests := make([]func([]byte) bool, len(rows.Columns))
	var some bool
	for c, column := range rows.Columns {
		tests[c] = alters(column)
		some = some || tests[c] != nil
		if needsServer(column) {
			if err := t.refuseAlteredTexts(ctx, column, textsOf(rows, c)); err != nil {
				return err
			}
		}
	}
	for i := 0; some && i < rows.Len; i++ {
		for c, cell := range rows.Row(i) {
			if tests[c] != nil && cell != nil && tests[c](cell) {
				return errAltered(rows.Columns[c], cell)
			}
		}
	}
	return nil
}

func errAltered(c dest.Column, cell []byte) error {
	return health.Parkf("column %s: %.80q is too long, too precise or ambiguous for its type, %s", c.Name, cell, c.SQLType)
}

// needsServer reports whether a column has altered values that only the server can parse.
func needsServer(c dest.Column) bool {
	if c.SQLType == "interval" { // the sink has refused a number with no unit, so a plain interval costs no query
		return cutSQL(c, "cell") != ""
	}
	return c.Type.Kind == row.String && alters(c) == nil && mayAlter(c)
}

// mayAlter reports whether refuseAlteredTexts has anything to test in a column, or in a part of one.
func mayAlter(c dest.Column) bool { return c.Compound || alteredSQL(c, "cell") != "" }

// textsOf returns the cells of one column that are not NULL.
func textsOf(rows dest.Rows, c int) (texts []string) {
	for i := range rows.Len {
		if cell := rows.Row(i)[c]; cell != nil {
			texts = append(texts, string(cell))
		}
	}
	return texts
}

// refuseAlteredTexts has the server test some texts for a column of which mayAlter is true.
func (t tx) refuseAlteredTexts(ctx context.Context, c dest.Column, texts []string) error {
	if len(texts) == 0 {
		return nil
	}
	if c.Compound {
		return t.refuseAlteredParts(ctx, c, texts)
	}
	var altered []byte
	err := t.conn.QueryRow(ctx, "SELECT min(cell) FROM unnest($1::text[]) cell WHERE "+alteredSQL(c, "cell"), texts).Scan(&altered)
	if err == nil && altered != nil {
		return errAltered(c, altered)
	}
	return err
}

// These are the forms of a compound type, as pg_type.typtype has them. An array counts as a base type there.
const (
	formArray     = "b"
	formComposite = "c"
	formDomain    = "d"
)

// selectParts lists what the type $1 with the modifier $2 is made of: the attributes of a composite type, or else the one
// type of its items, its bounds or its base. JSON reads the column for multiranges, which PostgreSQL 13 does not have.
const selectParts = `SELECT json_build_object('form', whole.typtype, 'sqlType', format_type(t.oid, -1), 'oid', t.oid::bigint,
	'modifier', part.modifier, 'compound', t.typtype IN ('c', 'd', 'r', 'm') OR t.typcategory = 'A', 'moneyScale', ` + moneyScale + `)
FROM pg_type whole, LATERAL (
		SELECT attnum, atttypid, atttypmod FROM pg_attribute WHERE attrelid = whole.typrelid AND attnum > 0 AND NOT attisdropped
		UNION ALL SELECT 0, whole.typbasetype, whole.typtypmod WHERE whole.typtype = 'd'
		UNION ALL SELECT 0, whole.typelem, $2::int WHERE whole.typtype = 'b'
		UNION ALL SELECT 0, rngsubtype, -1 FROM pg_range r WHERE whole.oid IN (rngtypid, (to_json(r)->>'rngmultitypid')::oid)
	) part(at, oid, modifier) JOIN pg_type t ON t.oid = part.oid
WHERE whole.oid = $1 ORDER BY part.at`

// part is a row of selectParts.
type part struct {
	typed
	Form string // of the whole
}

// refuseAlteredParts takes the texts of a compound type apart, and tests each part as if it were a column. No cast could
// do that, since the server applies a part's length and scale while it parses the whole. The type is looked
// up each time, because a composite type can gain and lose attributes while its table stays as it is.
func (t tx) refuseAlteredParts(ctx context.Context, c dest.Column, texts []string) error {
	oid, modifier := declared(c)
	rows, _ := t.conn.Query(ctx, selectParts, oid, modifier) // CollectRows reports its error
	parts, err := pgx.CollectRows(rows, pgx.RowTo[part])
	if err != nil {
		return err
	}
	var split [][]string
	for i, p := range parts {
		column := p.column()
		column.Name = c.Name
		if !mayAlter(column) {
			continue
		}
		if split == nil {
			if split, err = t.split(ctx, p.Form, len(parts), texts); err != nil {
				return err
			}
		}
		if err := t.refuseAlteredTexts(ctx, column, split[i]); err != nil {
			return err
		}
	}
	return nil
}

// split returns, for each part of a type, the values that some texts have for it. It leaves out NULLs.
func (t tx) split(ctx context.Context, form string, parts int, texts []string) (_ [][]string, err error) {
	split := make([][]string, parts)
	opening, closing := "([", ")]"
	switch form {
	case formDomain:
		return [][]string{texts}, nil
	case formArray:
		const items = "SELECT item FROM unnest($1::text[]) cell, unnest(cell::text[]) item WHERE item IS NOT NULL"
		rows, _ := t.conn.Query(ctx, items, texts) // CollectRows reports its error
		split[0], err = pgx.CollectRows(rows, pgx.RowTo[string])
		return split, err
	case formComposite:
		opening, closing = "(", ")"
	}
	for _, text := range texts {
		for i, field := range fieldsOf(text, opening, closing) {
			if field != "" { // An empty field is NULL, or else text that nothing can cut.
				split[i%parts] = append(split[i%parts], field)
			}
		}
	}
	return split, nil
}

// fieldsOf returns, without their quotes, the fields of a composite value or the bounds of some ranges.
// It need not notice malformed text, which the server goes on to refuse.
func fieldsOf(text, opening, closing string) (fields []string) {
	var field []byte
	var inside, quoted bool
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case !inside:
			inside = strings.IndexByte(opening, c) >= 0
		case c == '\\' && i+1 < len(text), quoted && strings.HasPrefix(text[i:], `""`):
			i++
			field = append(field, text[i])
		case c == '"':
			quoted = !quoted
		case !quoted && (c == ',' || strings.IndexByte(closing, c) >= 0):
			fields = append(fields, string(field))
			field = field[:0]
			inside = c == ','
		default:
			field = append(field, c)
		}
	}
	return fields
}
