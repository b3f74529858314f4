package mapbroker

import (
	"fmt"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/sqltext"
)

const reshardAdvice = "nodes with different counts must not run together, " +
	"so stop them all, and start with WithReshardFrom (--reshard-from) and the old count"

// checkShardCount accepts a shard table that is empty, or has rows for this build's
// count, or for the count in other.
func (p *policy) checkShardCount(found *findings, other int) error {
	if found == nil {
		return nil
	}
	for i, rows := range found.shards {
		if !slices.Contains([]int{0, p.shards, other}, rows.populatedFor) {
			return fmt.Errorf("%w: %s has rows for %d shards, and this build has %d: %s",
				ErrShardCount, p.shardTables[i], rows.populatedFor, p.shards, reshardAdvice)
		}
	}
	return nil
}

func (p *policy) hasShardRows(found *findings) bool {
	differs := func(rows shardRows) bool { return rows != shardRows{p.shards, p.shards} }
	return found == nil || !slices.ContainsFunc(found.shards, differs)
}

// populateShards returns the work for when only shard rows are missing. A role that may not run DDL can do it.
func (p *policy) populateShards(version int64) engine.Work {
	unit := driver.Unit{Steps: []driver.Step{ownStep(p.shardGuards(), p.shardWrites())}}
	return engine.Work{Units: []engine.Unit{{Unit: unit, Version: version}}}
}

// shardGuards repeat checkShardCount on the server, for a script, and for a
// database that the probes could not read. They come before the template, which
// may seed rows of its own.
func (p *policy) shardGuards() []sqltext.Statement {
	if p.reshard {
		return nil
	}
	return p.forEachShardTable("check the shard count", func(table string) string {
		return fmt.Sprintf(`SELECT coalesce(max(shard_id) + 1, 0) INTO populated FROM %[1]s WHERE shard_id >= 0;
    IF populated NOT IN (0, %[2]d, %[3]d) THEN
      RAISE EXCEPTION '%[4]v: %% has rows for %% shards, and this build has %[2]d', %[6]s::regclass, populated
        USING ERRCODE = 'object_not_in_prerequisite_state', HINT = %[5]s;
    END IF;`, table, p.shards, p.reshardFrom, ErrShardCount, text(reshardAdvice), text(table))
	})
}

// shardWrites add and remove shard rows. They do not touch a row that stays, since a node may have it locked.
func (p *policy) shardWrites() []sqltext.Statement {
	return p.forEachShardTable("write the shard rows", func(table string) string {
		return fmt.Sprintf(`IF EXISTS (SELECT FROM %[1]s WHERE shard_id >= %[2]d) THEN
      DELETE FROM %[1]s WHERE shard_id >= %[2]d;
    END IF;
    INSERT INTO %[1]s (shard_id) SELECT generate_series(0, %[2]d - 1) EXCEPT SELECT shard_id FROM %[1]s ORDER BY 1;`,
			table, p.shards)
	})
}

// forEachShardTable returns a DO block for each shard table, which does nothing if the
// table does not exist. It calls body with the table's quoted name.
func (p *policy) forEachShardTable(doing string, body func(table string) string) []sqltext.Statement {
	if !p.shardsWanted {
		return nil
	}
	var statements []sqltext.Statement
	for _, table := range p.shardTables {
		block := fmt.Sprintf(`
DECLARE
  populated bigint;
BEGIN
  IF %s IS NOT NULL THEN
    %s
  END IF;
END
`, existingTables([]name{table}), body(table.quoted()))
		statements = append(statements, sqltext.Statement{File: doing, SQL: "DO " + sqltext.DollarQuote(block)})
	}
	return statements
}
