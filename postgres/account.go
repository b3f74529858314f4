package postgres

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
)

const (
	loginRole = "session_user"

	// transactionAge is in microseconds.
	transactionAge = "(extract(epoch FROM pg_catalog.clock_timestamp() - pg_catalog.now()) * 1e6)::int8"

	// lapsSetting holds the transaction's age at the start of each file so far, each followed by a comma. startLap
	// adds to it, and is terse because it is sent with every file and a run takes a round trip for each 64 KiB.
	lapsSetting = "pawl.l"
	startLap    = "FROM set_config('pawl.l',current_setting('pawl.l')||clock_timestamp()-now()||',',true)"
)

// stopwatch times the files of one unit, with no round trip of its own.
//
// A pipeline sends the records before the client has heard how the files went, so there the server
// does the timing. A unit of one file takes as long as its transaction. In a unit of several
// files, the server notes when each one starts, which is called a lap. The client's clock is used
// for a statement outside a transaction, and for a client that does not pipeline.
type stopwatch struct {
	application *application
	unit        driver.Unit
	files       []driver.Step

	// starts has the time at which the client saw each file begin.
	starts []time.Time
}

func (a *application) newStopwatch(unit driver.Unit) *stopwatch {
	w := &stopwatch{application: a, unit: unit}
	for _, step := range unit.Steps {
		if step.Name != "" {
			w.files = append(w.files, step)
		}
	}
	if w.takesLaps() {
		a.own(preparing, "SET LOCAL "+lapsSetting+" = ''")
	}
	return w
}

// timesEach reports whether the unit has several files with a record each, so that each needs its own time.
func (w *stopwatch) timesEach() bool {
	ledger := w.application.conn.tables.ledger
	return len(w.files) > 1 && len(w.unit.Changes) > 0 && ledger.Tables[0].Layout != driver.SingleRow
}

func (w *stopwatch) takesLaps() bool { return w.timesEach() && !w.application.joinsOwn && !w.unit.Bare }

// start comes before a step's statements.
func (w *stopwatch) start(step driver.Step) {
	switch a := w.application; {
	case step.Name == "":
	case w.takesLaps():
		a.call(step.Name, startLap)
	case w.timesEach() || w.unit.Bare:
		a.then(false, func() { w.starts = append(w.starts, time.Now()) })
	}
}

// record adds the unit's changes, with their accounts.
func (w *stopwatch) record() error {
	a, tables := w.application, &w.application.conn.tables
	if w.takesLaps() {
		a.own(recording, tables.write(w.unit.Changes, a.extents, nil)...)
		if a.extents[0] == wide {
			a.own(recording, w.accountForLaps(flavor.Tables(tables.schema, tables.ledger)[0].Name))
		}
		return nil
	}
	if w.timesEach() {
		// This client takes a round trip for each statement anyway.
		if err := a.flush(); err != nil {
			return err
		}
	}
	accountant := &sqlledger.Accountant{Role: loginRole, Program: a.terms.Program}
	times := append(slices.Clone(w.starts), time.Now())
	for i, file := range w.files {
		switch {
		case w.timesEach():
			accountant.Ran(file, sqlledger.Microseconds(times[i+1].Sub(times[i])))
		case i > 0:
		case len(w.starts) > 0:
			// Neither the server's clock nor the client's has seen all of a unit that left its
			// transaction, so the longer of the two times counts.
			accountant.Ran(file, "greatest("+transactionAge+", "+sqlledger.Microseconds(time.Since(w.starts[0]))+")")
		default:
			accountant.Ran(file, transactionAge)
		}
	}
	a.own(recording, tables.write(w.unit.Changes, a.extents, accountant)...)
	return nil
}

// accountForLaps fills in the accounts of the records that the transaction has made. Each file lasts until the
// start of the next. The laps are counted from the last, since a file's own RESET ALL loses those before it.
func (w *stopwatch) accountForLaps(table string) string {
	var versions []string
	for _, file := range slices.Backward(w.files) {
		versions = append(versions, strconv.FormatInt(file.Version, 10))
	}
	program := w.application.terms.Program
	return fmt.Sprintf(`UPDATE %s SET applied_by = %s, applied_host = nullif(%s, ''), applied_build = nullif(%s, ''),
  finished_at = clock_timestamp(), duration_us = ((SELECT jsonb_object_agg(file, took) FROM (
    SELECT ('{%s}'::int8[])[row_number() OVER back],
      round(extract(epoch FROM lag(age::interval, 1, clock_timestamp() - now()) OVER back - age::interval) * 1e6)
    FROM string_to_table(rtrim(current_setting('%s'), ','), ',') WITH ORDINALITY listed (age, place)
    WINDOW back AS (ORDER BY place DESC)) laps (file, took)) ->> version::text)::int8
WHERE applied_at = now()`,
		table, loginRole, quoteText(program.Host), quoteText(program.Build), strings.Join(versions, ","), lapsSetting)
}

// accountStandIns returns the values that are read in place of the account's columns,
// for a table that lacks them.
func accountStandIns(table string) string {
	return fmt.Sprintf(`NULL applied_by, NULL applied_host, NULL::int8 duration_us, NULL::int8 applied_version,
  NULL::timestamptz finished_at, (SELECT CASE WHEN pg_has_role(relowner, 'USAGE') THEN E'\1' ELSE E'\2' END
    FROM pg_catalog.pg_class WHERE oid = to_regclass(%s)) applied_build`, quoteText(table))
}

// extentOf tells a table's extent from the start of a row's applied_build, or of its stand-in.
func extentOf(build []byte) extent {
	switch string(build) {
	case "\x01":
		return narrow
	case "\x02":
		return unaccounted
	}
	return wide
}

// detailColumns are what [takeDetails] reads.
func detailColumns(table sqlledger.Table, layout driver.Layout) string {
	name, at := "name", "applied_at"
	if layout == driver.SingleRow {
		name, at = "NULL", "CASE WHEN "+table.AccountIsCurrent()+" THEN finished_at END"
	}
	return strings.Join([]string{name, "(extract(epoch FROM " + at + ") * 1e6)::int8",
		table.AccountIsCurrent(), "applied_by", "applied_host", "applied_build", "duration_us"}, ", ")
}

func takeDetails(record *driver.Record, values [][]byte) {
	record.Name = string(values[0])
	if len(values[1]) > 0 {
		record.AppliedAt = time.UnixMicro(integer(values[1])).UTC()
	}
	if current, _ := strconv.ParseBool(string(values[2])); current {
		record.Account = &driver.Account{
			Role: string(values[3]), Program: driver.Program{Host: string(values[4]), Build: string(values[5])},
			Duration: time.Duration(integer(values[6])) * time.Microsecond,
		}
	}
}
