package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/postgres/internal/wire"
)

// readWait bounds a read that stands behind a migration's table lock. The reader
// then polls, like any other waiter.
const readWait = 250 * time.Millisecond

// boundedRead keeps the role's own timeout from ending that wait.
var boundedRead = []string{"SET LOCAL lock_timeout = " + millis(readWait), "SET LOCAL statement_timeout = 0"}

// Read implements [driver.Conn].
//
// It simply selects from the tables, and takes the server's "no such table" as
// the answer when the rest of the reply shows that to be safe. Looking in the
// catalog first would need a second round trip, or a server built with XML.
func (c *conn) Read(ctx context.Context, ledger driver.Ledger) (driver.State, error) {
	if err := checkNames(ledger); err != nil {
		return driver.State{}, err
	}
	c.tables = versionTables{ledger: ledger, schema: ledger.Schema}
	return c.read(ctx)
}

func (c *conn) read(ctx context.Context) (driver.State, error) {
	const standbyAt, subscribedAt, pathAt, currentAt = 0, 1, 2, 3

	t := &c.tables
	opening := []string{"SHOW in_hot_standby", "SELECT srrelid FROM pg_catalog.pg_subscription_rel"}
	if t.schema == "" {
		opening = append(opening, "SHOW search_path", pathQuery(t.ledger))
	}
	r := t.newReading()
	err := c.look(ctx, boundedRead, r.statements(opening...), r.take)
	if refusal := refusalIn(err); refusal != nil && refusal.Index <= subscribedAt && !c.inTransaction {
		if err := c.identifyServer(ctx); err != nil {
			return driver.State{}, err
		}
	}
	if refusal := refusalIn(err); refusal != nil && refusal.Index == standbyAt && hasCode(err, undefinedObject) {
		return driver.State{}, fmt.Errorf("this server is older than PostgreSQL 14, which pawl needs: %w",
			errors.ErrUnsupported)
	}
	if refusal := refusalIn(err); c.broken || refusal != nil && refusal.Index < len(opening) || len(r.opening) == 0 {
		return driver.State{}, err
	}
	t.standby = r.opening[standbyAt][0][0] == "on"
	if t.schema == "" {
		path := parseSearchPath(r.opening[pathAt][0][0], r.opening[currentAt][0])
		if t.schema = path.current; !path.found || !path.startsAtCurrent() {
			if err := c.findSchema(ctx, path); err != nil {
				return driver.State{}, err
			}
		}
		if t.schema != path.current || path.mayHaveReadOthers(err) {
			return c.read(ctx)
		}
		r.state.HasWork = path.hasWork
	}
	state, err := c.finish(ctx, r, err)
	if err == nil && len(r.opening[subscribedAt]) > 0 {
		err = c.checkNotSubscribed(ctx)
	}
	if err != nil {
		return driver.State{}, err
	}
	return state, c.checkNothingHidden(ctx, state)
}

func (c *conn) checkNotSubscribed(ctx context.Context) error {
	tables := each(c.tables.ledger.Tables, func(table driver.Table) string {
		return "to_regclass(" + quoteText(qualified(c.tables.schema, table.Name)) + ")"
	})
	answers, err := c.rows(ctx, "SELECT 1 FROM pg_subscription_rel WHERE srrelid IN ("+tables+")")
	if err != nil || len(answers[0]) == 0 {
		return err
	}
	return errors.New("this database gets its version table by logical replication, " +
		"which copies the records but not the changes to the schema: " +
		"take that table out of the publication, refresh the subscription, delete the records of " +
		"migrations that have not run here, and migrate this database too")
}

// checkNothingHidden refuses a version table that looks empty while row security may be hiding its rows.
func (c *conn) checkNothingHidden(ctx context.Context, state driver.State) error {
	for i, table := range state.Tables {
		if !table.Exists || len(table.Records) > 0 {
			continue
		}
		name := qualified(state.Schema, c.tables.ledger.Tables[i].Name)
		answers, err := c.rows(ctx, "SELECT row_security_active("+quoteText(name)+")")
		if err != nil {
			return err
		}
		if answers[0][0][0] == "t" {
			return fmt.Errorf("row security may be hiding the rows of %s from this role: give it a policy that shows them all",
				name)
		}
	}
	return nil
}

func checkNames(ledger driver.Ledger) error {
	for _, table := range ledger.Tables {
		if err := checkName("table", table.Name); err != nil {
			return err
		}
	}
	return checkName("schema", ledger.Schema)
}

// reading gathers a state from one message: some opening statements, a query
// for each table, and the probes. A missing table ends the message, so the
// tables after it take another.
type reading struct {
	tables *versionTables
	state  driver.State

	// opening has the rows of the first message's opening statements, by their numbers.
	opening map[int]driver.Rows

	// first is the index of the first table that the last message read, and offset is the
	// index of the statement that read it.
	first, offset int

	// workAt is the statement of the first message that looks for the work table.
	workAt int

	// oneOfMany is set for part of a read of many schemas, which looks for all of their work tables at once.
	oneOfMany bool

	// mayWrite is set for the read under an exclusive lock.
	mayWrite bool

	// unreadable is set by a version that is not a number.
	unreadable error
}

