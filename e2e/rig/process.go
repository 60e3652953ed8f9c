package rig

import (
	"bytes"
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

const (
	binaryVariable  = "AUDITRELAY_TEST_BINARY"
	releaseVariable = "AUDITRELAY_TEST_RELEASE_BINARY"
)

// Main is the TestMain of a package that uses rigs. It builds the binary, with
// the race detector, unless AUDITRELAY_TEST_BINARY names one or the tests that need servers are left out.
func Main(m *testing.M) int {
	flag.Parse()
	if os.Getenv(binaryVariable) != "" || testing.Short() {
		return m.Run()
	}
	dir, err := os.MkdirTemp("", "auditrelay-e2e-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer os.RemoveAll(dir)
	binary := filepath.Join(dir, "auditrelay")
	out, err := exec.Command("go", "build", "-race", "-o", binary, "github.com/auditrelay/auditrelay/cmd/auditrelay").CombinedOutput()
	if err == nil {
		err = os.Setenv(binaryVariable, binary)
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "building auditrelay: %v\n%s", err, out)
		return 1
	}
	return m.Run()
}

// MainOnRelease is Main for a package whose subject is not concurrency. It prefers
// the build that users get, which is several times as fast, if
// AUDITRELAY_TEST_RELEASE_BINARY names one.
func MainOnRelease(m *testing.M) int {
	if binary := os.Getenv(releaseVariable); binary != "" {
		if err := os.Setenv(binaryVariable, binary); err != nil {
			fmt.Fprintln(os.Stderr, err)
			return 1
		}
	}
	return Main(m)
}

// Binary returns the path of the binary under test.
func Binary() string { return os.Getenv(binaryVariable) }

// Process is a running or finished auditrelay.
type Process struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr buffer
	exited         chan struct{}
}

// Start starts a command. It is killed when the test ends, and its log is shown
// if the test has failed.
func (r *Rig) Start(args ...string) *Process {
	return r.StartBinary(cmp.Or(r.binary, Binary()), args...)
}

// UseRelease is MainOnRelease for one rig.
func (r *Rig) UseRelease() { r.binary = os.Getenv(releaseVariable) }

// StartBinary is Start for another build.
func (r *Rig) StartBinary(binary string, args ...string) *Process {
	r.T.Helper()
	p := &Process{t: r.T, cmd: exec.Command(binary, args...), exited: make(chan struct{})}
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = r.Dir, &p.stdout, &p.stderr
	p.cmd.Env = append(append(os.Environ(), "DATABASE_URL="+r.DatabaseURL, "GORACE=atexit_sleep_ms=0"), r.Env...)
	if err := p.cmd.Start(); err != nil {
		r.T.Fatal(err)
	}
	go func() {
		_ = p.cmd.Wait() // Wait returns the exit code
		close(p.exited)
	}()
	r.T.Cleanup(func() {
		p.Kill()
		if log := p.Stderr(); strings.Contains(log, "DATA RACE") || strings.Contains(log, "\ngoroutine ") {
			r.T.Errorf("auditrelay %s raced or panicked", args[0])
		}
		if log := p.Stderr(); r.T.Failed() && log != "" {
			r.T.Logf("auditrelay %s:\n%s", strings.Join(args, " "), log[max(0, len(log)-8000):])
		}
	})
	return p
}

// Serve starts `run` with probes on a free port, and waits until it is ready.
func (r *Rig) Serve(args ...string) *Process {
	r.T.Helper()
	p := r.Start(append([]string{"run", "--listen", "127.0.0.1:0"}, args...)...)
	testenv.Eventually(r.T, "the service is ready", func() error {
		if ready, stages := p.Ready(); !ready {
			select {
			case <-p.exited:
				r.T.Fatalf("run exited with %d", p.Wait())
			default:
			}
			return fmt.Errorf("%+v", stages)
		}
		return nil
	})
	return p
}

// Run runs a command, which must exit with the given code.
func (r *Rig) Run(code int, args ...string) *Process {
	r.T.Helper()
	p := r.Start(args...)
	if got := p.Wait(); got != code {
		r.T.Fatalf("auditrelay %s exited with %d, want %d\n%s", strings.Join(args, " "), got, code, p.Stdout())
	}
	return p
}

// Stdout returns what the process has printed so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr returns what the process has logged so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// Wait returns the exit code.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(3 * time.Minute):
		p.t.Fatalf("%v has not exited", p.cmd.Args[1:])
	}
	return p.cmd.ProcessState.ExitCode()
}

// Signal sends a signal, unless the process has exited.
func (p *Process) Signal(signal os.Signal) { _ = p.cmd.Process.Signal(signal) }

// Kill is kill -9.
func (p *Process) Kill() {
	p.Signal(os.Kill)
	<-p.exited
}

// Stop sends SIGTERM, after which the process must exit with 0.
func (p *Process) Stop() {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	if p.Wait() != 0 {
		p.t.Fatalf("%v ended with %v after SIGTERM\n%s", p.cmd.Args[1:], p.cmd.ProcessState, p.Stderr())
	}
}

// AwaitLog waits until the log holds some text.
func (p *Process) AwaitLog(text string) {
	p.t.Helper()
	testenv.Eventually(p.t, "the log says "+text, func() error {
		if !strings.Contains(p.Stderr(), text) {
			return fmt.Errorf("not yet")
		}
		return nil
	})
}

// Stage is one entry of /readyz.
type Stage struct {
	Stage, State, Reason, Fix string
}

// Ready asks /readyz. It has no stages if the process does not answer.
func (p *Process) Ready() (bool, []Stage) {
	address := regexp.MustCompile(`answering probes" address=(\S+)`).FindStringSubmatch(p.Stderr())
	if address == nil {
		return false, nil
	}
	client := http.Client{Timeout: 5 * time.Second}
	reply, err := client.Get("http://" + address[1] + "/readyz")
	if err != nil {
		return false, nil
	}
	defer reply.Body.Close()
	var body struct{ Stages []Stage }
	err = json.NewDecoder(reply.Body).Decode(&body)
	return err == nil && reply.StatusCode == http.StatusOK, body.Stages
}

type buffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.b.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.b.String()
}
