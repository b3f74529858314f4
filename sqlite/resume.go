package sqlite

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/sqltext"
)

// leftovers follows what a file's statements put in their session, for when there is no session to ask:
// it has ended, or a script is being written for it. Names are in lower case.
type leftovers struct {
	pragmas []sqltext.Statement

	// temporary is false for an object that has been dropped. attached holds the statement for each database.
	temporary map[object]bool
	attached  map[string]sqltext.Statement
}

type object struct{ kind, name string }

func newLeftovers() *leftovers {
	return &leftovers{temporary: map[object]bool{}, attached: map[string]sqltext.Statement{}}
}

func (l *leftovers) add(statement sqltext.Statement) {
	p, d := parsePragma(statement), parseDefinition(statement)
	named := object{d.kind, strings.ToLower(d.name)}
	isTemporary := l.temporary[named] && (d.schema == "" || d.schema == "temp")
	switch {
	case p.setsConnection() || p.sets("foreign_keys"):
		l.pragmas = append(l.pragmas, statement)
	case d.verb == "create" && d.schema == "temp":
		l.temporary[named] = true
	case isTemporary && d.verb == "drop":
		l.temporary[named] = false
	case isTemporary && d.newName != "":
		l.temporary[named], l.temporary[object{d.kind, strings.ToLower(d.newName)}] = false, true
	case startsWithAny(statement, "rollback"):
		// Going back to a savepoint may undo a drop.
		for dropped := range l.temporary {
			l.temporary[dropped] = true
		}
	case startsWithAny(statement, "attach", "detach"):
		words := slices.Collect(statement.Tokens(dialect))
		name := strings.ToLower(words[len(words)-1].Value())
		if l.attached[name] = statement; words[0].Is("detach") {
			delete(l.attached, name)
		}
	}
}

// objects returns the temporary objects that remain, in order of name.
func (l *leftovers) objects() []object {
	all := slices.SortedFunc(maps.Keys(l.temporary), func(a, b object) int {
		return strings.Compare(a.name+a.kind, b.name+b.kind)
	})
	return slices.DeleteFunc(all, func(o object) bool { return !l.temporary[o] })
}

// replay returns the statements that bring back an earlier run's session. None of them evaluates anything.
func replay(r *driver.Resumption) (statements []sqltext.Statement, err error) {
	left := newLeftovers()
	var writes int64
	for _, statement := range r.Done {
		if left.add(statement); writesRows(statement) {
			writes++
		}
	}
	for _, name := range slices.Sorted(maps.Keys(left.attached)) {
		if attachesFile(left.attached[name]) {
			statements = append(statements, left.attached[name])
			delete(left.attached, name)
		}
	}
	for _, statement := range left.pragmas {
		// Deferral ends with a commit. Another database may be gone, and its pragmas change no result.
		p := parsePragma(statement)
		if !p.sets("defer_foreign_keys", "journal_mode") && (p.schema == "" || p.schema == "main") {
			statements = append(statements, statement)
		}
	}

	// The note is behind if a person has had to say that a statement took effect.
	var rowid, changed, writesNoted int64
	_, _ = fmt.Sscanf(r.Session, "%d,%d,%d", &rowid, &changed, &writesNoted)
	if writesNoted == writes {
		const counters = "UPDATE temp.pawl_session SET rowid = %d, changed = %d, writes = %d"
		statements = append(statements, sqltext.Statement{SQL: fmt.Sprintf(counters, rowid, changed, writes)})
	}
	if r.Accepted {
		return statements, nil
	}
	return statements, left.refuseIfNeeded(r.Rest, writesNoted != writes)
}

// attachesFile reports whether an ATTACH names a file outright, so that it can be run again.
func attachesFile(statement sqltext.Statement) bool {
	words := sqlledger.Head(dialect, statement, 4)[1:]
	if words[0].Is("database") {
		words = words[1:]
	}
	path := words[0].Value()
	inMemory := path == "" || slices.ContainsFunc([]string{":memory:", "mode=memory", "vfs=memdb"},
		func(sign string) bool { return strings.Contains(path, sign) })
	return words[1].Is("as") && !inMemory
}

// refuseIfNeeded returns an error for the first statement that might use something that is lost.
func (l *leftovers) refuseIfNeeded(rest []sqltext.Statement, countersLost bool) error {
	objects, changesLost, rowidLost := l.objects(), countersLost, countersLost
	for _, statement := range rest {
		lost := ""
		for _, o := range objects {
			if mentions(statement, o.name, "sqlite_temp_master", "sqlite_temp_schema") ||
				o.kind == "trigger" && writesRows(statement) {
				lost = "the temporary " + o.kind + " " + o.name
			}
		}
		switch {
		case len(l.attached) > 0:
			// A name with no schema can stand for a table in an attached database.
			lost = "the attached database " + slices.Min(slices.Collect(maps.Keys(l.attached)))
		case changesLost && calls(statement, "changes"):
			lost = "the value of changes()"
		case rowidLost && calls(statement, "last_insert_rowid"):
			lost = "the value of last_insert_rowid()"
		}
		if lost != "" {
			return &driver.StatementError{
				Statement: statement, Err: driver.ErrSessionLost,
				Message: "this statement may need " + lost + ", which ended with the run that began the file",
			}
		}
		insertsRow := statement.HasPrefix(dialect, "insert", "into") &&
			mentions(statement, "values") && !mentions(statement, "conflict")
		changesLost, rowidLost = changesLost && !writesRows(statement), rowidLost && !insertsRow
	}
	return nil
}
