package bigquery

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync"

	"cloud.google.com/go/bigquery/storage/apiv1/storagepb"
	"cloud.google.com/go/bigquery/storage/managedwriter"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
)

const (
	defaultStream = "/streams/_default"
	// maxRequest leaves room for the schema in the 20 MB that an append may have.
	maxRequest = 19_000_000
	// rowOverhead is the most that a request adds to a row.
	rowOverhead = 5
)

// writer is the connection to one stream. It opens when it is needed.
type writer struct {
	client *client
	name   string

	mu      sync.Mutex
	open    *connection
	columns []dest.Column // that it was opened with
}

type connection struct {
	*managedwriter.ManagedStream
	cancel context.CancelFunc
}

func (c *connection) close() {
	_ = c.Close() // every reply that matters has been read
	c.cancel()
}

// dial returns a connection that outlives ctx.
func (c *client) dial(ctx context.Context, a *apis, name string, options ...managedwriter.WriterOption) (*connection, error) {
	life, cancel := context.WithCancel(c.life)
	defer context.AfterFunc(ctx, cancel)()
	managed, err := a.storage.NewManagedStream(life, append(options, managedwriter.WithStreamName(name))...)
	if err != nil {
		cancel()
		// Google's client looks the stream up, and keeps only the text of that error.
		// Its code tells an expired stream from a refusal or an outage.
		_, cause := a.storage.GetWriteStream(ctx, &storagepb.GetWriteStreamRequest{Name: name})
		return nil, cmp.Or(cause, err)
	}
	return &connection{managed, cancel}, nil
}

func (w *writer) connection(ctx context.Context, a *apis, columns []dest.Column) (c *connection, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	same := func(a, b dest.Column) bool { return a.Name == b.Name && a.Type.Kind == b.Type.Kind }
	if w.open != nil && !slices.EqualFunc(w.columns, columns, same) {
		w.open.close()
		w.open = nil
	}
	if w.open == nil {
		w.columns = columns
		w.open, err = w.client.dial(ctx, a, w.name, managedwriter.WithSchemaDescriptor(describe(columns)))
	}
	return w.open, err
}

// drop closes a connection, or whichever is open for nil.
func (w *writer) drop(c *connection) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.open != nil && (c == nil || c == w.open) {
		w.open.close()
		w.open = nil
	}
}

// send appends rows in one request, which BigQuery takes whole or not at all. With an
// offset it does so once, however many replies are lost.
func (w *writer) send(ctx context.Context, columns []dest.Column, rows [][]byte, options ...managedwriter.AppendOption) error {
	again := func(err error) bool {
		// If our own context had ended, the retries would stop anyway. So these mean that another sender has dropped the connection.
		dropped := errors.Is(err, context.Canceled) || errors.Is(err, io.EOF)
		return dropped || transient(err) || notVisibleYet(err) && storageCodeOf(err) != storagepb.StorageError_STREAM_NOT_FOUND
	}
	return w.client.callWhile(ctx, again, func(ctx context.Context, a *apis) error {
		c, err := w.connection(ctx, a, columns)
		if err != nil {
			return err
		}
		var reply *storagepb.AppendRowsResponse
		result, err := c.AppendRows(ctx, rows, options...)
		if err == nil {
			reply, err = result.FullResponse(ctx)
		}
		switch refused := reply.GetRowErrors(); {
		case len(refused) > 0:
			return health.Parkf("BigQuery refuses a row: %s", refused[0].Message)
		case err == nil || status.Code(err) == codes.AlreadyExists:
			return nil
		}
		w.drop(c) // only a new connection sees a new column
		return err
	})
}

// record appends to one of the sink's own tables, at least once and in any number of requests.
func (w *writer) record(ctx context.Context, columns []dest.Column, rows [][][]byte) error {
	err := w.sendAll(ctx, columns, rows)
	if health.KindOf(err) == health.Park { // No record is to blame.
		return health.Stopf("writing to %s: %w", w.name, err).WithFix("give the table the columns that `auditrelay sinks print` shows")
	}
	return classify(err)
}

func (w *writer) sendAll(ctx context.Context, columns []dest.Column, rows [][][]byte) error {
	var request [][]byte
	size := 0
	for _, cells := range rows {
		message, err := encode(columns, cells)
		if err != nil {
			return err
		}
		if size+len(message)+rowOverhead > maxRequest && request != nil {
			if err := w.send(ctx, columns, request); err != nil {
				return err
			}
			request, size = nil, 0
		}
		request = append(request, message)
		size += len(message) + rowOverhead
	}
	if request == nil {
		return nil
	}
	return w.send(ctx, columns, request)
}

// createStream makes a stream whose rows can be read as soon as they are appended.
func (c *client) createStream(ctx context.Context, table string) (*writer, error) {
	committed := &storagepb.WriteStream{Type: storagepb.WriteStream_COMMITTED}
	var made *storagepb.WriteStream
	// Google's client retries what is transient, quota errors too, until the time limit of a try.
	err := c.callWhile(ctx, notVisibleYet, func(ctx context.Context, a *apis) (err error) {
		made, err = a.storage.CreateWriteStream(ctx, &storagepb.CreateWriteStreamRequest{Parent: table, WriteStream: committed})
		return err
	})
	return &writer{client: c, name: made.GetName()}, classify(err)
}

// finalize returns once a stream, whoever made it, can take no more rows.
func (c *client) finalize(ctx context.Context, name string) error {
	_, err := call(ctx, c, func(ctx context.Context, a *apis) (int64, error) {
		stream, err := c.dial(ctx, a, name)
		if err != nil {
			return 0, err
		}
		defer stream.close()
		return stream.Finalize(ctx)
	})
	if streamClosed(err) { // it has expired, or its table is gone
		return nil
	}
	return err
}
