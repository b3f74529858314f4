package verify

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/scratch"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
	"github.com/pawlmigrate/pawl/verify/rehearsal"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// idempotent finds a migration or template that fails, or changes schema or
// rows, when it is run again.
var idempotent = Rule{Name: "idempotent", beforeLoading: true, Run: func(ctx context.Context, pass *Pass) error {
	// The policy itself refuses a template whose text shows that it cannot run twice.
	if failed := pass.run.unloaded; failed != nil && strings.Contains(failed.cause, "each time the template runs") {
		return pass.claim(failed)
	} else if failed != nil {
		return failed
	}
	outcome, err := pass.run.replay(ctx)
	for _, finding := range outcome.findings {
		if pass.run.hasFindingAt(&failure{file: finding.File, line: finding.Line}, "placeholder") {
			pass.Skip(finding.File + " cannot run at all")
		} else {
			pass.report(finding)
		}
	}
	for _, file := range outcome.superseded {
		pass.Skip(file + " cannot be run again here, since a later migration removes or changes what it names")
	}
	return err
}}

// replayOutcome is the result of running the new migrations and the template again, as a
// person might by hand, on a database that already has them.
type replayOutcome struct {
	findings   []Finding
	superseded []string

	// snapshot is the schema after the replay. It is nil if anything failed. It is also nil
	// if a release was given, since the upgrade from that release is the better evidence.
	snapshot schema.Snapshot
}

func (r *run) replay(ctx context.Context) (replayOutcome, error) {
	if _, err := r.fresh(ctx); err != nil {
		return replayOutcome{}, err
	}
	return r.replayed.do(func(outcome *replayOutcome) error {
		return r.scratch(ctx, func(db *scratch.Database) error {
			if err := r.start(ctx, db.Driver(), &r.build, freshFails); err != nil {
				return err
			}
			var released *Directory
			if previous := r.previous(); previous != nil {
				released = previous.Directory
			}
			again := func(script *sqltext.Script) error {
				findings, err := r.runTwice(ctx, db, script)
				outcome.findings = append(outcome.findings, findings...)
				return err
			}

			for _, template := range r.Others {
				if err := again(template); err != nil {
					return err
				}
			}
			undone := lastUndone(r.Migrations)
			for _, m := range r.Migrations {
				if released.find(m.Version) != nil {
					continue
				}
				if slices.ContainsFunc(m.Up.Statements, func(s sqltext.Statement) bool {
					return slices.ContainsFunc(sqlwords.Of(s), func(word string) bool { return undone[word] > m.Version })
				}) {
					outcome.superseded = append(outcome.superseded, m.Up.File)
				} else if err := again(m.Up); err != nil {
					return err
				}
			}
			if len(outcome.findings) > 0 || released != nil {
				return nil
			}

			// An upgrade ends with the template, which replaces what an old migration made.
			if r.start(ctx, db.Driver(), &r.build, "") != nil ||
				slices.ContainsFunc(r.Others, func(template *sqltext.Script) bool {
					statements, _ := template.InOneTransaction() // the install has accepted it
					return db.Apply(ctx, statements) != nil
				}) {
				return ctx.Err()
			}
			var err error
			outcome.snapshot, err = db.Snapshot(ctx)
			return err
		})
	})
}

// lastUndone maps each name to the last version that drops it, renames it or changes its type.
func lastUndone(migrations []Migration) map[string]int64 {
	filler := sqlwords.Words{
		"column", "table", "index", "constraint", "function", "procedure", "materialized", "view", "trigger",
		"sequence", "if", "exists", "only",
	}
	undone := map[string]int64{}
	for _, m := range migrations {
		for _, statement := range m.Up.Statements {
			words := slices.DeleteFunc(sqlwords.Of(statement), func(word string) bool { return filler.Has(word) })
			for i := range len(words) - 1 {
				switch word, next := words[i], words[i+1:]; {
				case next.StartsWith("rename") && next[1:].StartsWith("to"),
					i > 0 && words[i-1] == "alter" && next.StartsWith("type"):
					undone[word] = m.Version
				case (word == "rename" || word == "drop") && !next.StartsWith("to", "not", "default", "type"):
					undone[next[0]] = m.Version
				}
			}
		}
	}
	return undone
}

