package mysql

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
)

// The server cannot say what a statement will need of its session before it
// runs, nor list a session's temporary tables and prepared statements. So a
// resumed file's text is read for those, along with the stored code behind it.

// thing is something that ends with a session, such as a user variable or a temporary table.
type thing struct {
	kind thingKind
	name string
}

// thingKind is how a message introduces a thing's name.
type thingKind string

const (
	variable       thingKind = "@"
	temporaryTable thingKind = "the temporary table "
	prepared       thingKind = "the prepared statement "
	setting        thingKind = "the setting "
	userLock       thingKind = "the lock "
	insertID       thingKind = "LAST_INSERT_ID()"
)

var (
	currentDatabase = thing{setting, "of the current database"}
	lastInsertID    = thing{kind: insertID}
)

func (t thing) String() string          { return string(t.kind) + t.name }
func (t thing) compare(other thing) int { return cmp.Compare(t.String(), other.String()) }

type action uint8

const (
	needs action = iota
	makes
	drops
)

type use struct {
	thing
	action action
}

// usesOf returns what a statement needs, makes and drops, including through the stored code that it
// can set off.
func (c *conn) usesOf(ctx context.Context, statement sqltext.Statement) (uses []use, err error) {
	texts, e := []string{statement.SQL}, effectOf(statement)
	if e == runsPrepared {
		texts[0] += ";" + c.file.recentSettings
	}
	if e.runsCode() && !evaluatesNothing(statement) {
		if texts, err = c.follow(ctx, texts[0]); err != nil {
			return nil, err
		}
	}
	// The settings themselves have been accounted for.
	texts[0] = statement.SQL
	for _, text := range texts {
		uses = append(uses, c.usesIn(text)...)
	}
	return uses, nil
}

// usesIn gives, for each statement of a text, what it needs and then what it makes or drops.
func (c *conn) usesIn(text string) (uses []use) {
	for tokens := sqlparse.Cursor(slices.Collect(codeTokens(text))); len(tokens) > 0; {
		end := slices.IndexFunc(tokens, func(t sqltext.Token) bool { return t.Is(";") })
		if end < 0 {
			end = len(tokens) - 1
		}
		first := len(uses)
		uses = append(append(uses, variableUses(tokens[:end+1])...), c.otherUses(tokens[:end+1])...)
		slices.SortStableFunc(uses[first:], func(a, b use) int {
			return cmp.Compare(min(a.action, makes), min(b.action, makes))
		})
		tokens = tokens[end+1:]
	}
	return uses
}

func variableUses(statement sqlparse.Cursor) (uses []use) {
	var (
		previous              sqltext.Token
		assigns, into, passes bool
		depth                 int
	)
	for len(statement) > 0 {
		token := statement.Next()
		switch {
		case token.Is("("):
			depth++
		case token.Is(")"):
			depth--
		case token.Is("@"):
			name := thing{variable, strings.ToLower(statement.Next().Value())}
			into = previous.Is("into") || into && previous.Is(",")
			isTarget := assigns && depth == 0 && statement.At("=") &&
				(previous.Kind == sqltext.Number || previous.IsAny("set", "diagnostics", ","))
			if !into && !isTarget && !statement.At(":=") {
				uses = append(uses, use{name, needs})
			}
			if into || isTarget || statement.At(":=") || passes {
				uses = append(uses, use{name, makes})
			}
		}
		assigns = assigns || token.IsAny("set", "diagnostics")
		// A procedure's parameter may be for output.
		passes = passes || token.IsAny("call", "load")
		previous = token
	}
	return uses
}

func (c *conn) otherUses(statement sqlparse.Cursor) (uses []use) {
	add := func(kind thingKind, name string, a action) { uses = append(uses, use{thing{kind, name}, a}) }
	lastName := func() string {
		parts := statement.QualifiedName()
		if len(parts) == 0 {
			return ""
		}
		return nameOf(parts[len(parts)-1])
	}
	for atStart := true; len(statement) > 0; {
		switch {
		case statement.Accept("temporary", "table"):
			statement.Accept("if", "not", "exists")
			add(temporaryTable, lastName(), makes)
		case statement.At("drop", "table"), statement.At("drop", "temporary", "table"):
			statement.SkipPast("table")
			optional := statement.Accept("if", "exists")
			for more := true; more; more = statement.Accept(",") {
				name := lastName()
				// Without TEMPORARY, it would drop a permanent table of that name instead.
				if !optional || c.catalog != nil && c.catalog.tables[name] != nil {
					add(temporaryTable, name, needs)
				}
				add(temporaryTable, name, drops)
			}
		case statement.Accept("deallocate", "prepare"), statement.Accept("drop", "prepare"):
			add(prepared, lastName(), drops)
		case statement.Accept("prepare"):
			add(prepared, lastName(), makes)
		case statement.Accept("execute"):
			add(prepared, lastName(), needs)
		case statement.Accept("get_lock", "(") && len(statement) > 0:
			add(userLock, statement[0].Text, makes)
		case statement.Accept("release_lock", "(") && len(statement) > 0:
			add(userLock, statement[0].Text, drops)
		case statement.Accept("last_insert_id", "(", ")"),
			statement.Accept("@@", "last_insert_id"), statement.Accept("@@", "identity"):
			add(insertID, "", needs)
		case atStart && statement.AcceptAny("insert", "replace"):
			add(insertID, "", makes)
		case atStart && statement.Accept("use"):
			uses = append(uses, use{currentDatabase, makes})
		case atStart && statement.Accept("set"):
			for _, assignment := range statement.List() {
				assignment.Accept("@@")
				if assignment.AcceptAny("session", "local") {
					assignment.Accept(".")
				}
				if name := nameOf(assignment.Next()); c.isSetting(name) || name == "role" {
					add(setting, name, makes)
				}
			}
		default:
			token := statement.Next()
			if name := nameOf(token); name != "" {
				add(temporaryTable, name, needs)
			}
			atStart = token.IsAny("begin", "atomic", "then", "else", "do", "loop", "repeat")
			continue
		}
		atStart = false
	}
	return uses
}

func (c *conn) isSetting(name string) bool {
	_, known := c.file.original[name]
	return known || name == "timestamp"
}
