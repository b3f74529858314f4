package mysql_test

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/mysql/mysqltest"
	"github.com/pawlmigrate/pawl/sqltext"
)

const hideThings = `CREATE PROCEDURE hide() BEGIN
	SET @hidden = 'set'; SET SESSION div_precision_increment = 9;
	CREATE TEMPORARY TABLE shadowed SELECT 'temporary' AS kind;
	END; CREATE TABLE shadowed SELECT 'lasting' AS kind;`

func TestNothingOfAFileReachesTheNextOrThePool(t *testing.T) {
	const look = `CONCAT_WS(' ', @hidden, @@div_precision_increment, (SELECT kind FROM shadowed), LAST_INSERT_ID() > 0,
		IS_USED_LOCK(DATABASE()) > 0, IF(CURRENT_ROLE() LIKE '%meddler%', 'role', NULL))`
	for _, connections := range []int{0, 1, 2} {
		for _, how := range []string{"up", "a script"} {
			t.Run(fmt.Sprintf("%s/a pool of %d", how, connections), func(t *testing.T) {
				dsn := mysqltest.Database(t)
				db := open(t, dsn)
				db.SetMaxOpenConns(connections)
				run(t, db, "CREATE ROLE IF NOT EXISTS meddler", "GRANT meddler TO CURRENT_USER")
				meddle := "CALL hide(); DO GET_LOCK(DATABASE(), 0); SET ROLE meddler; PREPARE s FROM 'DO 1';" +
					logs("'first'") + logs(look)
				texts := []string{createLog + hideThings, meddle, logs(look), meddle}
				require.NoError(t, applyBy(t, how, dsn, migrator(t, db, files(texts...))))
				const meddled, fresh = "first|set 9 temporary 1 1 role", "4 lasting 0"
				require.Equal(t, meddled+"|"+fresh+"|"+meddled, value(t, db, entries))
				if how == "up" {
					require.Equal(t, fresh, value(t, db, "SELECT "+look))
				}
				texts = append(texts, "PREPARE s FROM 'DO 1';", "EXECUTE s;")
				err := applyBy(t, how, dsn, migrator(t, db, files(texts...)))
				require.ErrorContains(t, err, "Unknown prepared statement")
			})
		}
	}
}

func TestARunNoticesWhatHappenedBetweenItsSessions(t *testing.T) {
	const theirs = "SELECT n FROM theirs"
	for meanwhile, want := range map[string]error{
		"DO 0": nil, "UPDATE v SET note = 'begun'": driver.ErrMoved, "INSERT INTO theirs VALUES (1)": driver.ErrMoved,
	} {
		dsn := mysqltest.Database(t)
		db, other := open(t, dsn), open(t, dsn)
		run(t, other, "CREATE TABLE theirs (n INTEGER)")
		ledger := driver.Ledger{Tables: []driver.Table{{Name: "v"}}, OtherLocks: []int64{4000000001}}
		conn := locked(t, db, ledger, driver.LockRequest{})
		_, err := conn.(driver.Querier).Query(t.Context(), theirs)
		require.NoError(t, err)

		// Like an older build, this ignores the reservation.
		other.SetMaxOpenConns(1)
		name := value(t, other, "SELECT CONCAT('''pawl:', LEFT(SHA2(DATABASE(), 256), 32), ':0''')")
		done := make(chan error, 1)
		go func() {
			var err error
			statements := []string{"DO GET_LOCK(" + name + ", 60)", meanwhile, "DO RELEASE_LOCK(" + name + ")"}
			for _, statement := range statements {
				if err == nil {
					_, err = other.Exec(statement)
				}
			}
			done <- err
		}()
		eventually(t, db, isRunning+"'DO GET_LOCK%' AND STATE = 'User lock'")

		var units []driver.Unit
		for version := range int64(2) {
			step := driver.Step{Name: "file", Statements: driver.Statements(sqltext.Statement{SQL: "SET @a = 1"})}
			insert := driver.Change{Record: driver.Record{Version: version}}
			units = append(units, driver.Unit{Steps: []driver.Step{step}, Changes: []driver.Change{insert}})
		}
		_, err = conn.Apply(t.Context(), units, driver.Attempt{LockWait: patience})
		require.ErrorIs(t, err, want, meanwhile)
		require.NoError(t, <-done)
		require.NoError(t, conn.Unlock(t.Context()))
	}
}

