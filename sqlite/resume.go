package sqlite

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// leftovers follows what a file's statements put in their session, for when there is no session to ask:
// it has ended, or a script is being written for it.
type leftovers struct {
	pragmas []sqltext.Statement

	// temporary lists the temporary objects. One stays listed after its DROP, since going back to a
	// savepoint may undo that.
	temporary []definition

	// attached holds the ATTACH statement of each database, by the database's name in lower case.
	attached map[string]sqltext.Statement
}

func newLeftovers() *leftovers { return &leftovers{attached: map[string]sqltext.Statement{}} }

func (l *leftovers) add(statement sqltext.Statement) {
	p, d := parsePragma(statement), parseDefinition(statement)
	hasName := func(other definition) bool { return strings.EqualFold(other.name, d.name) }
	switch {
	case p.setsConnection() || p.sets("foreign_keys"):
		l.pragmas = append(l.pragmas, statement)
	case d.verb == "create" && d.schema == "temp":
		l.temporary = append(l.temporary, d)
	case d.newName != "" && slices.ContainsFunc(l.temporary, hasName):
		l.temporary = append(l.temporary, definition{kind: d.kind, name: d.newName})
	case statement.StartsWith(dialect, "attach", "detach"):
		words := slices.Collect(statement.Tokens(dialect))
		name := strings.ToLower(words[len(words)-1].Value())
		if l.attached[name] = statement; words[0].Is("detach") {
			delete(l.attached, name)
		}
	}
}

// undo returns the statements that end the session, and those of them that must wait for the commit.
func (l *leftovers) undo(own settings) (now, later []string) {
	for _, statement := range l.pragmas {
		p := parsePragma(statement)
		switch reset := "PRAGMA " + p.name + " = " + cmp.Or(own[p.name], defaults[p.name]); {
		case defaults[p.name] == "" || !p.isOfMain():
		case p.value == "wal":
			later = nil // write-ahead logging is recorded in the database
		case needsNoTransaction(p.name):
			later = append(later, reset)
		case p.name == "writable_schema":
			now = append(now, reloadSchema)
		default:
			now = append(now, reset)
		}
	}
	for _, d := range slices.Backward(l.temporary) {
		now = append(now, "DROP "+strings.ToUpper(d.kind)+" IF EXISTS temp."+dialect.QuoteName(d.name))
	}
	for _, name := range slices.Sorted(maps.Keys(l.attached)) {
		later = append(later, "DETACH "+dialect.QuoteName(name))
	}
	return now, later
}

// replay returns the statements that bring back an earlier run's session. None of them evaluates anything.
func replay(r *driver.Resumption) (statements []sqltext.Statement, err error) {
	left := newLeftovers()
	for _, statement := range r.Done {
		left.add(statement)
	}
	for _, name := range slices.Sorted(maps.Keys(left.attached)) {
		if attachesFile(left.attached[name]) {
			statements = append(statements, left.attached[name])
			delete(left.attached, name)
		}
	}
	for _, statement := range left.pragmas {
		// Deferral ends with a commit. Another database may be gone, and its pragmas change no result.
		if p := parsePragma(statement); !p.sets("defer_foreign_keys", "journal_mode") && p.isOfMain() {
			statements = append(statements, statement)
		}
	}

	var rowid, changed int64
	unnoted := r.Done[len(r.Done)-r.Unnoted:]
	if _, err := fmt.Sscanf(r.Session, "%d,%d", &rowid, &changed); err != nil {
		unnoted = r.Done
	}
	countersLost := slices.ContainsFunc(unnoted, writesRows)
	statements = append(statements, sqltext.Statement{SQL: fmt.Sprintf(loadCounters, rowid, changed, countersLost)})
	for _, statement := range r.Rest {
		if lost := left.neededBy(statement, countersLost); lost != "" && !r.Accepted {
			return nil, &driver.StatementError{
				Statement: statement, Err: driver.ErrSessionLost,
				Message: "this statement may need " + lost + ", which ended with the run that began the file",
			}
		}
	}
	return statements, nil
}

// attachesFile reports whether an ATTACH names a file outright, so that it can be run again.
func attachesFile(statement sqltext.Statement) bool {
	words := firstWords(statement)[1:]
	words.Accept("database")
	path := words.Next().Value()
	inMemory := path == "" || slices.ContainsFunc([]string{":memory:", "mode=memory", "vfs=memdb"},
		func(sign string) bool { return strings.Contains(path, sign) })
	return words.At("as") && !inMemory
}

// neededBy names something that is lost and that a statement might use, or returns "".
func (l *leftovers) neededBy(statement sqltext.Statement, countersLost bool) string {
	// A name with no schema can stand for a table in an attached database.
	for name := range l.attached {
		return "the attached database " + name
	}
	for _, d := range l.temporary {
		if mentions(statement, d.name, "sqlite_temp_master", "sqlite_temp_schema") ||
			d.kind == "trigger" && writesRows(statement) {
			return "the temporary " + d.kind + " " + d.name
		}
	}
	for _, counter := range []string{"changes", "last_insert_rowid"} {
		if countersLost && calls(statement, counter) {
			return "the value of " + counter + "()"
		}
	}
	return ""
}
