package drivertest

import (
	"strings"
	"time"

	"github.com/pawlmigrate/pawl/driver"
)

func answersQueries(f *fixture) {
	s := f.connect()
	querier, ok := s.Conn.(driver.Querier)
	if !ok {
		f.Skip("the driver is no Querier")
	}
	f.createLog()
	f.ledger.Probes = []string{
		"SELECT entry, NULL, 42 FROM log ORDER BY entry",
		"SELECT entry FROM log WHERE entry = 'none'",
	}
	f.Nil(f.read().Probes, "the version table is missing")

	f.lock(s)
	_, err := querier.Query(f.ctx, "SELECT 1 FROM absent")
	f.Error(err)
	f.requireLockTaken()
	answers, err := querier.Query(f.ctx, "SELECT count(*) FROM log", "SELECT 'a?'")
	f.NoError(err)
	f.Equal([]driver.Rows{{{"0"}}, {{"a?"}}}, answers)

	unit := f.migration(1, logs("a")+logs("b"))
	unit.Changes[0].NoteSQL = "(SELECT max(entry) FROM log)"
	f.apply(s, unit)
	state := f.read()
	f.Equal("b", state.Tables[0].Records[0].Note)
	f.Len(state.Probes, 2)
	f.Equal(driver.Rows{{"a", "", "42"}, {"b", "", "42"}}, state.Probes[0])
	f.Empty(state.Probes[1])

	for _, probe := range []string{"SELECT 1 FROM absent", "SELECT absent FROM log"} {
		f.ledger.Probes = []string{probe}
		state := f.read()
		f.Nil(state.Probes)
		f.Equal([]int64{1}, versions(state))
	}
}

func namesTheLockHolder(f *fixture) {
	s := f.connect()
	inspector, ok := s.Conn.(driver.LockInspector)
	if !ok {
		f.Skip("the driver is no LockInspector")
	}
	_, err := s.Read(f.ctx, f.ledger)
	f.NoError(err)
	holders, err := inspector.LockHolders(f.ctx, f.ledger)
	f.NoError(err)
	f.Empty(holders)

	f.locked()
	holders, err = inspector.LockHolders(f.ctx, f.ledger)
	f.NoError(err)
	f.Len(holders, 1)
	f.NotZero(holders[0].PID)
}

func writesAScript(f *fixture) {
	scripter, ok := f.driver.(driver.Scripter)
	if !ok {
		f.Skip("the driver is no Scripter")
	}
	f.createLog()
	write := func(units ...driver.Unit) string {
		var text strings.Builder
		f.NoError(scripter.WriteScript(&text, driver.Script{
			Ledger: f.ledger, Units: units, From: new(f.read()),
			Notes: []string{"a note\nDROP TABLE log;"}, LockWait: 10 * time.Second,
		}))
		return text.String()
	}
	first := f.migration(1, logs("a; é"))
	first.Changes[0].Record.Note = "it's \\ a\nnote"
	script := write(first, f.migration(2, logs("b")))
	f.Contains(script, "a; é")
	f.False(f.exists("versions"), "writing a script runs nothing")
	if f.RunScript == nil {
		return
	}

	f.NoError(f.RunScript(f.T, script), script)
	f.Equal([]driver.Record{first.Changes[0].Record, insert(2).Record}, records(f.read().Tables[0]))
	f.Error(f.RunScript(f.T, script), "the database has moved")
	f.Equal([]string{"a; é", "b"}, f.log())

	f.Error(f.RunScript(f.T,
		write(f.migration(3, logs("c")), f.migration(4, logs("d")+broken), f.migration(5, logs("e")))))
	f.Equal([]string{"a; é", "b", "c"}, f.log())
	f.Equal([]int64{1, 2, 3}, versions(f.read()))
}

func listsTables(f *fixture) {
	s := f.connect()
	lister, ok := s.Conn.(driver.TableLister)
	if !ok {
		f.Skip("the driver is no TableLister")
	}
	f.createLog()
	f.exec("CREATE TABLE theirs (Version BIGINT, more TEXT)")
	state, err := s.Read(f.ctx, f.ledger)
	f.NoError(err)
	tables, err := lister.ListTables(f.ctx, driver.TableSearch{Columns: []string{"absent", "version"}})
	f.NoError(err)
	f.Len(tables, 1)
	f.Equal(state.Schema+".theirs", tables[0].Schema+"."+tables[0].Name)
	f.Equal(map[string]string{"version": "bigint", "more": "text"}, tables[0].Columns)

	tables, err = lister.ListTables(f.ctx, driver.TableSearch{Columns: []string{"version"}, Schema: "it's absent"})
	f.NoError(err)
	f.Empty(tables)
}
