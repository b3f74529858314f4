package engine

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// Event is something that happened in a run: a [Waiting], [Started],
// [Finished], [Committed], [Failed], [Retrying], [Notice], [Message] or [WorkProgress].
// String gives a line for a person.
//
// Each has the field Target, which is the [Target]'s name in a fleet, and otherwise empty.
type Event interface {
	fmt.Stringer
	log() (slog.Level, string, []slog.Attr)
}

// Waiting says that another process holds the lock.
type Waiting struct {
	// Holders is empty if the driver cannot tell.
	Holders []driver.Session

	Target string
}

// Started says that a migration has begun. It begins again after a [Retrying], and can also do so
// in a fleet, where a quick first attempt may be rolled back.
type Started struct {
	Step

	// Number counts from 1 to Total within the run.
	Number, Total int

	Target string
}

// Finished says that a migration's statements have run. They are permanent only
// once a [Committed] says so, which may be at the end of the run.
type Finished struct {
	Started
	Duration time.Duration
}

// Retrying says that a statement gave up on a table lock, and that the run will
// try again once the blockers have ended.
type Retrying struct {
	Statement *driver.StatementError

	// Blockers is empty if the driver cannot tell.
	Blockers []driver.Session

	// Attempt is the number of the attempt that gave up, and NextWait is how long the next attempt may wait.
	Attempt  int
	NextWait time.Duration

	Target string
}

// Notice is something that an operator should know about the work in hand.
type Notice struct {
	Text string

	Target string
}

// Message is what a migration's own code has sent, as with RAISE NOTICE.
type Message struct {
	// File and Line are those of the statement that was running. Line is 0 in a
	// migration written in Go.
	File string
	Line int
	Text string

	Target string
}

func (e Waiting) String() string {
	if len(e.Holders) == 0 {
		return about(e.Target, "waiting for the migration lock")
	}
	return about(e.Target, "waiting for the migration lock, held by "+e.Holders[0].String())
}

func (e Started) String() string {
	return about(e.Target, fmt.Sprintf("running %s (%d of %d)", e.Name, e.Number, e.Total))
}

func (e Finished) String() string {
	return about(e.Target, fmt.Sprintf("ran %s in %v", e.Name, e.Duration.Round(100*time.Microsecond)))
}

func (e Retrying) String() string {
	wait := describeWait(e.Statement, e.Blockers)
	return about(e.Target, fmt.Sprintf("%s; attempt %d stepped aside and will be repeated", wait, e.Attempt))
}

func (e Notice) String() string { return about(e.Target, e.Text) }

func (e Message) String() string {
	if e.Line == 0 {
		return about(e.Target, strings.TrimPrefix(e.File+": "+e.Text, ": "))
	}
	return about(e.Target, fmt.Sprintf("%s:%d: %s", e.File, e.Line, e.Text))
}

func (e Message) log() (slog.Level, string, []slog.Attr) {
	return slog.LevelInfo, "message from a migration", []slog.Attr{
		slog.String("file", e.File), slog.Int("line", e.Line), slog.String("text", e.Text),
	}
}

func (e Waiting) log() (slog.Level, string, []slog.Attr) {
	return slog.LevelInfo, "waiting for the migration lock", []slog.Attr{slog.Any("holders", e.Holders)}
}

func (e Started) log() (slog.Level, string, []slog.Attr) {
	return slog.LevelInfo, "migration started", []slog.Attr{slog.Int64("version", e.Version), slog.String("name", e.Name)}
}

func (e Finished) log() (slog.Level, string, []slog.Attr) {
	level, _, attrs := e.Started.log()
	return level, "migration finished", append(attrs, slog.Duration("duration", e.Duration))
}

func (e Retrying) log() (slog.Level, string, []slog.Attr) {
	return slog.LevelWarn, "a table is busy, retrying", []slog.Attr{
		slog.String("statement", e.Statement.Location()),
		slog.String("table", e.Statement.Table),
		slog.Any("blockers", e.Blockers),
		slog.Int("attempt", e.Attempt),
		slog.Duration("next_wait", e.NextWait),
	}
}

func (e Notice) log() (slog.Level, string, []slog.Attr) { return slog.LevelWarn, e.Text, nil }

func (c *Config) observed() bool { return c.logger != nil || len(c.listeners) > 0 }

func (c *Config) emit(ctx context.Context, event Event) {
	if c.target != "" {
		event = withTarget(event, c.target)
	}
	if c.logger != nil {
		level, message, attrs := event.log()
		if c.target != "" {
			attrs = append([]slog.Attr{slog.String("target", c.target)}, attrs...)
		}
		c.logger.LogAttrs(ctx, level, message, attrs...)
	}
	for _, listen := range c.listeners {
		listen(ctx, event)
	}
}

// progress turns a driver's reports of steps into events. A file that is split
// over several steps is announced once.
type progress struct {
	emit func(Event)

	// numbers gives each step's place among the run's files, or 0 if it has no name.
	numbers [][]int
	total   int
	current Started
	since   time.Time
}

func newProgress(units []driver.Unit, emit func(Event)) *progress {
	p := &progress{emit: emit, numbers: make([][]int, len(units))}
	for u, unit := range units {
		p.numbers[u] = make([]int, len(unit.Steps))
		for s, step := range unit.Steps {
			if step.Name == "" {
				continue
			}
			p.numbers[u][s] = p.total + 1
			if !step.Continued {
				p.total++
			}
		}
	}
	return p
}

// watch sets the callbacks of an attempt at units[first:], so that it reports to p.
func (p *progress) watch(attempt *driver.Attempt, units []driver.Unit, first int) {
	p.current = Started{}
	attempt.Started = func(u, s int) {
		step, number := units[first+u].Steps[s], p.numbers[first+u][s]
		if number != 0 && number != p.current.Number {
			p.current = Started{Step: stepOf(step), Number: number, Total: p.total}
			p.since = time.Now()
			p.emit(p.current)
		}
	}
	attempt.Notice = func(from sqltext.Statement, message string) {
		from = from.Written()
		p.emit(Message{File: from.File, Line: int(from.Line), Text: from.Redact(message)})
	}
	attempt.Finished = func(u, s int) {
		if step := units[first+u].Steps[s]; step.Name != "" && !step.Continued {
			p.emit(Finished{Started: p.current, Duration: time.Since(p.since)})
		}
	}
}