func (t *versionTables) newReading() *reading {
	ledger := t.ledger
	t.extents = make([]extent, len(ledger.Tables))
	r := &reading{
		tables:  t,
		workAt:  -1,
		opening: map[int]driver.Rows{},
		state:   driver.State{Tables: make([]driver.TableState, len(ledger.Tables))},
	}
	if len(ledger.Probes) > 0 {
		r.state.Probes = make([]driver.Rows, len(ledger.Probes))
	}
	return r
}

func (r *reading) statements(opening ...string) []string {
	ledger := r.tables.ledger
	probing := r.state.Probes != nil
	if probing && r.tables.schema != "" {
		opening = append(opening, "SELECT "+pathTo(r.tables.schema).set(local))
	}
	if r.first == 0 && len(ledger.Tables) > 0 && !r.oneOfMany && r.tables.schema != "" {
		opening, r.workAt = append(opening, r.tables.hasWorkSQL()), len(opening)
	}
	r.offset = len(opening)
	statements := opening
	for i := r.first; i < len(ledger.Tables); i++ {
		statements = append(statements, r.tables.selectRecords(i, r.mayWrite, r.oneOfMany))
	}
	if probing {
		statements = append(statements, ledger.Probes...)
	}
	return statements
}

func (r *reading) take(statement int, values [][]byte) {
	switch table := statement - r.offset + r.first; {
	case statement == r.workAt && r.first == 0 && statement < r.offset:
		r.state.HasWork = true
	case statement < r.offset:
		r.opening[statement] = append(r.opening[statement], wire.Texts(values))
	case table < len(r.state.Tables):
		r.takeRecord(table, values)
	default:
		probe := table - len(r.state.Tables)
		r.state.Probes[probe] = append(r.state.Probes[probe], wire.Texts(values))
	}
}

func (r *reading) takeRecord(table int, values [][]byte) {
	version, err := strconv.ParseInt(string(values[0]), 10, 64)
	if err != nil {
		r.unreadable = fmt.Errorf("%s is not this policy's version table, so choose another name for that: "+
			"it has the version %.40q",
			qualified(r.tables.schema, r.tables.ledger.Tables[table].Name), values[0])
	}
	record := driver.Record{Version: version, Checksum: string(values[1]), MinBuild: integer(values[2])}
	if string(values[3]) != noSuchColumn {
		record.Note = string(values[3])
		if len(values) > 4 {
			r.tables.extents[table] = extentOf(values[4])
		}
	}
	if len(values) > 5 {
		takeDetails(&record, values[5:])
	}
	content := &r.state.Tables[table]
	if n := len(content.Records); n == cap(content.Records) {
		// append grows a long slice by a quarter, and so copies a long history five times over.
		content.Records = slices.Grow(content.Records, 3*n)
	}
	content.Records = append(content.Records, record)
}

// integer takes NULL as 0.
func integer(text []byte) int64 {
	if len(text) == 0 {
		return 0
	}
	n, _ := strconv.ParseInt(string(text), 10, 64)
	return n
}

// finish completes a read, given the error of its first message, and returns the whole state.
func (c *conn) finish(ctx context.Context, r *reading, err error) (driver.State, error) {
	tables := c.tables.ledger.Tables
	missing := make([]bool, len(tables))
	for err != nil {
		refusal := refusalIn(err)
		if hasCode(err, lockNotAvailable) || hasCode(err, deadlockDetected) {
			return driver.State{}, driver.ErrBusy
		} else if refusal == nil || refusal.Index < r.offset {
			return driver.State{}, err
		}
		table := refusal.Index - r.offset + r.first
		switch {
		case table < len(tables) && hasCode(err, undefinedTable):
			missing[table] = true
		case table < len(tables):
			return driver.State{}, c.tables.unreadable(tables[table], err)
		case !hasCode(err, undefinedTable) && !hasCode(err, undefinedColumn):
			return driver.State{}, err
		}
		r.state.Probes, r.first, err = nil, table+1, nil
		if r.first < len(tables) {
			err = c.look(ctx, boundedRead, r.statements(), r.take)
		}
	}

	r.complete(missing)
	c.hasWork = r.state.HasWork
	return r.state, r.unreadable
}

// complete is called once every table has been read, or found missing.
func (r *reading) complete(missing []bool) {
	for i := range r.state.Tables {
		table := &r.state.Tables[i]
		if table.Exists = !missing[i]; table.Exists {
			r.tables.extents[i] = max(r.tables.extents[i], narrow)
		}
		slices.SortFunc(table.Records, func(a, b driver.Record) int { return cmp.Compare(a.Version, b.Version) })
	}
	r.state.Schema, r.state.Standby = r.tables.schema, r.tables.standby
}

func (t *versionTables) unreadable(table driver.Table, err error) error {
	name := qualified(t.schema, table.Name)
	switch {
	case hasCode(err, noPrivilege):
		return fmt.Errorf("%w: the role needs SELECT on %s, and USAGE on its schema", err, name)
	case hasCode(err, undefinedColumn):
		return fmt.Errorf("%s is not this policy's version table, so choose another name for that: %w", name, err)
	}
	return fmt.Errorf("%s: %w", name, err)
}
