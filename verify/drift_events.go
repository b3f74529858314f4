package verify

import (
	"context"
	"database/sql"
	"maps"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/mysqlcatalog"
	"github.com/pawlmigrate/pawl/verify/internal/scratch"
	"github.com/pawlmigrate/pawl/verify/internal/tap"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// The time of a MySQL event may be fixed, or may come from the clock, as a default STARTS and
// CURRENT_DATE + INTERVAL 1 DAY do. The catalog does not say which. So the files are built a second
// time with the session's clock set back, and a time is fixed if both builds give it.

// setClockBack changes the year, the month, the weekday and each part of the time of day.
const setClockBack = "SET timestamp = UNIX_TIMESTAMP(SYSDATE() - INTERVAL '400 1:1:30' DAY_SECOND)"

// earlierBuild is what the files build with the clock set back, or why they could not be built.
type earlierBuild struct {
	snapshot schema.Snapshot
	err      error
}

// buildEarlier builds the files again, if they have made any event.
func (r *run) buildEarlier(ctx context.Context, built schema.Snapshot) (earlier earlierBuild) {
	isEvent := func(o *schema.Object) bool { return mysqlcatalog.Times(o) != nil }
	if r.dialect() != sqltext.MySQL || !slices.ContainsFunc(slices.Collect(maps.Values(built)), isEvent) {
		return earlier
	}
	defer func(own []sqltext.Statement) { r.setup = own }(r.setup)
	r.setup = append([]sqltext.Statement{{File: "setting the clock back", SQL: setClockBack}}, r.setup...)
	earlier.err = r.scratch(ctx, func(db *scratch.Database) (err error) {
		drv := tap.Driver{Driver: db.Driver(), Apply: applyEarlier}
		if err = r.start(ctx, drv, &r.build, freshFails); err == nil {
			earlier.snapshot, err = db.Snapshot(ctx)
		}
		return err
	})
	return earlier
}

func applyEarlier(ctx context.Context, conn tap.Conn, units []driver.Unit) (int, error) {
	units = slices.Clone(units)
	for i := range units {
		units[i].Steps = slices.Clone(units[i].Steps)
		for n, step := range units[i].Steps {
			units[i].Steps[n] = withClockSetBack(step)
		}
	}
	return conn.Apply(ctx, units, driver.Attempt{LockWait: tap.Patience})
}

func withClockSetBack(step driver.Step) driver.Step {
	if statements := step.Statements; statements != nil {
		step.Statements = func(yield func(sqltext.Statement, error) bool) {
			if yield(sqltext.Statement{File: step.Name, SQL: setClockBack}, nil) {
				statements(yield)
			}
		}
	} else if call := step.Func; call != nil {
		step.Func = func(ctx context.Context, tx any) error {
			if _, err := tx.(*sql.Tx).ExecContext(ctx, setClockBack); err != nil {
				return err
			}
			return call(ctx, tx)
		}
	}
	return step
}

// withFixedTimes returns copies of two snapshots in which the fixed times of each event are part of its
// definition. If the earlier build has failed, every time counts as fixed. An event that it lacks has
// expired there, so its times come from the clock.
func (e earlierBuild) withFixedTimes(built, live schema.Snapshot) (_, _ schema.Snapshot) {
	if e.snapshot == nil && e.err == nil {
		return built, live
	}
	left, right := maps.Clone(built), maps.Clone(live)
	for key, event := range built {
		times, earlier := mysqlcatalog.Times(event), mysqlcatalog.Times(e.snapshot[key])
		if times == nil || live[key] == nil {
			continue
		}
		for _, side := range []schema.Snapshot{left, right} {
			var fixed []string
			for i, time := range mysqlcatalog.Times(side[key]) {
				if e.err != nil || earlier != nil && earlier[i] == times[i] {
					fixed = append(fixed, time)
				}
			}
			timed := *side[key]
			if side[key] = &timed; fixed != nil {
				timed.Extra = "(" + strings.Join(fixed, ", ") + ")"
			}
		}
	}
	return left, right
}

// notes explains the differences that a failed build may have caused.
func (e earlierBuild) notes() []string {
	if e.err == nil {
		return nil
	}
	return []string{"Every time of an event is compared, even one that comes from the clock, since the files " +
		"cannot be built with the clock set back (" + e.err.Error() + "). To leave an event out, ignore 'event NAME'."}
}
