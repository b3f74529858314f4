package sqltext

import (
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
)

// A Script is a parsed file.
type Script struct {
	File       string
	Statements []Statement
	Directives []Directive
}

// A Statement is one statement of a file.
type Statement struct {
	SQL          string // as written, from its first token to its last, without the semicolon
	File         string
	Line, Column int32 // of the first token, from 1; the column counts characters
	Kind         StatementKind

	// Mark is 0 unless "-- pawl:background" stands above the statement. It is then
	// the statement's number, from 1, among those of its file that are marked.
	Mark uint16

	// Wraps is set on a statement that a policy generates. It points to the file's statement that this
	// one executes verbatim. Errors and lock waits are reported against the file's statement.
	Wraps *Statement

	// Rows is the data of a COPY … FROM stdin, which a driver sends after the statement.
	Rows *Rows

	// binding is set by [Dialect.Bind].
	binding *binding
}

// Written returns the statement as its author wrote it: the one that s wraps, or s.
func (s Statement) Written() Statement {
	if s.Wraps != nil {
		return *s.Wraps
	}
	return s
}

// Tokens yields the statement's tokens, without comments. Their offsets are
// into s.SQL.
func (s Statement) Tokens(d Dialect) iter.Seq[Token] {
	return func(yield func(Token) bool) {
		for t := range d.Tokens(s.SQL) {
			if t.Kind != Comment && !yield(t) {
				return
			}
		}
	}
}

// HasPrefix reports whether the statement's first tokens are the words, as
// [Token.Is] compares them.
func (s Statement) HasPrefix(d Dialect, words ...string) bool {
	l := d.lex(s.SQL)
	return l.accept(words...)
}

// StartsWith reports whether the statement starts with any of the phrases, such as "drop table".
func (s Statement) StartsWith(d Dialect, phrases ...string) bool {
	l := d.lex(s.SQL)
	first := l.nextCode()
	return slices.ContainsFunc(phrases, func(phrase string) bool {
		word, rest, _ := strings.Cut(phrase, " ")
		ahead := l
		return first.Is(word) && ahead.accept(strings.Fields(rest)...)
	})
}

// A Directive is a line comment of the form "-- pawl:NAME argument", anywhere
// in a file but inside a string or a dollar-quoted body.
type Directive struct {
	Name     string // such as min-build or background; in lower case
	Argument string // the rest of the line
	Line     int
}

var directiveNames = []string{
	"min-build", "allow", "no-transaction", backgroundDirective, afterDirective, "squashed-after", "replaces",
}

func cutDirective(comment string) (name, argument string, found bool) {
	rest, found := strings.CutPrefix(afterPawl(comment), ":")
	if !found {
		return "", "", false
	}
	name = strings.TrimSpace(rest)
	if end := strings.IndexAny(name, whiteSpace); end >= 0 {
		name, argument = name[:end], strings.TrimSpace(name[end:])
	}
	return lowerASCII(name), argument, true
}

// afterPawl returns the rest of a comment that starts with "pawl", or "" for any other.
func afterPawl(comment string) string {
	if rest := strings.TrimLeft(comment, "-# \t"); hasPrefixFold(rest, "pawl") {
		return strings.TrimSpace(rest[len("pawl"):])
	}
	return ""
}

// lacksColon returns the directive that a comment such as "-- pawl min-build 3" was meant to be, or "".
// A comment that goes on with words, and not with a version, is a sentence about pawl.
func lacksColon(comment string) string {
	name := lowerASCII(strings.Trim(afterPawl(comment), "-_.0123456789"+whiteSpace))
	if !slices.Contains(directiveNames, name) {
		return ""
	}
	return name
}

// MinBuild returns the highest N of the script's "-- pawl:min-build N" lines,
// or 0 if it has none. A malformed one is an [*Error].
func (s *Script) MinBuild() (int64, error) {
	var highest int64
	for _, d := range s.Directives {
		if d.Name != "min-build" {
			continue
		}
		version, err := strconv.ParseUint(d.Argument, 10, 63)
		if err != nil {
			return 0, &Error{
				File: s.File, Line: d.Line, Column: 1, Text: "-- pawl:min-build " + d.Argument,
				Reason: fmt.Sprintf("pawl:min-build takes one version number, not %.40q", d.Argument),
				Advice: "give the version of the oldest build that can run on this schema, as in -- pawl:min-build 12",
			}
		}
		highest = max(highest, int64(version))
	}
	return highest, nil
}

// InOneTransaction returns the statements to run inside a transaction that the
// caller opens and commits: all of them, less a BEGIN and COMMIT that wrap the
// whole file. Any other transaction control, and any statement that cannot run
// in a transaction, is an [*Error]. The result may share memory with s.Statements.
func (s *Script) InOneTransaction() ([]Statement, error) {
	statements := s.Statements
	if len(statements) > 2 && statements[0].HasPrefix(SQLite, "pragma") && statements[1].Kind == Begin {
		// The output of sqlite3's .dump starts this way, with a PRAGMA before its BEGIN.
		statements = append([]Statement{statements[1], statements[0]}, statements[2:]...)
	}
	if last := len(statements) - 1; last > 0 && statements[0].Kind == Begin && statements[last].Kind == Commit {
		// Dropping such a BEGIN would drop a guarantee that its author counts on.
		for t := range statements[0].Tokens(Postgres) {
			if t.IsAny("serializable", "repeatable", "only") {
				return nil, statements[0].Refuse(
					excerpt(statements[0]) + " asks for a mode that the migration's transaction does not have").
					Advise("write a plain BEGIN, and use LOCK TABLE to keep writers out")
			}
		}
		statements = statements[1:last:last]
	}
	for _, statement := range statements {
		switch statement.Kind {
		case Begin, Commit, TransactionControl:
			return nil, statement.Refuse(
				excerpt(statement) + " would interfere with the transaction that the migration runs in").
				Advise("remove it (only one BEGIN and COMMIT around the whole file are accepted)")
		case NonTransactional:
			return nil, statement.Refuse(
				excerpt(statement) + " cannot run inside a transaction, and this migration runs in one").
				Advise(remedy(statement))
		case Ordinary, Setting:
		}
	}
	return statements, nil
}

func remedy(s Statement) string {
	const elsewhere = "run it outside the migrations, " +
		"or, with the stepwise policy, move it to a file marked -- pawl:no-transaction"
	for t := range s.Tokens(Postgres) {
		if t.Is("concurrently") {
			return "leave out CONCURRENTLY and put -- pawl:background above the statement, " + elsewhere
		}
	}
	return elsewhere
}

// excerpt names a statement by its leading words, which hold no password.
func excerpt(s Statement) string {
	const maxWords = 4
	var words []string
	for t := range s.Tokens(Postgres) {
		if t.Kind != Word || len(words) == maxWords {
			words = append(words, "...")
			break
		}
		words = append(words, t.Text)
	}
	return strings.Join(words, " ")
}
