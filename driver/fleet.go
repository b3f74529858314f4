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
	// Share returns a driver for runs of one policy in these schemas, with at most atOnce of
	// them under way at a time. The caller calls release once the runs have ended.
	Share(schemas []string, atOnce int) (shared SharedDriver, release func())
}

// SharedDriver is the driver that a [Sharer] gives.
type SharedDriver interface {
	Driver

	// Convoy returns a convoy for some of the schemas, which will be peeked at in this order.
	Convoy(schemas []string) Convoy
}

// Convoy serves the runs in a few schemas with the same round trips. It has a
// connection only during a call, and one goroutine uses it at a time.
type Convoy interface {
	Driver

	// Peek is like [Conn].Read, but may give the state as it was at any moment since the convoy was made. It
	// gives only the usual case, in which every table has rows and there is no background work.
	Peek(ctx context.Context, ledger Ledger) (state State, found bool)

	// HasShortcut reports whether Send is worth trying for the state that Peek has given for a schema. That
	// depends on what the driver has learnt from the usual runs in other schemas.
	HasShortcut(schema string) bool

	// Send commits the shortcuts in order, and stops at the first that it cannot finish. It commits each
	// unit under its schema's lock, and only if nobody else has changed the state that Peek gave. Those that
	// it has not begun can be peeked at again. It stops early if ctx ends.
	Send(ctx context.Context, shortcuts []*Shortcut)
}

// Shortcut is work that was decided without the lock, for a [Convoy] to send.
type Shortcut struct {
	Schema  string
	Units   []Unit
	Attempt Attempt

	// Committed is how many units Send has committed. Failed is set if it began the next one and
	// rolled that back, for a reason that a usual run will find.
	Committed int
	Failed    bool

	// CutOff is the error if the connection was lost, so that it is not known what was committed.
	CutOff error
}

// TransactionTracker is a [Contender] that can follow blockers which another connection has
// found. A run that was postponed uses it to stay out of the lock queue until they have ended.
type TransactionTracker interface {
	// StillOpen returns those of the sessions whose transaction has not ended.
	StillOpen(ctx context.Context, sessions []Session) ([]Session, error)

	// OpenIn returns the other sessions whose transaction has a lock on a table in the schema.
	OpenIn(ctx context.Context, schema string) ([]Session, error)
}
