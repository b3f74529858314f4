package wiretap

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// newSleeper returns a sleep that fails once ctx has ended. It waits on a
// timerfd, because on Linux the runtime's timers can be a millisecond late,
// which is half of a typical delay.
func newSleeper(ctx context.Context) func(time.Duration) error {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return func(time.Duration) error { return err }
	}
	timer := os.NewFile(uintptr(fd), "timer")
	context.AfterFunc(ctx, func() { _ = timer.Close() })
	raw, _ := timer.SyscallConn() // fails only for a nil file
	return func(d time.Duration) (err error) {
		closed := raw.Control(func(fd uintptr) {
			err = unix.TimerfdSettime(int(fd), 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil)
		})
		if err := errors.Join(closed, err); err != nil {
			return err
		}
		var expirations [8]byte
		_, err = timer.Read(expirations[:])
		return err
	}
}
