// Package partitions is an example of a policy written from outside pawl. It
// keeps monthly partitions made ahead of time.
//
// Its migrations come from the calendar: one file, month.sql, is run once for this
// month and for each of the next few. In it __MONTH__ stands for the month, as in
// 2027_03, and __FROM__ and __TO__ for its first day and the next month's. A
// month's version is its number, as in 202703.
//
// Every replica can call Migrate as it starts and then daily. The engine sees to
// it that one does the work, and that it stalls no traffic on the parent table.
package partitions

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqltext"
)

const (
	templateFile = "month.sql"
	table        = "partition_months"
)

type policy struct {
	ahead int
	now   func() time.Time

	dialect        sqltext.Dialect
	path, template string
}

// WithMonthsAhead sets how many months are made beyond this one. The default is 2.
func WithMonthsAhead(months int) engine.Option {
	return engine.PolicyOption(func(p *policy) { p.ahead = months })
}

// WithClock replaces time.Now. Months are those of UTC.
func WithClock(now func() time.Time) engine.Option {
	return engine.PolicyOption(func(p *policy) { p.now = now })
}

// New reads month.sql, and does not contact the database.
func New(drv driver.Driver, src source.Source, options ...engine.Option) (*engine.Engine, error) {
	backend := drv.Backend()
	p := &policy{ahead: 2, now: time.Now, dialect: backend.Dialect, path: src.Path(templateFile)}
	config, err := engine.Configure(p, options)
	switch {
	case err != nil:
		return nil, fmt.Errorf("partitions: %w", err)
	case p.ahead < 0:
		return nil, errors.New("partitions: the number of months ahead cannot be negative")
	case !backend.TransactionalDDL:
		return nil, fmt.Errorf("partitions: %v cannot make a month and record it in one transaction: %w",
			backend.Dialect, errors.ErrUnsupported)
	}
	if p.template, err = engine.NewFiles(src, backend.Dialect, config).Text(templateFile); err != nil {
		return nil, err
	}
	return engine.New(drv, p, config), nil
}

func (p *policy) Ledger() driver.Ledger {
	tables := []driver.Table{{Name: table, Layout: driver.History}}
	return driver.Ledger{Tables: tables, LockKey: engine.LockKey("pawl:" + table)}
}

// Version is the last month that has been made.
func (p *policy) Version(state driver.State) int64 {
	if records := state.Tables[0].Records; len(records) > 0 {
		return records[len(records)-1].Version
	}
	return 0
}

// Admit requires only this month's partition, since that is where new rows go.
func (p *policy) Admit(state driver.State) error {
	switch current := p.months()[0]; {
	case current.madeIn(state):
		return nil
	case p.Version(state) == 0:
		return fmt.Errorf("%w: no month has been made: call Migrate", engine.ErrSchemaMissing)
	default:
		return fmt.Errorf("%w: %s has not been made: call Migrate", engine.ErrSchemaBehind, current.name())
	}
}

// Decide puts each missing month in a unit of its own, so that the failure of a later
// month does not undo the one that is needed first.
func (p *policy) Decide(_ context.Context, view engine.View) (engine.Work, error) {
	var work engine.Work
	for _, m := range p.months() {
		if m.madeIn(view.State) {
			continue
		}
		script, err := p.dialect.Parse(p.path, m.expand(p.template))
		if err != nil {
			return engine.Work{}, err
		}
		statements, err := script.InOneTransaction()
		if err != nil {
			return engine.Work{}, err
		}
		work.Units = append(work.Units, engine.Unit{
			Version: max(m.version(), p.Version(view.State)),
			Unit: driver.Unit{
				Steps:   []driver.Step{{Name: m.name(), Version: m.version(), Statements: driver.Statements(statements...)}},
				Changes: []driver.Change{{Action: driver.Insert, Record: driver.Record{Version: m.version(), Name: m.name()}}},
			},
		})
	}
	return work, nil
}

func (p *policy) Describe(_ context.Context, view engine.View) (engine.Status, error) {
	var status engine.Status
	for _, r := range view.Tables[0].Records {
		status.Migrations = append(status.Migrations, engine.MigrationStatus{
			Version: r.Version, Name: r.Name, State: engine.Applied, AppliedAt: r.AppliedAt,
		})
	}
	for _, m := range p.months() {
		status.Build = m.version()
		if !m.madeIn(view.State) {
			status.Migrations = append(status.Migrations, engine.MigrationStatus{
				Version: m.version(), Name: m.name(), State: engine.Pending,
			})
		}
	}
	return status, nil
}

// months returns the months that should exist, from this one on.
func (p *policy) months() []month {
	year, current, _ := p.now().UTC().Date()
	months := make([]month, 1+p.ahead)
	for i := range months {
		months[i].start = time.Date(year, current+time.Month(i), 1, 0, 0, 0, 0, time.UTC)
	}
	return months
}

type month struct{ start time.Time }

func (m month) version() int64 { return int64(100*m.start.Year() + int(m.start.Month())) }
func (m month) name() string   { return m.start.Format("2006_01") }

func (m month) madeIn(state driver.State) bool {
	return slices.ContainsFunc(state.Tables[0].Records, func(r driver.Record) bool { return r.Version == m.version() })
}

func (m month) expand(template string) string {
	from, to := m.start.Format(time.DateOnly), m.start.AddDate(0, 1, 0).Format(time.DateOnly)
	return strings.NewReplacer("__MONTH__", m.name(), "__FROM__", from, "__TO__", to).Replace(template)
}
