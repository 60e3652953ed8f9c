package compile

import (
	"context"
	"flag"
	"os"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/streamsql"
)

var update = flag.Bool("update", false, "rewrite the golden SQL")

const fraud = `INSERT INTO cc_payments_fraud
SELECT STREAM p.currency, sum(p.amount) AS total, count(*) AS usage
FROM cc_payments p JOIN cc_data c ON p.creditCardId = c._key
WHERE c.blocked
GROUP BY TUMBLE(1, m), p.currency`

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The same kinds of statement are run in e2e/processor. A change to their tables
// needs a new stateVersion.
func TestSQLIsAsReviewed(t *testing.T) {
	text := row.Type{Kind: row.String}
	known := map[string]*Topic{
		"cc_payments": {Key: []Field{{Type: text}}, Value: []Field{
			{Name: "creditCardId", Type: text}, {Name: "amount", Type: row.Type{Kind: row.Decimal, Precision: 12, Scale: 2}}, {Name: "currency", Type: text},
		}},
		"cc_data": {Key: []Field{{Type: text}}, Value: []Field{{Name: "blocked", Type: row.Type{Kind: row.Bool}}}},
	}
	const grouped = "INSERT INTO o SELECT STREAM currency, avg(amount), max(amount) FROM cc_payments GROUP BY currency"
	conn, err := pgx.Connect(t.Context(), testenv.Database(t))
	must(t, err)
	defer conn.Close(t.Context())
	opts := Options{
		Schema: "auditrelay_fraud",
		Topic:  func(_ context.Context, name streamsql.Name) (*Topic, error) { return known[name.Text], nil },
		Describe: func(ctx context.Context, query string) ([]pgconn.FieldDescription, error) {
			described, err := conn.PgConn().Prepare(ctx, "", query, nil)
			must(t, err)
			return described.Fields, nil
		},
	}
	for name, statement := range map[string]string{
		"fraud":     fraud,
		"hop":       grouped + ", HOP(5, m, 1, m) HAVING count(*) > 1",
		"sliding":   grouped + ", SLIDING(1, m)",
		"session":   grouped + ", SESSION(10, m)",
		"no-window": grouped,
		"no-groups": `WITH large AS (SELECT * FROM cc_payments WHERE amount > 100)
			INSERT INTO o SELECT STREAM lower(currency), blocked FROM large LEFT JOIN cc_data c ON c._key = creditCardId`,
	} {
		parsed, err := streamsql.Parse(statement)
		must(t, err)
		plan, err := Compile(t.Context(), parsed, opts)
		must(t, err)
		got, file := strings.Join(append(plan.Tables, plan.Batch), ";\n\n")+";\n", "testdata/"+name+".sql"
		if *update {
			must(t, os.WriteFile(file, []byte(got), 0o600))
		}
		want, err := os.ReadFile(file)
		must(t, err)
		if got != string(want) {
			t.Errorf("%s differs; run with -update, and review the change:\n%s", file, got)
		}
	}
}
