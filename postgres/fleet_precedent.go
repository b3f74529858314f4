package postgres

import (
	"context"
	"crypto/md5" //nolint:gosec // It only shows whether a table has changed, and the server has md5 built in.
	"encoding/hex"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/postgres/internal/wire"
)

// Most of what a run asks the server has the same answer for every tenant with the same
// history. So once one of them has been migrated, the others can take a [shortcut].

// precedent is what the usual run of one tenant found out.
type precedent struct {
	code code

	// neighbours lists the OIDs of the objects in the schemas on the caller's search path.
	// sameNeighbours is an SQL condition that holds until one comes or goes.
	neighbours, sameNeighbours string

	// steady is set if neither a stored routine nor the run of another target can add a neighbour.
	steady bool

	// longest is the caller's statement_timeout, which a shortcut must not raise, or 0.
	longest time.Duration

	// credit rises with each shortcut that works, and falls with each that does not. None is tried at zero.
	credit atomic.Int64
}

// history is the text that stands for the records of a table, and the last one's version.
type history struct {
	text []byte
	last int64
}

func historyOf(records []driver.Record) history {
	h := history{text: make([]byte, 0, 32*(len(records)+1))}
	for _, record := range records {
		h.add(record)
	}
	return h
}

func (h *history) add(r driver.Record) {
	h.text = strconv.AppendInt(append(strconv.AppendInt(h.text, r.Version, 10), ' '), r.MinBuild, 10)
	h.text, h.last = append(append(append(append(h.text, ' '), r.Checksum...), r.Note...), ','), r.Version
}

// digest is what historySQL computes on the server.
func (h history) digest() string {
	sum := md5.Sum(h.text) //nolint:gosec // See the import.
	return hex.EncodeToString(sum[:])
}

const historySQL = `md5(string_agg(concat(version, ' ', coalesce(min_build, 0), ' ', checksum, note, ','), ''
  ORDER BY version))`

// plainHistory returns a state's records, if a policy can decide from those alone. It returns nil if there
// is more to know, such as a second table, a note or background work.
func plainHistory(ledger driver.Ledger, state driver.State) []driver.Record {
	hasNote := func(r driver.Record) bool { return r.Note != "" }
	if len(ledger.Tables) != 1 || ledger.Tables[0].Layout == driver.SingleRow ||
		len(ledger.Probes)+len(ledger.OtherLocks) > 0 || state.HasWork ||
		slices.ContainsFunc(state.Tables[0].Records, hasNote) {
		return nil
	}
	return state.Tables[0].Records
}

// setPrecedent follows a usual run that has succeeded. It allows no shortcut if the database has code
// that could swallow a timeout, leave something in the session, or do what a rollback does not undo.
func (c *conn) setPrecedent(ctx context.Context) {
	const firstCredit = 8

	_, pipelines := c.wire.(wire.Pipeliner)
	s := &c.session
	knownHarmless := (!s.hasRoutines || s.baseline != nil) && !s.code.has(^(defers | resets | defines | copiesTypes))
	if c.fleetShare == nil || c.lockedAt == nil || !pipelines || s.onCitus || !knownHarmless {
		return
	}
	digest := historyOf(c.lockedAt).digest()
	if _, known := c.fleetShare.precedents.Load(digest); known {
		return
	}
	// No schema is left out as this tenant's own, since it would be a neighbour to the others.
	path := confinement("")
	answers, err := c.rows(ctx, "SELECT (SELECT string_agg(oid::text, ',') FROM ("+path.neighboursSQL()+") neighbours), "+
		path.otherSchemas()+", "+sumOfMembers(path.otherSchemas())+
		", extract(epoch FROM "+quoteText(s.timeouts["statement_timeout"])+"::interval)")
	if err != nil {
		return // The next tenant sets the precedent.
	}
	neighbours, schemas, sum := answers[0][0][0], answers[0][0][1], answers[0][0][2]
	p := &precedent{code: s.code, neighbours: neighbours, sameNeighbours: sumOfMembers(quoteText(schemas)) + " = " + sum}
	p.steady = !s.code.has(defines) && len(*c.fleetShare.onPath.Load()) == 0
	p.credit.Store(firstCredit)
	if p.longest, err = time.ParseDuration(answers[0][0][3] + "s"); err == nil {
		c.fleetShare.precedents.LoadOrStore(digest, p)
	}
}

// sumOfMembers adds up the OIDs of everything in an array of schemas.
func sumOfMembers(schemas string) string {
	return "(SELECT coalesce(sum(objid::int8), 0) FROM pg_depend " +
		"WHERE refclassid = 'pg_namespace'::regclass AND refobjid = ANY (" + schemas + "))"
}

// precedentFor returns the precedent that allows a schema a shortcut, or nil.
func (v *convoy) precedentFor(schema string) *precedent {
	r := v.readings[schema]
	if r == nil || plainHistory(r.tables.ledger, r.state) == nil {
		return nil
	}
	found, _ := v.fleetShare.precedents.Load(historyOf(r.state.Tables[0].Records).digest())
	if p, ok := found.(*precedent); ok && p.credit.Load() > 0 {
		return p
	}
	return nil
}

// HasShortcut implements [driver.Convoy].
func (v *convoy) HasShortcut(schema string) bool { return v.precedentFor(schema) != nil }
