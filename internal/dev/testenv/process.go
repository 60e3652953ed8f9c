package testenv

import (
	"context"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

// process is a private server's program, which can be killed and started again in the same folder.
type process struct {
	program, dir string
	args         []string
	cmd          *exec.Cmd
	exited       chan struct{}
}

// newProcess starts nothing yet. The end of the test kills the program and removes its folder.
func newProcess(t testing.TB, program string) *process {
	t.Helper()
	// Not t.TempDir, whose path can be too long for a socket.
	dir, err := os.MkdirTemp("", "auditrelay-"+filepath.Base(program)+"-")
	if err != nil {
		t.Fatal(err)
	}
	p := &process{program: program, dir: dir}
	t.Cleanup(func() {
		if err := errors.Join(p.kill(), os.RemoveAll(dir)); err != nil {
			t.Error(err)
		}
	})
	return p
}

// logFile holds the output of the latest start.
func (p *process) logFile() string { return filepath.Join(p.dir, "output.log") }

// start runs the program, and returns when ready finds no fault.
func (p *process) start(ctx context.Context, ready func(context.Context) error) error {
	if p.cmd != nil {
		return fmt.Errorf("%s has been started already: call Crash first", p.program)
	}
	log, err := os.OpenFile(p.logFile(), os.O_CREATE|os.O_TRUNC|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd, exited := exec.Command(p.program, p.args...), make(chan struct{})
	cmd.Stdout, cmd.Stderr = log, log
	dieWithParent(cmd)
	if err := cmd.Start(); err != nil {
		return err
	}
	p.cmd, p.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // it ends only by being killed, or as its log says
		close(exited)
	}()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for ready(ctx) != nil {
		select {
		case <-time.After(20 * time.Millisecond):
			continue
		case <-exited:
		case <-ctx.Done():
		}
		said, _ := os.ReadFile(p.logFile())
		return fmt.Errorf("%s did not start:\n%s", p.program, said)
	}
	return nil
}

func (p *process) kill() error {
	if p.cmd == nil {
		return nil
	}
	if err := p.cmd.Process.Kill(); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	<-p.exited
	p.cmd = nil
	return nil
}

// steadyAddress looks below the ephemeral ports, so that no outgoing connection takes
// this one between a Crash and a Restart, and apart from those that PostgreSQL gets.
func steadyAddress() (addr string, err error) {
	for range 100 {
		var listener net.Listener
		if listener, err = net.Listen("tcp", fmt.Sprint("127.0.0.1:", 12000+mathrand.IntN(3000))); err == nil {
			return listener.Addr().String(), listener.Close()
		}
	}
	return "", err
}
