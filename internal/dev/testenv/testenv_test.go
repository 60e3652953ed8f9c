package testenv

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestDatabaseIsDroppedWhateverTheTestLeftOpen(t *testing.T) {
	NeedsServer(t)
	var url string
	var open *pgx.Conn
	if !t.Run("untidy test", func(t *testing.T) {
		url = Database(t)
		var err error
		open, err = pgx.Connect(t.Context(), url)
		must(t, err)
		_, err = open.Exec(t.Context(), "BEGIN; CREATE TABLE t (); PREPARE TRANSACTION '"+Name(t)+"'")
		must(t, err)
	}) {
		return
	}
	defer open.Close(t.Context())

	const unknownDatabase = "3D000"
	_, err := pgx.Connect(t.Context(), url)
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); !ok || pgErr.Code != unknownDatabase {
		t.Errorf("connecting afterwards: %v", err)
	}
}

func TestBrokersCommitTransactions(t *testing.T) {
	topic := Name(t)
	client, err := kgo.NewClient(kgo.SeedBrokers(Brokers(t)...), kgo.TransactionalID(topic),
		kgo.ConsumerGroup(topic), kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.MetadataMinAge(100*time.Millisecond))
	must(t, err)
	defer client.Close()
	CreateTopics(t, kadm.NewClient(client), 1, nil, topic)

	for value, end := range map[string]kgo.TransactionEndTry{"aborted": kgo.TryAbort, "committed": kgo.TryCommit} {
		must(t, client.BeginTransaction())
		must(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr())
		must(t, client.EndTransaction(t.Context(), end))
	}

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	fetches := client.PollFetches(ctx)
	must(t, fetches.Err())
	if records := fetches.Records(); len(records) != 1 || string(records[0].Value) != "committed" {
		t.Errorf("read %v, want only the committed record", records)
	}
}

func echoServer(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			}()
		}
	}()
	return listener.Addr().String()
}

// echo sends a line and returns the first line that comes back within wait.
func echo(conn net.Conn, line string, wait time.Duration) (string, error) {
	if err := conn.SetDeadline(time.Now().Add(wait)); err != nil {
		return "", err
	}
	if _, err := io.WriteString(conn, line); err != nil {
		return "", err
	}
	return bufio.NewReader(conn).ReadString('\n')
}

func TestProxy(t *testing.T) {
	link := Proxy(t, echoServer(t))
	working := func() net.Conn {
		t.Helper()
		conn, err := net.Dial("tcp", link.Addr())
		must(t, err)
		t.Cleanup(func() { conn.Close() })
		_, err = echo(conn, "hello\n", patience)
		must(t, err)
		return conn
	}
	wantClosed := func(conn net.Conn, when string) {
		t.Helper()
		if _, err := echo(conn, "hello\n", patience); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%s: got %v, want a closed connection", when, err)
		}
	}

	conn := working()
	link.Cut()
	wantClosed(conn, "after Cut")

	conn = working()
	link.Hang()
	if _, err := echo(conn, "held\n", 100*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("during Hang: got %v, want a timeout", err)
	}
	link.Restore()
	if got, err := echo(conn, "", patience); got != "held\n" {
		t.Errorf("after Restore: got %q, %v, want the held line", got, err)
	}

	link.Refuse()
	wantClosed(conn, "after Refuse")
	if conn, err := net.Dial("tcp", link.Addr()); err == nil {
		defer conn.Close()
		wantClosed(conn, "new during Refuse")
	}
	link.Restore()

	// Cleanup must get past a connection that is hanging.
	conn = working()
	link.Hang()
	_, err := io.WriteString(conn, "never\n")
	must(t, err)
}
