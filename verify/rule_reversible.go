package verify

import (
	"context"
	"errors"
	"slices"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/verify/rehearsal"
	"github.com/pawlmigrate/pawl/verify/schema"
)

type reverter interface {
	stopper
	DownTo(ctx context.Context, version int64, confirm engine.Confirm) (engine.Result, error)
}

// reversible finds a migration whose up, down and up fails, or gives another
// schema than its up alone.
var reversible = Rule{Name: "reversible", Run: func(ctx context.Context, pass *Pass) error {
	r := pass.run
	subjects := slices.DeleteFunc(pass.New(), func(m Migration) bool { return m.Down == nil })
	if len(subjects) == 0 {
		return notChecked("no new migration has a down")
	}
	if err := r.firstRun(ctx); err != nil {
		return err
	}
	below := map[int64]int64{}
	for i := 1; i < len(r.Migrations); i++ {
		below[r.Migrations[i].Version] = r.Migrations[i-1].Version
	}

	// After a fault the database is no longer as the files say, so the rest get a new one.
	for len(subjects) > 0 {
		err := r.scratch(ctx, func(db *rehearsal.Database) error {
			opened, err := r.policy.Open(db.Driver(), r.src)
			migrator, ok := opened.(reverter)
			if err != nil || !ok {
				return errors.Join(err, errors.New("the policy cannot revert a migration"))
			}
			for sound := true; sound && err == nil && len(subjects) > 0; subjects = subjects[1:] {
				sound, err = upDownUp(ctx, pass, db, migrator, subjects[0], below[subjects[0].Version])
			}
			return err
		})
		if failed, ok := errors.AsType[*failure](err); ok {
			pass.report(failed.finding(pass.rule))
		} else if err != nil {
			return err
		}
	}
	return nil
}}

func upDownUp(ctx context.Context, pass *Pass, db *rehearsal.Database, migrator reverter, m Migration, below int64) (sound bool, _ error) {
	const fix = "make the down undo what the up does, and nothing else"
	blame := func(what string, err error) error {
		if err == nil {
			return nil
		}
		failed := pass.run.failureOf(&pass.run.build, what, err)
		failed.fix = fix
		return failed
	}
	up := func(otherwise string) error {
		_, err := migrator.MigrateTo(ctx, m.Version)
		return blame(otherwise, err)
	}

	// Watching the first up keeps the copy of the schema current, for less than reading it again.
	if _, err := db.Watch(ctx, func() error { return up("it fails once the migrations before it have gone down and up") }); err != nil {
		return false, err
	}
	cycle, err := db.Watch(ctx, func() error {
		if _, err := migrator.DownTo(ctx, below, nil); err != nil {
			return blame("the down fails, so this cannot be reverted", err)
		}
		return up("the up fails after its down")
	})
	differences := schema.Diff(cycle.Before, cycle.After)
	for _, d := range differences {
		pass.Report(firstToChange(cycle, d.Object()), describeDifference(d, "the up", "up, down and up"), fix)
	}
	return len(differences) == 0, err
}
