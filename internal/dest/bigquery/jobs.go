package bigquery

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	bq "google.golang.org/api/bigquery/v2"
)

const (
	// jobTimeout frees a table from a job whose instance has gone.
	jobTimeout = time.Hour
	// pollTimeout is how long BigQuery holds a request for results that are not ready.
	pollTimeout = 20 * time.Second
)

// query runs SQL and returns all its rows. A job that fails for a transient reason
// is run again, so each statement must be safe to repeat.
func (c *client) query(ctx context.Context, sql string, parameters ...*bq.QueryParameter) (rows []*bq.TableRow, err error) {
	configuration := &bq.JobConfiguration{
		JobTimeoutMs: jobTimeout.Milliseconds(), Labels: map[string]string{"tool": "auditrelay"},
		Query: &bq.JobConfigurationQuery{Query: sql, QueryParameters: parameters, UseLegacySql: new(false), UseQueryCache: new(false)},
	}
	rerun := func(err error) bool {
		_, ended := errors.AsType[*jobError](err)
		return ended && transient(err)
	}
	err = retryWhile(ctx, rerun, func() error {
		id := "auditrelay_" + rand.Text()
		// The job starts once, however many replies are lost, because a second of that ID is refused.
		_, err := call(ctx, c, func(ctx context.Context, a *apis) (*bq.Job, error) {
			job := &bq.JobReference{ProjectId: c.address.project, JobId: id, Location: a.location}
			return a.rest.Jobs.Insert(c.address.project, &bq.Job{JobReference: job, Configuration: configuration}).Context(ctx).Do()
		})
		if err != nil && reasonOf(err) != duplicate {
			return err
		}
		rows, err = c.results(ctx, id)
		return err
	})
	return rows, classify(err)
}

func (c *client) exec(ctx context.Context, sql string, parameters ...*bq.QueryParameter) error {
	_, err := c.query(ctx, sql, parameters...)
	return err
}

func (c *client) results(ctx context.Context, id string) (rows []*bq.TableRow, err error) {
	for token := ""; ; {
		var failed *jobError
		page, err := call(ctx, c, func(ctx context.Context, a *apis) (*bq.GetQueryResultsResponse, error) {
			request := a.rest.Jobs.GetQueryResults(c.address.project, id).Location(a.location).TimeoutMs(pollTimeout.Milliseconds())
			if token != "" {
				request.PageToken(token)
			}
			page, err := request.Context(ctx).Do()
			if reasonOf(err) == "" {
				return page, err
			}
			// That error is either the job's or only this request's.
			job, jobErr := a.rest.Jobs.Get(c.address.project, id).Location(a.location).Context(ctx).Do()
			if jobErr != nil {
				return nil, jobErr
			}
			if job.Status != nil && job.Status.ErrorResult != nil {
				failed = &jobError{id, job.Status.ErrorResult.Reason, job.Status.ErrorResult.Message}
				return nil, nil
			}
			return nil, err
		})
		if err != nil {
			return nil, err
		} else if failed != nil {
			return nil, failed
		}
		rows = append(rows, page.Rows...)
		token = page.PageToken
		if page.JobComplete && token == "" {
			return rows, nil
		}
	}
}

// collect runs a query, and reads each row into the fields of a T.
func collect[T any](ctx context.Context, c *client, sql string, fields func(*T) []any) ([]T, error) {
	rows, err := c.query(ctx, sql)
	if err != nil {
		return nil, err
	}
	all := make([]T, len(rows))
	for i, r := range rows {
		if err := scan(r, fields(&all[i])...); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// scan leaves a field alone for NULL. A stamp or a time must be selected with UNIX_MICROS,
// and a slice of strings with TO_JSON_STRING.
func scan(r *bq.TableRow, fields ...any) (err error) {
	if len(r.F) != len(fields) {
		return fmt.Errorf("BigQuery returned %d columns for %d", len(r.F), len(fields))
	}
	for i, cell := range r.F {
		text, ok := cell.V.(string)
		if !ok {
			continue
		}
		switch field := fields[i].(type) {
		case *string:
			*field = text
		case *[]byte:
			*field, err = base64.StdEncoding.DecodeString(text)
		case *[]string:
			err = json.Unmarshal([]byte(text), field)
		case *time.Time:
			var at stamp
			_, err = fmt.Sscan(text, &at)
			*field = at.time()
		default:
			_, err = fmt.Sscan(text, field)
		}
		if err != nil {
			return fmt.Errorf("reading column %d of BigQuery's reply: %w", i+1, err)
		}
	}
	return nil
}
