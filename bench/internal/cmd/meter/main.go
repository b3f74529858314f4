//go:build unix

// Meter runs a command, and writes its wall time and processor time in
// nanoseconds and its peak resident memory in bytes to a file.
//
//	meter FILE COMMAND [ARGUMENT...]
//
// Linux starts a child's peak at its parent's, so the parent has to be a program
// as small as this one.
package main

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 3 {
		log.Fatal("usage: meter FILE COMMAND [ARGUMENT...]")
	}
	cmd := exec.Command(os.Args[2], os.Args[3:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	began := time.Now()
	if err := cmd.Run(); err != nil {
		log.Fatal(err)
	}
	wall, state := time.Since(began), cmd.ProcessState

	peak := state.SysUsage().(*syscall.Rusage).Maxrss
	if runtime.GOOS != "darwin" {
		peak *= 1024
	}
	figures := fmt.Appendf(nil, "%d %d %d\n", wall, state.UserTime()+state.SystemTime(), peak)
	if err := os.WriteFile(os.Args[1], figures, 0o600); err != nil {
		log.Fatal(err)
	}
}
