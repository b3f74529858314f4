package sqlwork_test

import (
	"context"
	"database/sql"
	"fmt"
	"path"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlqueue"
	"github.com/pawlmigrate/pawl/stepwise"
)

func turnOf(worker string, rows int64) driver.Turn {
	lease := driver.Lease{Worker: worker, For: time.Minute}
	return driver.Turn{Lease: lease, Rows: rows, Limit: time.Minute, LockWait: time.Second}
}

func TestEachKindOfStatementEndsAsThePlainOneWould(t *testing.T) {
	eachBackend(t, func(d database) {
		d.db.SetMaxOpenConns(1)
		src := numbered("ALTER TABLE t ADD m integer;" +
			mark + "UPDATE t AS x SET n = n + 1, m = id * 2 WHERE id > 5 OR id = 1 -- a remark\n;" +
			mark + "INSERT INTO other (id, n) SELECT id, m FROM t WHERE n = 1;" +
			mark + "DELETE FROM t WHERE m IS NULL;" +
			mark + "CREATE UNIQUE INDEX t_m ON t (m);")
		assert.Len(d, d.migrate(src, engine.WithBackground()).Work.Left, 4)
		assert.Equal(d, rows, d.changed(0))
		require.NoError(d, d.migrator(src).Check(d.Context()), "the gate passes meanwhile")

		done, err := d.migrator(src).Work(d.Context())
		require.NoError(d, err)
		assert.EqualValues(d, rows, done.Finished[0].Rows)
		assert.Equal(d, []int{0, rows - 4}, []int{d.changed(0), d.changed(1)})
		assert.Equal(d, rows-4, d.count("SELECT count(*) FROM other WHERE n = id * 2"))
		_, err = d.db.Exec("UPDATE t SET m = 1")
		require.Error(d, err, "the index is there")
		_, err = d.db.Exec("SELECT 1 FROM pawl_migrations_work")
		require.Error(d, err, "the table of jobs has gone")
	})
}

func TestAnUpdateFromAnotherTableOnSQLite(t *testing.T) {
	d := onSQLite(t)
	d.exec("INSERT INTO other SELECT id, id FROM t")
	d.migrate(numbered(mark + "UPDATE t SET n=-other.n + (SELECT max(id) FROM other) FROM other WHERE other.id = t.id;"))
	assert.Equal(d, rows, d.count(fmt.Sprint("SELECT count(*) FROM t WHERE n + id = ", rows)))
}

func TestASmallTableNeedsNoWorker(t *testing.T) {
	eachBackend(t, func(d database) {
		d.exec(fmt.Sprint("DELETE FROM t WHERE id > ", driver.SmallTable))
		assert.Zero(d, d.leave(increment+mark+"CREATE INDEX t_n ON t (n);"))
		assert.Equal(d, driver.SmallTable, d.changed(1))
	})
}

