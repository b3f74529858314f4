package verify

import (
	"cmp"
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/scratch"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
	"github.com/pawlmigrate/pawl/verify/schema"
)

type reverter interface {
	stopper
	DownTo(ctx context.Context, version int64, confirm engine.Confirm) (engine.Result, error)
}

const reversibleRule = "reversible"

// reversible runs each migration up, down and up again. It reports one for which that
// fails, or ends in a different schema from the first up.
var reversible = Rule{Name: reversibleRule, Run: func(ctx context.Context, pass *Pass) error {
	r := pass.run
	if len(r.toRevert()) == 0 {
		return notChecked("no new migration has a down")
	}
	outcome, err := r.upgrade(ctx)
	if err != nil {
		return err
	}
	reversals, err := r.revertUntriable(ctx)
	if maps.Copy(reversals, outcome.reversals); err == nil {
		err = r.revertEach(ctx, reversals, slices.DeleteFunc(r.toRevert(), func(m Migration) bool {
			_, done := reversals[m.Version]
			return done
		}))
	}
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
	hasRule := slices.ContainsFunc(r.policy.Rules, func(rule Rule) bool { return rule.Name == reversibleRule })
	return hasRule && len(r.toRevert()) > 0
}

// reversal is the outcome of running one migration's down, and then its up again.
type reversal struct {
	findings []Finding
	leftOut  []sqltext.Statement
}

const (
	downFails    = "the down fails, so this cannot be reverted"
	upFailsAgain = "the up fails after its down"
	undoTheUp    = "make the down undo what the up does, and nothing else"
	keepTheOrder = "what is made again comes last, so have the down change it in place; " +
		"or, if nothing depends on the order, waive this"
)

// downsToTry returns the downs that can be tried and rolled back while the upgrade is rehearsed.
func (r *run) downsToTry() map[int64][]sqltext.Statement {
	downs := map[int64][]sqltext.Statement{}
	for _, m := range r.toRevert() {
		if r.canTry(m) {
			downs[m.Version] = slices.DeleteFunc(slices.Clone(m.Down.Statements), func(s sqltext.Statement) bool {
				return s.Kind == sqltext.Begin || s.Kind == sqltext.Commit
			})
		}
	}
	return downs
}

func (r *run) canTry(m Migration) bool {
	// The last migration's down runs on a schema that includes what the repeatable files have created.
	if r.dialect() != sqltext.Postgres || m.Version == r.version && len(r.Others) > 0 {
		return false
	}
	return m.isAtomic || len(m.Files) > 0 && r.canLoseItsCommits(m.Up) && r.canLoseItsCommits(m.Down)
}

// canLoseItsCommits reports whether a file would do the same in one transaction as it does in several.
func (r *run) canLoseItsCommits(file *sqltext.Script) bool {
	others := 0
	for _, statement := range file.Statements {
		class := r.offline.Backend().Classify(statement)
		switch {
		case class.Joins || class.Isolation != "":
			return false
		case scratch.WithoutConcurrently(statement).Kind == sqltext.NonTransactional:
			return false
		case class.Kind == sqltext.Ordinary:
			others++
		}
	}
	return others <= 1 || !r.anyCommitMayMatter()
}

// anyCommitMayMatter reports whether any constraint or code has an effect that lasts until the next commit.
func (r *run) anyCommitMayMatter() bool {
	matters, _ := r.commitsMatter.do(func(matters *bool) error {
		*matters = r.anyStatement(func(s sqltext.Statement) bool {
			if !sqlwords.Mentions(s, "deferred", "on commit drop", "on commit delete", "set local", "set_config") {
				return false
			}
			class := r.offline.Backend().Classify(s)
			return !class.Joins && class.Kind != sqltext.Setting
		})
		return nil
	})
	return matters
}

// triedReversals returns the outcomes of the downs that were tried, and rolled back, in a database.
func (r *run) triedReversals(db *scratch.Database) map[int64]reversal {
	reversals := map[int64]reversal{}
	for version, tried := range db.Reversals {
		switch m := *r.find(version); {
		case tried.Err == nil:
			reversals[version] = reversal{differencesAfterDown(m, tried.Before, tried.After), tried.LeftOut}
		case moment.MatchString(tried.Err.Error()):
			// Within a trial now() stands still, and that may be the cause. Real commits will tell.
		case tried.DownFailed:
			reversals[version] = reversal{r.failedReversal(m, downFails, tried.Err), tried.LeftOut}
		default:
			reversals[version] = reversal{r.failedReversal(m, upFailsAgain, tried.Err), tried.LeftOut}
		}
	}
	return reversals
}

// revertLast runs the last migration's down and up with real commits, if they could not
// be tried in a transaction. The database must be upgraded, and is of no further use
// afterwards.
func (r *run) revertLast(ctx context.Context, db *scratch.Database, reversals map[int64]reversal) error {
	subjects := r.toRevert()
	last := subjects[len(subjects)-1]
	if _, done := reversals[last.Version]; done || last.Version != r.version {
		return nil
	}
	db.Downs = nil
	steps, err := r.newStepper(db, r.indexOf(last.Version))
	if err == nil {
		reversals[last.Version], err = r.downAndUp(ctx, steps, last)
	}
	return err
}

// revertUntriable runs the down and up of the other migrations that are known in advance
// to need real commits.
func (r *run) revertUntriable(ctx context.Context) (map[int64]reversal, error) {
	return r.reverted.do(func(reversals *map[int64]reversal) error {
		*reversals = map[int64]reversal{}
		return r.revertEach(ctx, *reversals, slices.DeleteFunc(r.toRevert(), func(m Migration) bool {
			return r.canTry(m) || m.Version == r.version
		}))
	})
}

// revertEach takes some migrations up, down and up, with real commits.
func (r *run) revertEach(ctx context.Context, reversals map[int64]reversal, subjects []Migration) error {
	// If a fault leaves the database different from what the files build, the remaining
	// migrations get a new database.
	for len(subjects) > 0 {
		err := r.scratch(ctx, func(db *scratch.Database) error {
			steps, err := r.newStepper(db, -1)
			for sound := true; err == nil && sound && len(subjects) > 0; {
				m, isFirst := subjects[0], steps.applied < 0
				subjects = subjects[1:]
				up := func() error { return steps.upTo(ctx, r.indexOf(m.Version)) }
				if isFirst || cheaperToReadAgain(steps.applied, r.indexOf(m.Version)) {
					err = up()
				} else {
					_, err = db.Watch(ctx, up)
				}
				if err != nil {
					const what = "it fails once the migrations before it have gone down and up"
					reversals[m.Version] = reversal{findings: r.failedReversal(m, what, err)}
					if isFirst {
						subjects = nil // The files do not run at all, which another rule reports.
					}
					return db.Lost(ctx)
				}
				reversals[m.Version], err = r.downAndUp(ctx, steps, m)
				if err == nil && len(reversals[m.Version].findings) > 0 && len(subjects) > 0 {
					sound, err = steps.recover(ctx)
				}
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// cheaperToReadAgain reports whether reading the whole schema costs less than watching the
// migrations between two indexes. A longer history is taken to have a larger schema.
func cheaperToReadAgain(from, to int) bool { return to-from >= max(8, to/16) }

// downAndUp runs m's down, and then its up again. m must be the last migration that the
// database has applied.
func (r *run) downAndUp(ctx context.Context, steps *stepper, m Migration) (reversal, error) {
	var outcome reversal
	db := steps.db
	leftOutBefore := len(db.LeftOut)
	cycle, err := db.Watch(ctx, func() error {
		what, err := steps.cycle(ctx)
		if err != nil {
			outcome.findings = r.failedReversal(m, what, err)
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

func (r *run) failedReversal(m Migration, what string, err error) []Finding {
	const enumValueExists = "enum label "

	failed := r.failureOf(&r.build, what, err)
	switch {
	case what == upFailsAgain && strings.HasPrefix(failed.cause, enumValueExists):
		failed.fix = "PostgreSQL cannot drop an enum value, so write ADD VALUE IF NOT EXISTS in the up"
	case what == upFailsAgain && len(m.Down.Statements) == 0 && len(m.Files) > 0:
		failed.fix = "the down is empty: write one that undoes this, or remove it, so that pawl down refuses to go " +
			"below here"
	case what == upFailsAgain:
		failed.fix = "make the down undo this statement too"
	default:
		failed.fix = "correct the down, so that it runs on the schema that the up leaves"
	}
	return []Finding{failed.finding(reversibleRule)}
}

func differencesAfterDown(m Migration, before, after schema.Snapshot) (findings []Finding) {
	var places places
	for _, d := range schema.Diff(before, after) {
		if differsOnlyByTheClock(d) {
			continue
		}
		fix := undoTheUp
		if d.LeftOrder != nil {
			fix = keepTheOrder
		}
		if places == nil {
			places = placesAmong(m.Down, m.Up)
		}
		at := cmp.Or(places.of(d.Object(), false), places.cascade(), sqltext.Statement{File: m.Down.File})
		findings = append(findings, Finding{
			File: at.File, Line: int(at.Line), Message: describeDifference(d, "the up", "up, down and up"),
			Fix: fix,
		})
	}
	return findings
}

// moment matches a time to a fraction of a second, which is how the server stores 'now' in a definition.
var moment = regexp.MustCompile(`\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d+`)

// differsOnlyByTheClock reports whether a definition would differ between any two runs. No down can prevent that.
func differsOnlyByTheClock(d schema.Difference) bool {
	if d.Left == nil || d.Right == nil || d.LeftOrder != nil {
		return false
	}
	hideIfRecent := func(text string) string {
		const anyTimeZone = 24 * time.Hour
		if at, err := time.Parse(time.DateTime, text); err == nil && time.Since(at).Abs() < anyTimeZone {
			return "now"
		}
		return text
	}
	left, right := d.Sides()
	return left != right &&
		moment.ReplaceAllStringFunc(left, hideIfRecent) == moment.ReplaceAllStringFunc(right, hideIfRecent)
}
