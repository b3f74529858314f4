package postgres

import (
	"context"
	"errors"
	"reflect"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
)

// A read keeps two locks for each version table until it ends. With this many
// tables, it stays within one connection's share of the server's default lock table.
const mostTablesInRead = 32

// convoy reads the version tables of a few schemas in one round trip, and migrates them in another.
// A pool usually lends it the same connection for both, whose server process then knows the tables.
type convoy struct {
	backend
	schemas []string

	// readings has an entry for each schema that has been read. It is nil for one that must be read by itself.
	readings map[string]*reading

	// unreachable is the error of a connection that could not be made. It spares each schema its own wait for one.
	unreachable error
}

// Convoy implements [driver.SharedDriver].
func (b backend) Convoy(schemas []string) driver.Convoy {
	return &convoy{backend: b, schemas: schemas, readings: map[string]*reading{}}
}

func (v *convoy) Connect(ctx context.Context) (driver.Conn, error) {
	if v.unreachable != nil {
		return nil, v.unreachable
	}
	c, err := v.backend.Connect(ctx)
	if !errors.Is(err, context.Canceled) {
		v.unreachable = err
	}
	return c, err
}

func (v *convoy) withConn(ctx context.Context, use func(*conn)) {
	if c, err := v.Connect(ctx); err == nil {
		defer c.Close(ctx)
		use(c.(*conn))
	}
}

// Peek implements [driver.Convoy].
func (v *convoy) Peek(ctx context.Context, ledger driver.Ledger) (driver.State, bool) {
	if _, isRead := v.readings[ledger.Schema]; !isRead && len(ledger.Tables) > 0 && checkNames(ledger) == nil {
		schemas := v.schemas[slices.Index(v.schemas, ledger.Schema):]
		v.read(ctx, ledger, schemas[:min(len(schemas), max(mostTablesInRead/len(ledger.Tables), 1))])
	}
	if r := v.readings[ledger.Schema]; r != nil && reflect.DeepEqual(&r.tables.ledger, &ledger) {
		return r.state, true
	}
	return driver.State{}, false
}

func (v *convoy) read(ctx context.Context, ledger driver.Ledger, schemas []string) {
	var readings []*reading
	v.withConn(ctx, func(c *conn) {
		if c.wire.Bundles() {
			readings = c.readSchemas(ctx, ledger, schemas)
		}
	})
	for i, schema := range schemas {
		// After a schema that failed, the others get another read. If the first one failed, they may all be like it.
		if i <= len(readings) || len(readings) == 0 {
			v.readings[schema] = nil
		}
		if i < len(readings) && readings[i].isUsual() {
			v.readings[schema] = readings[i]
		}
	}
}

func (r *reading) isUsual() bool {
	isEmpty := func(table driver.TableState) bool { return len(table.Records) == 0 }
	return r.unreadable == nil && !r.state.HasWork && !slices.ContainsFunc(r.state.Tables, isEmpty)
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
	}
	if len(ledger.Probes) > 0 {
		statements = append(statements, "SELECT "+setting{name: "pawl.path", value: currentValue("search_path")}.set(local))
	}
	var readings []*reading
	var starts []int
	for _, schema := range schemas {
		if checkName("schema", schema) != nil {
			break
		}
		ledger.Schema = schema
		r := (&versionTables{ledger: ledger, schema: schema}).newReading()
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
		r.complete(make([]bool, len(ledger.Tables)))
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
