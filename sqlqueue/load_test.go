package sqlqueue

import (
	"fmt"
	"regexp"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/postgres"
	"github.com/pawlmigrate/pawl/source"
)

func directory(names ...string) source.Source {
	files := fstest.MapFS{}
	for _, name := range names {
		files["db/"+name] = &fstest.MapFile{Data: []byte("SELECT 1")}
	}
	return source.FS(files, "db")
}

func TestLoad(t *testing.T) {
	m, err := New(postgres.Offline(),
		directory("0002_b_2.sql", "0001_a.sql", ".DS_Store", "._0003_c.sql", "README.md", "embed.go", "_old/0009_z.sql"))
	require.NoError(t, err)
	assert.EqualValues(t, 2, m.Version())

	for want, names := range map[string][]string{
		"db/0003_c.sql: there is a gap before it, as no file has version 0002": {"0001_a.sql", "0003_c.sql"},
		"no file has version 0001":                            {"0002_b.sql"},
		"db/0002_b.sql and db/0002_c.sql both have version 2": {"0001_a.sql", "0002_b.sql", "0002_c.sql"},
		"the directory db has no migrations":                  {"README.md"},
		"read the directory db: file does not exist":          {},
	} {
		_, err := New(postgres.Offline(), directory(names...))
		assert.ErrorContains(t, err, want)
	}
	for _, name := range []string{
		"2_b.sql", "00002_b.sql", "0002-b.sql", "0002_B.sql", "0002_.sql", "0002.sql",
		"0002_b.SQL", "0000_b.sql", "+002_b.sql", "0002_b c.sql", "0002_b.up.sql",
	} {
		_, err := New(postgres.Offline(), directory("0001_a.sql", name))
		assert.ErrorContains(t, err, "db/"+name+": misnamed")
	}
}

func TestLockKeysNeverChange(t *testing.T) {
	assert.Equal(t, int64(0x6173796e6371), (&policy{table: "async_schema_migrations"}).Ledger().LockKey)
	assert.Equal(t, engine.LockKey("pawl:jobs"), (&policy{table: "jobs"}).Ledger().LockKey)
}

func FuzzParseName(f *testing.F) {
	for _, name := range []string{"0001_a.sql", "9999_a_1.sql", "0000_a.sql", "001_a.sql", "0001_é.sql", "0_01_a.sql"} {
		f.Add(name)
	}
	legal := regexp.MustCompile(`\A[0-9]{4}_[a-z0-9_]+\.sql\z`)
	f.Fuzz(func(t *testing.T, file string) {
		version, name, ok := parseName(file)
		require.Equal(t, legal.MatchString(file) && file[:4] != "0000", ok)
		if ok {
			require.Equal(t, file, fmt.Sprintf("%04d_%s.sql", version, name))
		}
	})
}
