package scratch

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	client "github.com/go-sql-driver/mysql"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/mysqlcatalog"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
	"github.com/pawlmigrate/pawl/verify/internal/tap"
	"github.com/pawlmigrate/pawl/verify/rehearsal"
	"github.com/pawlmigrate/pawl/verify/schema"
)

type mysqlFlavour struct {
	db      *Database
	catalog mysqlcatalog.Reader

	// name is the database's, and entered is the last connection that has been told to use it.
	name    string
	entered tap.Conn

	// deniedIn is the last file in which the server refused a statement for lack of a privilege.
	deniedIn string
}

func (f *mysqlFlavour) roots(ctx context.Context, conn driver.Querier, after *sqltext.Statement) (rootMap, error) {
	if after == nil || runsUnseenSQL(*after) {
		return f.catalog.Roots(ctx, conn, mysqlcatalog.Everything)
	}
	words := foldedWords(sqltext.MySQL, *after)
	stale := func(word string) bool { return words[word] }
	// CONVERT can turn a partition into a table, or a table into a partition.
	if _, alters := tableChangeOf(*after); alters && !words["rename"] && !words["convert"] {
		return f.catalog.Altered(ctx, conn, stale)
	}
	return f.catalog.Roots(ctx, conn, stale)
}

func (f *mysqlFlavour) survey(ctx context.Context, conn driver.Querier) (others, restore []string, err error) {
	answers, err := conn.Query(ctx, `SELECT schema_name FROM information_schema.schemata
		WHERE schema_name NOT IN (DATABASE(), 'information_schema', 'performance_schema')`,
		MySQLDefaults, "SELECT DATABASE()")
	if err != nil {
		return nil, nil, err
	}
	if f.name = answers[2][0][0]; f.name == "" {
		return nil, nil, errors.New("no database is selected")
	}
	return slices.Concat(answers[0]...), answers[1][0], nil
}

// MySQLDefaults is a query that returns a statement. Running that statement in another
// database gives it this database's character set.
const MySQLDefaults = `SELECT CONCAT('ALTER DATABASE CHARACTER SET ', default_character_set_name,
	' COLLATE ', default_collation_name) FROM information_schema.schemata WHERE schema_name = DATABASE()`

func (f *mysqlFlavour) dropAll(roots []*schema.Object) []string {
	statements := []string{"SET foreign_key_checks = 0"}
	for _, root := range roots {
		kind := string(root.Kind)
		if root.Function != nil {
			kind = string(root.Function.Form)
		} else if root.Kind == schema.Other {
			kind = "EVENT"
		}
		statements = append(statements, "DROP "+kind+" "+sqltext.MySQL.QuoteName(root.Local))
	}
	return statements
}

// headOf returns the first tokens that the server reads, those inside /*! */ too.
func headOf(statement sqltext.Statement) sqlparse.Cursor {
	if head := sqlparse.Head(statement, sqltext.MySQL, 1); len(head) == 0 || head[0].Kind != sqltext.CodeComment {
		return sqlparse.Head(statement, sqltext.MySQL, 16)
	}
	return fence{dialect: sqltext.MySQL}.code(statement.SQL, false)
}

// runsUnseenSQL reports whether a statement runs others: a prepared one, a procedure or a block.
func runsUnseenSQL(statement sqltext.Statement) bool {
	head := headOf(statement)
	return head.AtAny("execute", "call", "begin", "if", "case", "loop", "repeat", "while", "for") ||
		head.At("set", "statement")
}

// commitsItself reports whether a statement may commit implicitly. Every statement that
// can change the schema does.
func commitsItself(statement sqltext.Statement) bool {
	head := headOf(statement)
	isTemporary := head.At("create", "temporary") || head.At("drop", "temporary")
	return head.AtAny("create", "alter", "drop", "rename", "truncate") && !isTemporary || runsUnseenSQL(statement)
}

// run sends each statement that commits by itself in a unit of its own, and looks at the catalog after it.
func (f *mysqlFlavour) run(ctx context.Context, conn tap.Conn, p part, watched bool) (sightings []sighting, err error) {
	if conn != f.entered {
		// A connection that has waited in the pool would miss a change of the database's character set.
		if _, err := conn.Query(ctx, "USE information_schema", "USE "+sqltext.MySQL.QuoteName(f.name)); err != nil {
			return nil, err
		}
		f.entered = conn
	}
	for i, s := range p.steps {
		for rest, more := s.statements, true; more; more = len(rest) > 0 {
			count := slices.IndexFunc(rest, commitsItself)
			if count < 0 {
				count = len(rest)
			}
			piece := s
			piece.statements, rest = rest[:max(count, min(1, len(rest)))], rest[max(count, min(1, len(rest))):]
			piece.Continued = s.Continued || len(rest) > 0
			u := mysqlUnit{f, conn, part{steps: []step{piece}, bare: p.bare}}
			if i == len(p.steps)-1 && len(rest) == 0 {
				u.part.changes = p.changes
			}
			seen, err := u.run(ctx, watched)
			if err != nil {
				return nil, err
			}
			sightings = append(sightings, seen...)
		}
	}
	if len(p.steps) == 0 {
		_, err = conn.Apply(ctx, []driver.Unit{p.unit()}, driver.Attempt{LockWait: tap.Patience})
	}
	return sightings, err
}

