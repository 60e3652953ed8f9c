package bigquery

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"time"

	"cloud.google.com/go/bigquery/storage/managedwriter"
	bq "google.golang.org/api/bigquery/v2"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/retry"
)

const (
	callTimeout = time.Minute
	// This many tries take about 12 seconds, which outlasts the 10 that rate limits are counted
	// over. A longer outage is for the sink to report and wait out.
	maxTries = 9
)

var (
	projectName = regexp.MustCompile(`^([a-z0-9.-]+:)?[a-z0-9-]+$`)
	datasetName = regexp.MustCompile(`^\w+$`)
)

// address is what a URL says.
type address struct {
	project, dataset          string
	credentials               string // a service account's key file; "" for Google's defaults
	emulator, emulatorStorage string // host:port of the REST and the gRPC API
}

// parseURL repeats nothing of a bad URL, which may have a secret pasted into it.
func parseURL(text string) (address, error) {
	bad := func(problem string) (address, error) {
		return address{}, health.Usagef("the BigQuery URL %s", problem).
			WithFix("write it like bigquery://my-project/my_dataset, with ?credentials=/path/key.json if you need it")
	}
	rest, ok := strings.CutPrefix(text, "bigquery://")
	path, query, _ := strings.Cut(rest, "?")
	var a address
	a.project, a.dataset, _ = strings.Cut(path, "/")
	if !ok || !projectName.MatchString(a.project) || !datasetName.MatchString(a.dataset) {
		return bad("does not name a project and a dataset")
	}
	parameters, err := url.ParseQuery(query)
	if err != nil {
		return bad("has parameters that cannot be read")
	}
	known := map[string]*string{"credentials": &a.credentials, "emulator": &a.emulator, "emulator_storage": &a.emulatorStorage}
	for name, values := range parameters {
		if known[name] == nil || len(values) > 1 || values[0] == "" {
			return bad("takes only the parameters credentials, emulator and emulator_storage, each with one value")
		}
		*known[name] = values[0]
	}
	if strings.ContainsAny(a.credentials, "{\n") {
		return bad("has a key where the path of its file belongs")
	}
	if a.emulator != "" || a.emulatorStorage != "" {
		_, _, restErr := net.SplitHostPort(a.emulator)
		_, _, storageErr := net.SplitHostPort(a.emulatorStorage)
		if restErr != nil || storageErr != nil || a.credentials != "" {
			return bad("needs both emulator and emulator_storage as host:port, and then no credentials")
		}
	}
	return a, nil
}

func (a address) options() (rest, storage []option.ClientOption) {
	both := func(more ...option.ClientOption) []option.ClientOption {
		return append(more, option.WithTelemetryDisabled(), option.WithUserAgent("auditrelay"))
	}
	switch {
	case a.emulator != "":
		return both(option.WithoutAuthentication(), option.WithEndpoint("http://"+a.emulator+"/bigquery/v2/")),
			both(option.WithoutAuthentication(), option.WithEndpoint(a.emulatorStorage),
				option.WithGRPCDialOption(grpc.WithTransportCredentials(insecure.NewCredentials())))
	case a.credentials != "":
		key := option.WithAuthCredentialsFile(option.ServiceAccount, a.credentials)
		return both(key), both(key)
	default:
		return both(), both()
	}
}

// client reaches BigQuery's two APIs. For queries it takes Google's REST client as it
// is: the wrapper in cloud.google.com/go/bigquery would link all of Apache Arrow.
type client struct {
	address address
	life    context.Context // of the connections
	end     context.CancelFunc

	connecting sync.Mutex
	apis       *apis
}

type apis struct {
	rest     *bq.Service
	storage  *managedwriter.Client
	location string // of the dataset, where jobs run
}

func (c *client) connect(ctx context.Context) (*apis, error) {
	c.connecting.Lock()
	defer c.connecting.Unlock()
	if c.apis != nil {
		return c.apis, nil
	}
	restOptions, storageOptions := c.address.options()
	rest, err := bq.NewService(c.life, restOptions...)
	if err != nil {
		return nil, errCredentials(err)
	}
	// Others wait for the lock, so this is tried only once.
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	dataset, err := rest.Datasets.Get(c.address.project, c.address.dataset).Context(ctx).Do()
	if reasonOf(err) == notFound {
		return nil, health.Stopf("project %s has no dataset %s", c.address.project, c.address.dataset).
			WithFix("make it in the location that you want, with `bq mk --location=... %s:%s`", c.address.project, c.address.dataset)
	} else if err != nil {
		return nil, classify(err)
	}
	storage, err := managedwriter.NewClient(c.life, c.address.project, storageOptions...)
	if err != nil {
		return nil, errCredentials(err)
	}
	c.apis = &apis{rest, storage, dataset.Location}
	return c.apis, nil
}

// Close implements dest.Store.
func (c *client) Close() {
	c.end()
	c.connecting.Lock()
	defer c.connecting.Unlock()
	if c.apis != nil {
		_ = c.apis.storage.Close() // nothing is in flight that anyone waits for
		c.apis = nil
	}
}

// call makes a request that is safe to repeat, until its error is not a transient one.
func call[T any](ctx context.Context, c *client, do func(context.Context, *apis) (T, error)) (result T, err error) {
	err = c.callWhile(ctx, transient, func(ctx context.Context, a *apis) error {
		result, err = do(ctx, a)
		return err
	})
	return result, classify(err)
}

// callWhile connects and makes a request, with a time limit for each try. It leaves the request's error unclassified.
func (c *client) callWhile(ctx context.Context, again func(error) bool, do func(context.Context, *apis) error) error {
	a, err := c.connect(ctx)
	if err != nil {
		return err
	}
	return retryWhile(ctx, again, func() error {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		return do(ctx, a)
	})
}

// retryWhile calls do until it succeeds, its error is not worth another try, or the tries are used up.
// Unlike retry.Do, it gives up, so that the sink can report an outage.
func retryWhile(ctx context.Context, again func(error) bool, do func() error) error {
	var backoff retry.Backoff
	for try := 1; ; try++ {
		if err := do(); err == nil || try == maxTries || !again(err) || retry.Sleep(ctx, backoff.Next()) != nil {
			return err
		}
	}
}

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
