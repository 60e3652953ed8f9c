package bigquery

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	bq "google.golang.org/api/bigquery/v2"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/row"
)

// Describe implements dest.Store. It runs no job, so it is free.
func (w *Warehouse) Describe(ctx context.Context, name dest.Name) (*dest.Table, error) {
	found, err := w.getTable(ctx, name)
	if found == nil && err == nil {
		name.Table, err = w.findIgnoringCase(ctx, name)
		if name.Table != "" {
			found, err = w.getTable(ctx, name)
		}
	}
	if found == nil {
		return nil, err
	}
	table := &dest.Table{Name: dest.Name{Schema: w.datasetOf(name), Table: name.Table}}
	if found.Schema != nil {
		for _, field := range found.Schema.Fields {
			c := describeColumn(field)
			if c.Name == partitionColumn && table.Name.Schema == w.staging {
				c.Name = dest.StagedPartition
			}
			table.Columns = append(table.Columns, c)
		}
	}
	if keys := found.TableConstraints; keys != nil && keys.PrimaryKey != nil {
		table.Keys = [][]string{keys.PrimaryKey.Columns}
	}
	if by := found.TimePartitioning; by != nil && by.Field != "" {
		periods := map[string]dest.Period{"DAY": dest.Day, "MONTH": dest.Month}
		table.Partition = &dest.Partitioning{Column: by.Field, Period: periods[by.Type]}
	}
	return table, nil
}

// getTable returns nil if there is none of exactly that name.
func (w *Warehouse) getTable(ctx context.Context, name dest.Name) (*bq.Table, error) {
	return orNil(call(ctx, w.client, func(ctx context.Context, a *apis) (*bq.Table, error) {
		return a.rest.Tables.Get(w.project, w.datasetOf(name), name.Table).View("BASIC").Context(ctx).Do()
	}))
}

func (w *Warehouse) getDataset(ctx context.Context, name string) (*bq.Dataset, error) {
	return orNil(call(ctx, w.client, func(ctx context.Context, a *apis) (*bq.Dataset, error) {
		return a.rest.Datasets.Get(w.project, name).Context(ctx).Do()
	}))
}

func (w *Warehouse) findIgnoringCase(ctx context.Context, name dest.Name) (string, error) {
	return orNil(call(ctx, w.client, func(ctx context.Context, a *apis) (found string, err error) {
		request := a.rest.Tables.List(w.project, w.datasetOf(name)).MaxResults(1000)
		err = request.Fields("nextPageToken", "tables/tableReference/tableId").Pages(ctx, func(page *bq.TableList) error {
			for _, t := range page.Tables {
				if strings.EqualFold(t.TableReference.TableId, name.Table) {
					found = t.TableReference.TableId
				}
			}
			return nil
		})
		return found, err
	}))
}

// orNil turns the error of a missing table or dataset into a zero value.
func orNil[T any](found T, err error) (none T, _ error) {
	if reasonOf(err) == notFound {
		return none, nil
	}
	return found, err
}

func describeColumn(f *bq.TableFieldSchema) dest.Column {
	c := dest.Column{Name: f.Name, NotNull: f.Mode == "REQUIRED", HasDefault: f.DefaultValueExpression != "", Inexact: f.Collation != ""}
	// The API may give a type the name that it has in legacy SQL.
	c.SQLType = cmp.Or(map[string]string{"BOOLEAN": "BOOL", "INTEGER": "INT64", "FLOAT": "FLOAT64"}[f.Type], f.Type)
	c.Type.Kind = cmp.Or(map[string]row.Kind{
		"BOOL": row.Bool, "INT64": row.Long, "FLOAT64": row.Double, "NUMERIC": row.Decimal, "BIGNUMERIC": row.Decimal, "BYTES": row.Bytes,
		"JSON": row.Record, "DATE": row.Date, "TIME": row.Time, "TIMESTAMP": row.Timestamp, "DATETIME": row.LocalTimestamp,
	}[c.SQLType], row.String)
	if f.Type == "NUMERIC" {
		c.Type.Precision, c.Type.Scale = 38, 9
	}
	switch {
	case f.Mode == "REPEATED" || slices.Contains([]string{"RECORD", "STRUCT", "RANGE"}, f.Type):
		c.Generated = true // no cell has such a form
	case f.Precision > 0:
		c.Type.Precision, c.Type.Scale = int(f.Precision), int(f.Scale)
		c.SQLType += fmt.Sprintf("(%d, %d)", f.Precision, f.Scale)
	case f.MaxLength > 0:
		c.SQLType += fmt.Sprintf("(%d)", f.MaxLength)
	}
	return c
}

// Apply implements dest.Store. Even with IF NOT EXISTS, making a dataset takes a
// right on the whole project, which an owner who has made it need not grant.
func (w *Warehouse) Apply(ctx context.Context, statement string) error {
	if statement == w.createSchema() {
		if exists, err := w.getDataset(ctx, w.staging); err != nil || exists != nil {
			return err
		}
	}
	return w.exec(ctx, statement)
}

// Check implements dest.Store.
func (w *Warehouse) Check(ctx context.Context, table *dest.Table, _ bool) (found health.Findings, err error) {
	a, err := w.connect(ctx)
	if err != nil {
		return nil, err
	}
	if w.datasetOf(table.Name) == w.staging {
		found.Fail("table", "give the sink another staging.schema", "table %s is in the dataset of the staging tables", table.Name)
	}
	for _, name := range []string{w.datasetOf(table.Name), w.staging} {
		switch dataset, err := w.getDataset(ctx, name); {
		case err != nil:
			return nil, err
		case dataset == nil:
		case !strings.EqualFold(dataset.Location, a.location):
			found.Fail("destination", "make it again in "+a.location,
				"dataset %s is in %s, and a merge cannot span locations", name, dataset.Location)
		case dataset.DefaultTableExpirationMs > 0 || dataset.DefaultPartitionExpirationMs > 0:
			found.Warn("destination", "remove the dataset's default expiration",
				"dataset %s lets new tables or partitions expire, which would take the sink's rows and progress with them", name)
		}
	}
	switch target, err := w.getTable(ctx, table.Name); {
	case err != nil || target == nil:
		return found, err
	case target.Type != "TABLE":
		found.Fail("table", "give the sink an ordinary table", "%s is of the type %s, which cannot be merged into", table.Name, target.Type)
	case target.RequirePartitionFilter:
		found.Fail("table", "set its option require_partition_filter to false",
			"table %s forbids the search for a row that has moved", table.Name)
	}
	needed := []string{"bigquery.tables.getData", "bigquery.tables.updateData"}
	granted, err := call(ctx, w.client, func(ctx context.Context, a *apis) (*bq.TestIamPermissionsResponse, error) {
		return a.rest.Tables.TestIamPermissions(w.path(table.Name), &bq.TestIamPermissionsRequest{Permissions: needed}).Context(ctx).Do()
	})
	if err == nil && len(granted.Permissions) < len(needed) {
		found.Fail("grants", "grant roles/bigquery.dataEditor on its dataset", "the sink may not both read and change table %s", table.Name)
	}
	return found, err
}