// Batches of seven rows make nearly every kind of value a bound.
func TestEveryKindOfKey(t *testing.T) {
	t.Parallel()
	// Each has the key's columns, and their values for a row's id.
	for name, c := range map[string]struct {
		create func(*testing.T) database
		keys   map[string]string
	}{
		"mysql": {onMySQL, map[string]string{
			"a varchar(30) CHARACTER SET latin1":       `CONCAT(ELT(1 + id % 4, 'é''', 'E\\', 'e', ' "'), id)`,
			"a varchar(30) COLLATE utf8mb4_bin":        `CONCAT(ELT(1 + id % 3, '😀', CHAR(0), 'ß'), id)`,
			"a binary(16)":                             "UNHEX(LEFT(SHA2(id, 256), 32))",
			"a bigint unsigned":                        "18446744073709551615 - id",
			"a enum('z', 'y', 'x'), b decimal(30, 20)": "1 + id % 3, 1 + id * 0.00000000000000001",
			"a float, b double, c bit(12)":             "id % 9 / 7e0, id % 5 / 3e20, id",
			"a timestamp(3), b datetime(6)": "FROM_UNIXTIME(1e9 + id % 50 / 8), " +
				"'2020-01-01' + INTERVAL id MICROSECOND",
			"a date, b time(2), c year, d mediumint": "'2020-01-01' + INTERVAL id % 3 DAY, " +
				"SEC_TO_TIME(id % 5 - 2), 2000 + id % 7, -id",
			"a int(6) zerofill, b set('p', 'q'), c char(4)": "id % 11, id % 4, id",
		}},
		"sqlite": {onSQLite, map[string]string{
			"a text COLLATE NOCASE": `substr('é''E\e', 1 + id % 5, 1) || id || char(id % 3) || 'x'`,
			"a blob":                "randomblob(12)",
			"a": "CASE id % 4 WHEN 0 THEN id WHEN 1 THEN id / 7.0 + 0.01 " +
				"WHEN 2 THEN 'é' || id ELSE CAST('' || id AS BLOB) END",
			"a real, b integer": "id % 9 / 7e20, 9223372036854775807 - id",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			d := c.create(t)
			for columns, values := range c.keys {
				key := strings.Join(regexp.MustCompile(`\b[a-d]\b`).FindAllString(columns, -1), ", ")
				d.exec("DROP TABLE IF EXISTS k", "DROP TABLE IF EXISTS pawl_migrations",
					fmt.Sprintf("CREATE TABLE k (%s, n integer, PRIMARY KEY (%s))", columns, key),
					"INSERT INTO k SELECT "+values+", 0 FROM t")
				require.Equal(d, 1, d.leave(mark+"UPDATE k SET n = n + 1"), columns)
				worker, ledger, job := d.worker(turnOf("w", 0).Lease)
				for turns := 0; job.State != driver.JobDone; turns++ {
					var err error
					job, err = worker.Advance(d.Context(), ledger, job, turnOf("w", int64(7+turns*turns/4)))
					require.NoError(d, err, columns)
				}
				assert.EqualValues(d, rows, job.Rows, columns)
				assert.Equal(d, rows, d.count("SELECT count(*) FROM k WHERE n = 1"), columns)
			}
		})
	}
}

func TestWorkersThatAreStoppedAtAnyMomentChangeEachRowOnce(t *testing.T) {
	eachBackend(t, func(d database) {
		src := numbered(increment + mark + "CREATE INDEX t_n ON t (n);" + increment)
		d.migrate(src, engine.WithBackground())
		var workers sync.WaitGroup
		for range 2 {
			m := d.migrator(src, engine.WithIdleTimeout(time.Second),
				engine.WithWorkLimits(engine.WorkLimits{RowsPerSecond: 4000}))
			workers.Go(func() {
				for life := time.Millisecond; ; life += life / 4 {
					ctx, cancel := context.WithTimeout(d.Context(), life)
					_, err := m.Work(ctx)
					deadline, _ := ctx.Deadline()
					if cancel(); time.Now().Before(deadline) {
						assert.NoError(d, err)
						return
					}
				}
			})
		}
		workers.Wait()
		assert.Equal(d, rows, d.changed(2))
	})
}

func TestAWorkerThatHasLostItsJobChangesNothing(t *testing.T) {
	eachBackend(t, func(d database) {
		d.leave(increment)
		frozen, ledger, stale := d.worker(driver.Lease{Worker: "frozen"})
		second, _, job := d.worker(turnOf("second", 0).Lease)
		_, err := frozen.Claim(d.Context(), ledger, stale, turnOf("frozen", 0).Lease)
		require.ErrorIs(d, err, driver.ErrJobLost)
		_, err = frozen.Advance(d.Context(), ledger, stale, turnOf("frozen", 50))
		require.ErrorIs(d, err, driver.ErrJobLost)

		next, err := second.Advance(d.Context(), ledger, job, turnOf("second", 10))
		require.NoError(d, err)
		_, err = second.Advance(d.Context(), ledger, job, turnOf("second", 10))
		require.ErrorIs(d, err, driver.ErrJobLost, "as after a commit whose answer was lost")
		require.NoError(d, frozen.Pause(d.Context(), ledger, true))
		_, err = second.Advance(d.Context(), ledger, next, turnOf("second", 10))
		require.ErrorIs(d, err, driver.ErrJobLost)
		assert.Equal(d, []int{rows - 10, 10}, []int{d.changed(0), d.changed(1)})
	})
}

