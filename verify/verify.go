// Package verify checks a directory of migrations before it is released.
//
// It does not guess from the SQL. It runs the policy on scratch databases and
// observes what each statement does, so it also sees through DO blocks and
// functions. In a test:
//
//	verify.Test(t, verify.Config{
//		Policy:  verify.SQLQueue(),
//		Source:  source.Dir("migrations"),
//		Against: []verify.Release{verify.ReleaseDir("testdata/v1.4")},
//	})
//
// [Run] does that outside a test, and returns a [Report]. A comment
// "-- pawl:allow RULE reason" above a statement waives a finding. [Config.Rules]
// adds a [Rule] of your own. [Drift] compares a live database with what the files
// build, and [Dump] prints that.
//
// Nothing here reads DATABASE_URL, and a program that only migrates does not
// link this package.
package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/scratch"
	"github.com/pawlmigrate/pawl/verify/rehearsal"
)

// Run runs the rules. A fault in the files is a finding; an error means that
// the rules could not be run. It leaves no server, database or role behind, even
// if the context ends.
func Run(ctx context.Context, config Config) (_ *Report, err error) {
	r, err := newRun(config)
	if err != nil {
		return nil, err
	}
	// Whoever offers a server has opened it, and will close it.
	offer, isOffered := scratch.Offered(ctx)
	if !isOffered {
		defer func() { err = errors.Join(err, r.close(ctx)) }()
	}
	if r.server = offer.Server; offer.Installed != nil {
		r.previous().database, r.previous().settled = offer.Installed, offer.Settled
	}

	rules := slices.Concat(config.Policy.Rules, config.Rules)
	for i, rule := range rules {
		switch {
		case rule.Name == "" || rule.Run == nil:
			return nil, errors.New("verify: a rule needs a Name and a Run function")
		case rule.Name == waiverRule ||
			slices.ContainsFunc(rules[:i], func(other Rule) bool { return other.Name == rule.Name }):
			return nil, fmt.Errorf("verify: two rules are called %s: rename yours", rule.Name)
		}
	}

	var connecting sync.WaitGroup
	if config.ScratchURL != "" && r.dialect() == sqltext.Postgres {
		connecting.Go(func() {
			if _, err := r.openScratch(ctx); err == nil { // If this fails, so does the first rehearsal.
				r.server.CreateAhead(ctx, len(config.Against) > 0)
			}
		})
	}
	r.load()
	connecting.Wait()
	for _, rule := range rules {
		if err := r.check(ctx, rule); err != nil {
			return nil, fmt.Errorf("rule %s: %w", rule.Name, err)
		}
	}
	if err := r.check(ctx, checkWaivers(rules)); err != nil {
		return nil, err
	}
	return r.finish(), nil
}

// Test calls [Run] from a Go test. Each finding fails the test, and what could not be
// checked is logged.
func Test(t testing.TB, config Config) {
	t.Helper()
	report, err := Run(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	for _, skipped := range report.notCheckedByReason() {
		t.Logf("not checked: %s (%s)", skipped.Rule, skipped.Reason)
	}
	for _, finding := range report.Findings {
		t.Error(finding)
	}
}

func (r *run) check(ctx context.Context, rule Rule) error {
	releases := []*build{r.previous()}
	for i := len(r.releases) - 2; i >= 0 && rule.eachRelease; i-- {
		releases = append(releases, &r.releases[i])
	}
	pass := &Pass{Directory: r.current, run: r, rule: rule.Name}
	for _, release := range releases {
		if pass.from = release; release != nil {
			pass.Previous = release.Directory
		}
		if err := r.runRule(ctx, rule, pass); err != nil {
			return err
		}
	}
	if !pass.found && !pass.skipped {
		r.report.Passed = append(r.report.Passed, rule.Name)
	}
	return ctx.Err()
}

// runRule runs one rule. It returns an error only if the whole run must end.
func (r *run) runRule(ctx context.Context, rule Rule, pass *Pass) error {
	var err error
	if r.unloaded != nil && !rule.beforeLoading {
		err = r.unloaded
	} else {
		err = rule.Run(ctx, pass)
	}
	if reason, ok := errors.AsType[notChecked](err); ok {
		if pass.found {
			reason = "checked only in part, as " + reason
		}
		pass.Skip(string(reason))
	} else if failed, ok := errors.AsType[*failure](err); ok {
		pass.Skip(failed.what)
		r.blocking = append(r.blocking, failed)
	} else {
		return err
	}
	return nil
}

func (r *run) finish() *Report {
	report := &r.report
	// A failure that stopped a rule must be reported. If no rule has reported it, the rule
	// "applies" does.
	for _, failed := range r.blocking {
		if !failed.claimed && !r.hasFindingAt(failed, refusals...) {
			report.Findings, failed.claimed = append(report.Findings, failed.finding(applies.Name)), true
			report.Passed = slices.DeleteFunc(report.Passed, func(rule string) bool { return rule == applies.Name })
		}
	}
	for _, statement := range r.leftOut {
		report.NotChecked = append(report.NotChecked, NotChecked{applies.Name,
			fmt.Sprintf("%s:%d was left out, since it reaches beyond the scratch database", statement.File, statement.Line)})
		report.Passed = slices.DeleteFunc(report.Passed, func(rule string) bool { return rule == applies.Name })
	}
	age := r.current.fileOrder()
	slices.SortStableFunc(report.Findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(age[a.File], age[b.File]), cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
	})
	report.Locks = locksOf(r.upgraded[r.previous()].value.upgrades)
	return report
}

func locksOf(upgrades []rehearsal.Upgrade) []Lock {
	type key struct{ file, table string }
	var locks []Lock
	index, strongest := map[key]int{}, map[key]rehearsal.LockMode{}
	for _, upgrade := range upgrades {
		for _, statement := range upgrade.Statements {
			for _, use := range statement.Tables {
				if statement.File == "" || statement.Mark > 0 {
					continue
				}
				k := key{statement.File, use.Table.Name}
				if _, seen := index[k]; !seen {
					index[k], locks = len(locks), append(locks, Lock{})
				}
				if use.Lock > strongest[k] {
					strongest[k] = use.Lock
					locks[index[k]] = Lock{statement.File, max(1, int(statement.Line)), use.Table.Name, use.Lock.String()}
				}
			}
		}
	}
	return locks
}
