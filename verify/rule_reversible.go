package verify

import (
	"context"
	"errors"
	"fmt"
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
	return pass.claim(r.scratch(ctx, func(db *rehearsal.Database) error {
		opened, err := r.policy.Open(db.Driver(), r.src)
		migrator, ok := opened.(reverter)
		if err != nil || !ok {
			return errors.Join(err, errors.New("the policy cannot revert a migration"))
		}
		attempt := func(what string, err error) error {
			if err != nil {
				return r.failureOf(&r.build, what, err)
			}
			return nil
		}

		var before int64
		for _, m := range r.Migrations {
			below := before
			if before = m.Version; len(subjects) == 0 || subjects[0].Version != m.Version {
				continue
			}
			subjects = subjects[1:]
			up := func(what string) error {
				_, err := migrator.MigrateTo(ctx, m.Version)
				return attempt(what, err)
			}
			if _, err := db.Watch(ctx, func() error { return up("it fails after the migrations before it have gone down and up") }); err != nil {
				return err
			}
			cycle, err := db.Watch(ctx, func() error {
				if _, err := migrator.DownTo(ctx, below, nil); err != nil {
					return attempt("the down fails, so this cannot be reverted", err)
				}
				return up(fmt.Sprintf("the up fails after its down, as %s leaves something behind", m.Down.File))
			})
			if err != nil {
				return err
			}
			for _, d := range schema.Diff(cycle.Before, cycle.After) {
				pass.Report(firstToChange(cycle, d.Object()), describeDifference(d, "the up", "up, down and up"), "make the down undo what the up does, and nothing else")
			}
		}
		return nil
	}))
}}