func TestGateWaitsWhileARunChangesSession(t *testing.T) {
	dsn := mysqltest.Database(t)
	db, src := open(t, dsn), files(createLog, logs("1"), logs("2"), logs("3"), logs("4"))
	verdict := make(chan error, 1)
	require.NoError(t, up(t.Context(), db, src, engine.WithEvents(func(event engine.Event) {
		if started, ok := event.(engine.Started); ok && started.Version == 2 {
			go func() { verdict <- migrator(t, open(t, dsn), src).Check(t.Context()) }()
			eventually(t, db, isRunning+"'SELECT IF(GET_LOCK%'")
		}
	})))
	require.NoError(t, <-verdict)
}

// Each file runs up to a statement that fails, and then goes on with another in its place.
func TestAResumedFileHasItsSessionOrIsRefused(t *testing.T) {
	const (
		guarded = "SET @s = (SELECT IF(count(*) = 0, 'CREATE TABLE made (n INTEGER)', 'DO 0') FROM log);" +
			"PREPARE s FROM @s; EXECUTE s;"
		reads    = "CREATE FUNCTION hidden() RETURNS TEXT DETERMINISTIC RETURN @hidden;"
		counting = "CREATE FUNCTION counted() RETURNS INTEGER DETERMINISTIC " +
			"BEGIN INSERT INTO log (entry) VALUES ('once'); RETURN 7; END;"
		lost = "ended with its connection"
	)
	// released is the outcome if the note has no description of the session, where that differs.
	for name, test := range map[string]struct{ done, rest, want, released string }{
		"constants": {
			done: "SET @a = 2; SET @a = @a * 3, time_zone = '+09:00';", rest: logs("CONCAT(@a, @@time_zone)"),
			want: "6+09:00",
		},
		"a setting built on itself": {
			done: "SET sql_mode = CONCAT(@@sql_mode, ',PIPES_AS_CONCAT');", rest: logs("'a' || 'b'"), want: "ab",
		},
		"a prepared statement": {done: `PREPARE s FROM "` + logs("'a'") + `";`, rest: "EXECUTE s;", want: "a"},
		"a guard that has run": {
			done: guarded, rest: "DEALLOCATE PREPARE s;" + guarded + logs("'a'"), want: "!already exists",
		},
		"a guard that has not": {
			done: guarded, rest: "EXECUTE s;", want: "!the prepared statement s was made on line 1",
		},
		"an unused variable": {done: "SET @n = counted();", rest: logs("'a'"), want: "once|a"},
		"an evaluated variable": {
			done: "SET @n = counted(); SET @m = @n;", rest: logs("@m"), want: "!@m was set on line 1",
		},
		"a routine's variable": {done: "CALL hide();", rest: logs("hidden()"), want: "!@hidden was set"},
		"a routine's table": {
			done: "CALL hide();", rest: logs("(SELECT kind FROM shadowed)"), want: "!the temporary table shadowed",
		},
		"a routine's setting": {
			done: "CALL hide();", rest: logs("@@div_precision_increment"), want: "9", released: "!" + lost,
		},
		"an evaluated setting": {
			done: "SET div_precision_increment = counted();", rest: logs("@@div_precision_increment"),
			want: "once|7", released: "!" + lost,
		},
		"a lock": {done: "DO GET_LOCK('mine', 9);", rest: logs("'a'"), want: "!the lock 'mine'"},
		"a lock that was released": {
			done: "DO GET_LOCK('free', 9); DO RELEASE_LOCK('free');", rest: logs("'a'"), want: "a",
		},
		"a table that was dropped": {
			done: "CREATE TEMPORARY TABLE log (n INTEGER); DROP TEMPORARY TABLE log;", rest: logs("'a'"), want: "a",
		},
		"an inserted row's id": {
			done: logs("'a'"), rest: "INSERT INTO shadowed VALUES ('');" + logs("LAST_INSERT_ID()"),
			want: "a|1", released: "!" + lost,
		},
		"an id that is renewed": {done: logs("'a'"), rest: logs("'b'") + logs("LAST_INSERT_ID()"), want: "a|b|2"},
		"a count of rows":       {done: logs("'a'"), rest: logs("ROW_COUNT()"), want: "!ROW_COUNT would report"},
		"tables that it had locked": {
			done: "LOCK TABLES log WRITE;", rest: "DO (SELECT 1 FROM shadowed);", want: "!was not locked",
		},
	} {
		for _, note := range []string{"today's", "released"} {
			t.Run(name+"/"+note, func(t *testing.T) {
				db := open(t, user(t, mysqltest.Database(t), "ALL ON *"))
				setUp, done := createLog+hideThings+reads+counting, test.done+addExtra+"\n"
				require.ErrorContains(t, up(t.Context(), db, files(setUp, done+"DROP TABLE absent")), "absent")
				want := test.want
				if note == "released" {
					run(t, db, `UPDATE pawl_migrations SET note = JSON_REMOVE(note, '$.session') WHERE version = 2`)
					if test.released != "" {
						want = test.released
					}
				}
				err := up(t.Context(), db, files(setUp, done+test.rest))
				if message, fails := strings.CutPrefix(want, "!"); fails {
					require.ErrorContains(t, err, message)
				} else {
					require.NoError(t, err)
					require.Equal(t, want, value(t, db, entries))
				}
			})
		}
	}
}