func TestABatchGivesWayToTheApplication(t *testing.T) {
	eachBackend(t, func(d database) {
		d.leave(increment)
		turn := turnOf("w", 10)
		turn.LockWait = time.Millisecond
		worker, ledger, job := d.worker(turn.Lease)
		tx, err := d.db.BeginTx(d.Context(), nil)
		require.NoError(d, err)
		_, err = tx.Exec("UPDATE t SET n = 100 WHERE id = 5")
		require.NoError(d, err)

		_, err = worker.Advance(d.Context(), ledger, job, turn)
		var refused *driver.StatementError
		require.ErrorAs(d, err, &refused)
		assert.True(d, refused.Contended)
		require.NoError(d, tx.Commit())
		_, err = worker.Advance(d.Context(), ledger, job, turnOf("w", 10))
		require.NoError(d, err)
		assert.Equal(d, []int{9, 1}, []int{d.changed(1), d.changed(101)})
	})
}

func TestAFailureNamesItsKeysAndGoesOnOnceMended(t *testing.T) {
	eachBackend(t, func(d database) {
		const start = "CREATE UNIQUE INDEX t_n ON t (n);" + mark
		d.exec("UPDATE t SET n = id", "UPDATE t SET n = -900 WHERE id = 1")
		failing := numbered(start + "UPDATE t SET n = -n WHERE id > 1;")
		_, err := d.migrator(failing).Migrate(d.Context())
		require.ErrorAs(d, err, new(*engine.WorkError))
		assert.Regexp(d, `1_m.sql:3.*the rows? with \(id\)`, err.Error())
		status, err := d.migrator(failing).Status(d.Context())
		require.NoError(d, err)
		assert.Equal(d, driver.JobFailed, status.Work[0].State)

		d.migrate(numbered(start + "UPDATE t SET n = -n WHERE id > 1 AND id <> 900;"))
		assert.Equal(d, rows-2, d.count("SELECT count(*) FROM t WHERE n = -id"))
	})
}

func TestAnIndexIsBuiltOnceItsDuplicatesHaveGone(t *testing.T) {
	eachBackend(t, func(d database) {
		src := numbered(mark + "CREATE UNIQUE INDEX t_n ON t (n);")
		_, err := d.migrator(src).Migrate(d.Context())
		require.ErrorAs(d, err, new(*engine.WorkError))
		d.exec("UPDATE t SET n = id", "ALTER TABLE t ADD meanwhile integer")
		assert.Len(d, d.migrate(src).Work.Finished, 1)
		_, err = d.db.Exec("UPDATE t SET n = 1")
		require.Error(d, err)
	})
}

func TestMySQLDoesNotRepeatDDLWhoseRecordOutlivedIt(t *testing.T) {
	t.Parallel()
	d, text := onMySQL(t), mark+"ALTER TABLE t ADD INDEX (n);"
	d.leave(text)
	d.exec("CREATE TRIGGER crash BEFORE DELETE ON pawl_migrations_work FOR EACH ROW SIGNAL SQLSTATE '45000'")
	_, err := d.migrator(numbered(text)).Work(d.Context())
	require.Error(d, err)
	d.exec("DROP TRIGGER crash", "INSERT INTO t VALUES (0, 0)")
	assert.Len(d, d.migrate(numbered(text)).Work.Finished, 1)
	assert.Equal(d, 1, d.count("SELECT count(*) FROM information_schema.STATISTICS "+
		"WHERE TABLE_SCHEMA = DATABASE() AND COLUMN_NAME = 'n'"))
}

func TestALaterMigrationWaitsOnlyForWorkThatItTouches(t *testing.T) {
	eachBackend(t, func(d database) {
		d.exec("CREATE VIEW v AS SELECT n FROM t", "CREATE TABLE child (id integer, FOREIGN KEY (id) REFERENCES t (id))",
			"CREATE TABLE log (n integer)",
			"CREATE TRIGGER counts AFTER INSERT ON log FOR EACH ROW "+
				"BEGIN INSERT INTO other (id, n) SELECT count(*), 0 FROM t; END")
		for later, left := range map[string]int{
			"ALTER TABLE other ADD m integer":                           1,
			"ALTER TABLE log ADD m integer":                             1,
			mark + "UPDATE t SET n = n * 2":                             2,
			"-- pawl:after 1\nSELECT 1":                                 0,
			"ALTER TABLE `t` ADD m integer":                             0,
			"CREATE TABLE copy AS SELECT * FROM v":                      0,
			"INSERT INTO log (n) VALUES (1)":                            0,
			"INSERT INTO child VALUES (1)":                              0,
			"CREATE TABLE first (n integer); DELETE FROM t WHERE n = 0": 0,
		} {
			d.exec("DROP TABLE IF EXISTS pawl_migrations", "DROP TABLE IF EXISTS pawl_migrations_work", "UPDATE t SET n = 0")
			assert.Equal(d, left, d.leave(increment, later), later)
			assert.Equal(d, rows, d.changed(1-min(left, 1)), later)
		}
	})
}

