package drivertest

import (
	"context"
	"time"

	"github.com/pawlmigrate/pawl/driver"
)

// observe is a statement that notes the setting's value in the table seen.
func (f *fixture) observe(when string) string {
	return "INSERT INTO seen VALUES ('" + when + "', " + f.phrases().show + ");"
}

func (f *fixture) createSeen() {
	f.exec("CREATE TABLE seen (moment VARCHAR(100), setting VARCHAR(100))")
}

func (f *fixture) sawTheSetting() []string {
	return f.column("SELECT moment FROM seen WHERE setting LIKE '4321%' ORDER BY moment")
}

func settingsEndWithTheirFile(f *fixture) {
	f.createSeen()
	set := f.phrases().set + ";"
	first := f.migration(1, set+f.observe("same file"))
	units := []driver.Unit{first, f.migration(2, f.observe("next file"))}
	if f.backend.TransactionalDDL {
		first.Steps = append(first.Steps, units[1].Steps...)
		units = []driver.Unit{first}
	}
	units = append(units, f.migration(3, set), f.migration(4, f.observe("next unit")), f.migration(5, set+broken))

	s := f.locked()
	f.refused(s, len(units)-1, units...)
	f.apply(s, f.migration(5, f.observe("after a refusal")))
	f.Equal([]string{"same file"}, f.sawTheSetting())
	f.Equal([]string{"4"}, f.column("SELECT count(*) FROM seen"))
}

func leavesNothingBehind(f *fixture) {
	f.createSeen()
	f.createLog()
	single := f.Open(f.T, 1)

	s := f.lock(f.connectTo(single))
	unfinished := f.migration(1, f.phrases().set+";"+logs("1"))
	unfinished.Steps[0].Continued = true
	f.refused(s, 1, unfinished, f.migration(2, logs("2")+broken))
	s.close()

	// Another process gets the lock and the tables, while the connection idles in its pool.
	f.run(f.migration(2, f.phrases().contend))

	s = f.connectTo(single)
	state, err := s.Read(f.ctx, f.ledger)
	f.NoError(err)
	f.Equal([]int64{1, 2}, versions(state))
	f.apply(f.lock(s), f.migration(3, f.observe("next use")))
	f.Empty(f.sawTheSetting())
	f.Equal([]string{"1"}, f.log())
}

func cancellationStopsTheStatement(f *fixture) {
	f.createLog()
	single := f.Open(f.T, 1)
	s := f.lock(f.connectTo(single))
	f.apply(s, f.migration(1, logs("1")))
	s.close()

	s = f.lock(f.connectTo(single))
	ctx, cancel := context.WithTimeout(f.ctx, 300*time.Millisecond)
	defer cancel()
	_, err := s.Apply(ctx, []driver.Unit{f.migration(2, logs("2")+f.phrases().endless)}, unhurried)
	f.Error(err)
	s.close()

	// The lock would be held for as long as the statement ran.
	s = f.lock(f.connectTo(single))
	f.Equal([]string{"1"}, f.log())
	f.apply(s, f.migration(2, logs("2")))
}

func givesUpOnAContendedTable(f *fixture) {
	f.createLog()
	f.run(changes(insert(1)))
	blocker, err := f.SQL.BeginTx(f.ctx, nil)
	f.NoError(err)
	defer func() { _ = blocker.Rollback() }()
	_, err = blocker.ExecContext(f.ctx, logs("blocker"))
	f.NoError(err)

	s := f.connect()
	if _, err := s.Lock(f.ctx, f.ledger, request(driver.Exclusive, 0)); err != nil {
		f.ErrorIs(err, driver.ErrBusy)
		f.Skip("the driver's lock waits for every writer")
	}
	unit := f.migration(2, f.phrases().contend)
	committed, err := s.Apply(f.ctx, []driver.Unit{unit}, driver.Attempt{LockWait: 50 * time.Millisecond})
	var contended *driver.StatementError
	f.ErrorAs(err, &contended)
	f.True(contended.Contended, "%v", err)
	f.Zero(committed)
	f.requireLockTaken()

	if contender, ok := s.Conn.(driver.Contender); ok {
		blockers := func() []driver.Session {
			sessions, err := contender.Blockers(f.ctx, contended)
			f.NoError(err)
			return sessions
		}
		// A driver may be unable to name the blockers, but it must not name a transaction that has ended.
		for _, session := range blockers() {
			f.NotEmpty(session.Transaction)
		}
		f.NoError(blocker.Commit())
		for len(blockers()) > 0 {
			time.Sleep(20 * time.Millisecond)
		}
	} else {
		f.NoError(blocker.Commit())
	}
	f.apply(s, unit)
	f.Equal([]int64{1, 2}, versions(f.read()))
}
