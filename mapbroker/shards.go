package mapbroker

import (
	"fmt"
	"slices"

	"github.com/pawlmigrate/pawl/sqltext"
)

const reshardAdvice = "nodes with different counts must not run together, " +
	"so stop them all, and start with WithReshardFrom (--reshard-from) and the old count"

// checkShardCount accepts a shard table that is empty, or has rows for this build's
// count, or for the count in other.
func (db *database) checkShardCount(other int) error {
	for i, rows := range db.shardRows {
		if !slices.Contains([]int{0, db.shards, other}, rows.populatedFor) {
			return fmt.Errorf("%w: %s has rows for %d shards, and this build has %d: %s",
				ErrShardCount, db.shardTables[i], rows.populatedFor, db.shards, reshardAdvice)
		}
	}
	return nil
}

func (db *database) lacksShardRows() bool {
	differs := func(rows shardRows) bool { return rows != shardRows{db.shards, db.shards} }
	return slices.ContainsFunc(db.shardRows, differs)
}

// shardGuards repeat checkShardCount on the server, for a script, and for a database that the
// probes could not read. They come before the template, which may seed rows of its own.
func (p *policy) shardGuards() []sqltext.Statement {
	if p.reshard {
		return nil
	}
	return p.forEachShardTable("check the shard count", fmt.Sprintf(`IF populated NOT IN (0, %d, %d) THEN
      RAISE object_not_in_prerequisite_state USING
        MESSAGE = format('%v: %%s has rows for %%s shards, and this build has %[1]d', shards, populated),
        HINT = %[4]s;
    END IF;`, p.shards, p.reshardFrom, ErrShardCount, text(reshardAdvice)))
}

// shardWrites add and remove shard rows. They do not touch a row that stays, since a node may have it locked.
func (p *policy) shardWrites() []sqltext.Statement {
	return p.forEachShardTable("write the shard rows", fmt.Sprintf(`IF populated > %[1]d THEN
      EXECUTE format('DELETE FROM %%s WHERE shard_id >= %[1]d', shards);
    END IF;
    EXECUTE format('INSERT INTO %%s (shard_id)
      SELECT generate_series(0, %[1]d - 1) EXCEPT SELECT shard_id FROM %%1$s ORDER BY 1', shards);`, p.shards))
}

// forEachShardTable returns a DO block that runs the body for each shard table that exists.
func (p *policy) forEachShardTable(doing, body string) []sqltext.Statement {
	if !p.shardsWanted {
		return nil
	}
	return own(doing, block(`DECLARE
  shards regclass;
  populated bigint;
BEGIN
  -- This block is to `+doing+`.
  FOR shards IN `+existing(p.shardTables...)+` LOOP
    EXECUTE format('SELECT coalesce(max(shard_id) + 1, 0) FROM %s WHERE shard_id >= 0', shards) INTO populated;
    `+body+`
  END LOOP;
END`))
}
