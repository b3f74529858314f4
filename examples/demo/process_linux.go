package main

import "syscall"

// endWithParent sees to it that a demo that is killed leaves no node running.
func endWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
