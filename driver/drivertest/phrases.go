package drivertest

import "github.com/pawlmigrate/pawl/sqltext"

// phrases are the pieces of SQL that differ from one backend to the next.
type phrases struct {
	// set changes a setting, and show is an expression for its value.
	set, show string

	// endless runs until it is interrupted.
	endless string

	// bare is a statement that cannot run in a transaction, if the backend has one.
	bare string

	// contend waits for a transaction that has written to the log.
	contend string

	// timestamp is the type of a moment in time.
	timestamp string
}

func (f *fixture) phrases() phrases {
	const alter = "ALTER TABLE log ADD COLUMN extra INTEGER"
	switch f.backend.Dialect {
	case sqltext.SQLite:
		return phrases{
			set: "PRAGMA cache_size = 4321", show: "(SELECT cache_size FROM pragma_cache_size)", bare: "VACUUM", contend: alter,
			timestamp: "TIMESTAMP",
			endless:   "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n",
		}
	case sqltext.MySQL:
		return phrases{
			set: "SET group_concat_max_len = 4321", show: "@@group_concat_max_len",
			bare: "CREATE INDEX by_entry ON log (entry)", contend: alter,
			timestamp: "TIMESTAMP", endless: "INSERT INTO log SELECT BENCHMARK(1000000000000, SHA2(RAND(), 256))",
		}
	}
	return phrases{
		set: "SET work_mem = '4321kB'", show: "current_setting('work_mem')",
		bare:    "CREATE INDEX CONCURRENTLY by_entry ON log (entry)",
		contend: alter, timestamp: "TIMESTAMPTZ", endless: "SELECT pg_sleep(3600)",
	}
}
