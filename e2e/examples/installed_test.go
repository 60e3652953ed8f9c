//go:build unix

package examples

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// installed is `auditrelay demo` run from a copy of the binary outside the
// checkout, with a temporary folder of its own and next to no environment.
type installed struct {
	*exec.Cmd
	t   *testing.T
	tmp string
}

func install(t *testing.T, args ...string) *installed {
	t.Helper()
	// Not t.TempDir, which other users cannot enter.
	dir, err := os.MkdirTemp("/tmp", "auditrelay-installed-")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	binary, tmp := filepath.Join(dir, "auditrelay"), filepath.Join(dir, "tmp")
	must(t, errors.Join(os.Chmod(dir, 0o755), os.Mkdir(tmp, 0o777), os.Chmod(tmp, 0o777)))
	// Written here, the file could still be open in a parallel test's fork when we run it.
	must(t, exec.Command("install", "-m", "755", rig.Binary(), binary).Run())

	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	d := &installed{exec.CommandContext(ctx, binary, append([]string{"demo"}, args...)...), t, tmp}
	d.Dir, d.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "TMPDIR=" + tmp}
	d.Stdout, d.Stderr = d.create("stdout"), d.create("stderr")
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("auditrelay demo:\n%s%s", d.stderr(), d.stdout())
		}
	})
	return d
}

func (d *installed) create(name string) *os.File {
	f, err := os.Create(filepath.Join(d.Dir, name))
	must(d.t, err)
	d.t.Cleanup(func() { f.Close() })
	return f
}

func (d *installed) stdout() string { return read(d.t, filepath.Join(d.Dir, "stdout")) }
func (d *installed) stderr() string { return read(d.t, filepath.Join(d.Dir, "stderr")) }

// await returns the first group of a pattern, once the demo has printed it.
func (d *installed) await(pattern string) string {
	d.t.Helper()
	var match []string
	testenv.Eventually(d.t, "the demo to print "+pattern, func() error {
		if match = regexp.MustCompile(pattern).FindStringSubmatch(d.stderr()); match == nil {
			return errors.New("not yet")
		}
		return nil
	})
	return match[1]
}

// postgres returns the process id of the demo's database, once it has one.
func (d *installed) postgres() (pid int) {
	d.t.Helper()
	d.await(`(Editing ads)`)
	files, err := filepath.Glob(filepath.Join(d.tmp, "*", "data", "postmaster.pid"))
	if err != nil || len(files) != 1 {
		d.t.Fatalf("pid files: %v, %v", files, err)
	}
	first, _, _ := strings.Cut(read(d.t, files[0]), "\n")
	pid, err = strconv.Atoi(first)
	must(d.t, err)
	return pid
}

func (d *installed) wantExit(code int, pids ...int) {
	d.t.Helper()
	if err := d.Wait(); d.ProcessState.ExitCode() != code {
		d.t.Errorf("got %v, want exit status %d", err, code)
	}
	d.wantNothingLeft(pids...)
}

func (d *installed) wantNothingLeft(pids ...int) {
	d.t.Helper()
	if left, err := os.ReadDir(d.tmp); err != nil || len(left) > 0 {
		d.t.Errorf("files left behind: %v, %v", left, err)
	}
	for _, pid := range pids {
		if err := syscall.Kill(pid, 0); !errors.Is(err, syscall.ESRCH) {
			d.t.Errorf("process %d is still there", pid)
		}
	}
}
