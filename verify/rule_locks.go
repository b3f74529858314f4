package verify

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/verify/rehearsal"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// tableRewrite finds an existing table that is copied to a new file.
var tableRewrite = Rule{Name: "table-rewrite", eachRelease: true, Run: func(ctx context.Context, pass *Pass) error {
	return eachHotUse(ctx, pass, func(_ *rehearsal.Statement, words rehearsal.Words, use rehearsal.TableUse) (string, string) {
		if !use.Rewritten || truncates(words, use) {
			return "", ""
		}
		return use.Table.Name + " is rewritten under an " + use.Lock.String() + " lock, so nobody can read or write it until every row has been copied", rewriteFix(words)
	})
}}

// truncates tells TRUNCATE, which also gives a table a new file, from a rewrite.
func truncates(words rehearsal.Words, use rehearsal.TableUse) bool {
	return use.Rewritten && words.Has("truncate")
}

func rewriteFix(words rehearsal.Words) string {
	switch {
	case words.HasPhrase("refresh", "materialized"):
		return "give the view a unique index, and use REFRESH MATERIALIZED VIEW CONCURRENTLY"
	case words.Has("type") && words.HasPhrase("alter", "table"):
		return "add a column of the new type, write to both, fill it in batches, and drop the old one in a later release"
	case words.Has("add"):
		return "add a plain column with no default or a constant one, set the default in a second statement, and fill the old rows in batches"
	}
	return "build a new table beside it and move over in steps, or do this outside the migrations at a quiet time"
}

// scanAdvice is the safe way to do what scans a table, which depends on what a
// policy's transactions allow.
type scanAdvice struct {
	// index says how to build one, and later where to put a second step.
	index, later string
}

var oneTransactionAdvice = scanAdvice{
	index: "this policy's one transaction cannot build it without blocking: if the table is small, waive this; if not, build it outside the migrations",
	later: "in a later release",
}

// tableScan finds an existing table that is read from end to end while its
// writers wait.
func tableScan(advice scanAdvice) Rule {
	return Rule{Name: "table-scan", eachRelease: true, Run: func(ctx context.Context, pass *Pass) error {
		return eachHotUse(ctx, pass, func(statement *rehearsal.Statement, words rehearsal.Words, use rehearsal.TableUse) (string, string) {
			const inBatches = "change the rows in batches from the application, outside the migrations"
			blocked := "writes"
			if use.Lock == rehearsal.AccessExclusive {
				blocked = "reads and writes"
			}
			scanned := fmt.Sprintf("all of %s is scanned while its %s wait behind the %v lock", use.Table.Name, blocked, use.Lock)
			switch {
			case !use.Scanned || use.Rewritten || use.Table.Kind != schema.Table:
				return "", ""
			case use.Lock >= rehearsal.Share && use.LockedBy != statement:
				return fmt.Sprintf("%s that %s:%d took, in the same transaction", scanned, use.LockedBy.File, use.LockedBy.Line), advice.fix(words, use)
			case use.Lock >= rehearsal.Share:
				return scanned, advice.fix(words, use)
			case slices.ContainsFunc(writesTo(words, use.Table.Local), func(write rehearsal.Words) bool { return len(write.Split("where")) == 1 }):
				return "every row of " + use.Table.Name + " is locked until the commit, so whoever writes to one waits", inBatches
			}
			return "", ""
		})
	}}
}

func (advice scanAdvice) fix(words rehearsal.Words, use rehearsal.TableUse) string {
	switch {
	case words.HasPhrase("set", "not", "null"):
		return "add CHECK (column IS NOT NULL) NOT VALID; " + advice.later + " VALIDATE it, and then SET NOT NULL, which needs no scan"
	case words.Has("partition"):
		return "first give the table, and any default partition, a validated CHECK that proves the bounds"
	case words.HasPhrase("alter", "domain"):
		return "put a CHECK on each table instead: add it NOT VALID, and VALIDATE it " + advice.later
	case words.Has("validate"):
		return "VALIDATE it " + advice.later + ", before anything that locks the table"
	case words.Has("index", "reindex", "unique", "primary", "exclude"), use.Lock == rehearsal.Share && !rehearsal.WordsOf(use.LockedBy.Statement).Has("lock"):
		return advice.index
	case words.Has("check", "foreign", "references"):
		return "add the constraint NOT VALID, and VALIDATE it " + advice.later
	}
	return "do this " + advice.later + ", before anything that locks the table, or in batches from the application"
}

// writesTo returns each UPDATE and DELETE of a table among the words.
func writesTo(words rehearsal.Words, table string) (writes []rehearsal.Words) {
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

// eachHotUse reports what judge has to say of a statement's hot tables. Of the
// partitions of a table it reports the first.
func eachHotUse(ctx context.Context, pass *Pass, judge func(*rehearsal.Statement, rehearsal.Words, rehearsal.TableUse) (message, fix string)) error {
	upgrades, err := pass.upgradesOfExisting(ctx)
	if err != nil {
		return err
	}
	isHot, err := hotTables(ctx, pass)
	if err != nil {
		return err
	}
	for _, upgrade := range upgrades {
		for _, statement := range upgrade.Statements {
			parents := map[string]bool{}
			for _, use := range statement.Tables {
				parent := strings.Join(use.Table.Inherits(), ",")
				if statement.File == "" || !use.Scanned && !use.Rewritten || !isHot(use.Table) || parent != "" && parents[parent] {
					continue
				}
				if message, fix := judge(statement, rehearsal.WordsOf(statement.Statement), use); message != "" {
					parents[parent] = true
					pass.Report(statement.Statement, message, fix)
				}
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
	tables = slices.DeleteFunc(tables, func(o *schema.Object) bool { return o.Kind != schema.Table && o.Kind != schema.MaterializedView })
	for _, pattern := range patterns {
		if !slices.ContainsFunc(tables, schema.NewPattern(pattern).Matches) {
			return nil, fmt.Errorf("the hot table %q matches no table, so it would never be checked: correct it, or remove it", pattern)
		}
	}

	hot := schema.NewPattern(patterns...)
	isHot = func(table *schema.Object) bool {
		return table != nil && (hot.Matches(table) ||
			slices.ContainsFunc(table.Inherits(), func(parent string) bool { return isHot(outcome.snapshot.Relation(parent)) }))
	}
	return isHot, nil
}
