package pgcatalog

import (
	"context"
	_ "embed" // for the stamps' SQL
	"fmt"
	"strconv"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pawlmigrate/pawl/verify/schema"
)

//go:embed stamps.sql
var stampsSQL string

// Rereader reads one database's schema again and again. It describes a relation anew only if
// the catalog's rows show that the description may have changed. Snapshots therefore share objects.
// Nobody else may change the schema during a read. The zero value is ready to use.
type Rereader struct {
	// known holds each description so far, since a rollback brings earlier ones back.
	known map[version][]*row

	// Roots holds the objects of the last read by their Root, each outermost object first.
	Roots map[uint32][]*schema.Object
}

// version is a relation in one state. It has no stamp if nothing shows whether it has changed.
type version struct {
	relation uint32
	stamp    string
}

const chosenRelations = "$RELATIONS"

var someRelationsSQL = sync.OnceValue(func() string {
	return NewQueries(chosenRelations, allFunctions, allTypes).script() + "; " + dependenciesSQL
})

// Read returns what [Read] would.
func (r *Rereader) Read(ctx context.Context, conn *pgconn.PgConn) (schema.Snapshot, error) {
	versions, err := readVersions(ctx, conn)
	if err != nil {
		return nil, err
	}
	var changed []string
	for _, v := range versions {
		if r.known[v] == nil {
			changed = append(changed, fmt.Sprint(v.relation))
		}
	}
	queries := strings.ReplaceAll(someRelationsSQL(), chosenRelations, "'{"+strings.Join(changed, ",")+"}'::oid[]")
	var rows []*row
	dependencies, err := stream(ctx, conn, "", queries, func(_ int, described *row) { rows = append(rows, described) })
	if err != nil {
		return nil, err
	}
	snapshot := assemble(r.merge(versions, rows), dependencies)
	return snapshot, addDistribution(ctx, conn, snapshot, func(table schema.Key) bool { return snapshot[table] != nil })
}

// merge remembers the new rows, and returns them with those of the relations that have not changed.
func (r *Rereader) merge(versions []version, rows []*row) []*row {
	byRoot := map[uint32][]*row{}
	for _, described := range rows {
		byRoot[described.Root] = append(byRoot[described.Root], described)
	}
	if r.known == nil {
		r.known = map[version][]*row{}
	}
	for _, v := range versions {
		if r.known[v] != nil {
			rows = append(rows, r.known[v]...)
		} else if v.stamp != "" {
			r.known[v] = byRoot[v.relation]
		}
	}
	r.Roots = map[uint32][]*schema.Object{}
	for _, outermost := range []bool{true, false} {
		for _, described := range rows {
			if (described.Parent == "") == outermost {
				r.Roots[described.Root] = append(r.Roots[described.Root], described.objects()...)
			}
		}
	}
	return rows
}

func readVersions(ctx context.Context, conn *pgconn.PgConn) (versions []version, _ error) {
	// The planner takes a catalog that it has not analyzed for a small one.
	const scanEachOnce = "SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL jit = off; " +
		"SET LOCAL enable_nestloop = off; SET LOCAL max_parallel_workers_per_gather = 0; "
	begin, end := bounds(conn)
	results, err := conn.Exec(ctx, begin+"; "+scanEachOnce+stampsSQL+"; "+end).ReadAll()
	if err != nil {
		_ = conn.Exec(ctx, end).Close() // the first error is the one to report
		return nil, fmt.Errorf("read the catalog: %w", err)
	}
	for _, result := range results {
		for _, values := range result.Rows {
			relation, err := strconv.ParseUint(string(values[0]), 10, 32)
			if err != nil {
				return nil, err
			}
			versions = append(versions, version{uint32(relation), string(values[1])})
		}
	}
	return versions, nil
}
