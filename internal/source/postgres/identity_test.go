package postgres_test

import (
	"errors"
	"net/url"
	"os"
	"strconv"
	"testing"

	"github.com/auditrelay/auditrelay/internal/dev/localpg"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/source"
	st "github.com/auditrelay/auditrelay/internal/source/sourcetest"
)

const (
	plainTable  = "CREATE TABLE ad (id int PRIMARY KEY)"
	plainEntity = "ad: {table: ad}"
)

func onPrivateServer(t *testing.T, settings ...string) (db, *localpg.Server) {
	t.Helper()
	server, private := testenv.Postgres(t, settings...), backend()
	private.Create = func(*testing.T) string { return server.URL("postgres") }
	return db{st.New(t, private, plainTable), t}, server
}

func TestOpenEntityRefusesAnotherDatabase(t *testing.T) {
	t.Parallel()
	d, server := onPrivateServer(t)
	d.Install(plainEntity)
	clone, link := testenv.Standby(t, server), testenv.Proxy(t, server.Addr())
	st.Must(t, testenv.Promote(t.Context(), clone))
	s := d.Source(plainEntity, at(d.urlWith(func(u *url.URL) { u.Host = link.Addr() })))
	e := s.Entity()
	e.Poll(0, nil, 10) // so that the next poll is a glance

	link.Move(clone.Addr())
	s.Reconnect()
	_, err := e.Log.Poll(t.Context(), 0, nil, 10)
	st.Equal(t, "Poll's error", err, source.ErrChanged)
	_, err = e.Fetcher.Fetch(t.Context(), e.Keys("1"))
	st.Equal(t, "Fetch's error", err, source.ErrChanged)
	_, _, err = e.Scanner.Keys(t.Context(), nil, 10)
	st.Equal(t, "Keys's error", err, source.ErrChanged)
	was := e.Identity
	wantChanged(t, e)
	st.Equal(t, "the identity is new", e.Identity != was, true)
}

func TestOnlyTheApplicationsReadOnlySettingCounts(t *testing.T) {
	t.Parallel()
	d, _ := onPrivateServer(t)
	d.Install(plainEntity)
	for _, step := range []struct {
		alter    string
		readOnly bool
	}{
		{"ROLE postgres SET default_transaction_read_only = on", false},
		{"ROLE postgres RESET ALL", false},
		{"DATABASE postgres SET default_transaction_read_only = 'YES'", true},
		{"ROLE postgres SET default_transaction_read_only = off", false},
	} {
		d.value("BEGIN READ WRITE; ALTER " + step.alter + "; COMMIT")
		_, err := d.Source(plainEntity).Entity().Log.Poll(t.Context(), 0, nil, 10)
		if step.readOnly {
			wantError(t, err, health.Wait, "read-only")
		} else if err != nil {
			t.Errorf("after ALTER %s: %v", step.alter, err)
		}
	}
}

func TestWriteOnAStandbyWaits(t *testing.T) {
	t.Parallel()
	d, server := onPrivateServer(t)
	d.Install(plainEntity)
	st.Must(t, testenv.Demote(t.Context(), server))
	wantError(t, d.Source(plainEntity).Entity().Queue.Forget(t.Context(), []int64{1}), health.Wait, "is a standby")
}

func TestPollAsksForStatisticsOnlyOnANewBackend(t *testing.T) {
	t.Parallel()
	for _, overSocket := range []bool{false, true} {
		d, _ := onPrivateServer(t, "unix_socket_directories=.")
		d.Install(plainEntity)
		address := d.URL
		if overSocket {
			address += "&host=" + d.value("SHOW data_directory") + "&port=" + d.value("SHOW port")
		}
		e := d.Source(plainEntity, at(address+"&application_name=polling")).Entity()
		was := e.Poll(0, nil, 10).Server

		const resetTime = "SELECT pg_stat_get_bgwriter_stat_reset_time()"
		before := d.value(resetTime)
		d.value("SELECT pg_stat_reset_shared('bgwriter')")
		testenv.Eventually(t, "the statistics are reset", func() error {
			if d.value(resetTime) == before {
				return errors.New("not yet")
			}
			return nil
		})
		st.Equal(t, "the server, as a known backend has it", e.Poll(0, nil, 10).Server, was)
		reset := d.Source(plainEntity).Entity().Poll(0, nil, 10).Server

		// The postmaster recovers from this by itself, and keeps its start time.
		pid, err := strconv.Atoi(d.value("SELECT pid FROM pg_stat_activity WHERE application_name = 'polling'"))
		st.Must(t, err)
		backend, err := os.FindProcess(pid)
		st.Must(t, err)
		st.Must(t, backend.Kill())
		testenv.Eventually(t, "a poll shows the crash", func() error {
			page, err := e.Log.Poll(t.Context(), 0, nil, 10)
			if err == nil && (page.Server == was || page.Server == reset) {
				return errors.New("the server is the same")
			}
			return err
		})
	}
}
