package driver

import "context"

// SchemaLister is a [Conn] to a database that can hold many schemas, one for each tenant say.
// Its methods need no Read or Lock before them.
type SchemaLister interface {
	// ListSchemas returns the schemas by name, without the server's own and those of its extensions.
	// Each has an id that a rename does not change. Where schemas cannot be renamed, that is the name.
	ListSchemas(ctx context.Context) (ids map[string]string, err error)

	// SchemaName returns the name that the schema with an id has now, or "" if it has been dropped.
	SchemaName(ctx context.Context, id string) (string, error)

	// KeepAbsent makes Apply on this connection fail if the ledger's schema does not
	// exist. Otherwise Apply would create the schema.
	KeepAbsent()

	// QuerySchemas runs one query of the caller's, and returns its first column.
	QuerySchemas(ctx context.Context, query string) ([]string, error)
}

// Sharer is a [Driver] that can share work between the runs in many of its schemas.
type Sharer interface {
	// Share returns a driver for runs of one policy in these schemas, in about this order, with at
	// most atOnce of them under way at a time. The first Read for a schema may give the state as it
	// was at any moment since Share was called. The caller calls release once the runs have ended.
	Share(schemas []string, atOnce int) (shared Driver, release func())
}

// Shortcutter is a [Conn] that can sometimes lock and apply in one round trip. It relies on what
// the driver has learnt from migrating the other schemas of the same [Sharer].
type Shortcutter interface {
	// HasShortcut reports whether TakeShortcut is worth calling for the state that Read has just given.
	HasShortcut() bool

	// TakeShortcut is like Apply, with no Lock before it. It commits each unit under the lock, and only
	// if nobody else has changed that state. It returns [ErrMoved] at the first unit that it cannot commit,
	// for whatever reason, and then holds nothing.
	TakeShortcut(ctx context.Context, units []Unit, attempt Attempt) (committed int, err error)
}

// TransactionTracker is a [Contender] that can follow blockers which another connection has
// found. A run that was postponed uses it to stay out of the lock queue until they have ended.
type TransactionTracker interface {
	// StillOpen returns those of the sessions whose transaction has not ended.
	StillOpen(ctx context.Context, sessions []Session) ([]Session, error)

	// OpenIn returns the other sessions whose transaction has a lock on a table in the schema.
	OpenIn(ctx context.Context, schema string) ([]Session, error)
}
