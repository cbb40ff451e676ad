package main

import (
	"os"
	"os/exec"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

var (
	endsWait = []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	passedOn = endsWait
)

// A group is a job object, which Windows ends when we exit. There are no signals
// to pass on, as the console sends Ctrl-C to the command itself, and no watchdog.
type group struct {
	command []string
	job     windows.Handle
	stopped chan os.Signal
	exited  chan int
}

func newGroup(command []string) (*group, error) {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return nil, err
	}
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	_, err = windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation, uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	return &group{command: command, job: job, exited: make(chan int)}, err
}

func (g *group) start(variables []string, _ time.Time) (err error) {
	child := exec.Command(g.command[0], g.command[1:]...)
	child.Stdin, child.Stdout, child.Stderr = os.Stdin, os.Stdout, os.Stderr
	child.Env = append(os.Environ(), variables...)
	if err := child.Start(); err != nil {
		return err
	}
	if bad := child.Process.WithHandle(func(process uintptr) { err = windows.AssignProcessToJobObject(g.job, windows.Handle(process)) }); bad != nil {
		err = bad
	}
	if err != nil && child.Process.Kill() == nil { // if it has exited already, all is well
		return err
	}
	go func() {
		_ = child.Wait()
		g.exited <- child.ProcessState.ExitCode()
	}()
	return nil
}

// become runs the command as a child, which is in the job of the run around this one.
func become(command, variables []string) error {
	child := exec.Command(command[0], command[1:]...)
	child.Stdin, child.Stdout, child.Stderr, child.Env = os.Stdin, os.Stdout, os.Stderr, append(os.Environ(), variables...)
	if err := child.Run(); child.ProcessState == nil {
		return cannotStart(err)
	}
	return exit{status: child.ProcessState.ExitCode()}
}

func (g *group) kill()                                     { _ = windows.TerminateJobObject(g.job, exitLost) }
func (g *group) terminate()                                { g.kill() }
func (g *group) sweep(time.Duration, int, <-chan struct{}) { g.kill() }
func (g *group) close()                                    { _ = windows.CloseHandle(g.job) }

func (*group) killAt(time.Time)  {}
func (*group) pass(os.Signal)    {}
func (*group) suspend(os.Signal) {}
func beforeStart(os.Signal)      {}
func interruptShell()            {}