// mysqlUnit sends one piece of a step: a function, one statement that commits by itself,
// or several statements that do not.
type mysqlUnit struct {
	*mysqlFlavour
	conn tap.Conn
	part part
}

func (u mysqlUnit) run(ctx context.Context, watched bool) (sightings []sighting, err error) {
	s := u.part.steps[0]
	if !s.isCode() && (len(s.statements) != 1 || !commitsItself(s.statements[0])) {
		for _, statement := range s.statements {
			seen := sighting{step: s, statement: statement, use: rehearsal.TableUse{Lock: rehearsal.RowExclusive, Scanned: true}}
			seen.table = tableChangedThroughout(statement)
			sightings = append(sightings, seen)
		}
		return sightings, u.send(ctx, s.statements...)
	}

	seen := sighting{step: s, unasked: true}
	var after *sqltext.Statement
	if s.isCode() {
		err = u.send(ctx)
	} else if seen.statement, after = s.statements[0], &s.statements[0]; watched {
		err = u.ask(ctx, &seen)
	} else {
		err = u.send(ctx, seen.statement)
	}
	if err == nil && watched {
		seen.roots, err = u.roots(ctx, u.conn, after)
	}
	return []sighting{seen}, err
}

// tableChangedThroughout returns the table of an UPDATE or a DELETE that applies to every
// row, or "".
func tableChangedThroughout(statement sqltext.Statement) string {
	if !statement.StartsWith(sqltext.MySQL, "update", "delete") {
		return ""
	}
	words := sqlwords.Of(statement)
	if len(words.Split("where", "limit", "join")) > 1 {
		return ""
	}
	c := sqlparse.Head(statement, sqltext.MySQL, 8)[1:]
	for c.AcceptAny("low_priority", "quick", "ignore", "from") {
	}
	return lastName(&c)
}

// send commits the given statements instead of the step's own. It leaves out those for
// which the scratch account lacks a privilege. Those privileges are what keeps SQL that
// is built at run time inside the scratch database.
func (u mysqlUnit) send(ctx context.Context, statements ...sqltext.Statement) error {
	const unknownPreparedStatement = 1243

	for {
		refused, err := u.try(ctx, statements...)
		number := errorNumber(err)
		if refused == nil || !slices.Contains(denials, number) &&
			(number != unknownPreparedStatement || u.deniedIn != refused.Statement.File) {
			return err
		}
		i := slices.IndexFunc(statements, func(s sqltext.Statement) bool {
			return s.Line > 0 && s.Line == refused.Statement.Line && s.Column == refused.Statement.Column
		})
		if i < 0 {
			return err
		}
		if number != unknownPreparedStatement || !headOf(statements[i]).AtAny("deallocate", "drop") {
			u.db.LeftOut = append(u.db.LeftOut, statements[i])
		}
		u.deniedIn, statements = refused.Statement.File, slices.Delete(slices.Clone(statements), i, i+1)
		if refused.Partial {
			statements = statements[i:]
		}
	}
}

// denials are the error numbers for a missing privilege: on a database, a table, a
// column, the server or a routine.
var denials = []uint16{1044, 1045, 1142, 1143, 1227, 1370}

func errorNumber(err error) uint16 {
	if server, ok := errors.AsType[*client.MySQLError](err); ok {
		return server.Number
	}
	return 0
}

func (u mysqlUnit) try(ctx context.Context, statements ...sqltext.Statement) (*driver.StatementError, error) {
	p := u.part
	p.steps = slices.Clone(p.steps)
	p.steps[0].statements = nil
	for _, statement := range statements {
		p.steps[0].statements = append(p.steps[0].statements, withoutDefiner(statement))
	}
	_, err := u.conn.Apply(ctx, []driver.Unit{p.unit()}, driver.Attempt{LockWait: tap.Patience})
	refused, _ := errors.AsType[*driver.StatementError](err)
	return refused, err
}

var definer = regexp.MustCompile("(?i)\\bDEFINER\\s*=\\s*" + accountPart + "(\\s*@\\s*" + accountPart + ")?(\\(\\))?")

const accountPart = "(`[^`]*`|'[^']*'|\"[^\"]*\"|[\\w.%$-]+)"

// withoutDefiner removes the DEFINER clause, so that stored code runs as the scratch
// account, and not as one that can reach other databases.
func withoutDefiner(statement sqltext.Statement) sqltext.Statement {
	head := headOf(statement)
	if !head.AcceptAny("create", "alter") {
		return statement
	}
	head.Accept("or", "replace")
	if head.Accept("algorithm", "=") {
		head.Next()
	}
	if at := definer.FindStringIndex(statement.SQL); at != nil && head.At("definer") {
		statement.SQL = statement.SQL[:at[0]] + strings.Repeat(" ", at[1]-at[0]) + statement.SQL[at[1]:]
	}
	return statement
}
