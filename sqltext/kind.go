package sqltext

import "slices"

// A StatementKind says how a statement bears on the transaction around it.
type StatementKind uint8

// The kinds of statement.
const (
	Ordinary           StatementKind = iota
	Begin                            // BEGIN or START TRANSACTION
	Commit                           // a plain COMMIT or END
	TransactionControl               // ROLLBACK, SAVEPOINT, COMMIT AND CHAIN, SET TRANSACTION and the like
	NonTransactional                 // refused inside a transaction, as VACUUM and CREATE INDEX CONCURRENTLY are
	Setting                          // SET and RESET, but not SET CONSTRAINTS; SQLite's PRAGMA
)

// classify returns the kind of the statement that starts with first and goes on at l.
func classify(first Token, l *lexer) StatementKind {
	switch {
	case first.Is("insert"): // most of any large file
		return Ordinary
	case first.Is("begin") && !l.accept("not", "atomic"), first.Is("start") && l.accept("transaction"):
		return Begin
	case first.Is("commit"), first.Is("end") && l.dialect != MySQL:
		l.acceptAny("work", "transaction")
		l.accept("and", "no", "chain")
		l.accept("no", "release")
		if l.nextCode().Kind == endOfText {
			return Commit
		}
		return TransactionControl
	case first.IsAny("rollback", "abort", "savepoint", "release", "xa"),
		first.Is("prepare") && l.accept("transaction") && l.nextCode().Kind == String:
		return TransactionControl
	case l.dialect == SQLite:
		return classifySQLite(first, l)
	case first.Is("set"):
		return classifySet(l)
	case l.dialect == Postgres && first.Is("reset"):
		return Setting
	case l.dialect == Postgres && refusesTransaction(first, l):
		return NonTransactional
	}
	return Ordinary
}

func classifySet(l *lexer) StatementKind {
	l.acceptAny("session", "local", "global")
	switch t := l.nextCode(); {
	case l.acceptAny(".", "=", "to"): // the word was the name of a setting
	case t.Is("constraints"):
		return Ordinary
	case t.Is("transaction"):
		return TransactionControl
	}
	return Setting
}

func classifySQLite(first Token, l *lexer) StatementKind {
	switch {
	case first.IsAny("vacuum", "attach", "detach"):
		return NonTransactional
	case !first.Is("pragma"):
		return Ordinary
	}
	name := l.nextCode()
	if l.accept(".") {
		name = l.nextCode()
	}
	// Inside a transaction, a checkpoint would wait for that transaction.
	if equalFold(name.Value(), "wal_checkpoint") || equalFold(name.Value(), "journal_mode") && l.acceptAny("=", "(") {
		return NonTransactional
	}
	return Setting
}

// refusesTransaction reports whether PostgreSQL refuses the statement in a transaction block, as
// far as the statement's text shows.
func refusesTransaction(first Token, l *lexer) bool {
	switch {
	case first.IsAny("create", "drop"):
		object := createdObject(l)
		if first.Is("create") && object.Is("subscription") {
			l.seek("with")
			options := readOptions(l)
			return !slices.Contains(options, option{"connect", false}) && !slices.Contains(options, option{"create_slot", false})
		}
		return object.IsAny("database", "tablespace") || object.Is("index") && l.accept("concurrently")
	case first.Is("alter"):
		return alterRefusesTransaction(l)
	case first.Is("reindex"):
		return slices.Contains(readOptions(l), option{"concurrently", true}) ||
			l.nextCode().IsAny("schema", "database", "system") || l.accept("concurrently")
	case first.Is("cluster"):
		readOptions(l)
		l.accept("verbose")
		return l.nextCode().Kind == endOfText
	}
	return first.Is("vacuum") || first.Is("discard") && l.accept("all")
}

func alterRefusesTransaction(l *lexer) bool {
	switch object := l.nextCode(); {
	case object.Is("table"):
		return l.seek("detach", "partition") && l.seek("concurrently")
	case object.Is("database"):
		l.nextCode()
		l.acceptAny("set", "with")
		return l.accept("tablespace") && !l.accept(".")
	case object.Is("subscription"):
		l.nextCode()
		return l.accept("refresh", "publication") ||
			l.acceptAny("set", "add", "drop") && l.accept("publication") &&
				(!l.seek("with") || !slices.Contains(readOptions(l), option{"refresh", false}))
	default:
		return object.Is("system")
	}
}

type option struct {
	name string
	on   bool
}

// readOptions reads a list such as (verbose, connect = false), if one comes next.
func readOptions(l *lexer) (options []option) {
	for more := l.accept("("); more; {
		o := option{name: l.nextCode().Name(), on: true}
		t := l.nextCode()
		for ; t.Kind != endOfText && !t.IsAny(",", ")"); t = l.nextCode() {
			o.on = !slices.Contains([]string{"false", "off", "0"}, lowerASCII(t.Value()))
		}
		options, more = append(options, o), t.Is(",")
	}
	return options
}
