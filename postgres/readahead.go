package postgres

import (
	"context"
	"reflect"
	"slices"
	"sync"

	"github.com/pawlmigrate/pawl/driver"
)

const (
	// A read keeps two locks for each version table until it ends. These bounds keep all
	// of the reads within a sixth of the server's default lock table.
	mostTablesInRead = 125
	mostReadsAtOnce  = 4

	// fewestInRead is how many schemas the first read covers, and the one after a failure.
	fewestInRead = 16

	// mostRecordsInRead bounds the memory that long histories take.
	mostRecordsInRead = 20_000
)

// readAhead reads the version tables of many schemas in one round trip, and gives each
// schema's first Read its part of the answer. It passes on only the usual case, in which
// every table is there and has rows. Any other schema is read by itself.
type readAhead struct {
	schemas []string

	mu sync.Mutex

	// unread maps each schema that has not had its first Read to its index in schemas.
	unread map[string]int

	// Reads have been begun for the schemas before next. size is how many the next one covers.
	next, size int
	underWay   int
	answers    map[int]*answer
}

// answer is one schema's part of a read. Its reading is nil if the read gave nothing to pass on.
type answer struct {
	done    chan struct{}
	reading *reading
}

func newReadAhead(schemas []string) *readAhead {
	a := &readAhead{schemas: schemas, size: fewestInRead, unread: map[string]int{}, answers: map[int]*answer{}}
	for i, schema := range schemas {
		a.unread[schema] = i
	}
	return a
}

// take returns the reading for a ledger's schema, or nil. It may use c for other schemas too.
func (a *readAhead) take(ctx context.Context, c *conn, ledger driver.Ledger) *reading {
	a.mu.Lock()
	place, unread := a.unread[ledger.Schema]
	delete(a.unread, ledger.Schema)
	for unread && (place >= a.next || a.shouldHelp(place)) {
		a.readNext(ctx, c, ledger)
	}
	own := a.answers[place]
	if !unread {
		a.mu.Unlock()
		return nil
	}
	delete(a.answers, place)
	a.mu.Unlock()

	select {
	case <-own.done:
	case <-ctx.Done():
		return nil
	}
	if own.reading == nil || !reflect.DeepEqual(own.reading.tables.ledger, ledger) {
		return nil
	}
	return own.reading
}

// shouldHelp reports whether a caller that would only wait for its answer should read further schemas meanwhile.
func (a *readAhead) shouldHelp(place int) bool {
	select {
	case <-a.answers[place].done:
		return false
	default:
		return a.underWay < mostReadsAtOnce && a.next < min(len(a.schemas), place+mostReadsAtOnce*a.size)
	}
}

// readNext is called with a.mu held, and lets go of it while it waits for the server.
func (a *readAhead) readNext(ctx context.Context, c *conn, ledger driver.Ledger) {
	schemas := a.schemas[a.next:min(a.next+a.size, len(a.schemas))]
	answers, done := make([]answer, len(schemas)), make(chan struct{})
	for i := range answers {
		answers[i].done, a.answers[a.next+i] = done, &answers[i]
	}
	a.next += len(schemas)
	a.underWay++
	a.mu.Unlock()

	readings := c.readSchemas(ctx, ledger, schemas)
	records := 0
	for i, r := range readings {
		for _, table := range r.state.Tables {
			records += len(table.Records)
		}
		if r.isUsual() {
			answers[i].reading = r
		}
	}

	a.mu.Lock()
	close(done)
	a.underWay--
	if len(readings) < len(schemas) {
		a.size = fewestInRead
	} else {
		byLocks, byMemory := mostTablesInRead/len(ledger.Tables), mostRecordsInRead*len(schemas)/(records+1)
		a.size = max(min(4*len(schemas), byLocks, byMemory), 1)
	}
}

func (r *reading) isUsual() bool {
	isEmpty := func(table driver.TableState) bool { return len(table.Records) == 0 }
	return r.unreadable == nil && !slices.ContainsFunc(r.state.Tables, isEmpty)
}

// readSchemas reads a ledger in each of the schemas, and returns the readings before the first that failed.
func (c *conn) readSchemas(ctx context.Context, ledger driver.Ledger, schemas []string) []*reading {
	const standbyAt, subscribedAt, workAt = 0, 1, 2
	// The read gives up at once on a table that is locked, since it holds locks on the others.
	settings := []string{"SET LOCAL lock_timeout = 5", "SET LOCAL statement_timeout = 0"}
	statements := []string{
		"SHOW in_hot_standby", "SELECT srrelid FROM pg_catalog.pg_subscription_rel LIMIT 1",
		"SELECT (SELECT nspname::text FROM pg_catalog.pg_namespace WHERE oid = relnamespace) " +
			"FROM pg_catalog.pg_class WHERE relname = " + quoteText(ledger.WorkTable()),
		"SELECT " + setting{name: "pawl.path", value: currentValue("search_path")}.set(local),
	}
	var readings []*reading
	var starts []int
	for _, schema := range schemas {
		if checkName("schema", schema) != nil {
			break
		}
		ledger.Schema = schema
		r := (&conn{tables: versionTables{ledger: ledger, schema: schema}}).newReading()
		r.oneOfMany = true
		readings, starts = append(readings, r), append(starts, len(statements))
		statements = append(statements, r.statements(r.restorePath()...)...)
	}
	// schemaOf gives -1 for an opening statement.
	schemaOf := func(statement int) int {
		after, _ := slices.BinarySearch(starts, statement+1)
		return after - 1
	}

	standby, subscribed, hasWork := false, false, map[string]bool{}
	err := c.look(ctx, settings, statements, func(statement int, values [][]byte) {
		switch i := schemaOf(statement); {
		case i >= 0:
			readings[i].take(statement-starts[i], values)
		case statement == standbyAt:
			standby = string(values[0]) == "on"
		case statement == subscribedAt:
			subscribed = true
		case statement == workAt:
			hasWork[string(values[0])] = true
		}
	})
	if refusal := refusalIn(err); subscribed || err != nil && refusal == nil {
		return nil
	} else if refusal != nil {
		readings = readings[:max(schemaOf(refusal.Index), 0)]
	}
	for _, r := range readings {
		r.tables.standby, r.state.HasWork = standby, hasWork[r.tables.schema]
	}
	return readings
}

// restorePath takes the previous schema off the search path, where that schema's probes put it.
func (r *reading) restorePath() []string {
	if r.state.Probes == nil {
		return nil
	}
	return []string{"SELECT " + setting{name: "search_path", value: currentValue("pawl.path")}.set(local)}
}
