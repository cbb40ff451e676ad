//go:build unix

package main

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

var (
	endsWait = []os.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2}
	passedOn = append([]os.Signal{unix.SIGTSTP, unix.SIGCONT, unix.SIGWINCH}, endsWait...)
)

// beforeStart does what a signal would have done, had we not caught it.
func beforeStart(sig os.Signal) {
	if sig == unix.SIGTSTP && hasJobControl() {
		_ = unix.Kill(os.Getpid(), unix.SIGSTOP)
	}
}

// A group is the command's process group, and the watchdog that kills it if we
// cannot.
type group struct {
	id       int
	gate     gate
	watchdog *exec.Cmd
	orders   io.WriteCloser
	terminal terminal
	started  bool
	gotINT   bool // we passed on a SIGINT

	stopped chan os.Signal // the command was stopped by this
	exited  chan int       // with this status
}

// init turns the program into one of a run's helpers, if it was started as one. It
// runs on the main thread, the only one that keeps a death signal across an exec.
func init() {
	switch args := os.Args[1:]; {
	case len(args) == 1 && args[0] == watchdogArgument:
		watchdog()
		os.Exit(0)
	case len(args) > 2 && args[0] == gateArgument:
		finish(awaitOpening(args[1], args[2:]))
	}
}

// newGroup gets ready to run the command.
func newGroup(command []string) (*group, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	g := &group{watchdog: exec.Command(self, watchdogArgument), stopped: make(chan os.Signal), exited: make(chan int)}
	g.watchdog.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // out of reach of what hits our group
	if g.orders, err = g.watchdog.StdinPipe(); err != nil {
		return nil, err
	}
	if err := g.watchdog.Start(); err != nil {
		return nil, err
	}
	if g.gate, err = newGate(self, command); err != nil {
		return nil, err // the watchdog ends with us
	}
	g.id = g.gate.process.Pid
	return g, nil
}

func (g *group) start(variables []string, deadline time.Time) error {
	g.killAt(deadline)
	g.started, g.terminal = true, openTerminal()
	signal.Ignore(unix.SIGTTOU) // to write and take the terminal back from the background
	g.offerTerminal()
	go g.wait()
	g.gate.open(variables)
	return nil
}

// offerTerminal passes the terminal on if we have it. A pager after us needs it
// too, so then the command gets it only when it asks.
func (g *group) offerTerminal() {
	if g.terminal.isOurs() && !stdoutIsPipe() {
		g.terminal.giveTo(g.id)
	}
}

func (g *group) wait() {
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WUNTRACED, nil) // also reaps adopted orphans
		switch {
		case errors.Is(err, unix.EINTR) || (err == nil && pid != g.id):
		case err != nil:
			g.exited <- exitCannotRun
			return
		case status.Stopped():
			g.stopped <- status.StopSignal()
		case status.Signaled():
			g.exited <- exitAfterSignal + int(status.Signal())
			return
		default:
			g.exited <- status.ExitStatus()
			return
		}
	}
}

// killAt has the watchdog kill the group at the deadline, unless it gets a later one.
func (g *group) killAt(deadline time.Time) {
	_ = binary.Write(g.orders, binary.NativeEndian, order{int64(g.id), deadline.UnixNano()})
}

func (g *group) signal(sig syscall.Signal) { _ = unix.Kill(-g.id, sig) }

func (g *group) pass(sig os.Signal) {
	if sig == unix.SIGCONT {
		g.offerTerminal()
	}
	g.gotINT = g.gotINT || sig == unix.SIGINT
	g.signal(sig.(syscall.Signal))
}

func (g *group) terminate() {
	g.signal(unix.SIGTERM)
	g.signal(unix.SIGCONT)
}

func (g *group) kill() { g.signal(unix.SIGKILL) }

// suspend follows the command in being stopped from the terminal, so that the
// shell sees its job stop. The lock is not renewed meanwhile.
func (g *group) suspend(sig os.Signal) {
	switch {
	case sig == unix.SIGSTOP || g.terminal < 0: // not the terminal's doing
	case sig != unix.SIGTSTP && g.terminal.isOurs():
		g.terminal.giveTo(g.id)
		g.signal(unix.SIGCONT)
	case hasJobControl() && g.terminal.isOurs(): // the rest of the job has had the Ctrl-Z
		_ = unix.Kill(os.Getpid(), unix.SIGSTOP)
	case hasJobControl():
		_ = unix.Kill(0, unix.SIGSTOP)
	case sig == unix.SIGTSTP: // no shell would ever continue us
		g.signal(unix.SIGCONT)
	}
}

// sweep ends what the command left running, which would otherwise go on beside
// the next holder, and takes the terminal back.
func (g *group) sweep(grace time.Duration, status int, lost <-chan struct{}) {
	if !g.awaitEmpty(0) {
		g.terminate()
	}
	if !g.awaitEmpty(grace) {
		g.kill()
		g.awaitEmpty(time.Second) // a zombie that nobody reaps still counts
	}
	g.outwait(lost)
	if g.terminal.owner() == g.id {
		g.terminal.giveTo(ownGroup())
		if status == exitInterrupted && !g.gotINT {
			_ = unix.Kill(0, unix.SIGINT) // Ctrl-C was meant for a script around us too
		}
	}
}

// outwait keeps the lock for as long as the group has a process that we may not signal.
func (g *group) outwait(lost <-chan struct{}) {
	for told := false; !g.awaitEmpty(0) && errors.Is(unix.Kill(-g.id, 0), unix.EPERM); told = true {
		if !told {
			say("the command has left a process of another user in its group, %d; the lock is kept until that exits", g.id)
		}
		select {
		case <-time.After(50 * time.Millisecond):
		case <-lost:
			return
		}
	}
}

func (g *group) awaitEmpty(limit time.Duration) bool {
	for end := time.Now().Add(limit); ; time.Sleep(time.Millisecond) {
		for pid := 1; pid > 0; {
			pid, _ = unix.Wait4(-g.id, nil, unix.WNOHANG, nil)
		}
		if errors.Is(unix.Kill(-g.id, 0), unix.ESRCH) {
			return true
		}
		if !time.Now().Before(end) {
			return false
		}
	}
}

// close ends the watchdog, and the gate if it was never opened.
func (g *group) close() {
	if !g.started {
		_ = g.gate.process.Kill()
		_, _ = g.gate.process.Wait()
	}
	_, _ = g.watchdog.Process.Kill(), g.watchdog.Wait()
}
