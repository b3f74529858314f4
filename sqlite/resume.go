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

	// temporary gives the kind of each temporary object, and attached the statement for each database.
	temporary map[string]string
	attached  map[string]sqltext.Statement
}

func newLeftovers() *leftovers {
	return &leftovers{temporary: map[string]string{}, attached: map[string]sqltext.Statement{}}
}

func (l *leftovers) add(statement sqltext.Statement) {
	p, d := parsePragma(statement), parseDefinition(statement)
	name := strings.ToLower(d.name)
	isTemporary := l.temporary[name] != "" && l.temporary[name] == d.kind && (d.schema == "" || d.schema == "temp")
	switch {
	case p.setsConnection() || p.sets("foreign_keys"):
		l.pragmas = append(l.pragmas, statement)
	case d.verb == "create" && d.schema == "temp":
		l.temporary[name] = d.kind
	case isTemporary && d.verb == "drop":
		delete(l.temporary, name)
	case isTemporary && d.newName != "":
		delete(l.temporary, name)
		l.temporary[strings.ToLower(d.newName)] = d.kind
	case startsWithAny(statement, "attach", "detach"):
		words := slices.Collect(statement.Tokens(dialect))
		name = strings.ToLower(words[len(words)-1].Value())
		if l.attached[name] = statement; words[0].Is("detach") {
			delete(l.attached, name)
		}
	}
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
		// Deferral ends with a commit. The others change no result, and an attached database may be gone.
		if p := parsePragma(statement); !p.sets("defer_foreign_keys", "journal_mode") && !p.tunesAttached() {
			statements = append(statements, statement)
		}
	}

	var rowid, changed int64
	_, unrecorded := fmt.Sscanf(r.Session, "%d,%d", &rowid, &changed)
	wrote := slices.ContainsFunc(r.Done, writesRows)
	if wrote {
		counters := fmt.Sprintf("UPDATE temp.pawl_session SET rowid = %d, changed = %d", rowid, changed)
		statements = append(statements, sqltext.Statement{SQL: counters})
	}
	if r.Accepted {
		return statements, nil
	}
	return statements, left.refuseIfNeeded(r.Rest, wrote && unrecorded != nil)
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
	changesLost, rowidLost := countersLost, countersLost
	for _, statement := range rest {
		lost := ""
		for _, name := range slices.Sorted(maps.Keys(l.temporary)) {
			kind := l.temporary[name]
			if mentions(statement, name) || kind == "trigger" && writesRows(statement) ||
				mentions(statement, "sqlite_temp_master") || mentions(statement, "sqlite_temp_schema") {
				lost = "the temporary " + kind + " " + name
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
