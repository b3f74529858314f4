package drivertest

import (
	"fmt"
	"strings"
	"time"

	"github.com/pawlmigrate/pawl/driver"
)

// leaveJob commits a marked UPDATE of a table that is just too big for it to run in place.
func (f *fixture) leaveJob() (driver.Worker, driver.Job) {
	f.Helper()
	if f.backend.Marker == nil {
		f.Skip("the driver does no background work")
	}
	rows := make([]string, driver.SmallTable+1)
	for i := range rows {
		rows[i] = fmt.Sprintf("(%d, 0)", i)
	}
	f.exec("CREATE TABLE counters (id INTEGER PRIMARY KEY, n INTEGER)",
		"INSERT INTO counters VALUES "+strings.Join(rows, ", "))
	unit := f.migration(1, "-- pawl:background\nUPDATE counters SET n = n + 1")
	unit.Steps[0].Marked = true
	f.run(unit)

	state := f.read()
	f.True(state.HasWork)
	f.Equal([]string{"0"}, f.column("SELECT DISTINCT n FROM counters"))
	f.ledger.Schema = state.Schema
	worker, ok := f.connect().Conn.(driver.Worker)
	f.True(ok, "a backend with a Marker needs a Worker")
	jobs, err := worker.Jobs(f.ctx, f.ledger)
	f.NoError(err)
	f.Len(jobs, 1)
	f.Equal(driver.JobWaiting, jobs[0].State)
	return worker, jobs[0]
}

func turnOf(worker string) driver.Turn {
	lease := driver.Lease{Worker: worker, For: patience}
	return driver.Turn{Lease: lease, Rows: 700, Limit: patience, LockWait: unhurried.LockWait}
}

func changesEachRowOnce(f *fixture) {
	worker, job := f.leaveJob()
	first, second := turnOf("first"), turnOf("second")
	stale, err := worker.Claim(f.ctx, f.ledger, job, first.Lease)
	f.NoError(err)
	_, err = worker.Claim(f.ctx, f.ledger, job, second.Lease)
	f.ErrorIs(err, driver.ErrJobLost, "the lease lasts")

	job, err = worker.Advance(f.ctx, f.ledger, stale, first)
	f.NoError(err)
	f.Positive(job.Rows)
	_, err = worker.Advance(f.ctx, f.ledger, stale, first)
	f.ErrorIs(err, driver.ErrJobLost, "the cursor has moved")

	f.NoError(worker.Pause(f.ctx, f.ledger, true))
	_, err = worker.Advance(f.ctx, f.ledger, job, first)
	f.ErrorIs(err, driver.ErrJobLost, "the work is paused")
	f.NoError(worker.Pause(f.ctx, f.ledger, false))

	f.NoError(worker.Release(f.ctx, f.ledger, job, time.Second))
	taken, err := worker.Claim(f.ctx, f.ledger, stale, second.Lease)
	f.NoError(err)
	_, err = worker.Advance(f.ctx, f.ledger, job, first)
	f.ErrorIs(err, driver.ErrJobLost, "the job is another's")

	for taken.State != driver.JobDone {
		taken, err = worker.Advance(f.ctx, f.ledger, taken, second)
		f.NoError(err)
	}
	f.Equal([]string{"1"}, f.column("SELECT DISTINCT n FROM counters"))
	f.NoError(worker.Tidy(f.ctx, f.ledger))
	f.False(f.read().HasWork)
}

func keepsMigrationsBehindWork(f *fixture) {
	f.leaveJob()
	f.createLog()
	demanding := f.migration(2, logs("a"))
	demanding.Steps[0].After = []int64{1}
	s := f.locked()
	for _, unit := range []driver.Unit{f.migration(2, "UPDATE counters SET n = 5"), demanding} {
		refusal := f.refused(s, 0, unit)
		f.ErrorAs(refusal.Err, new(*driver.UnfinishedError))
	}
	f.apply(s, f.migration(2, logs("b")))
	s.close()
	f.Equal([]string{"b"}, f.log())
	f.Equal([]string{"0"}, f.column("SELECT DISTINCT n FROM counters"))
}
