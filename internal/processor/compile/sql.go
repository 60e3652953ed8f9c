package compile

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/auditrelay/auditrelay/internal/dest/postgres"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/sqltext"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

// sql is generated text that remembers which of its pieces the user wrote, so that
// PostgreSQL's complaint about it can be shown in the user's statement.
type sql []piece

type piece struct {
	text string
	pos  int // in the statement, or -1
}

// sqlf replaces each %s with an sql, a list of them, or anything that prints as our own text.
func sqlf(format string, args ...any) (s sql) {
	for i, text := range strings.Split(format, "%s") {
		if i > 0 {
			switch arg := args[i-1].(type) {
			case sql:
				s = append(s, arg...)
			case []sql:
				for n, part := range arg {
					if n > 0 {
						s = append(s, piece{", ", -1})
					}
					s = append(s, part...)
				}
			default:
				s = append(s, piece{fmt.Sprint(arg), -1})
			}
		}
		s = append(s, piece{text, -1})
	}
	return s
}

// formatted puts each of some expressions into a format.
func formatted(format string, exprs []sql) []sql {
	return xslices.Map(exprs, func(e sql) sql { return sqlf(format, e) })
}

// at marks generated text as standing for something in the statement.
func (s sql) at(pos int) sql { return append(sql{{"", pos}}, s...) }

func (s sql) String() string {
	return sqltext.Join(s, "", func(_ int, p piece) string { return p.text })
}

// origin returns the place in the statement of the text's nth character, counted from 1
// as PostgreSQL does. For our own text, that is the user's nearest before it.
func (s sql) origin(n int) (pos int) {
	for _, p := range s {
		if p.pos >= 0 {
			pos = p.pos
		}
		n -= utf8.RuneCountInString(p.text)
		if n <= 0 {
			break
		}
	}
	return pos
}

func quote(name string) string { return sqltext.Postgres.Ident(name) }

func literal(text string) string { return sqltext.Postgres.Literal(text) }

// fold does to a name what PostgreSQL does to one without quotes.
func fold(name string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, name)
}

const (
	maxPrecision = 1000 // PostgreSQL's
	// sumDigits is the least precision of a sum, and what most Avro readers can hold.
	sumDigits = 38
	// avgDigits are the decimals that an average has beyond its input's.
	avgDigits = 6
	// countDigits are those of the largest count. With that many more places, rounding a
	// quotient twice gives what rounding it once would.
	countDigits = 19
)

// pgType is the type of an expression.
type pgType struct {
	row.Type // a String for whatever has no kind of its own, a numeric without a scale included
	oid      uint32
}

func typeOf(f pgconn.FieldDescription) pgType {
	t := postgres.TypeOf(f.DataTypeOID, int(f.TypeModifier))
	if t.Kind == row.Record || t.Kind == row.Decimal && t.Precision == 0 {
		t.Kind = row.String
	}
	return pgType{t, f.DataTypeOID}
}

func (t pgType) isArray() bool {
	known, ok := pgtype.NewMap().TypeForOID(t.oid)
	return ok && known.Name[0] == '_'
}

// published casts an expression to what its kind is read as.
func (t pgType) published(e sql) sql {
	if t.Kind == row.String || t.Kind == row.Long {
		return sqlf("(%s)::%s", e, baseType(t.Kind))
	}
	return sqlf("(%s)", e)
}

// canonical is like published, but gives one form for values that are equal.
func (t pgType) canonical(e sql) sql {
	switch {
	case t.Kind == row.Float || t.Kind == row.Double:
		return sqlf("((%s) + 0::%s)", e, baseType(t.Kind)) // Adding zero turns -0 into 0.
	case t.Kind == row.String && t.oid == pgtype.NumericOID:
		return sqlf("trim_scale(%s)::text", e)
	default:
		return t.published(e)
	}
}

// baseType names a kind as the destination describes it.
func baseType(kind row.Kind) string {
	return map[row.Kind]string{
		row.Bool: "boolean", row.Long: "bigint", row.Float: "real", row.Double: "double precision", row.Decimal: "numeric",
		row.Bytes: "bytea", row.String: "text", row.UUID: "uuid", row.Record: "jsonb", row.Date: "date",
		row.Time: "time without time zone", row.Timestamp: "timestamp with time zone", row.LocalTimestamp: "timestamp without time zone",
	}[kind]
}

// SQLType names a type as a column of the state has it.
func SQLType(t row.Type) string {
	if t.Kind == row.Decimal && t.Precision > 0 && t.Precision <= maxPrecision {
		return fmt.Sprintf("numeric(%d,%d)", t.Precision, t.Scale)
	}
	return baseType(t.Kind)
}

// wider returns a decimal type with more digits before and after its point.
func wider(t row.Type, before, after int) string {
	precision := min(max(sumDigits, t.Precision+before+after), maxPrecision)
	return SQLType(row.Type{Kind: row.Decimal, Precision: precision, Scale: t.Scale + after})
}
