//go:build !linux

package wiretap

import (
	"context"
	"time"
)

// newSleeper returns a sleep that fails once ctx has ended.
func newSleeper(ctx context.Context) func(time.Duration) error {
	return func(d time.Duration) error {
		select {
		case <-time.After(d):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