func TestSqlqueueCommitsBetweenTwoMigrationsForTheWork(t *testing.T) {
	t.Parallel()
	d := onSQLite(t)
	m, err := sqlqueue.New(d.driver, numbered(increment, "INSERT INTO other SELECT 1, sum(n) FROM t"),
		engine.WithBackground())
	require.NoError(d, err)
	result, err := m.Migrate(d.Context())
	require.NoError(d, err)
	assert.Len(d, result.Work.Finished, 1)
	assert.Equal(d, rows, d.count("SELECT n FROM other"))
}

func TestADownFinishesItsWorkUnlessThatIsPaused(t *testing.T) {
	eachBackend(t, func(d database) {
		src := source.Memory(map[string]string{"1_m.up.sql": increment, "1_m.down.sql": "DROP TABLE IF EXISTS other"})
		m := d.migrator(src, engine.WithBackground())
		for _, pause := range []bool{false, true} {
			d.migrate(src, engine.WithBackground())
			if pause {
				_, err := m.Pause(d.Context())
				require.NoError(d, err)
			}
			_, err := m.Down(d.Context(), nil)
			require.NoError(d, err)
			status, err := m.Status(d.Context())
			require.NoError(d, err)
			assert.Empty(d, status.Work)
			assert.Equal(d, rows, d.changed(1))
		}
	})
}

func TestAGoFunctionGetsEachKeyOnce(t *testing.T) {
	eachBackend(t, func(d database) {
		for _, table := range []string{"t", "other"} {
			d.exec("DROP TABLE IF EXISTS pawl_migrations", "REPLACE INTO other VALUES (1, 0), (2, 0)")
			seen := map[string]bool{}
			batches := stepwise.WithBatches(2, "fill", table, func(ctx context.Context, tx *sql.Tx, batch driver.Batch) error {
				for _, key := range batch.Keys {
					seen[key[0]] = true
				}
				_, err := tx.ExecContext(ctx, "UPDATE "+table+" SET n = n + 1 WHERE "+batch.Where)
				return err
			}, nil)
			result := d.migrate(numbered("SELECT 1"), batches)
			assert.Equal(d, table == "t", len(result.Work.Finished) == 1)
			assert.Len(d, seen, d.count("SELECT count(*) FROM "+table))
			assert.Zero(d, d.count("SELECT count(*) FROM "+table+" WHERE n <> 1"))
		}
	})
}

func TestRefusalsComeBeforeAnyChange(t *testing.T) {
	t.Parallel()
	common := map[string]string{
		mark + "UPDATE keyless SET n = 1":                              "has no key",
		mark + "UPDATE t SET ID = -id":                                 "part of the key",
		mark + "UPDATE t SET n = (SELECT count(*) FROM other, t AS x)": "which it also writes",
		mark + "DELETE FROM t WHERE id IN (SELECT n FROM v)":           "which it also writes",
		mark + "INSERT INTO t SELECT -id, n FROM t":                    "which it also writes",
		mark + "INSERT INTO other SELECT count(*), 1 FROM t":           "aggregate",
		mark + "DELETE FROM t LIMIT 5":                                 "LIMIT",
		mark + "DROP TABLE other":                                      "only for an UPDATE",
		mark + "ALTER TABLE t ADD m integer":                           "only for an UPDATE",
		increment + "SELECT 1":                                         "follows one that is marked",
		"CREATE TEMPORARY TABLE x (n integer);" + increment:            "another session",
	}
	for name, c := range map[string]struct {
		create func(*testing.T) database
		setUp  []string
		own    map[string]string
	}{
		"mysql": {onMySQL, []string{
			"CREATE TABLE old (id int PRIMARY KEY, n int) ENGINE = MyISAM",
			"CREATE TABLE moving (at datetime ON UPDATE now() PRIMARY KEY, n int)",
		}, map[string]string{
			mark + "UPDATE old SET n = 1":              "has no transactions",
			mark + "UPDATE moving SET n = 1":           "part of the key",
			mark + "UPDATE t SET n = (@n := @n + 1)":   "belongs to a session",
			mark + "UPDATE t SET n = 1 /*! LIMIT 5 */": "comment",
			"SET foreign_key_checks = 0;" + increment:  "another session",
		}},
		"sqlite": {onSQLite, []string{
			"CREATE TABLE nulls (id text PRIMARY KEY, n)", "INSERT INTO nulls VALUES (NULL, 0)",
		}, map[string]string{
			mark + "UPDATE nulls SET n = 1":                                              "is null in some rows",
			mark + "UPDATE t SET rowid = -rowid":                                         "part of the key",
			mark + "UPDATE t SET n = last_insert_rowid()":                                "belongs to a session",
			mark + "UPDATE t AS x SET (n) = (count(*)) FROM other WHERE other.id = x.id": "aggregate",
			mark + "UPDATE t SET n = row_number() OVER () FROM other":                    "window function",
			"PRAGMA foreign_keys = off;" + increment:                                     "another session",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			d := c.create(t)
			d.exec(append(c.setUp, "CREATE TABLE keyless (n integer UNIQUE)", "CREATE VIEW v AS SELECT n FROM t")...)
			for _, cases := range []map[string]string{common, c.own} {
				for text, reason := range cases {
					_, err := d.migrator(numbered("ALTER TABLE other ADD m integer;\n" + text)).Migrate(d.Context())
					assert.ErrorContains(d, err, reason, text)
				}
			}
			d.exec("ALTER TABLE other ADD m integer")
			assert.Equal(d, rows, d.changed(0))
		})
	}
}

