package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
)

// naming finds gaps, duplicates and misnamed files.
var naming = Rule{Name: "naming", beforeLoading: true, Run: func(_ context.Context, pass *Pass) error {
	if failed := pass.run.unloaded; failed != nil && failed.misnamed {
		return pass.claim(failed)
	} else if failed != nil {
		return failed
	}
	for _, m := range pass.Directory.Migrations {
		if old := pass.Previous.find(m.Version); old != nil && tookOneNumber(old, &m) && !pass.Directory.squashes(old) {
			pass.Report(m.at(1),
				fmt.Sprintf("version %d was released as %s, so a database that has that one would never run this: "+
					"two branches may have taken the same number", m.Version, old.Up.File),
				"bring back the released file, and give this one the next free number")
		}
	}
	return nil
}}

func tookOneNumber(old, now *Migration) bool {
	return old.Checksum != now.Checksum && !slices.Equal(old.Files, now.Files)
}

// applies finds files that do not load or do not run.
var applies = Rule{Name: "applies", beforeLoading: true, Run: func(ctx context.Context, pass *Pass) error {
	r := pass.run
	if r.unloaded != nil {
		return pass.claim(r.unloaded)
	}
	return pass.claim(r.firstRun(ctx))
}}

// immutable finds a released migration that was edited or removed.
var immutable = Rule{Name: "immutable", Run: func(_ context.Context, pass *Pass) error {
	if pass.Previous == nil {
		return errNoRelease
	}
	seen := map[int64]bool{}
	for _, release := range slices.Backward(pass.run.releases) {
		for _, old := range release.Migrations {
			now := pass.Directory.find(old.Version)
			switch {
			case seen[old.Version] || len(old.Files) == 0 || pass.Directory.squashes(&old):
				continue
			case now == nil:
				pass.Report(sqltext.Statement{File: pass.run.src.Path(old.Files[0])},
					"it was released in "+release.name+" and has been removed, so new databases would lack what the others have",
					"bring it back, and undo its work in a new migration")
			case now.Checksum != old.Checksum:
				pass.Report(now.at(firstEdit(pass.run.dialect(), old.Up, now.Up)),
					"it was released in "+release.name+" and has been edited, "+
						"and a database that has applied it will never run the edit",
					"undo the edit, and make the change in a new migration")
			case now.MinBuild != old.MinBuild:
				pass.Report(now.at(minBuildLine(now)),
					"it was released in "+release.name+" with another pawl:min-build, which the databases that have applied it keep",
					"undo the edit, and declare pawl:min-build in a new migration")
			default:
				continue
			}
			seen[old.Version] = true
		}
	}
	return nil
}}

func firstEdit(dialect sqltext.Dialect, old, now *sqltext.Script) (line int) {
	for i, statement := range now.Statements {
		line = int(statement.Line)
		if i >= len(old.Statements) || dialect.Checksum(statement.SQL) != dialect.Checksum(old.Statements[i].SQL) {
			break
		}
	}
	return line
}

// noGuards finds IF EXISTS and IF NOT EXISTS on DDL after the first migration.
var noGuards = Rule{Name: "no-guards", Run: func(_ context.Context, pass *Pass) error {
	for _, m := range pass.New() {
		for _, statement := range m.Up.Statements {
			if guard := guardIn(sqlwords.Of(statement)); guard != "" && m.Version > 1 {
				pass.Report(statement, guard+" would hide a database that is not as its version says, "+
					"and let the migration pass without doing its work",
					"remove "+guard+": only 0001 has guards, to adopt databases from before there were versions")
			}
		}
	}
	return nil
}}

func guardIn(words sqlwords.Words) string {
	inDDL := false
	for i, word := range words {
		inDDL = word != ";" && (inDDL || word == "create" || word == "alter" || word == "drop")
		for _, guard := range [][]string{{"if", "exists"}, {"if", "not", "exists"}} {
			// If a parenthesis follows, this is the IF statement of a block, and not a guard.
			if end := i + len(guard); inDDL && end < len(words) && slices.Equal(words[i:end], guard) && words[end] != "(" {
				return strings.ToUpper(strings.Join(guard, " "))
			}
		}
	}
	return ""
}

// transactional finds statements that cannot run in the policy's transaction. It first
// reports those that can be recognized from their text, and then those that the server
// refuses.
func transactional(byText func(*Pass)) Rule {
	return Rule{Name: "transactional", Run: func(ctx context.Context, pass *Pass) error {
		if byText(pass); pass.found {
			return nil
		}
		err := pass.run.firstRun(ctx)
		if err == nil && pass.Previous != nil {
			_, err = pass.Upgrades(ctx)
		}
		if failed, ok := errors.AsType[*failure](err); ok && (failed.code == "25001" || failed.code == "2D000") {
			return pass.claim(err)
		}
		return err
	}}
}

func inOneTransaction(pass *Pass) {
	scripts := slices.Clone(pass.Directory.Others)
	for _, m := range pass.Directory.Migrations {
		scripts = append(scripts, m.Up)
	}
	for _, script := range scripts {
		// The check stops at the first fault, so each faulty statement is removed and the check
		// is repeated.
		rest := sqltext.Script{File: script.File, Statements: slices.Clone(script.Statements)}
		for {
			_, err := rest.InOneTransaction()
			fault, ok := errors.AsType[*sqltext.Error](err)
			if !ok {
				break
			}
			message := fault.Reason + ", so the release would refuse to start"
			pass.report(Finding{File: fault.File, Line: fault.Line, Message: message, Fix: fault.Advice})
			rest.Statements = slices.DeleteFunc(rest.Statements, func(s sqltext.Statement) bool {
				return int(s.Line) == fault.Line
			})
		}
	}
}
