// Package driver is the contract between the engine and a database.
//
// An application gets a [Driver] from the package for its client, such as postgres/pgxdriver,
// sqlite or mysql. Of the rest of this package it may meet [StatementError], which is a statement
// that the database refused, and [Batch], which a Go function gets as background work.
//
// # Writing a driver
//
// A [Driver] describes its database with a [Backend], and lends the engine one [Conn] at a time.
// The connection reads the version tables that a [Ledger] names into a [State], takes the lock,
// and applies each [Unit]. Each method is handed all that it needs at once, so that a driver can
// spend a single round trip on it.
//
// That is enough for sqlqueue, the gate and Status. The rest is optional:
//
//   - for retries and events that name who is in the way: [Contender] and [LockInspector];
//   - for commits that do not wait for the disk: [Flusher];
//   - for plans: [Scripter];
//   - for a policy's own queries: [Querier];
//   - for stepwise's files in parts: [Classifier] and [Inspector];
//   - for stepwise's repeatable files and adoption: [Inventory] and [TableLister];
//   - for background work: [Marker] and [Worker];
//   - for fleets: [SchemaLister], [Sharer] with its [Convoy], and [TransactionTracker].
//
// Package drivertest checks an implementation. docs/extending.md in the repository walks through one.
package driver