func TestAColumnMayHaveItsTablesName(t *testing.T) {
	eachBackend(t, func(d database) {
		d.exec("ALTER TABLE t ADD t integer")
		d.migrate(numbered(mark + "UPDATE t SET t = 1, " +
			"n = coalesce((SELECT max(n) FROM other WHERE other.id = t.id), t, 1) WHERE t IS NULL"))
		assert.Equal(d, rows, d.changed(1))
	})
}

// A change to this is a change to what every database with unfinished work holds.
func TestStoredJob(t *testing.T) {
	eachBackend(t, func(d database) {
		d.leave(increment)
		worker, ledger, job := d.worker(turnOf("w", 0).Lease)
		_, err := worker.Advance(d.Context(), ledger, job, turnOf("w", 10))
		require.NoError(d, err)
		var stored string
		require.NoError(d, d.db.QueryRow(`SELECT concat_ws('|', id, format, version, file, file_line, file_column, mark,
			statement, names, paused, worker, progress, rows_done) FROM pawl_migrations_work`).Scan(&stored))
		assert.Equal(d, `65537|1|1|0001_m.sql|3|1|1|UPDATE t SET n = n + 1|["t"]|0|w|`+
			`{"columns":["id"],"after":["10"],"end":["2100"]}|10`, stored)
	})
}

func TestAnEditDoesNotBringBackWorkThatHasBeenDoneMeanwhile(t *testing.T) {
	eachBackend(t, func(d database) {
		d.leave(increment + mark + "CREATE INDEX t_n ON t (n);")
		worker, ledger, job := d.worker(turnOf("w", 0).Lease)
		_, err := worker.Advance(d.Context(), ledger, job, turnOf("w", rows))
		require.NoError(d, err)

		conn := worker.(driver.Conn)
		_, err = conn.Lock(d.Context(), ledger, driver.LockRequest{Wait: time.Minute})
		require.NoError(d, err)
		step := driver.Step{Version: 1, Statements: driver.Statements(job.Statement)}
		step.Mends = true
		_, err = conn.Apply(d.Context(), []driver.Unit{{Steps: []driver.Step{step}}}, driver.Attempt{LockWait: time.Minute})
		require.ErrorContains(d, err, "a worker has gone on")
		jobs, err := worker.Jobs(d.Context(), ledger)
		require.NoError(d, err)
		assert.Len(d, jobs, 1)
	})
}

