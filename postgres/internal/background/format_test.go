package background_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
)

// The work table is a stored format. testdata/unfinished.sql is a database as the first release with
// background work left it, and must never change.
func TestStoredWorkGoesOn(t *testing.T) {
	t.Parallel()
	stored, err := os.ReadFile("testdata/unfinished.sql")
	require.NoError(t, err)
	d := newDatabase(t)
	files := []string{orders + keyless, countUp, mark + "ALTER TABLE bare ADD PRIMARY KEY (id)"}
	m := d.leave(files...)

	const columns = `SELECT string_agg(concat_ws(' ', attname, atttypid::regtype, attnotnull), ', ' ORDER BY attnum)
		FROM pg_attribute WHERE attrelid = 'pawl_migrations_work'::regclass AND attnum > 0`
	const records = `SELECT string_agg(concat_ws('|', format, migration, scope, file, line, col, mark, statement,
		tables, key, settings->>'search_path'), E'\n' ORDER BY id) FROM pawl_migrations_work`
	written := d.text(columns) + d.text(records)
	d.text("DROP TABLE pawl_migrations_work;" + string(stored))
	require.Equal(t, d.text(columns)+d.text(records), written)

	_, err = m.Work(t.Context())
	require.NoError(t, err)
	require.Equal(t, "1:3000", d.counts())
	require.Equal(t, "PRIMARY KEY (id)",
		d.text("SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conname = 'bare_pkey'"))
	d.requireNoWork()
}

func TestWorkInALaterFormatIsLeftAlone(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	m := d.leave(orders, countUp)
	d.text("UPDATE pawl_migrations_work SET format = 3")
	result, err := m.Work(t.Context())
	require.NoError(t, err)
	require.Len(t, result.Left, 1)
	require.Equal(t, "0:3000", d.counts())
}

func TestWorkTablesName(t *testing.T) {
	for table, want := range map[string]string{
		"pawl_migrations":       "pawl_migrations_work",
		strings.Repeat("a", 59): strings.Repeat("a", 40) + "_74f31681a6ab4422_work",
	} {
		require.Equal(t, want, driver.Ledger{Tables: []driver.Table{{Name: table}}}.WorkTable())
	}
}
