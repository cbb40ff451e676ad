//go:build unix

package main

import (
	"encoding/gob"
	"errors"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// gateArgument makes the program the gate of a redlock run.
const gateArgument = "--internal-gate"

// A gate is the command's process before the command runs in it. It exists so that
// the watchdog can be told of the group first. A command that was simply started
// would run unwatched if we were killed or stopped just after the fork.
type gate struct {
	process *os.Process
	latch   *os.File // the gate runs the command when it reads its variables from this
}

func newGate(self string, command []string) (gate, error) {
	// The far end is inherited under its own number. ExtraFiles would take 3, which
	// the command may be meant to inherit.
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return gate{}, err
	}
	near, far := ends[0], ends[1]
	unix.CloseOnExec(near)
	defer func() { _ = unix.Close(far) }()
	cmd := exec.Command(self, append([]string{gateArgument, strconv.Itoa(far)}, command...)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	adopt(cmd.SysProcAttr)
	err = cmd.Start()
	return gate{cmd.Process, os.NewFile(uintptr(near), "latch")}, err
}

// open lets the command run, with the variables added to its environment. It
// returns once the gate has become the command or died: a signal that was passed
// on sooner would meet the Go runtime's handlers.
func (g gate) open(variables []string) {
	_ = gob.NewEncoder(g.latch).Encode(variables) // a dead gate is reported as the command would be
	_, _ = io.Copy(io.Discard, g.latch)
}

// awaitOpening is the gate's own side. It returns only if the command is not run.
func awaitOpening(descriptor string, command []string) error {
	fd, err := strconv.Atoi(descriptor)
	if err != nil {
		return err
	}
	unix.CloseOnExec(fd)
	latch := os.NewFile(uintptr(fd), "latch")
	defer func() { _ = latch.Close() }() // which also keeps the collector from closing it early
	var variables []string
	if gob.NewDecoder(latch).Decode(&variables) != nil {
		return exit{status: exitFailure} // the run has ended without the lock
	}
	return become(command, variables)
}

// become turns this process into the command. It returns only if that fails.
func become(command, variables []string) error {
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		if err := os.Setenv(name, value); err != nil {
			return cannotStart(err)
		}
	}
	path, err := exec.LookPath(command[0])
	if err == nil {
		if err = syscall.Exec(path, command, os.Environ()); errors.Is(err, syscall.ENOEXEC) { // a script without #!
			err = syscall.Exec("/bin/sh", append([]string{"sh", path}, command[1:]...), os.Environ())
		}
		err = &exec.Error{Name: command[0], Err: err}
	}
	return cannotStart(err)
}