func TestWhatForeignKeysAndChanceWouldChangeIsRefused(t *testing.T) {
	eachBackend(t, func(d database) {
		d.exec("CREATE TABLE tree (id integer PRIMARY KEY, up integer, "+
			"FOREIGN KEY (up) REFERENCES tree (id) ON DELETE SET NULL)",
			"CREATE TABLE child (up integer, peer integer, FOREIGN KEY (up) REFERENCES t (id) ON DELETE CASCADE)")
		random := map[string]string{"mysql": "rand()", "sqlite": "random()"}[path.Base(d.Name())]
		for text, reason := range map[string]string{
			"DELETE FROM tree WHERE up IS NULL":                                       "foreign key on up",
			"DELETE FROM t WHERE id IN (SELECT peer FROM child)":                      "foreign key on up",
			"UPDATE t SET n = (SELECT id FROM other ORDER BY " + random + " LIMIT 1)": "at random",
		} {
			_, err := d.migrator(numbered(mark + text)).Migrate(d.Context())
			assert.ErrorContains(d, err, reason, text)
		}
		d.migrate(numbered(mark + "DELETE FROM tree WHERE id > 5;" +
			mark + "UPDATE t SET n = (SELECT " + random + " > 0 FROM other WHERE other.id = t.id);" +
			mark + "DELETE FROM t WHERE NOT EXISTS (SELECT 1 FROM child WHERE child.up = t.id);"))
		assert.Zero(d, d.count("SELECT count(*) FROM t"))
	})
}

func TestWhatTriggersWouldChangeIsRefused(t *testing.T) {
	eachBackend(t, func(d database) {
		moves := map[string]string{
			"mysql":  "BEFORE UPDATE ON t FOR EACH ROW SET NEW.id = NEW.id + 1",
			"sqlite": "AFTER UPDATE OF n ON t BEGIN UPDATE t SET id = id + 1 WHERE id = NEW.id; END",
		}[path.Base(d.Name())]
		d.exec("CREATE TRIGGER moves "+moves,
			"CREATE TRIGGER notes AFTER DELETE ON t FOR EACH ROW BEGIN INSERT INTO other VALUES (OLD.id, 0); END",
			"CREATE TABLE copy (id integer)",
			"CREATE TRIGGER adds AFTER INSERT ON copy FOR EACH ROW BEGIN INSERT INTO t VALUES (-NEW.id, 0); END")
		for text, reason := range map[string]string{
			"UPDATE t SET n = 1": "a trigger changes the key",
			"DELETE FROM t WHERE NOT EXISTS (SELECT 1 FROM other)": "it reads other",
			"INSERT INTO copy SELECT id FROM t":                    "it reads t",
		} {
			_, err := d.migrator(numbered(mark + text)).Migrate(d.Context())
			assert.ErrorContains(d, err, reason, text)
		}
		d.exec("DROP TRIGGER moves")
		d.migrate(numbered(mark + "UPDATE t SET n = 1 + (SELECT count(*) FROM other);" + mark + "DELETE FROM t WHERE n = 1"))
		assert.Equal(d, rows, d.count("SELECT count(*) FROM other"))
	})
}

func TestAStatementWaitsForTheKeyThatEarlierWorkAdds(t *testing.T) {
	eachBackend(t, func(d database) {
		d.exec("CREATE TABLE late (id integer NOT NULL, n integer)", "INSERT INTO late SELECT id, n FROM t")
		d.migrate(numbered(mark+"CREATE UNIQUE INDEX late_id ON late (id)", mark+"UPDATE late SET n = n + 1"))
		assert.Equal(d, rows, d.count("SELECT sum(n) FROM late"))
	})
}

func TestRowsThatReferToEachOtherAreRefusedOnSQLite(t *testing.T) {
	t.Parallel()
	d := onSQLite(t)
	d.exec("CREATE TABLE tree (id integer PRIMARY KEY, up integer REFERENCES Tree)")
	for _, text := range []string{"DELETE FROM tree", "INSERT INTO tree SELECT id, 1 FROM t"} {
		_, err := d.migrator(numbered(mark + text)).Migrate(d.Context())
		assert.ErrorContains(d, err, "refer to each other", text)
	}
	d.migrate(numbered(mark + "UPDATE tree SET up = NULL"))
}

func TestAKeyFromTheSameFileIsRefusedOnASmallTableToo(t *testing.T) {
	eachBackend(t, func(d database) {
		d.exec("CREATE TABLE late (id integer NOT NULL, n integer)")
		files := numbered(mark + "CREATE UNIQUE INDEX late_id ON late (id);" + mark + "UPDATE late SET n = 1")
		_, err := d.migrator(files).Migrate(d.Context())
		assert.ErrorContains(d, err, "in an earlier migration")
	})
}
