package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/scratch"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
	"github.com/pawlmigrate/pawl/verify/rehearsal"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// converges finds an upgrade path to this build that fails, or that ends in a different
// schema from a fresh install, or with other rows than a template inserts.
// If no release is given it calls withNoRelease, since what
// can be compared then depends on the policy.
func converges(withNoRelease func(context.Context, *Pass) error) Rule {
	return Rule{Name: "converges", Run: func(ctx context.Context, pass *Pass) error {
		r := pass.run
		if pass.Previous == nil {
			if err := r.firstRun(ctx); err != nil {
				return err
			}
			return pass.claim(withNoRelease(ctx, pass))
		}

		if err := r.firstRun(ctx); err != nil {
			return pass.claim(err)
		}
		c := newComparison(pass)
		if err := c.upgradeFrom(ctx, r.previous()); err != nil {
			return pass.claim(err)
		}
		for i := range len(r.releases) - 1 {
			if err := c.upgradeFrom(ctx, &r.releases[i]); err != nil {
				return pass.claim(err)
			}
			if err := c.upgradeThrough(ctx, r.releases[i:]); err != nil {
				return pass.claim(err)
			}
		}
		return nil
	}}
}

// togetherAndApart compares running all migrations in one transaction with running each in its own.
func togetherAndApart(ctx context.Context, pass *Pass) error {
	r := pass.run
	outcome, err := r.upgrade(ctx)
	if err != nil {
		return err
	}
	if err := newComparison(pass).report(ctx, "an upgrade one migration at a time", outcome.state); err != nil {
		return err
	}
	reportPendingChecks(pass, outcome.upgrades)

	// Since PostgreSQL 17, a fresh install may use the values that it adds to an enum that
	// it has created itself. So only an upgrade that skips a version shows the fault.
	for _, upgrade := range outcome.upgrades {
		for _, change := range upgrade.Changes {
			addsEnumValue := change.Before == nil && change.After.Kind == schema.EnumValue
			if !addsEnumValue || upgrade.Before.Relation(change.After.Parent) == nil {
				continue
			}
			version := change.Edits[0].Statement.Version
			if !usedAfter(pass.Directory, version, sqltext.Postgres.QuoteText(change.After.Local)) {
				continue
			}
			before := r.without(fmt.Sprintf("version %d", version-1), func(m Migration) bool { return m.Version >= version })
			if _, err := r.through(ctx, before); err != nil {
				return err
			}
		}
	}
	return nil
}

// pendingChecksOnly looks only for pending checks of deferred constraints. That is enough
// under a policy whose fresh install takes the same steps as any upgrade.
func pendingChecksOnly(ctx context.Context, pass *Pass) error {
	upgrades, err := pass.Upgrades(ctx)
	reportPendingChecks(pass, upgrades)
	return cmp.Or[error](err, errNoRelease)
}

func usedAfter(directory *Directory, version int64, literal string) bool {
	return slices.ContainsFunc(directory.Migrations, func(m Migration) bool {
		return m.Version > version && slices.ContainsFunc(m.Up.Statements, func(s sqltext.Statement) bool {
			return strings.Contains(s.SQL, literal)
		})
	})
}

// replayedOnFresh finds objects that the migrations add and the template lacks. Finding
// the reverse would need an earlier release's template.
func replayedOnFresh(ctx context.Context, pass *Pass) error {
	fresh, err := pass.Fresh(ctx)
	if err != nil {
		return err
	}
	outcome, err := pass.run.replay(ctx)
	if _, isFinding := errors.AsType[*failure](err); err != nil && !isFinding {
		return err
	}
	if outcome.snapshot != nil {
		// An upgrade ends with the template's functions, whatever a migration made.
		isFunction := func(o *schema.Object) bool { return o.Kind == schema.Function }
		const way = "a database that has run the migrations"
		newComparison(pass).reportBeside(fresh.Without(isFunction), way, outcome.snapshot.Without(isFunction))
	}
	return errNoRelease
}

// comparison reports each difference from a fresh install once.
type comparison struct {
	pass *Pass
	seen map[schema.Key]bool

	// places reads every statement, so it waits until there is a difference.
	places func() places
}

func newComparison(pass *Pass) comparison {
	return comparison{pass, map[schema.Key]bool{}, sync.OnceValue(func() places { return placesIn(pass) })}
}

func (c comparison) upgradeFrom(ctx context.Context, release *build) error {
	outcome, err := c.pass.run.upgradeFrom(ctx, release)
	reportPendingChecks(c.pass, outcome.upgrades)
	if err != nil || c.pass.run.installsThrough(release) {
		return err
	}
	return c.report(ctx, "an upgrade from "+release.name, outcome.state)
}

func (c comparison) upgradeThrough(ctx context.Context, releases []build) error {
	r := c.pass.run
	if !slices.ContainsFunc(releases, func(release build) bool { return !r.installsThrough(&release) }) {
		return nil
	}
	result, err := r.through(ctx, releases...)
	if err != nil {
		return err
	}
	return c.report(ctx, "an upgrade from "+releases[0].name+", release by release,", result)
}