// runTwice runs a script twice, and returns the findings of the second run. The first run
// does not count: on a fresh install, it may rightly bring back the state of things at
// that migration.
func (r *run) runTwice(ctx context.Context, db *scratch.Database, script *sqltext.Script) ([]Finding, error) {
	const guard = "guard it: IF NOT EXISTS, IF EXISTS, OR REPLACE, ON CONFLICT DO NOTHING, or a DO block that looks first"
	statements, err := script.InOneTransaction()
	if err != nil {
		return nil, r.failureOf(&r.build, freshFails, err)
	}

	var runs [2]rehearsal.Upgrade
	var rows [2]map[string]string
	writers := map[string]*rehearsal.Statement{}
	for i := range runs {
		runs[i], err = db.Watch(ctx, func() error {
			if err := db.Apply(ctx, statements); err != nil {
				return r.failureOf(&r.build,
					"it fails when it is run again, as it is by hand or on a database with no version", err)
			}
			return nil
		})
		if failed, ok := errors.AsType[*failure](err); ok && db.Lost(ctx) == nil {
			failed.fix = guard
			return []Finding{failed.finding("")}, nil
		} else if err != nil {
			return nil, err
		}
		for _, statement := range runs[i].Statements {
			for _, use := range statement.Tables {
				dropped := runs[0].Before[use.Table.Key()] != nil && runs[0].After[use.Table.Key()] == nil
				if i == 0 && use.Lock >= rehearsal.RowExclusive && use.Table.Kind == schema.Table && !dropped {
					writers[use.Table.Name] = statement
				}
			}
		}
		if rows[i], err = digests(ctx, db, slices.Collect(maps.Keys(writers))); err != nil {
			return nil, err
		}
	}

	var findings []Finding
	for _, d := range schema.Diff(runs[1].Before, runs[1].After) {
		by := firstToChange(runs[1], d.Object())
		findings = append(findings, Finding{File: by.File, Line: int(by.Line), Fix: "name what it creates, and " + guard,
			Message: "it changes the schema each time it is run: " + describeDifference(d, "the run before", "the next run")})
	}
	for _, table := range slices.Sorted(maps.Keys(writers)) {
		if rows[0][table] != rows[1][table] {
			by := lastWriter(statements, writers[table], table)
			findings = append(findings, Finding{File: by.File, Line: int(by.Line),
				Message: "it changes the rows of " + table + " each time it is run",
				Fix:     "add ON CONFLICT DO NOTHING, or a WHERE clause that leaves out the rows already done"})
		}
	}
	return append(findings, selfFeedingUpdates(statements)...), nil
}

// lastWriter returns the statement to blame for a change to a table's rows. It prefers
// one whose text writes to the table, and otherwise takes the one that was last seen to
// lock it.
func lastWriter(statements []sqltext.Statement, locker *rehearsal.Statement, table string) sqltext.Statement {
	name := wordsOf(table)
	for _, statement := range slices.Backward(statements) {
		words := sqlwords.Of(statement)
		if words.StartsWith("insert", "update", "delete", "merge", "do", "with") && words.Has(name[len(name)-1]) {
			return statement
		}
	}
	return locker.Statement
}

// digests returns a hash of each table's rows.
func digests(ctx context.Context, db *scratch.Database, tables []string) (map[string]string, error) {
	hashes := map[string]string{}
	for _, table := range tables {
		// The name comes from the catalog, already quoted.
		results, err := db.Conn().PgConn().Exec(ctx, fmt.Sprintf(
			"SELECT count(*) || ' ' || coalesce(sum(hashtextextended((t.*)::text, 0)), 0) FROM %s t", table)).ReadAll()
		if err != nil {
			return nil, err
		}
		hashes[table] = string(results[0].Rows[0][0])
	}
	return hashes, nil
}

// selfFeedingUpdates finds statements such as SET n = n + 1 with no WHERE. It goes by
// their text, since running them on an empty table shows nothing.
func selfFeedingUpdates(statements []sqltext.Statement) (findings []Finding) {
	for _, statement := range statements {
		words := sqlwords.Of(statement)
		if !words.StartsWith("update") || len(words.Split("where")) > 1 {
			continue
		}
		for _, assignment := range words[words.Index("set")+1:].Split(",") {
			if len(assignment) < 2 {
				continue
			}
			column, value := assignment[0], assignment[2:]
			if !value.Has("case", "coalesce") && slices.ContainsFunc([]string{"+", "-", "*", "/"}, func(operator string) bool {
				return value.HasPhrase(column, operator) || value.HasPhrase(operator, column)
			}) {
				findings = append(findings, Finding{File: statement.File, Line: int(statement.Line),
					Message: "it changes " + column + " in every row each time it is run",
					Fix:     "add a WHERE clause that leaves out the rows already done"})
			}
		}
	}
	return findings
}
