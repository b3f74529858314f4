package verify

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/rehearsal"
	"github.com/pawlmigrate/pawl/verify/schema"
)

type reverter interface {
	stopper
	DownTo(ctx context.Context, version int64, confirm engine.Confirm) (engine.Result, error)
}

const reversibleRule = "reversible"

// reversible finds a migration whose up, down and up fails, or gives another
// schema than its up alone.
var reversible = Rule{Name: reversibleRule, Run: func(ctx context.Context, pass *Pass) error {
	r := pass.run
	if len(r.toRevert()) == 0 {
		return notChecked("no new migration has a down")
	}
	outcome, err := r.upgrade(ctx)
	if err != nil {
		return err
	}
	reversals := maps.Clone(outcome.reversals)
	err = r.revertTheRest(ctx, reversals)
	for _, m := range r.toRevert() {
		r.noteLeftOut(reversals[m.Version].leftOut...)
		for _, finding := range reversals[m.Version].findings {
			pass.report(finding)
		}
	}
	return err
}}

// toRevert returns the new migrations that have a down.
func (r *run) toRevert() []Migration {
	previous := r.previous()
	return slices.DeleteFunc(slices.Clone(r.Migrations), func(m Migration) bool {
		return m.Down == nil || previous != nil && previous.find(m.Version) != nil
	})
}

func (r *run) willRevert() bool {
	return slices.ContainsFunc(r.policy.Rules, func(rule Rule) bool { return rule.Name == reversibleRule }) && len(r.toRevert()) > 0
}

// reversal is what came of one migration's down and up.
type reversal struct {
	findings []Finding
	leftOut  []sqltext.Statement
}

const (
	downFails    = "the down fails, so this cannot be reverted"
	upFailsAgain = "the up fails after its down"
	undoTheUp    = "make the down undo what the up does, and nothing else"
)

// downsToTry returns the downs that can be tried and rolled back while the upgrade is rehearsed.
func (r *run) downsToTry() map[int64][]sqltext.Statement {
	downs := map[int64][]sqltext.Statement{}
	for _, m := range r.toRevert() {
		// The last down meets what the repeatable files have made.
		if m.downIsAtomic && (m.Version != r.version || len(r.Others) == 0) {
			downs[m.Version] = m.Down.Statements
		}
	}
	return downs
}

// reversalsIn judges the downs that were tried in a database. Since that has no further use, it
// also takes the last migration down and up in earnest there, if that one could not be tried.
func (r *run) reversalsIn(ctx context.Context, db *rehearsal.Database) (map[int64]reversal, error) {
	reversals := map[int64]reversal{}
	db.Downs = nil
	for _, m := range r.toRevert() {
		tried, ok := db.Reversals[m.Version]
		switch {
		case ok && tried.Err == nil:
			reversals[m.Version] = reversal{differencesAfterDown(m, tried.Before, tried.After), tried.LeftOut}
		case ok && tried.DownFailed:
			reversals[m.Version] = reversal{r.failedReversal(downFails, tried.Err), tried.LeftOut}
		case ok:
			reversals[m.Version] = reversal{r.failedReversal(upFailsAgain, tried.Err), tried.LeftOut}
		case m.Version == r.version:
			migrator, err := r.openReverter(db)
			if err == nil {
				reversals[m.Version], err = r.downAndUp(ctx, db, migrator, m)
			}
			return reversals, err
		}
	}
	return reversals, nil
}

// revertTheRest takes each migration that has no reversal yet up, down and up, with real commits.
func (r *run) revertTheRest(ctx context.Context, reversals map[int64]reversal) error {
	subjects := slices.DeleteFunc(r.toRevert(), func(m Migration) bool {
		_, done := reversals[m.Version]
		return done
	})
	// After a fault the database is no longer as the files say, so the rest get a new one.
	for len(subjects) > 0 {
		err := r.scratch(ctx, func(db *rehearsal.Database) error {
			migrator, err := r.openReverter(db)
			for isNew, sound := true, true; err == nil && sound && len(subjects) > 0; isNew = false {
				m := subjects[0]
				subjects = subjects[1:]
				up := func() error { _, err := migrator.MigrateTo(ctx, m.Version); return err }
				if isNew {
					err = up()
				} else {
					// Watching keeps the copy of the schema current, for less than reading it again.
					_, err = db.Watch(ctx, up)
				}
				if err != nil {
					const what = "it fails once the migrations before it have gone down and up"
					reversals[m.Version] = reversal{findings: r.failedReversal(what, err)}
					return db.Lost(ctx)
				}
				reversals[m.Version], err = r.downAndUp(ctx, db, migrator, m)
				sound = len(reversals[m.Version].findings) == 0
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *run) openReverter(db *rehearsal.Database) (reverter, error) {
	opened, err := r.policy.Open(db.Driver(), r.src)
	migrator, ok := opened.(reverter)
	if err != nil || !ok {
		return nil, errors.Join(err, errors.New("the policy cannot revert a migration"))
	}
	return migrator, nil
}

// downAndUp is for a database whose last migration is m.
func (r *run) downAndUp(ctx context.Context, db *rehearsal.Database, migrator reverter, m Migration) (reversal, error) {
	var below int64
	if i := r.indexOf(m.Version); i > 0 {
		below = r.Migrations[i-1].Version
	}
	var outcome reversal
	leftOutBefore := len(db.LeftOut)
	cycle, err := db.Watch(ctx, func() (err error) {
		if _, err = migrator.DownTo(ctx, below, nil); err != nil {
			outcome.findings = r.failedReversal(downFails, err)
		} else if _, err = migrator.MigrateTo(ctx, m.Version); err != nil {
			outcome.findings = r.failedReversal(upFailsAgain, err)
		}
		return err
	})
	outcome.leftOut, db.LeftOut = slices.Clone(db.LeftOut[leftOutBefore:]), db.LeftOut[:leftOutBefore]
	if outcome.findings != nil {
		return outcome, db.Lost(ctx)
	}
	outcome.findings = differencesAfterDown(m, cycle.Before, cycle.After)
	return outcome, err
}

func (r *run) failedReversal(what string, err error) []Finding {
	const enumValueExists = "enum label "

	failed := r.failureOf(&r.build, what, err)
	switch {
	case what == upFailsAgain && strings.HasPrefix(failed.cause, enumValueExists):
		failed.fix = "PostgreSQL cannot drop an enum value, so write ADD VALUE IF NOT EXISTS in the up"
	case what == upFailsAgain:
		failed.fix = "make the down undo this statement too"
	default:
		failed.fix = "correct the down, so that it runs on the schema that the up leaves"
	}
	return []Finding{failed.finding(reversibleRule)}
}

func differencesAfterDown(m Migration, before, after schema.Snapshot) (findings []Finding) {
	var places *places
	for _, d := range schema.Diff(before, after) {
		if places == nil {
			places = placesAmong(m.Down, m.Up)
		}
		at := cmp.Or(places.of(d.Object(), false), places.cascade(), sqltext.Statement{File: m.Down.File})
		findings = append(findings, Finding{
			File: at.File, Line: int(at.Line), Message: describeDifference(d, "the up", "up, down and up"), Fix: undoTheUp,
		})
	}
	return findings
}
