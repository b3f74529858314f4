// Package pgcatalog reads a schema from the catalog of PostgreSQL 14 to 18.
//
// It covers what pg_dump --schema-only does, except for what [ReadExtras] lists. Of an object
// that needs code in C, such as a procedural language, only the name is read.
package pgcatalog

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// These give the OIDs of all the objects of a kind that are not the system's.
const (
	allRelations = "ARRAY(SELECT oid FROM pg_class WHERE oid >= 16384 AND relkind NOT IN ('i', 'I', 't'))"
	allFunctions = "ARRAY(SELECT oid FROM pg_proc WHERE oid >= 16384)"
	allTypes     = "ARRAY(SELECT oid FROM pg_type WHERE oid >= 16384 AND typrelid = 0 AND typarray <> 0)"
)

var wholeSchemaSQL = sync.OnceValue(func() string { return NewQueries(allRelations, allFunctions, allTypes).script() })

// Read returns the whole schema, in one round trip, and leaves the session and any open
// transaction as they were. It assumes that the current role is the one that runs the
// migrations.
func Read(ctx context.Context, conn *pgconn.PgConn) (schema.Snapshot, error) {
	return ReadAs(ctx, conn, "")
}

// ReadAs is like [Read], for a database whose migrations are run by another role. role is
// a quoted name, as in [schema.Object].Owner.
func ReadAs(ctx context.Context, conn *pgconn.PgConn, role string) (schema.Snapshot, error) {
	return read(ctx, conn, role, wholeSchemaSQL()+"; "+dependenciesSQL)
}

func read(ctx context.Context, conn *pgconn.PgConn, role, queries string) (schema.Snapshot, error) {
	var rows []*row
	dependencies, err := stream(ctx, conn, role, queries, func(_ int, r *row) { rows = append(rows, r) })
	if err != nil {
		return nil, err
	}
	snapshot := assemble(rows, dependencies)
	return snapshot, addDistribution(ctx, conn, snapshot, func(table schema.Key) bool { return snapshot[table] != nil })
}

// ReadInPieces is like [ReadAs], but need not hold the whole schema in memory. It calls use for each
// relation with its parts, and then for the rest. It does not fill in the objects' dependencies.
func ReadInPieces(ctx context.Context, conn *pgconn.PgConn, role string, use func(schema.Snapshot)) error {
	const attachmentsQuery, relationsQuery = 0, 1
	attachments, piece, root := map[uint32][]*row{}, schema.Snapshot{}, uint32(0)
	_, err := stream(ctx, conn, role, wholeSchemaSQL(), func(query int, r *row) {
		if query == attachmentsQuery {
			attachments[r.Root] = append(attachments[r.Root], r)
			return
		}
		relation := uint32(0)
		if query == relationsQuery {
			relation = r.Root
		}
		if relation != root {
			use(piece)
			piece, root = schema.Snapshot{}, relation
			for _, attachment := range attachments[root] {
				attachment.addTo(piece)
			}
		}
		r.addTo(piece)
	})
	if err == nil {
		err = addDistribution(ctx, conn, piece, func(schema.Key) bool { return true })
		use(piece)
	}
	return err
}

// stream runs the queries, and calls use with each object as it arrives, and with the number of its query.
// It returns the rows of dependenciesSQL, if that is among them.
func stream(
	ctx context.Context, conn *pgconn.PgConn, role, queries string, use func(query int, r *row),
) (dependencies []dependency, err error) {
	if role != "" {
		queries = strings.ReplaceAll(queries, migratingRoleSQL, sqltext.Postgres.QuoteText(role))
	}
	begin, end := bounds(conn)
	results := conn.Exec(ctx, begin+"; SET LOCAL "+strings.Join(Settings(), "; SET LOCAL ")+"; "+queries+"; "+end)
	for query := 0; results.NextResult(); {
		rows := results.ResultReader()
		for err == nil && rows.NextRow() {
			if values := rows.Values(); len(values) > 1 {
				var d dependency
				d, err = decodeDependency(values)
				dependencies = append(dependencies, d)
				continue
			}
			r := new(row)
			if err = json.Unmarshal(rows.Values()[0], r); err == nil {
				use(query, r.complete())
			}
		}
		if tag, _ := rows.Close(); tag.Select() { // results.Close has the error too
			query++
		}
	}
	if failed := results.Close(); failed != nil {
		_ = conn.Exec(ctx, end).Close() // the first error is the one to report
		err = failed
	}
	if err != nil {
		return nil, fmt.Errorf("read the catalog: %w", err)
	}
	return dependencies, nil
}

// bounds returns the statements to put round a read, so that its settings do not outlast it.
func bounds(conn *pgconn.PgConn) (begin, end string) {
	if conn.TxStatus() != 'I' {
		return "SAVEPOINT pawl_read", "ROLLBACK TO pawl_read; RELEASE pawl_read"
	}
	return "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", "ROLLBACK"
}
