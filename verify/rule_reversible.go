package verify

import (
	"cmp"
	"context"
	"errors"
	"slices"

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
	if err := r.firstRun(ctx); err != nil {
		return cmp.Or(r.reverted.err, err)
	}
	outcome, err := r.revert(ctx, func() bool { return false })
	r.noteLeftOut(outcome.leftOut...)
	for _, finding := range outcome.findings {
		pass.report(finding)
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

// revertOutcome stays out of the report until the files are known to run at all.
type revertOutcome struct {
	findings []Finding
	leftOut  []sqltext.Statement
}

// revert takes each migration up, down and up, until that has become pointless.
func (r *run) revert(ctx context.Context, pointless func() bool) (revertOutcome, error) {
	return r.reverted.do(func(outcome *revertOutcome) error {
		subjects, below := r.toRevert(), map[int64]int64{}
		for i := 1; i < len(r.Migrations); i++ {
			below[r.Migrations[i].Version] = r.Migrations[i-1].Version
		}
		more := func() bool { return len(subjects) > 0 && !pointless() }

		// After a fault the database is no longer as the files say, so the rest get a new one.
		for more() {
			err := r.scratch(ctx, func(db *rehearsal.Database) error {
				opened, err := r.policy.Open(db.Driver(), r.src)
				migrator, ok := opened.(reverter)
				if err != nil || !ok {
					return errors.Join(err, errors.New("the policy cannot revert a migration"))
				}
				var findings []Finding
				for ; len(findings) == 0 && err == nil && more(); subjects = subjects[1:] {
					findings, err = r.upDownUp(ctx, db, migrator, subjects[0], below[subjects[0].Version])
				}
				outcome.findings = append(outcome.findings, findings...)
				outcome.leftOut, db.LeftOut = append(outcome.leftOut, db.LeftOut...), nil
				return err
			})
			if failed, ok := errors.AsType[*failure](err); ok {
				outcome.findings = append(outcome.findings, failed.finding(reversibleRule))
			} else if err != nil {
				return err
			}
		}
		return nil
	})
}

func (r *run) upDownUp(ctx context.Context, db *rehearsal.Database, migrator reverter, m Migration, below int64) (findings []Finding, _ error) {
	const fix = "make the down undo what the up does, and nothing else"
	blame := func(what string, err error) error {
		if err == nil {
			return nil
		}
		failed := r.failureOf(&r.build, what, err)
		failed.fix = fix
		return failed
	}
	up := func(otherwise string) error {
		_, err := migrator.MigrateTo(ctx, m.Version)
		return blame(otherwise, err)
	}

	// Watching the first up keeps the copy of the schema current, for less than reading it again.
	if _, err := db.Watch(ctx, func() error { return up("it fails once the migrations before it have gone down and up") }); err != nil {
		return nil, err
	}
	cycle, err := db.Watch(ctx, func() error {
		if _, err := migrator.DownTo(ctx, below, nil); err != nil {
			return blame("the down fails, so this cannot be reverted", err)
		}
		return up("the up fails after its down")
	})
	for _, d := range schema.Diff(cycle.Before, cycle.After) {
		at := firstToChange(cycle, d.Object())
		findings = append(findings, Finding{File: at.File, Line: int(at.Line), Message: describeDifference(d, "the up", "up, down and up"), Fix: fix})
	}
	return findings, err
}
