package verify

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
	"github.com/pawlmigrate/pawl/verify/rehearsal"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// tableRewrite finds an existing table that is copied to a new file.
var tableRewrite = lockRule("table-rewrite", func(statement *rehearsal.Statement, use rehearsal.TableUse) string {
	if !use.Rewritten || truncates(sqlwords.Of(statement.Statement), use) {
		return ""
	}
	return use.Table.Name + " is rewritten under an " + use.Lock.String() +
		" lock, so nobody can read or write it until every row has been copied"
}, copiedOnMySQL)

// truncates reports whether a table got its new file from TRUNCATE, and not from a rewrite.
func truncates(words sqlwords.Words, use rehearsal.TableUse) bool {
	return use.Rewritten && words.Has("truncate")
}

// tableScan finds an existing table that is read from end to end while its writers wait.
var tableScan = lockRule("table-scan", func(statement *rehearsal.Statement, use rehearsal.TableUse) string {
	scanned := fmt.Sprintf("all of %s is scanned while its %s wait behind the %v lock",
		use.Table.Name, heldUp(use), use.Lock)
	switch {
	case !use.Scanned || use.Rewritten || use.Table.Kind != schema.Table:
		return ""
	case use.Lock >= rehearsal.Share && use.LockedBy != statement:
		return fmt.Sprintf("%s that %s:%d took, in the same transaction", scanned, use.LockedBy.File, use.LockedBy.Line)
	case use.Lock >= rehearsal.Share:
		return scanned
	case locksEveryRow(sqlwords.Of(statement.Statement), use.Table):
		return everyRowIsLocked(use)
	}
	return ""
}, blockedOnMySQL)

func everyRowIsLocked(use rehearsal.TableUse) string {
	return "every row of " + use.Table.Name + " is locked until the commit, so whoever writes to one waits"
}

func heldUp(use rehearsal.TableUse) string {
	if use.Lock == rehearsal.AccessExclusive {
		return "reads and writes"
	}
	return "writes"
}

func locksEveryRow(words sqlwords.Words, table *schema.Object) bool {
	names := []string{table.Local}
	for _, parent := range table.Inherits() {
		names = append(names, wordsOf(parent)[2])
	}
	return slices.ContainsFunc(names, func(name string) bool {
		return slices.ContainsFunc(writesTo(words, name), func(write sqlwords.Words) bool {
			return len(write.Split("where")) == 1
		})
	})
}

func copiedOnMySQL(statement *rehearsal.Statement, use rehearsal.TableUse) (message, fix string) {
	if !use.Rewritten || statement.HasPrefix(sqltext.MySQL, "truncate") {
		return "", ""
	}
	message = "the server copies every row of " + use.Table.Name
	if use.Lock >= rehearsal.Share {
		message += ", and its " + heldUp(use) + " wait until that is done"
	}
	fix = "add a new column or table beside the old one and fill it with an UPDATE or INSERT marked " +
		"-- pawl:background, or make the change with a tool such as gh-ost; or, " + ifIsSmall
	if strings.Contains(use.Reason, "foreign_key_checks") {
		fix = "make sure that the rows meet the key, and then put SET foreign_key_checks = 0 before this statement, " +
			"which lets the server add it in place"
	}
	return withReason(message, use), fix
}

func blockedOnMySQL(statement *rehearsal.Statement, use rehearsal.TableUse) (message, fix string) {
	switch {
	case !use.Scanned:
		return "", ""
	case use.Lock == rehearsal.RowExclusive && statement.Mark > 0:
		return "", ""
	case use.Lock == rehearsal.RowExclusive:
		return everyRowIsLocked(use), "put it last in its file and mark it -- pawl:background, to run it in batches"
	}
	message = "the server changes " + use.Table.Name + " in place, but its " + heldUp(use) + " wait until that is done"
	return withReason(message, use), "remove any LOCK clause, or make the change with a tool such as gh-ost; or, " +
		ifIsSmall
}

func withReason(message string, use rehearsal.TableUse) string {
	if use.Reason == "" {
		return message
	}
	return message + " (it says: " + use.Reason + ")"
}

// writesTo returns each UPDATE and DELETE of a table among the words.
func writesTo(words sqlwords.Words, table string) (writes []sqlwords.Words) {
	for i, word := range words {
		if word != "update" && word != "delete" {
			continue
		}
		write := words[i:].Split(";")[0]
		target := write.Split("set", "where", "using", "returning")[0]
		if target.Has(table) && (word == "delete" || write.Has("set")) && !target.Has("on") {
			writes = append(writes, write)
		}
	}
	return writes
}

