//go:build unix

package examples

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

func TestDemoAsAnOrdinaryUser(t *testing.T) {
	t.Parallel()
	d := install(t, "--duration", "5s", "--json")
	if os.Geteuid() == 0 {
		const nobody = 65534
		d.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	must(t, d.Start())
	d.wantExit(0, d.postgres())

	var got struct {
		OK                                       bool
		Writes, AuditRecords, Fetches, Published int
		Actions                                  map[string]int
		Verify                                   struct{ Checked int }
		Copied                                   int
		Bookmarks                                struct{ Rows int }
	}
	must(t, json.Unmarshal([]byte(d.stdout()), &got))
	if ads := 200 + got.Actions["newAds"] - got.Actions["sales"] - got.Actions["deletes"]; !got.OK || got.Verify.Checked != ads || got.Bookmarks.Rows != ads {
		t.Errorf("want %d matching ads", ads)
	}
	if got.Writes == 0 || got.Copied == 0 || got.Fetches < got.Published || got.AuditRecords < 3*got.Fetches {
		t.Error("want bursts of audit records to collapse into far fewer fetches")
	}
	for _, action := range []string{"edits", "newAds", "sales", "deletes", "movedImages", "sellerRenames", "rollbacks", "views"} {
		if got.Actions[action] == 0 {
			t.Errorf("no %s", action)
		}
	}
	if got.Actions["refused"] > 0 || strings.Contains(d.stderr(), "level=") {
		t.Error("an undisturbed demo had a write refused, or logged a warning")
	}
}

func TestDemoCanBeTailedAndInterrupted(t *testing.T) {
	t.Parallel()
	d := install(t, "--duration", "1h")
	must(t, d.Start())
	postgres := d.postgres()

	tail := exec.CommandContext(t.Context(), "sh", "-c", d.await(`(\S+ tail ad .*)\n`)+" -n 1")
	tail.Env = []string{}
	if out, err := tail.CombinedOutput(); err != nil || !strings.Contains(string(out), `{"ad_id":`) {
		t.Errorf("%s: %v: %s", tail, err, out)
	}

	reply, err := http.Get(d.await(`Watch it at (\S+),`) + "/api/state")
	must(t, err)
	defer reply.Body.Close()
	if state, err := io.ReadAll(reply.Body); err != nil || !strings.Contains(string(state), `"ad.audit"`) {
		t.Errorf("the console says %s, %v", state, err)
	}

	must(t, d.Process.Signal(os.Interrupt))
	d.wantExit(0, postgres)
	if !strings.Contains(d.stdout(), "OK: the topic matches the database") {
		t.Error("Ctrl-C skipped the comparison")
	}
}

func TestDemoFailsOnADifference(t *testing.T) {
	t.Parallel()
	d := install(t, "--duration", "1h")
	must(t, d.Start())
	postgres := d.postgres()

	// The writers leave this ad alone, so nothing will mend it.
	db, err := pgx.Connect(t.Context(), d.await(`psql '(.*)'`))
	must(t, err)
	defer db.Close(t.Context())
	_, err = db.Exec(t.Context(), `INSERT INTO ad (ad_id, title) VALUES (1000000, 'Added by a visitor')`)
	must(t, err)

	client, err := kgo.NewClient(kgo.SeedBrokers(d.await(`kcat -C -b (\S+) `)), kgo.ConsumeTopics("ad"),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	must(t, err)
	defer client.Close()
	var tombstone *kgo.Record
	testenv.Eventually(t, "the ad to be published", func() error {
		for r := range client.PollRecords(nil, 0).RecordsAll() { //nolint:staticcheck // nil means do not wait
			if strings.Contains(string(r.Value), "Added by a visitor") {
				tombstone = &kgo.Record{Topic: r.Topic, Partition: r.Partition, Key: r.Key}
				return nil
			}
		}
		return errors.New("not yet")
	})
	must(t, client.ProduceSync(t.Context(), tombstone).FirstErr())

	must(t, d.Process.Signal(syscall.SIGTERM))
	d.wantExit(3, postgres)
	for _, want := range []string{"missing  1000000", "FAILED", "1 differ (1 missing, 0 stale, 0 extra)", "in 1 ad, such as ad 1000000"} {
		if !strings.Contains(d.stdout(), want) {
			t.Errorf("the result lacks %q", want)
		}
	}
}

func TestDemoCleansUpForAnImpatientUser(t *testing.T) {
	t.Parallel()
	d := install(t, "--duration", "1h")
	must(t, d.Start())
	postgres := d.postgres()
	testenv.Eventually(t, "repeated Ctrl-C to end the demo", func() error {
		must(t, d.Process.Signal(os.Interrupt))
		if syscall.Kill(postgres, 0) == nil {
			return errors.New("the database is still running")
		}
		return nil
	})
	_ = d.Wait() // the status depends on how far the comparison had come
	d.wantNothingLeft(postgres)
}

func TestDemoReportsABrokenPostgreSQL(t *testing.T) {
	d := install(t)
	for _, name := range []string{"initdb", "postgres", "pg_ctl"} {
		path := filepath.Join(d.Dir, name)
		must(t, errors.Join(os.WriteFile(path, []byte("#!/bin/sh\necho out of order\nexit 1\n"), 0o755), os.Chmod(path, 0o755)))
	}
	d.Env = append(d.Env, "PATH="+d.Dir)
	must(t, d.Start())
	d.wantExit(1)
	if !strings.Contains(d.stderr(), "initdb: exit status 1: out of order") {
		t.Error("the error does not say what failed")
	}
}

func TestDemoRefusesNoTime(t *testing.T) {
	t.Parallel()
	d := install(t, "--duration", "0s")
	must(t, d.Start())
	d.wantExit(2)
	if !strings.Contains(d.stderr(), "--duration must be positive") {
		t.Error("the error does not name the flag")
	}
}