func (c comparison) report(ctx context.Context, way string, other state) error {
	r := c.pass.run
	fresh, err := r.freshState(ctx)
	if err != nil {
		return err
	}
	c.reportBeside(fresh.snapshot, way, other.snapshot)

	differences, err := scratch.CompareRows(fresh.snapshot, fresh.rows, other.rows, func() (scratch.Rows, error) {
		again, err := r.reinstalled.do(func(s *state) error { return r.installAfresh(ctx, s) })
		return again.rows, err
	})
	for _, d := range differences {
		if c.seen[d.Table.Key()] || other.snapshot[d.Table.Key()] == nil {
			continue
		}
		c.seen[d.Table.Key()] = true
		c.pass.Report(c.places().ofRows(d.Table),
			fmt.Sprintf("%s leaves other rows in %s than a fresh install: %s", way, d.Table.Name, d.Example()),
			"write INSERT ... ON CONFLICT DO UPDATE or DELETE in a migration, "+
				"or waive this if existing databases should keep theirs")
	}
	return err
}

func (c comparison) reportBeside(fresh schema.Snapshot, way string, other schema.Snapshot) {
	for _, d := range schema.Diff(fresh, other) {
		object := d.Object()
		if c.seen[object.Key()] {
			continue
		}
		c.seen[object.Key()] = true
		fix := "make the change in a new migration that does not depend on when or how it is run"
		if !c.pass.run.policy.Incremental {
			fix = templateFix(d)
		}
		c.pass.Report(c.places().of(object, d.Left == nil), describeDifference(d, "a fresh install", way), fix)
	}
}

func templateFix(d schema.Difference) string {
	switch {
	case d.LeftOrder != nil:
		return "in the template, put new ones last, in the order in which the migrations add them"
	case d.Left == nil:
		return "add it to the template, or drop it in a migration"
	case d.Right == nil:
		return "add a migration that creates it under every prefix: the template skips a table that exists"
	case d.Left.Kind == schema.Index:
		return "IF NOT EXISTS skips an index that exists, whatever its definition: " +
			"give it a new name, and drop the old one in a migration"
	}
	return "make the template and a migration say the same"
}

func describeDifference(d schema.Difference, left, right string) string {
	switch leftText, rightText := sidesOf(d); {
	case d.Right == nil:
		return fmt.Sprintf("%s has %v, and %s does not", left, d.Left, right)
	case d.Left == nil:
		return fmt.Sprintf("%s has %v, and %s does not", right, d.Right, left)
	case d.LeftOrder != nil:
		return fmt.Sprintf("%v is in another order in %s (-) than in %s (+):\n%s",
			d.Left, left, strings.TrimSuffix(right, ","),
			lineDiff(strings.Join(d.LeftOrder, "\n"), strings.Join(d.RightOrder, "\n")))
	default:
		return fmt.Sprintf("%v differs between %s (-) and %s (+):\n%s",
			d.Left, left, strings.TrimSuffix(right, ","), lineDiff(leftText, rightText))
	}
}

// reportPendingChecks finds a table that is altered while checks of a deferred
// constraint wait for the commit. That fails only where the table has rows.
func reportPendingChecks(pass *Pass, upgrades []rehearsal.Upgrade) {
	if pass.run.dialect() != sqltext.Postgres {
		return
	}
	for _, upgrade := range upgrades {
		var deferred []*schema.Object
		for _, object := range upgrade.After {
			if object.Constraint != nil && object.Constraint.Deferred && !object.IsUnique() {
				deferred = append(deferred, object)
			}
		}
		written := map[string]*rehearsal.Statement{}
		for _, statement := range upgrade.Statements {
			if len(deferred) == 0 {
				break
			}
			words := sqlwords.Of(statement.Statement)
			for _, use := range statement.Tables {
				by := written[use.Table.Name]
				if by != nil && by.Transaction == statement.Transaction && words.Has(use.Table.Local) &&
					(words.HasPhrase("alter", "table") || words.StartsWith("create") && words.Has("index")) {
					pass.Report(statement.Statement,
						fmt.Sprintf("where %s has rows the upgrade fails with pending trigger events (SQLSTATE 55006): "+
							"%s:%d writes to it under a deferred constraint, in the same transaction",
							use.Table.Name, by.File, by.Line), "put SET CONSTRAINTS ALL IMMEDIATE after the statement that writes")
				}
			}
			for _, constraint := range deferred {
				table := upgrade.After.Relation(constraint.Parent)
				existed := upgrade.Before[constraint.Key()] != nil
				if existed && writesColumns(words, table.Local, constraint.Columns()) {
					written[table.Name] = statement
				}
			}
			if words.HasPhrase("set", "constraints") && words.Has("immediate") {
				break
			}
		}
	}
}

func writesColumns(words sqlwords.Words, table string, columns []string) bool {
	return words.HasPhrase("into", table) && words.Has("insert") ||
		slices.ContainsFunc(writesTo(words, table), func(write sqlwords.Words) bool {
			return write.StartsWith("update") && write.Split("where", "from")[0].Has(columns...)
		})
}