func TestWhatAResumeBringsBackEndsWithTheFile(t *testing.T) {
	db := open(t, mysqltest.Database(t))
	setUp := createLog + hideThings
	require.Error(t, up(t.Context(), db, files(setUp, "CALL hide(); ALTER TABLE log DROP absent;")))
	require.NoError(t, up(t.Context(), db, files(setUp, "CALL hide();"+addExtra, logs("@@div_precision_increment"))))
	require.Equal(t, "4", value(t, db, entries))
}

func TestAReplicaGetsTheRecordOfAFileThatStopsLogging(t *testing.T) {
	dsn, err := mysqltest.New(t, "--log-bin=binlog", "--server-id=1", "--binlog-format=ROW").CreateDatabase(t.Context())
	require.NoError(t, err)
	db := open(t, dsn)
	require.NoError(t, up(t.Context(), db, files("SET sql_log_bin = 0;"+createLog+"SET sql_log_bin = 1;")))
	events, err := db.Query("SHOW BINLOG EVENTS")
	require.NoError(t, err)
	defer events.Close()
	var kinds []string
	for events.Next() {
		var kind, other string
		require.NoError(t, events.Scan(&other, &other, &kind, &other, &other, &other))
		kinds = append(kinds, kind)
	}
	require.NoError(t, events.Err())
	require.Regexp(t, "Write_rows.*Update_rows", strings.Join(kinds, " "))
}

func TestTheServerTellsOfAVariableThatNoTextShows(t *testing.T) {
	db := open(t, mysqltest.Database(t))
	done := createLog + "SET @s = REVERSE('1 = terces@ TES'); PREPARE s FROM @s; EXECUTE s;" + addExtra
	require.ErrorContains(t, up(t.Context(), db, files(done+logs("absent"))), "absent")
	require.ErrorIs(t, up(t.Context(), db, files(done+logs("@secret"))), driver.ErrSessionLost)
}

func TestStoredDescriptionOfASession(t *testing.T) {
	db := open(t, mysqltest.Database(t))
	text := logs("'a'") + "SET @a = 'b', div_precision_increment = (SELECT 7); TYPO"
	require.Error(t, up(t.Context(), db, files(createLog, text)))
	const stored = "SELECT JSON_UNQUOTE(JSON_EXTRACT(note, '$.session')) FROM pawl_migrations WHERE version = 2"
	decoded, err := base64.RawURLEncoding.DecodeString(value(t, db, stored))
	require.NoError(t, err)
	require.Equal(t, `{"sent":2,"id":"1","set":{"div_precision_increment":"7"},"vars":{"a":"1908338681"}}`,
		string(decoded))
}
