package bigquery

import (
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	bq "google.golang.org/api/bigquery/v2"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/desttest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/row"
)

// emulator is shared by all tests. It ends when this process closes its input.
var emulator struct {
	once  sync.Once
	input io.Closer
	at    address
	err   error
}

func emulated(t *testing.T) address {
	python := testenv.Tool(t, "bigquery")
	emulator.once.Do(func() {
		cmd := exec.Command(python, "testdata/emulator.py", os.TempDir()) // it writes nothing there
		cmd.Stderr = os.Stderr
		emulator.input, _ = cmd.StdinPipe()
		output, _ := cmd.StdoutPipe()
		emulator.at = address{project: "local", dataset: "test"}
		if emulator.err = cmd.Start(); emulator.err == nil {
			_, emulator.err = fmt.Fscanln(output, &emulator.at.emulator, &emulator.at.emulatorStorage)
		}
	})
	if emulator.err != nil {
		t.Fatalf("starting the emulator: %v", emulator.err)
	}
	return emulator.at
}

func (a address) url() string {
	parameters := url.Values{}
	for name, value := range map[string]string{"credentials": a.credentials, "emulator": a.emulator, "emulator_storage": a.emulatorStorage} {
		if value != "" {
			parameters.Set(name, value)
		}
	}
	return fmt.Sprintf("bigquery://%s/%s?%s", a.project, a.dataset, parameters.Encode())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newDataset makes a dataset whose name begins with that of at.
func newDataset(t *testing.T, at address) address {
	at.dataset += "_" + testenv.Name(t)
	options, _ := at.options()
	ctx := context.WithoutCancel(t.Context())
	rest, err := bq.NewService(ctx, options...)
	must(t, err)
	_, err = rest.Datasets.Insert(at.project, &bq.Dataset{DatasetReference: &bq.DatasetReference{DatasetId: at.dataset}}).Do()
	must(t, err)
	t.Cleanup(func() {
		for _, name := range []string{at.dataset, at.dataset + "_staging"} {
			if err := rest.Datasets.Delete(at.project, name).DeleteContents(true).Do(); err != nil && reasonOf(err) != notFound {
				t.Error(err)
			}
		}
	})
	return at
}

// backend reads through direct, and gives the sink the address that route returns.
func backend(direct address, route func(address) address) desttest.WarehouseBackend {
	return desttest.WarehouseBackend{
		Open: func(opts dest.Options) (dest.Warehouse, error) { return New(opts) },
		Database: func(t *testing.T) (string, desttest.Reader) {
			at := newDataset(t, direct)
			w, err := New(dest.Options{URL: at.url()})
			must(t, err)
			t.Cleanup(w.Close)
			if route != nil {
				at = route(at)
			}
			return at.url(), func(table dest.Name, columns []dest.Column) ([][]string, error) {
				return read(t.Context(), w, table, columns)
			}
		},
	}
}

func read(ctx context.Context, w *Warehouse, table dest.Name, columns []dest.Column) (all [][]string, err error) {
	rows, err := w.query(ctx, fmt.Sprintf("SELECT %s FROM %s", sqldest.List(columns, func(c dest.Column) string {
		form, special := map[row.Kind]string{
			row.Bool: "CAST(%s AS INT64)", row.Timestamp: "UNIX_MICROS(%s)", row.Decimal: "CAST(%s AS STRING)",
		}[c.Type.Kind]
		if special {
			return fmt.Sprintf(form, quote(c.Name))
		}
		return quote(c.Name)
	}), w.qualified(table)))
	for _, r := range rows {
		cells := make([]string, len(columns))
		for i, c := range columns {
			if cells[i] = desttest.Null; r.F[i].V != nil {
				cells[i] = asCell(c.Type.Kind, r.F[i].V.(string))
			}
		}
		all = append(all, cells)
	}
	return all, err
}

// asCell ignores errors: what it cannot read will not compare equal.
func asCell(kind row.Kind, text string) string {
	switch kind {
	case row.Bytes:
		raw, _ := base64.StdEncoding.DecodeString(text)
		return string(raw)
	case row.Double:
		f, _ := strconv.ParseFloat(text, 64)
		return strconv.FormatFloat(f, 'g', -1, 64)
	case row.Timestamp:
		micros, _ := strconv.ParseInt(text, 10, 64)
		return stamp(micros).cell()
	case row.LocalTimestamp:
		at, _ := time.Parse(sqldest.TimestampLayout, strings.Replace(text, "T", " ", 1))
		return at.Format(sqldest.TimestampLayout)
	default:
		return text
	}
}

// TestConformance makes and drops datasets whose names begin with that of the URL's.
func TestConformance(t *testing.T) {
	t.Parallel()
	if url := os.Getenv("AUDITRELAY_TEST_BIGQUERY_URL"); url != "" {
		at, err := parseURL(url)
		must(t, err)
		desttest.RunWarehouse(t, backend(at, nil))
	} else {
		desttest.RunWarehouse(t, backend(emulated(t), nil))
	}
}
