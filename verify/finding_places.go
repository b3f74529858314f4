package verify

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
	"github.com/pawlmigrate/pawl/verify/rehearsal"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// places chooses the statement that a finding points at when two databases differ, and no
// single statement was seen to cause the difference. It maps each word to the statements
// that contain it. Those of migrations come last.
type places map[string][]place

type place struct {
	sqltext.Statement
	words       sqlwords.Words
	inMigration bool
}

func placesIn(pass *Pass) places {
	p := places{}
	for _, script := range pass.Directory.Others {
		p.add(script, false)
	}
	for _, m := range pass.Directory.Migrations {
		p.add(m.Up, true)
	}
	return p
}

// placesAmong returns the places for one migration. It treats the down as the template,
// and the up as the only migration.
func placesAmong(down, up *sqltext.Script) places {
	p := places{}
	p.add(withoutRowChanges(down), false)
	p.add(withoutRowChanges(up), true)
	return p
}

func withoutRowChanges(script *sqltext.Script) *sqltext.Script {
	changesRows := func(s sqltext.Statement) bool {
		return s.StartsWith(sqltext.Postgres, "insert", "update", "delete", "with")
	}
	return &sqltext.Script{Statements: slices.DeleteFunc(slices.Clone(script.Statements), changesRows)}
}

func (p places) add(script *sqltext.Script, inMigration bool) {
	for _, statement := range script.Statements {
		words := foldedWords(statement)
		for _, word := range slices.Compact(slices.Sorted(slices.Values(words))) {
			p[word] = append(p[word], place{statement, words, inMigration})
		}
	}
}

// foldedWords returns a statement's words in lower case. That includes quoted names,
// since only PostgreSQL tells them from unquoted ones.
func foldedWords(statement sqltext.Statement) sqlwords.Words {
	words := sqlwords.Of(statement)
	for i, word := range words {
		words[i] = strings.ToLower(word)
	}
	return words
}

// cascade returns the first statement that can drop objects without naming them. If there
// is none, the result's File is empty.
func (p places) cascade() sqltext.Statement {
	for _, candidate := range p["cascade"] {
		if candidate.words.Has("drop") {
			return candidate.Statement
		}
	}
	return sqltext.Statement{}
}

// of returns the statement that best names an object, with Line set to the line of the
// name. If there is none, the result's File is empty.
func (p places) of(object *schema.Object, preferMigration bool) sqltext.Statement {
	parent := ""
	words := foldedWords(sqltext.Statement{SQL: object.Parent}).Split("(")[0]
	if len(words) > 2 && object.Schema != "" {
		parent = words[2]
	} else if len(words) > 0 {
		parent = words[0]
	}
	local := strings.ToLower(object.Local)
	// An index can be named without its table, and so can a trigger on the backends that have no schemas.
	needsNoTable := object.Index != nil || object.Trigger != nil && object.Schema == ""
	var best place
	bestScore := 0
	for _, candidate := range slices.Concat(p[local], p[parent]) {
		hasParent := parent == "" || candidate.words.Has(parent) ||
			needsNoTable && candidate.words.StartsWith("drop", "alter")
		// A constraint or an index goes with any of its columns.
		dropsItsColumn := candidate.words.Has("drop") && candidate.words.Has(object.Columns()...)
		score := 0
		for weight, holds := range map[int]bool{
			8: hasParent, 4: candidate.words.Has(local), 2: candidate.inMigration == preferMigration, 1: dropsItsColumn,
		} {
			if holds {
				score += weight
			}
		}
		// On a tie, prefer a template's first mention, which defines the object, and the
		// migrations' last, which decides how it ends up.
		if score > bestScore || score == bestScore && candidate.inMigration {
			best, bestScore = candidate, score
		}
	}
	for token := range best.Tokens(sqltext.Postgres) {
		if strings.EqualFold(token.Name(), object.Local) {
			best.Line += int32(strings.Count(best.SQL[:token.Offset], "\n"))
			break
		}
	}
	return best.Statement
}

// ofRows returns the first statement that inserts into a table, or else the one that defines it.
func (p places) ofRows(table *schema.Object) sqltext.Statement {
	name := strings.ToLower(table.Local)
	for _, candidate := range p[name] {
		if !candidate.words.StartsWith("create") && slices.Contains(candidate.words.After("into"), name) {
			return candidate.Statement
		}
	}
	return p.of(table, false)
}

// firstToChange returns the first statement that changed an object or a part of it. If
// there is none, the result's File is empty.
func firstToChange(upgrade rehearsal.Upgrade, object *schema.Object) sqltext.Statement {
	for _, change := range upgrade.Changes {
		if changed := cmp.Or(change.Before, change.After); changed.Key() == object.Key() || changed.Parent == object.Name {
			return change.Edits[0].Statement.Statement
		}
	}
	return sqltext.Statement{}
}
