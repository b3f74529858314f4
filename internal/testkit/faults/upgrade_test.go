//go:build unix

package faults

import (
	"github.com/stretchr/testify/require"
)

// upgrade is a run from one version to another, and what the database looks like
// at each version where it may stop. Those looks come from undisturbed runs.
type upgrade struct {
	policy     policy
	from, to   int
	migrations []string
	looks      map[int]string
}

// rehearse starts from version 0 or 1.
func (d *database) rehearse(p policy, from int, migrations ...string) upgrade {
	d.t.Helper()
	u := upgrade{policy: p, from: from, to: len(migrations) + 1, migrations: migrations, looks: map[int]string{}}
	d.rewind(u)
	d.openBarrier()
	u.looks[from] = d.look(p)
	for version := from + 1; version <= u.to; version++ {
		if version == u.to || !p.oneTransaction {
			d.install(p, migrations[:version-1]...)
			u.looks[version] = d.look(p)
		}
	}
	d.rewind(u)
	return u
}

func (d *database) rewind(u upgrade) {
	d.t.Helper()
	d.exec(freshTables)
	if u.from == 1 {
		d.install(u.policy)
	}
}

// look describes the schema, the records, and the rows that were there at first.
func (d *database) look(p policy) string {
	d.t.Helper()
	records := "''"
	if d.version(p) > 0 {
		records = "(SELECT 'records ' || array_agg(v ORDER BY v)::text FROM (" + p.versions + ") recorded (v))"
	}
	return d.text(`SELECT string_agg(line, E'\n' ORDER BY line) FROM (
		SELECT concat_ws(' ', relname, attname, atttypid::regtype, (SELECT indisvalid FROM pg_index WHERE indexrelid = c.oid))
		FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 WHERE relnamespace = 'public'::regnamespace
		UNION ALL SELECT concat_ws(' ', regexp_replace(proname, '^pawl_retired_.*', 'retired'), pronargs, prosrc)
		FROM pg_proc WHERE pronamespace = 'public'::regnamespace
		UNION ALL SELECT concat_ws(' ', 'rows', count(*), sum(total)) FROM orders WHERE id > 0
		UNION ALL SELECT ` + records + `) lines (line)`)
}

// isWhole checks that a fault has left no lock and no half of anything, and
// returns the version that it did leave.
func (d *database) isWhole(u upgrade) int {
	d.t.Helper()
	d.awaitNoLocks()
	version := d.version(u.policy)
	require.Contains(d.t, u.looks, version, "the run stopped at a version where it may not")
	require.Equal(d.t, u.looks[version], d.look(u.policy), "the database is not wholly at version %d", version)
	return version
}

// recovers checks that the next start finishes the job.
func (d *database) recovers(u upgrade) {
	d.t.Helper()
	d.install(u.policy, u.migrations...)
	require.Equal(d.t, u.to, d.isWhole(u))
}

// fits reports whether a claim is true of a database that is at a version.
func (c claim) fits(u upgrade, version int) bool {
	at := int64(version)
	switch {
	case c.Error == "":
		return version == u.to && c.Result.To == at
	case c.Unknown:
		return true
	case c.Began:
		return c.Version == at && c.Result.To == at &&
			(!c.Unchanged || version == u.from) && c.Result.Changed == (version != u.from)
	}
	return version == u.from && !c.Result.Changed
}

// survives makes every check that follows a fault.
func (d *database) survives(u upgrade, c claim) (version int) {
	d.t.Helper()
	version = d.isWhole(u)
	require.True(d.t, c.fits(u, version), "the database went from version %d to %d, and pawl said %+v", u.from, version, c)
	d.recovers(u)
	return version
}
