package drivertest

import (
	"math"
	"time"

	"github.com/pawlmigrate/pawl/driver"
)

// records leaves out the times and accounts, which no check can predict.
func records(table driver.TableState) []driver.Record {
	var list []driver.Record
	for _, record := range table.Records {
		record.AppliedAt, record.Account = time.Time{}, nil
		list = append(list, record)
	}
	return list
}

func readsAnEmptyDatabase(f *fixture) {
	state := f.read()
	f.Len(state.Tables, 1)
	f.False(state.Tables[0].Exists)
	f.Empty(state.Tables[0].Records)
	f.False(state.Standby)

	for _, mode := range []driver.LockMode{driver.Shared, driver.Exclusive} {
		s := f.connect()
		state, err := f.await(f.ctx, s, mode)
		f.NoError(err)
		f.False(state.Tables[0].Exists)
		s.close()
	}
	f.False(f.exists("versions"))
}

func keepsAHistory(f *fixture) {
	full := driver.Record{Version: 3, Name: "third", Checksum: "abc", MinBuild: 2, Note: "a note"}
	f.run(changes(driver.Change{Record: full}, insert(1), insert(2)))
	table := f.read().Tables[0]
	f.Equal([]driver.Record{insert(1).Record, insert(2).Record, full}, records(table))
	f.WithinDuration(time.Now(), table.Records[0].AppliedAt, 10*time.Minute)
	f.Equal([]string{"1", "2"},
		f.column("SELECT version FROM versions WHERE checksum IS NULL AND min_build IS NULL AND note IS NULL ORDER BY 1"))

	f.run(changes(
		driver.Change{Action: driver.Update, Record: driver.Record{Version: 3, Name: "ignored", Checksum: "def"}},
		driver.Change{Action: driver.Delete, Record: driver.Record{Version: 2}},
	))
	f.Equal([]driver.Record{insert(1).Record, {Version: 3, Name: "third", Checksum: "def"}}, records(f.read().Tables[0]))

	f.run(changes(driver.Change{Action: driver.Delete, Record: driver.Record{Version: 1}},
		driver.Change{Action: driver.Delete, Record: full}))
	table = f.read().Tables[0]
	f.True(table.Exists)
	f.Empty(table.Records)
}

func updatesAndInsertsTogether(f *fixture) {
	update := func(version int64) driver.Change {
		return driver.Change{Action: driver.Update, Record: driver.Record{Version: version, Name: "ignored", Note: "updated"}}
	}
	f.refused(f.locked(), 3, changes(insert(1)), changes(update(1), insert(2)),
		changes(update(9), insert(3)), changes(update(2), insert(3)))
	f.Equal([]driver.Record{
		{Version: 1, Name: "m1", Note: "updated"}, insert(2).Record, insert(3).Record,
	}, records(f.read().Tables[0]))
}

func keeps64BitVersions(f *fixture) {
	f.ledger.Tables[0].Layout = driver.History64
	largest := insert(math.MaxInt64)
	largest.Record.MinBuild = math.MaxInt64 - 1
	f.run(changes(insert(20270101120000), largest, insert(0), insert(-1)))
	f.ledger.Detailed = false
	state := f.read()
	f.Equal([]int64{-1, 0, 20270101120000, math.MaxInt64}, versions(state))
	f.Equal(largest.Record.MinBuild, state.Tables[0].Records[3].MinBuild)
}

func keepsASingleRow(f *fixture) {
	f.ledger.Tables = []driver.Table{
		{Name: "first_version", Layout: driver.SingleRow},
		{Name: "second_version", Layout: driver.SingleRow},
	}
	f.run(changes(driver.Change{Table: 1, Action: driver.Update, Record: driver.Record{Version: 4, Note: "old"}}))
	state := f.read()
	f.False(state.Tables[0].Exists)
	f.Equal([]driver.Record{{Version: 4, Note: "old"}}, records(state.Tables[1]))

	next := driver.Record{Version: 5, Checksum: "abc", MinBuild: 3}
	f.run(changes(driver.Change{Table: 0, Record: next}, driver.Change{Table: 1, Record: next}))
	for _, table := range f.read().Tables {
		f.Equal([]driver.Record{next}, records(table))
	}
	f.Equal([]string{"1"}, f.column("SELECT id FROM second_version"))
}

func refusesAVersionTwice(f *fixture) {
	f.createLog()
	f.refused(f.locked(), 1, f.migration(1, logs("first")), f.migration(1, logs("again")))
	f.Equal([]string{"first"}, f.log())
}

func readsAndWidensNarrowTables(f *fixture) {
	f.ledger.Tables = append(f.ledger.Tables, driver.Table{Name: "one_version", Layout: driver.SingleRow})
	f.exec("CREATE TABLE versions (version INTEGER PRIMARY KEY, name TEXT NOT NULL, applied_at "+
		f.phrases().timestamp+" NOT NULL DEFAULT CURRENT_TIMESTAMP)",
		"INSERT INTO versions (version, name) VALUES (1, 'm1')",
		"CREATE TABLE one_version (id INTEGER PRIMARY KEY, schema_version INTEGER NOT NULL)",
		"INSERT INTO one_version VALUES (1, 7)")

	s := f.connect()
	state, err := f.await(f.ctx, s, driver.Exclusive)
	f.NoError(err)
	for _, state := range []driver.State{state, f.read()} {
		f.Equal([]driver.Record{insert(1).Record}, records(state.Tables[0]))
		f.Equal([]driver.Record{{Version: 7}}, records(state.Tables[1]))
	}
	_, err = f.SQL.ExecContext(f.ctx, "SELECT checksum FROM versions")
	f.Error(err, "reading must not widen the table")

	second := driver.Record{Version: 2, Name: "m2", Checksum: "abc", MinBuild: 1, Note: "n"}
	eighth := driver.Record{Version: 8, Note: "n"}
	f.apply(s, changes(driver.Change{Record: second}, driver.Change{Table: 1, Record: eighth}))
	s.close()
	f.exec("INSERT INTO versions (version, name) VALUES (3, 'm3')")
	state = f.read()
	f.Equal([]driver.Record{insert(1).Record, second, insert(3).Record}, records(state.Tables[0]))
	f.Equal([]driver.Record{eighth}, records(state.Tables[1]))
}

func refusesAForeignTable(f *fixture) {
	f.exec("CREATE TABLE versions (something INTEGER)", "INSERT INTO versions VALUES (1)")
	_, err := f.connect().Read(f.ctx, f.ledger)
	f.Error(err)
	f.NotErrorIs(err, driver.ErrBusy)
}

func keepsText(f *fixture) {
	const awkward = "it's \"q\" `b` \\' ? $1 :n %s $$ é😀\n'); DROP TABLE log; --\\"
	f.createLog()
	f.ledger.Tables[0].Name = "Ver.sions \"q\" `b` 'a' \\ ?; --é"
	record := driver.Record{Version: 1, Name: awkward, Checksum: awkward, Note: awkward}
	f.run(changes(driver.Change{Record: record}))
	f.Equal([]driver.Record{record}, records(f.read().Tables[0]))

	record.Note += awkward
	f.run(changes(driver.Change{Action: driver.Update, Record: record}))
	f.Equal([]string{record.Note}, f.column("SELECT note FROM "+f.backend.Dialect.QuoteName(f.ledger.Tables[0].Name)))
	f.True(f.exists("log"))
}
