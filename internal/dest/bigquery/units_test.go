package bigquery

import (
	"errors"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"cloud.google.com/go/bigquery/storage/apiv1/storagepb"
	"google.golang.org/api/googleapi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/row"
)

func TestBadURLsAreRefusedAndNotRepeated(t *testing.T) {
	t.Parallel()
	for _, rest := range []string{
		"", "p", "p/", "p/d/x", "p/d`", "u:secret@p/d", "p/d?secret=1", "p/d?credentials=", `p/d?credentials={"secret"}`, "p/d?%secret",
		"p/d?emulator=localhost:1", "p/d?emulator=localhost:1&emulator_storage=localhost:2&credentials=secret",
	} {
		if _, err := New(dest.Options{URL: "bigquery://" + rest}); health.KindOf(err) != health.Usage || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v", rest, err)
		}
	}
	if got, err := parseURL("bigquery://example.com:my-project/Shop_1?credentials=/key.json"); got != (address{project: "example.com:my-project", dataset: "Shop_1", credentials: "/key.json"}) {
		t.Errorf("got %+v and %v", got, err)
	}
}

func TestAMissingKeyOrDatasetStops(t *testing.T) {
	t.Parallel()
	noKey, noDataset := address{project: "p", dataset: "d", credentials: filepath.Join(t.TempDir(), "key.json")}, emulated(t)
	for want, at := range map[string]address{"key.json": noKey, "has no dataset": noDataset} {
		w, err := New(dest.Options{URL: at.url()})
		must(t, err)
		if _, err := w.Describe(t.Context(), dest.Name{Table: "t"}); health.KindOf(err) != health.Stop || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a Stop error with %q", err, want)
		}
		w.Close()
	}
}

func TestErrorsAreSorted(t *testing.T) {
	t.Parallel()
	refusal := func(code int, reason string) error {
		return &googleapi.Error{Code: code, Errors: []googleapi.ErrorItem{{Reason: reason}}}
	}
	for _, c := range []struct {
		err   error
		kind  health.Kind
		again bool
		is    error
	}{
		{err: refusal(http.StatusForbidden, "rateLimitExceeded"), again: true},
		{err: refusal(http.StatusBadGateway, ""), again: true},
		{err: refusal(http.StatusForbidden, "quotaExceeded")},
		{err: refusal(http.StatusForbidden, "accessDenied"), kind: health.Stop},
		{err: refusal(http.StatusUnauthorized, "authError"), kind: health.Stop},
		{err: refusal(http.StatusNotFound, notFound), is: dest.ErrChanged},
		{err: &jobError{reason: "jobBackendError"}, again: true},
		{err: &jobError{reason: "invalidQuery", message: "Transaction is aborted due to concurrent update against table t"}, is: errBusy},
		{err: &jobError{reason: "invalidQuery", message: "Could not serialize access to table t due to concurrent update"}, is: errBusy},
		{err: &jobError{reason: "resourcesExceeded", message: "Too many DML statements outstanding against table t, limit is 20."}, is: errBusy},
		{err: &jobError{reason: "invalidQuery", message: "Required field v cannot be null"}, kind: health.Stop},
		{err: status.Error(codes.ResourceExhausted, ""), again: true},
		{err: status.Error(codes.PermissionDenied, ""), kind: health.Stop},
	} {
		if got := classify(c.err); health.KindOf(got) != c.kind || transient(c.err) != c.again || c.is != nil && !errors.Is(got, c.is) {
			t.Errorf("%#v became %v, of kind %d", c.err, got, health.KindOf(got))
		}
	}
}

func TestValuesThatWouldChangeAreRefused(t *testing.T) {
	t.Parallel()
	for cell, kind := range map[string]row.Kind{
		"24:00:00": row.Time, strings.Repeat("9", 39): row.Decimal, "0." + strings.Repeat("1", 39): row.Decimal, "{": row.Record, "\xff": row.String,
	} {
		if _, err := encode([]dest.Column{column("c", kind)}, [][]byte{[]byte(cell)}); health.KindOf(err) != health.Park {
			t.Errorf("%q as a %s: got %v", cell, kind, err)
		}
	}
}

func TestNamesStayNames(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"", "a`b", "a.b", "a/b", "_PARTITIONTIME", "_table_x", partitionColumn, strings.Repeat("a", 301)} {
		if _, err := (dialect{}).Identifier(name); health.KindOf(err) != health.Park {
			t.Errorf("%.20q: got %v", name, err)
		}
	}
	if got, want := quote("a`\\\n")+literal("'\\\x00"), "`a\\`\\\\\\x0a`"+`'\'\\\x00'`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	field := describe([]dest.Column{column("żółć 1", row.Long)}).Field[0]
	if !fieldName.MatchString(field.GetName()) || proto.GetExtension(field.Options, storagepb.E_ColumnName) != "żółć 1" {
		t.Errorf("got %v", field)
	}
}

func TestEveryKindOfDatePartitions(t *testing.T) {
	for _, c := range []struct {
		kind          row.Kind
		period        dest.Period
		first, second string
	}{
		{row.Date, dest.Day, "0001-01-01", "9999-12-31"},
		{row.LocalTimestamp, dest.Month, "2024-01-31 23:59:59.999999", "2024-02-01 00:00:00"},
	} {
		t.Run(c.kind.String(), func(t *testing.T) {
			y, _ := proxied(t)
			y.Create(&dest.Partitioning{Column: "day", Period: c.period}, column("day", c.kind), column("v", row.String))
			y.Stage(0, "upsert|"+c.first+"|a", "upsert|"+c.second+"|b")
			y.Merge(0)
			y.Stage(0, "delete|"+c.first, "upsert|"+c.second+"|c")
			y.Merge(0)
			y.Want(c.second + "|c")
			if found, err := y.DB.Check(t.Context(), y.Target, true); err != nil || len(found) > 0 {
				t.Errorf("a check finds %v and %v", found, err)
			}
			if found, _ := y.DB.Check(t.Context(), y.Staging, true); found.Err() == nil {
				t.Error("a target may be among the staging tables")
			}
		})
	}
}
