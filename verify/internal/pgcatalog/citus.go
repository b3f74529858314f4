package pgcatalog

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pawlmigrate/pawl/verify/schema"
)

// distributionPrefix starts the name of the object that says how Citus distributes a table.
const distributionPrefix = "distribution of "

// distributionSQL reads how tables are distributed. It leaves out what the cluster
// decides rather than the migrations: the number of shards, a table that is distributed
// with its parent or its schema, and one that Citus only keeps track of.
const distributionSQL = `SELECT name, nspname, relname, CASE
    WHEN partmethod <> 'n'
      THEN format('SELECT create_distributed_table(%L, %L)', name, column_to_column_name(c.oid, partkey))
    WHEN repmodel = 't' THEN format('SELECT create_reference_table(%L)', name)
    ELSE format('SELECT create_distributed_table(%L, NULL)', name) END,
  format('SELECT undistribute_table(%L)', name)
FROM pg_catalog.pg_dist_partition p JOIN pg_catalog.pg_class c ON c.oid = logicalrelid
JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace, format('%I.%I', nspname, relname) name
WHERE NOT relispartition AND (partmethod <> 'n' OR repmodel = 't' OR colocationid <> 0)
  AND n.oid NOT IN (SELECT schemaid FROM pg_catalog.pg_dist_schema)`

// IsDistribution reports whether an object says how Citus distributes a table. [Queries]
// do not return such objects.
func IsDistribution(o *schema.Object) bool {
	return o.Kind == schema.Other && strings.HasPrefix(o.Name, distributionPrefix)
}

// addDistribution adds those objects to a snapshot, for the tables that were read. It does nothing in
// a database without Citus.
func addDistribution(
	ctx context.Context, conn *pgconn.PgConn, snapshot schema.Snapshot, has func(table schema.Key) bool,
) error {
	if snapshot[schema.Key{Kind: schema.Extension, Name: "citus"}] == nil {
		return nil
	}
	results, err := conn.Exec(ctx, distributionSQL).ReadAll()
	if err != nil {
		return fmt.Errorf("read how Citus distributes the tables: %w", err)
	}
	for _, row := range results[0].Rows {
		table := schema.Key{Kind: schema.Table, Name: string(row[0])}
		if !has(table) {
			continue
		}
		object := &schema.Object{
			Kind: schema.Other, Name: distributionPrefix + table.Name, Schema: string(row[1]), Local: string(row[2]),
			Needs: []schema.Key{table}, Other: &schema.OtherDef{Create: []string{string(row[3])}, Undo: string(row[4])},
		}
		snapshot[object.Key()] = object
	}
	return nil
}
