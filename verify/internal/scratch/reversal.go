package scratch

import (
	"errors"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// Reversal is the outcome of running a migration's down, and then its up again.
type Reversal struct {
	// Before and After hold the objects that the down or the up touched.
	Before, After schema.Snapshot

	// Err is set if the down or the up failed. DownFailed is set if it was the down.
	Err        error
	DownFailed bool

	// LeftOut are the statements of the down that were not run.
	LeftOut []sqltext.Statement
}

// trial runs a down and an up in a transaction that is then rolled back. So the next
// migration finds the database as the files built it, however faulty the down is, and no
// second database is needed.
type trial struct {
	version       int64
	down, leftOut []sqltext.Statement

	// serial is the serial number of the trial's probe.
	serial int
}

const (
	beginTrial = "SAVEPOINT pawl_trial"
	endTrial   = "ROLLBACK TO pawl_trial"

	// A rollback does not take back the numbers that a sequence has given.
	rewindUsedSequences = "INSERT INTO pawl_verify.rewinds VALUES (false)"
	rewindAllSequences  = "INSERT INTO pawl_verify.rewinds VALUES (true)"

	// The server refuses CONCURRENTLY on a partitioned table. So a trial that has left the word out, and has locked
	// such a table, fails with no verdict.
	refusePartitioned = `INSERT INTO pawl_verify.refusals SELECT FROM pg_catalog.pg_partitioned_table
		JOIN pg_catalog.pg_locks ON relation = partrelid AND pid = pg_catalog.pg_backend_pid()`
)

// collect adds a part's statements to those of the migration that is running.
func (r *recorder) collect(p part) {
	if !p.resumed {
		r.running = nil
	}
	for _, s := range p.steps {
		if s.Name != "" {
			r.running = append(r.running, s.statements...)
		}
	}
}

// trialOf returns the trial that is to follow a part, if the part ends a migration that is to have one.
func (db *Database) trialOf(p part) (_ part, ok bool) {
	if len(p.steps) != 1 {
		return part{}, false
	}
	up := p.steps[0]
	down, wanted := db.Downs[up.Version]
	if !wanted || up.Name == "" || up.Continued || up.isCode() {
		return part{}, false
	}
	up.statements = db.recorder.running

	t := &trial{version: up.Version}
	for _, statement := range down {
		if db.reachesBeyond(statement) {
			t.leftOut = append(t.leftOut, statement)
		} else {
			t.down = append(t.down, statement)
		}
	}
	last := probe{closing: true, trial: t}
	for _, statement := range slices.Concat(t.down, up.statements) {
		last.include(probeAfter(nil, sqlwords.Of(statement)))
	}
	inPlace := driver.Background{Scope: driver.DownScope, InPlace: true}
	t.serial = db.recorder.sent
	first := append([]sqltext.Statement{own(beginTrial)}, t.down...)
	steps := []step{{Step: driver.Step{Name: up.Name, Version: up.Version, Background: inPlace}, statements: first}, up}
	shared := sharedSettings(t.down, up.statements)
	if !slices.ContainsFunc(t.down[shared:], mayOutlast) && !slices.ContainsFunc(up.statements, isMarked) {
		// The down needs no session of its own, and ending one costs as much as a statement.
		up.statements = append(first, up.statements[shared:]...)
		steps = []step{up}
	}
	for i := range steps {
		steps[i].statements = forOneTransaction(steps[i].statements)
	}
	steps = afterFile(steps, runDeferred, db.recorder.expect(last), own(endTrial), own(rewindUsedSequences))
	return part{origin: p.origin, trial: t, steps: steps}, true
}

// forOneTransaction takes CONCURRENTLY out of the statements that build or drop an index.
func forOneTransaction(statements []sqltext.Statement) (plain []sqltext.Statement) {
	for _, statement := range statements {
		if plain = append(plain, WithoutConcurrently(statement)); statement.Kind == sqltext.NonTransactional {
			plain = append(plain, own(refusePartitioned))
		}
	}
	return plain
}

// WithoutConcurrently returns a CREATE INDEX or DROP INDEX in the form that can run in a transaction. With no other
// session, and no partitioned table, both forms do the same. It returns any other statement as it is.
func WithoutConcurrently(statement sqltext.Statement) sqltext.Statement {
	if statement.Kind != sqltext.NonTransactional {
		return statement
	}
	head := sqlparse.Head(statement, sqltext.Postgres, 4)
	// The server refuses to drop several indexes concurrently, and that refusal has to be seen.
	drops := head.Accept("drop", "index") && !sqlwords.Of(statement).Has(",", "cascade")
	if (drops || head.Accept("create", "index") || head.Accept("create", "unique", "index")) && head.At("concurrently") {
		word := head[0]
		statement.Kind, statement.SQL = sqltext.Ordinary,
			statement.SQL[:word.Offset]+strings.Repeat(" ", len(word.Text))+statement.SQL[word.Offset+len(word.Text):]
	}
	return statement
}

// sharedSettings counts the settings with which both a down and its up begin.
func sharedSettings(down, up []sqltext.Statement) (n int) {
	for n < min(len(down), len(up)) && down[n].Kind == sqltext.Setting && down[n].SQL == up[n].SQL {
		n++
	}
	return n
}

func isMarked(statement sqltext.Statement) bool { return statement.Mark > 0 }

// mayOutlast reports whether a statement may leave something in the session, or work for the commit.
func mayOutlast(statement sqltext.Statement) bool {
	return isMarked(statement) || !statement.StartsWith(sqltext.Postgres, "drop", "alter", "comment",
		"create index", "create view", "create trigger", "create function", "create or replace") ||
		sqlwords.Of(statement).Has("temp", "temporary", "pg_temp")
}

// afterFailedTrial returns a part that does the cleaning up which the failed trial's last
// step would have done.
func (db *Database) afterFailedTrial(failed part) part {
	statements := []sqltext.Statement{db.recorder.expect(probe{recount: true}), own(rewindAllSequences)}
	return part{origin: failed.origin, steps: []step{{statements: statements}}}
}

// noteFailure records why a trial failed. It records nothing if the cause may be that the
// down and the up shared one transaction, or if one of verify's own statements failed.
func (r *recorder) noteFailure(t *trial, err error) {
	const pendingChecks, tooManyLocks = "55006", "53200"

	delete(r.awaited, t.serial)
	refused, _ := errors.AsType[*driver.StatementError](err)
	switch refused.Code {
	case driver.CodeRefusesTransaction, driver.CodeEndsTransaction, driver.CodeUncommittedEnumValue:
	case pendingChecks, tooManyLocks:
	default:
		if at := refused.Statement; at.Line > 0 {
			inDown := slices.ContainsFunc(t.down, func(s sqltext.Statement) bool {
				return s.File == at.File && s.Line == at.Line && s.Column == at.Column
			})
			r.reversals[t.version] = Reversal{Err: err, DownFailed: inDown, LeftOut: t.leftOut}
		}
	}
}

// recordTrial records a trial's outcome. It does not update the copy of the schema, since
// the trial is about to be rolled back.
func (r *recorder) recordTrial(t *trial, seen observation, found map[uint32][]*schema.Object) {
	reversal := Reversal{Before: schema.Snapshot{}, After: schema.Snapshot{}, LeftOut: t.leftOut}
	for _, root := range seen.Roots {
		add(reversal.Before, r.visible(r.roots[root]))
		add(reversal.After, r.visible(found[root]))
	}
	r.reversals[t.version] = reversal
	for _, now := range seen.Tables {
		state := r.tables[now.ID]
		state.Scans = now.Scans
		r.tables[now.ID] = state
	}
}
