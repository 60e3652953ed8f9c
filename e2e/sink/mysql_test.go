package sink_test

import (
	"bytes"
	"database/sql"
	"io"
	"net"
	"net/url"
	"os"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

func TestOnMySQL(t *testing.T) {
	t.Parallel()
	server := os.Getenv("AUDITRELAY_TEST_MYSQL_URL")
	if server == "" {
		server = testenv.MariaDB(t).URL()
	}
	onAnyDestination(t, func(t *testing.T) (string, *sql.DB) { return testenv.MySQLDatabase(t, server) }, map[string]func(abroad){
		"killed just before COMMIT": func(a abroad) { killedAtCommit(a, false, "1 1") },
		"killed just after COMMIT":  func(a abroad) { killedAtCommit(a, true, "5 5") },
		"a MyISAM table is refused": func(a abroad) {
			a.exec("CREATE TABLE t (n int) ENGINE = MyISAM")
			a.sink("format: json")
			a.produce(numbered(1, 1)...)
			a.mentions(a.Run(1, "run", "--once").Stderr(), "MyISAM", "ENGINE = InnoDB")
			a.want(joinedTally, "0 0")
		},
	})
}

func killedAtCommit(a abroad, delivered bool, survivors string) {
	a.exec("CREATE TABLE t (n int)")
	a.sink("format: json")
	a.produce(numbered(1, 1)...)
	a.once()
	a.produce(numbered(2, 5)...)

	direct := a.DatabaseURL
	u, err := url.Parse(direct)
	a.must(err)
	var reached <-chan struct{}
	u.Host, reached = interceptCommit(a, u.Host, delivered)
	u.RawQuery = "ssl-mode=DISABLED"
	a.DatabaseURL = u.String()
	doomed := a.Start("run", "--once")
	testenv.Eventually(a.T, "the sink commits", func() error {
		if len(reached) == 0 {
			return io.ErrNoProgress
		}
		return a.rows(joinedTally, survivors)
	})
	doomed.Kill()

	a.DatabaseURL = direct
	a.once()
	a.want(joinedTally, "5 5")
}

// interceptCommit is a proxy through which a client never hears the answer to a COMMIT.
func interceptCommit(a abroad, server string, deliver bool) (addr string, reached <-chan struct{}) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	a.must(err)
	a.T.Cleanup(func() { _ = listener.Close() })
	commits := make(chan struct{}, 100)
	serve := func(client net.Conn) {
		defer client.Close()
		upstream, err := net.Dial("tcp", server)
		if err != nil {
			return
		}
		defer upstream.Close()
		deaf := make(chan struct{})
		go func() {
			defer close(deaf)
			_, _ = io.Copy(client, upstream) // until the deadline below, or the end
		}()
		for buffer := make([]byte, 1<<16); ; {
			n, err := client.Read(buffer)
			if err != nil {
				return
			}
			isCommit := bytes.HasSuffix(buffer[:n], []byte("COMMIT"))
			if isCommit {
				_ = upstream.SetReadDeadline(time.Now())
				<-deaf
				commits <- struct{}{}
			}
			if !isCommit || deliver {
				_, _ = upstream.Write(buffer[:n]) // the client notices a failure
			}
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go serve(client)
		}
	}()
	return listener.Addr().String(), commits
}
