package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"log/slog"
	"time"

	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqltext"
)

// Option configures a policy. The options in this package suit every policy;
// each policy's package has more, which only that policy accepts.
type Option struct {
	common func(*Config)

	// own is a func(*T), for the settings type T of one policy.
	own any
}

// Config holds the common options. A policy gets one from [Configure].
type Config struct {
	logger      *slog.Logger
	listeners   []func(context.Context, Event)
	buildName   string
	schema      string
	target      string
	budget      LockBudget
	idleTimeout time.Duration
	background  bool
	limits      WorkLimits
	standbyWait time.Duration
	maxFileSize int64
	vars        sqltext.Vars
	expanders   map[string]Expander
}

// LockBudget bounds how long a migration stands in the queue for table locks,
// where it blocks everyone behind it. A zero field keeps its default.
type LockBudget struct {
	// FirstWait is what the first attempt may wait. The default is 50 ms.
	FirstWait time.Duration

	// MaxWait is where the wait stops doubling. The default is 800 ms.
	MaxWait time.Duration

	// GiveUpAfter is when to stop with [ErrLockTimeout]. The default is 5 minutes.
	GiveUpAfter time.Duration
}

// WithLogger logs every event. By default nothing is logged.
func WithLogger(logger *slog.Logger) Option {
	return Option{common: func(c *Config) { c.logger = logger }}
}

// WithEvents calls listen for every event, in order. The run waits for it, so
// it should return quickly. It can be given more than once.
func WithEvents(listen func(Event)) Option {
	return WithListener(func(_ context.Context, event Event) { listen(event) })
}

// WithListener is [WithEvents] for a function that also needs the context of the
// call, say for the trace that it is part of. That context may have ended by the
// time of a [Failed].
func WithListener(listen func(context.Context, Event)) Option {
	return Option{common: func(c *Config) { c.listeners = append(c.listeners, listen) }}
}

// WithSchema keeps the version table in a schema, and has migrations create
// their objects there. The schema is created if need be. By default it is the
// connection's own.
func WithSchema(name string) Option {
	return Option{common: func(c *Config) { c.schema = name }}
}

// WithLockBudget sets the lock budget. A zero field leaves that figure as it was.
func WithLockBudget(budget LockBudget) Option {
	return Option{common: func(c *Config) {
		c.budget.FirstWait = cmp.Or(budget.FirstWait, c.budget.FirstWait)
		c.budget.MaxWait = cmp.Or(budget.MaxWait, c.budget.MaxWait)
		c.budget.GiveUpAfter = cmp.Or(budget.GiveUpAfter, c.budget.GiveUpAfter)
	}}
}

// WithIdleTimeout sets how long the database lets this process keep its locks
// if it freezes in the middle of a run. The default is 10 seconds. It does not
// limit a statement or a migration written in Go.
func WithIdleTimeout(timeout time.Duration) Option {
	return Option{common: func(c *Config) { c.idleTimeout = timeout }}
}

// WithStandbyWait sets how long the gate polls a standby that is behind, which
// cannot tell whether the primary is being migrated. The default is 10 seconds.
func WithStandbyWait(wait time.Duration) Option {
	return Option{common: func(c *Config) { c.standbyWait = wait }}
}

// WithMaxFileSize sets the size in bytes above which a file is refused. The
// default is 64 MiB.
func WithMaxFileSize(bytes int64) Option {
	return Option{common: func(c *Config) { c.maxFileSize = bytes }}
}

// PolicyOption makes an option for the policy whose settings are a T.
func PolicyOption[T any](set func(*T)) Option {
	return Option{own: set}
}

// Configure applies a policy's own options to its settings, and returns the
// common ones.
func Configure[T any](settings *T, options []Option) (Config, error) {
	config := Config{idleTimeout: 10 * time.Second, standbyWait: 10 * time.Second, maxFileSize: source.DefaultMaxSize}
	for i, option := range options {
		switch set := option.own.(type) {
		case func(*T):
			set(settings)
		case nil:
			if option.common != nil {
				option.common(&config)
			}
		default:
			return Config{}, fmt.Errorf("option %d belongs to another policy", i+1)
		}
	}

	budget := &config.budget
	budget.MaxWait = cmp.Or(budget.MaxWait, max(budget.FirstWait, 800*time.Millisecond))
	budget.FirstWait = cmp.Or(budget.FirstWait, min(budget.MaxWait, 50*time.Millisecond))
	budget.GiveUpAfter = cmp.Or(budget.GiveUpAfter, 5*time.Minute)
	switch {
	case min(budget.FirstWait, budget.GiveUpAfter) <= 0 || budget.MaxWait < budget.FirstWait:
		return Config{}, errors.New(
			"the lock budget's times must be positive, with the first wait no longer than the maximum")
	case config.idleTimeout <= 0:
		return Config{}, errors.New("the idle timeout must be positive")
	case config.limits.RowsPerSecond < 0:
		return Config{}, errors.New("the rate of background work cannot be negative")
	case config.maxFileSize <= 0:
		return Config{}, errors.New("the maximum file size must be positive")
	}
	return config, nil
}

// LockKey derives a lock's key from a name: its 64-bit FNV-1a hash. Builds that
// share a database must agree on the key, so this never changes.
func LockKey(name string) int64 {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(name))
	return int64(hash.Sum64())
}
