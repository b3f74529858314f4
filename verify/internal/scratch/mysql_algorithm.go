package scratch

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/rehearsal"
)

// terms are an ALGORITHM and a LOCK with which the server may be asked to change a table.
// They also say what it means for the application if these are the first terms that the
// server accepts. An empty lock means any lock.
type terms struct {
	algorithm, lock string
	use             rehearsal.TableUse
}

var mildestFirst = []terms{
	{"INPLACE", "NONE", rehearsal.TableUse{}},
	{"INSTANT", "", rehearsal.TableUse{}},
	{"INPLACE", "", rehearsal.TableUse{Lock: rehearsal.Share, Scanned: true}},
	{"COPY", "NONE", rehearsal.TableUse{Lock: rehearsal.ShareUpdateExclusive, Rewritten: true}},
	{"COPY", "", rehearsal.TableUse{Lock: rehearsal.Share, Rewritten: true}},
}

// The errors by which the server says that it cannot make a change on some terms.
const refusedOutright, refusedWithReason = 1845, 1846

// ask changes a table on the least disruptive terms that the server accepts, and records
// which terms those are.
func (u mysqlUnit) ask(ctx context.Context, seen *sighting) error {
	change, ok := tableChangeOf(seen.statement)
	if !ok {
		if head := headOf(seen.statement); head.Accept("truncate") {
			head.Accept("table")
			seen.table, seen.use = lastName(&head), rehearsal.TableUse{Lock: rehearsal.AccessExclusive, Rewritten: true}
		}
		head := headOf(seen.statement)
		dropsPrimaryKey := head.At("drop", "index") && foldedWords(sqltext.MySQL, seen.statement)["primary"]
		seen.unasked = runsUnseenSQL(seen.statement) || head.At("alter") || dropsPrimaryKey
		return u.send(ctx, seen.statement)
	}

	var reason string
	mustCopy := false
	for _, t := range mildestFirst {
		statement, fits := change.on(t)
		// MariaDB accepts ALGORITHM=INSTANT, and then copies the table, in cases where it has
		// refused INPLACE outright.
		if !fits || mustCopy && t.algorithm == "INSTANT" {
			continue
		}
		refused, err := u.try(ctx, statement)
		switch {
		case err == nil:
			if seen.unasked = false; t.use.Lock > 0 {
				seen.table, seen.use, seen.use.Reason = change.table, t.use, reason
				if change.lock == "EXCLUSIVE" || strings.Contains(reason, "EXCLUSIVE") {
					seen.use.Lock = rehearsal.AccessExclusive
				}
			}
			return nil
		case refused == nil:
			return err
		case errorNumber(err) == refusedOutright:
			mustCopy = strings.Contains(refused.Message, "ALGORITHM=INPLACE is not")
		case errorNumber(err) == refusedWithReason && t.algorithm == "INPLACE":
			reason = reasonIn(refused.Message, reason)
		}
	}
	// The statement either fails on any terms, or has a form that accepts none.
	return u.send(ctx, seen.statement)
}

var givenReason = regexp.MustCompile(`Reason: (.*?)\.? Try `)

func reasonIn(message, otherwise string) string {
	if match := givenReason.FindStringSubmatch(message); match != nil {
		return match[1]
	}
	return otherwise
}

// tableChange is an ALTER TABLE or a CREATE INDEX.
type tableChange struct {
	statement sqltext.Statement
	table     string

	// algorithm and lock are those that the statement demands, if any.
	algorithm, lock string

	// at is where in the text further terms can go, separator goes between them, and after follows them.
	at               int
	separator, after string
}

func tableChangeOf(statement sqltext.Statement) (change tableChange, ok bool) {
	change.statement = statement
	c := sqlparse.Cursor(slices.Collect(statement.Tokens(sqltext.MySQL)))
	isAlter := c.Accept("alter")
	if isAlter {
		if c.Accept("online") {
			change.lock = "NONE"
		}
		c.Accept("ignore")
		ok = c.Accept("table")
		c.Accept("if", "exists")
	} else if c.Accept("create") {
		c.Accept("or", "replace")
		c.AcceptAny("unique", "fulltext", "spatial", "vector")
		ok = c.Accept("index") && c.SkipPast("on")
	}
	if change.table = lastName(&c); !ok || len(c) == 0 {
		return change, false
	}
	if c.Accept("wait") {
		c.Next()
	}
	if c.Accept("nowait"); len(c) == 0 {
		return change, false
	}

	switch {
	case !isAlter:
		change.at, change.separator = len(statement.SQL), " "
	case c.At("partition", "by") || c.At("remove", "partitioning"):
		change.at, change.separator = c[0].Offset, ", "
	default:
		change.at, change.separator, change.after = c[0].Offset, ", ", ","
	}
	for i := range c {
		// In an ALTER TABLE, the same words elsewhere belong to a partitioning or are names.
		rest, startsClause := c[i+1:], !isAlter || i == 0 || c[i-1].Is(",")
		if rest.Accept("="); !startsClause || len(rest) == 0 {
			continue
		}
		if c[i].Is("algorithm") && rest.AtAny("instant", "nocopy", "inplace", "copy") {
			change.algorithm = strings.Replace(strings.ToUpper(rest[0].Text), "NOCOPY", "INPLACE", 1)
		} else if c[i].Is("lock") && rest.AtAny("none", "shared", "exclusive") {
			change.lock = strings.ToUpper(rest[0].Text)
		}
	}
	return change, true
}

// on returns the statement with the terms added. fits is false if the statement demands
// other terms.
func (change tableChange) on(t terms) (_ sqltext.Statement, fits bool) {
	blocks := change.lock == "SHARED" || change.lock == "EXCLUSIVE"
	if change.algorithm != "" && change.algorithm != t.algorithm || t.lock == "NONE" && blocks ||
		t.use.Lock == rehearsal.Share && change.lock == "NONE" {
		return sqltext.Statement{}, false
	}
	var added []string
	if change.algorithm == "" {
		added = append(added, "ALGORITHM="+t.algorithm)
	}
	if change.lock == "" && t.lock != "" {
		added = append(added, "LOCK="+t.lock)
	}
	statement := change.statement
	if len(added) > 0 {
		text := " " + strings.Join(added, change.separator) + change.after + " "
		statement.SQL = statement.SQL[:change.at] + text + statement.SQL[change.at:]
	}
	return statement, true
}

// lastName consumes a name, which may be qualified by a database, and returns its last part.
func lastName(c *sqlparse.Cursor) string {
	name := c.Next().Value()
	if c.Accept(".") {
		return c.Next().Value()
	}
	return name
}
