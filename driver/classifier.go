package driver

import "github.com/pawlmigrate/pawl/sqltext"

// Classifier recognises a backend's statements by their first words.
type Classifier interface {
	Classify(statement sqltext.Statement) Class
}

// Class is what a policy needs to know of a statement to commit a file in parts.
type Class struct {
	// Kind is the kind that the lexer found, refined for this database. A statement that
	// the database commits by itself is [sqltext.NonTransactional].
	Kind sqltext.StatementKind

	// Joins is set if the statements after this one should share its transaction. It
	// matters in a file that commits in parts and does not say where the parts end.
	Joins bool

	// Isolation is the level that the statement asks of its transaction, as SQL spells it, if that is
	// not READ COMMITTED. A driver that gives one must obey [Unit].Isolation.
	Isolation string

	// Follows is set if the statement reads what the one before it left, as
	// MySQL's ROW_COUNT() does, so that no record of progress may come between them.
	Follows bool

	// Commits is set for a block that contains a COMMIT. MayCommit is set for a call of a
	// procedure, since the procedure's text is not at hand.
	Commits, MayCommit bool

	// Repeatable is set if a second run does no harm, whatever became of the first.
	Repeatable bool

	// WaitsForAll is set if the statement waits for every older transaction,
	// including one that is itself waiting for the migration lock.
	WaitsForAll bool

	// TraceSQL is an expression for use in a [Change]'s NoteSQL, just before the
	// statement runs outside a transaction. It gives a JSON object, from which an
	// [Inspector] can later tell whether the statement took effect. It may be empty.
	TraceSQL string
}

// Classify asks the backend's Classifier, if it has one.
func (b Backend) Classify(statement sqltext.Statement) Class {
	if b.Classifier == nil {
		return Class{Kind: statement.Kind}
	}
	return b.Classifier.Classify(statement)
}