// lockRule returns a rule that asks onPostgres or onMySQL about each hot table that a
// statement scans or rewrites. Among the partitions of one table, it reports only the
// first.
func lockRule(name string,
	onPostgres func(*rehearsal.Statement, rehearsal.TableUse) (message string),
	onMySQL func(*rehearsal.Statement, rehearsal.TableUse) (message, fix string),
) Rule {
	return Rule{Name: name, eachRelease: true, Run: func(ctx context.Context, pass *Pass) error {
		dialect := pass.run.dialect()
		if dialect == sqltext.SQLite {
			return notChecked("on SQLite every migration keeps out all other writers")
		}
		return eachHotUse(ctx, pass, func(upgrade *rehearsal.Upgrade, statement *rehearsal.Statement,
			use rehearsal.TableUse) bool {
			finding := Finding{File: statement.File, Line: int(statement.Line)}
			if dialect == sqltext.MySQL {
				finding.Message, finding.Fix = onMySQL(statement, use)
			} else if finding.Message = onPostgres(statement, use); finding.Message == "" {
				return false
			} else if statement.Mark == 0 {
				finding.Fix, finding.SQL = newFixer(pass, upgrade, statement, use).fix()
			} else if later := forcesInPlace(pass, upgrade, statement); later != nil {
				finding.Message = fmt.Sprintf("it runs in place, and not in the background, since %s:%d needs its "+
					"table "+
					"in the same run: %s", later.File, later.Line, finding.Message)
				finding.Fix = fmt.Sprintf("leave what %s:%d does for a later release", later.File, later.Line)
			} else {
				// A waiver that was written before pawl built a template's indexes in the background
				// does no harm.
				finding.Rule = name
				pass.run.waivers.cover(finding)
				return false
			}
			if finding.Message != "" {
				pass.report(finding)
			}
			return finding.Message != ""
		})
	}}
}

// forcesInPlace returns the later statement that forces a marked statement to run in
// place instead of in the background, or nil. That happens only under a policy with a
// template, which cannot commit in the middle of a run.
func forcesInPlace(pass *Pass, upgrade *rehearsal.Upgrade, marked *rehearsal.Statement) *rehearsal.Statement {
	migrationOf := func(statement *rehearsal.Statement) *Migration {
		if m := pass.Directory.find(statement.Version); m != nil && m.Up.File == statement.File {
			return m
		}
		return nil
	}
	if pass.run.policy.Incremental || migrationOf(marked) == nil {
		return nil
	}
	// If one of a file's marked statements runs in place, they all do.
	var tables sqlwords.Words
	for _, later := range upgrade.Statements {
		m, words := migrationOf(later), sqlwords.Of(later.Statement)
		isAboutWork := func(use rehearsal.TableUse) bool { return tables.Has(use.Table.Local) }
		switch {
		case later.File == marked.File && later.Mark > 0:
			for _, use := range later.Tables {
				tables = append(tables, use.Table.Local)
				for _, parent := range use.Table.Inherits() {
					tables = append(tables, wordsOf(parent)[2])
				}
			}
		case len(tables) == 0 || later.File == marked.File || later.File == "" || m == nil && later.Mark > 0:
		case m != nil && (waitsFor(m, marked.Version) || words.Has(tables...)),
			slices.ContainsFunc(later.Tables, isAboutWork),
			words.StartsWith("insert", "update", "delete") && words.Has(tables...):
			return later
		}
	}
	return nil
}

func waitsFor(m *Migration, version int64) bool {
	after, _ := m.Up.After() // The policy has accepted the file.
	return slices.Contains(after, version)
}

// eachHotUse calls report for each hot table that a statement scans or rewrites. report
// returns whether it has made a finding.
func eachHotUse(ctx context.Context, pass *Pass,
	report func(*rehearsal.Upgrade, *rehearsal.Statement, rehearsal.TableUse) (found bool),
) error {
	upgrades, err := pass.upgradesOfExisting(ctx)
	if err != nil {
		return err
	}
	isHot, err := hotTables(ctx, pass)
	if err != nil {
		return err
	}
	for i, upgrade := range upgrades {
		for _, statement := range upgrade.Statements {
			if statement.Unexplained {
				pass.Skip(fmt.Sprintf("%s:%d alters a table in a way that the server cannot be asked about",
					statement.File, max(1, statement.Line)))
			}
			parents := map[string]bool{}
			for _, use := range statement.Tables {
				parent := strings.Join(use.Table.Inherits(), ",")
				if statement.File == "" || !use.Scanned && !use.Rewritten || !isHot(use.Table) || parent != "" && parents[parent] {
					continue
				}
				parents[parent] = report(&upgrades[i], statement, use)
			}
		}
	}
	return nil
}

func hotTables(ctx context.Context, pass *Pass) (isHot func(*schema.Object) bool, err error) {
	patterns := pass.run.config.HotTables
	if len(patterns) == 0 {
		return func(*schema.Object) bool { return true }, nil
	}
	outcome, err := pass.upgrade(ctx)
	if err != nil {
		return nil, err
	}
	tables := outcome.snapshot.Parts()[""]
	for _, upgrade := range outcome.upgrades {
		tables = append(tables, upgrade.Before.Parts()[""]...)
	}
	tables = slices.DeleteFunc(tables, func(o *schema.Object) bool {
		return o.Kind != schema.Table && o.Kind != schema.MaterializedView
	})
	for _, pattern := range patterns {
		if !slices.ContainsFunc(tables, schema.NewPattern(pattern).Matches) {
			return nil, fmt.Errorf("the hot table %q matches no table, so it would never be checked: correct it, or remove it",
				pattern)
		}
	}

	hot := schema.NewPattern(patterns...)
	isHot = func(table *schema.Object) bool {
		return table != nil && (hot.Matches(table) ||
			slices.ContainsFunc(table.Inherits(), func(parent string) bool { return isHot(outcome.snapshot.Relation(parent)) }))
	}
	return isHot, nil
}
