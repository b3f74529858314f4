// Package pgcatalog reads a schema from the catalog of PostgreSQL 14 to 18.
//
// It covers what pg_dump --schema-only does, except for user mappings, subscriptions,
// security labels, and the versions and comments of extensions. Of an object that needs
// code in C, such as a procedural language, only the name is read.
package pgcatalog

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/schema"
)

var wholeSchemaSQL = sync.OnceValue(func() string {
	all := func(catalog, which string) string {
		return "ARRAY(SELECT oid FROM " + catalog + " WHERE oid >= 16384" + which + ")"
	}
	q := NewQueries(all("pg_class", " AND relkind NOT IN ('i', 'I', 't')"), all("pg_proc", ""),
		all("pg_type", " AND typrelid = 0 AND typarray <> 0"))
	return "SELECT " + strings.Join([]string{q.Relations, q.Attachments, q.Functions, q.Types, q.Rest}, "; SELECT ")
})

// Read returns the whole schema, in one round trip, and leaves the session and any open
// transaction as they were. It assumes that the current role is the one that runs the
// migrations.
func Read(ctx context.Context, conn *pgconn.PgConn) (schema.Snapshot, error) {
	return ReadAs(ctx, conn, "")
}

// ReadAs is like [Read], for a database whose migrations are run by another role. role is
// a quoted name, as in [schema.Object].Owner.
func ReadAs(ctx context.Context, conn *pgconn.PgConn, role string) (schema.Snapshot, error) {
	return read(ctx, conn, role, wholeSchemaSQL(), dependenciesSQL)
}

func read(ctx context.Context, conn *pgconn.PgConn, role, queries, dependencyQuery string) (schema.Snapshot, error) {
	if role != "" {
		queries = strings.ReplaceAll(queries, migratingRoleSQL, sqltext.Postgres.QuoteText(role))
	}
	begin, end := "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", "ROLLBACK"
	if conn.TxStatus() != 'I' {
		begin, end = "SAVEPOINT pawl_read", "ROLLBACK TO pawl_read; RELEASE pawl_read"
	}
	script := begin + "; SET LOCAL " + strings.Join(Settings(), "; SET LOCAL ") + "; " + queries + "; " +
		dependencyQuery + "; " + end
	results, err := conn.Exec(ctx, script).ReadAll()
	if err != nil {
		_ = conn.Exec(ctx, end).Close() // the first error is the one to report
		return nil, fmt.Errorf("read the catalog: %w", err)
	}

	snapshot, addresses := schema.Snapshot{}, map[address]*schema.Object{}
	results = slices.DeleteFunc(results, func(result *pgconn.Result) bool { return !result.CommandTag.Select() })
	descriptions, dependencies := results[:len(results)-1], results[len(results)-1]
	for _, result := range descriptions {
		rows, err := decodeRows(result.Rows[0][0])
		if err != nil {
			return nil, err
		}
		for _, r := range rows {
			addresses[r.At] = &r.Object
			for _, object := range r.objects() {
				snapshot[object.Key()] = object
			}
		}
	}
	if err := link(snapshot, addresses, dependencies.Rows); err != nil {
		return nil, err
	}
	return snapshot, addDistribution(ctx, conn, snapshot)
}
