package sink_test

import (
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unicode"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

var (
	seed   = flag.Uint64("seed", 1, "gives the records and the order of the faults")
	rounds = flag.Int("rounds", 1, "how many times to run every fault")
)

// The keys in use move on by one for so many records. So later records do not hide what a fault has done.
const recordsPerKey = 25

// chaos runs two instances through every fault in a seeded order, while records flow with a pause between
// transactions. It calls advance after each. The destination must then hold the last value of each key, and pass the checks.
func chaos(c *trial, pause time.Duration, advance func(), checks ...func() error) {
	stop := c.flow(50, pause, func(n int64) itemKey { return plainKey(n/recordsPerKey + c.random.Int64N(40)) })
	copies := []*rig.Process{c.Start("run"), c.Start("run")}
	c.torment(c.dest, copies, advance)
	stop()

	c.awaitEqual()
	for _, check := range checks {
		testenv.Eventually(c.T, "every record has arrived", check)
	}
	if _, readable := c.dest.store.(editable); readable {
		c.verify(false)
	}
	for _, p := range copies {
		stopOnceUp(p)
	}
	c.wantEqual()
	c.wantParked()
	c.T.Logf("%d records, %d keys", len(c.history), len(c.latest))
}

// advance waits until some more of every partition has been stored, and the keys that are out of use are right.
func (c *trial) advance() {
	c.T.Helper()
	goal := c.sent()
	isInUse := func(id, _ string) bool { return numberIn(id) >= goal/recordsPerKey }
	want := c.wanted()
	maps.DeleteFunc(want, isInUse)
	testenv.Eventually(c.T, "the sink moves on", func() error {
		time.Sleep(200 * time.Millisecond) // Reading everything is costly.
		got, err := c.dest.contents()
		if err != nil {
			return err
		}
		moved := map[int64]bool{}
		for id, value := range got {
			if numberIn(value) > goal {
				moved[numberIn(id)%streamPartitions] = true
			}
		}
		if len(moved) < streamPartitions {
			return fmt.Errorf("only %d partitions have", len(moved))
		}
		maps.DeleteFunc(got, isInUse)
		return got.differsFrom(want)
	})
}

// awaitRows waits until a table has a row of every partition whose n is above a goal.
func (l *lab) awaitRows(db *sql.DB, table string, partitions int, goal int64) {
	l.T.Helper()
	testenv.Eventually(l.T, "table "+table+" moves on", func() error {
		var n int
		err := db.QueryRow(fmt.Sprintf("SELECT count(DISTINCT id %% %d) FROM %s WHERE n > %d", partitions, table, goal)).Scan(&n)
		if err == nil && n < partitions {
			err = fmt.Errorf("only %d partitions have", n)
		}
		return err
	})
}

// numberIn returns the one number in the ID of a plain key, or in a value.
func numberIn(text string) int64 {
	n, _ := strconv.ParseInt(strings.TrimFunc(text, func(r rune) bool { return !unicode.IsDigit(r) }), 10, 64)
	return n
}

// torment runs every fault in a seeded order, and calls advance after each.
func (l *lab) torment(d destination, copies []*rig.Process, advance func()) {
	random := rand.New(rand.NewPCG(*seed, 1))
	// A killed copy holds up its group for a whole session timeout, so most kills
	// are of copies that compete outside the group.
	rival := func() *rig.Process {
		p := l.Start("run", "--once")
		time.Sleep(time.Duration(random.IntN(400)) * time.Millisecond)
		return p
	}
	faults := []func(victim int){
		func(victim int) { copies[victim].Kill(); copies[victim] = l.Start("run") },
		func(victim int) { // until the group has given its partitions away
			copies[victim].Signal(syscall.SIGSTOP)
			advance()
			copies[victim].Signal(syscall.SIGCONT)
		},
		func(victim int) { stopOnceUp(copies[victim]); copies[victim] = l.Start("run") },
		func(int) {
			for range 5 {
				rival().Kill()
			}
		},
	}
	for _, outage := range d.outages {
		faults = append(faults, func(int) { l.must(outage()) })
	}
	advance()
	for range *rounds {
		for _, i := range random.Perm(len(faults)) {
			faults[i](random.IntN(len(copies)))
			advance()
		}
	}
}

// stopOnceUp waits first, since the other instance can do all the work before this one handles signals.
func stopOnceUp(p *rig.Process) {
	p.AwaitLog("level=")
	p.Stop()
}

// compare reads rows of three numbers, of which the first two identify a row.
func compare(db *sql.DB, query string, want map[[2]int64]int64) error {
	rows, err := db.Query(query)
	if err != nil {
		return err
	}
	defer rows.Close()
	missing := maps.Clone(want)
	for rows.Next() {
		var id [2]int64
		var got int64
		if err := rows.Scan(&id[0], &id[1], &got); err != nil {
			return err
		}
		if n, ok := missing[id]; !ok || n != got {
			return fmt.Errorf("%s: row %v with %d is repeated, stale or unknown", query, id, got)
		}
		delete(missing, id)
	}
	if len(missing) > 0 {
		return errors.Join(rows.Err(), fmt.Errorf("%s: %d of %d rows are missing", query, len(missing), len(want)))
	}
	return rows.Err()
}
