package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"
)

// Committed says that work is now permanent. It covers all that was committed
// since the last one, so one event can stand for many migrations.
type Committed struct {
	// Steps are the migrations that are now applied, or reverted, in full. There
	// are none if the run has only written records, or part of a file.
	Steps []Step

	// Version is the version that the database is at after the commit.
	Version int64

	Target string
}

// Failed says that a run has ended with an error. What no [Committed] has
// covered was rolled back, unless the error says otherwise.
type Failed struct {
	// Started is the migration that was last begun and is not committed. It is
	// zero if there is none, as when the run could not connect.
	Started

	// Duration is how long that migration had been running.
	Duration time.Duration

	// Err is the error that the run returns.
	Err error
}

func (e Committed) String() string {
	return about(e.Target, fmt.Sprintf("committed: the database is at version %d", e.Version))
}

func (e Failed) String() string { return about(e.Target, "failed: "+e.Err.Error()) }

func (e Committed) log() (slog.Level, string, []slog.Attr) {
	return slog.LevelInfo, "committed", []slog.Attr{slog.Int64("version", e.Version), slog.Int("migrations", len(e.Steps))}
}

func (e Failed) log() (slog.Level, string, []slog.Attr) {
	var attrs []slog.Attr
	if e.Number > 0 {
		_, _, attrs = e.Started.log()
	}
	return slog.LevelError, "migration failed", append(attrs, slog.Any("error", e.Err))
}

// noteCommitted adds units to the result, and tells the listeners.
func (s *session) noteCommitted(ctx context.Context, units []Unit, result *Result) {
	if len(units) == 0 {
		return
	}
	before := len(result.Steps)
	result.add(units)
	s.config.emit(ctx, Committed{Steps: result.Steps[before:len(result.Steps):len(result.Steps)], Version: result.To})
}

// noteFailure tells the listeners of a run's error, unless [session.apply] has already done so.
func (e *Engine) noteFailure(ctx context.Context, err error) {
	if err != nil && !errors.Is(err, ErrDeclined) && !errors.Is(err, ErrPostponed) && !errors.As(err, new(*RunError)) {
		e.config.emit(ctx, Failed{Err: err})
	}
}

// end is called after the last attempt, with the number of files that were committed.
// If the run failed, it emits [Failed].
func (p *progress) end(err error, committed int) {
	if !errors.As(err, new(*RunError)) {
		return
	}
	failed := Failed{Err: err}
	if p.current.Number > committed {
		failed.Started, failed.Duration = p.current, time.Since(p.since)
	}
	p.emit(failed)
}
