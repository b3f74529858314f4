package mapbroker_test

import (
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/mapbroker"
	"github.com/pawlmigrate/pawl/postgres"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqltext"
)

func directory(names ...string) source.Source {
	files := fstest.MapFS{}
	for _, name := range names {
		files["db/"+name] = &fstest.MapFile{Data: []byte("SELECT 1;")}
	}
	return source.FS(files, "db")
}

func TestVersionIsTheHighestMigration(t *testing.T) {
	many := []string{"schema.sql"}
	for version := 2; version <= 1001; version++ {
		many = append(many, fmt.Sprintf("migrations/%03d.sql", version))
	}
	for want, src := range map[int64]source.Source{
		1: directory("schema.sql", "schema_all.sql", "embed.go"),
		3: directory("schema.sql", "migrations/002.sql",
			"migrations/003.sql", "migrations/README.md", "migrations/.004.sql"),
		1001: directory(many...),
	} {
		broker, err := mapbroker.New(postgres.Offline(), src)
		require.NoError(t, err)
		assert.Equal(t, want, broker.Version())
	}
}

func TestBadDirectoryIsRefused(t *testing.T) {
	for want, src := range map[string]source.Source{
		"name the directory that holds schema.sql": directory(),
		"the directory db has no template":         directory("002.sql"),
		"db/schema.sql: the template is empty":     release{"-- To be written."}.source(),
		"db/002.sql would never run":               directory("schema.sql", "002.sql"),
		"db/migrations/001.sql: misnamed":          directory("schema.sql", "migrations/001.sql"),
		"db/migrations/0002.sql: misnamed":         directory("schema.sql", "migrations/0002.sql"),
		"db/migrations/002_add.sql: misnamed":      directory("schema.sql", "migrations/002_add.sql"),
		"db/migrations/002.SQL: misnamed":          directory("schema.sql", "migrations/002.SQL"),
		"004.sql: there is a gap before it, as there is no 003.sql": directory("schema.sql",
			"migrations/002.sql", "migrations/004.sql"),
	} {
		_, err := mapbroker.New(postgres.Offline(), src)
		assert.ErrorContains(t, err, want)
	}
}

func TestBadTemplateIsRefused(t *testing.T) {
	long := strings.Repeat("x", 50)
	for template, want := range map[string]string{
		"CREATE INDEX ON __PREFIX__t (a);":                "an index with no name",
		"CREATE INDEX CONCURRENTLY i ON __PREFIX__t (a);": "transaction",
		"COMMIT;":                  "transaction",
		"SELECT 'open":             "closed",
		"SET search_path = other;": "cannot set search_path",
		"CREATE TABLE __PREFIX__t (a __DATATYPE__);": "no variant has a value for __DATATYPE__",
		"-- pawl:min-build 1":                        "put it in a migration",
		"CREATE TABLE __PREFIX__" + long + "a (); CREATE TABLE __PREFIX__" + long + "b ();": "would become one",
	} {
		_, err := mapbroker.New(postgres.Offline(), release{"SELECT 1;\n" + template}.source())
		assert.ErrorContains(t, err, "db/schema.sql:2:")
		assert.ErrorContains(t, err, want)
	}
}

func TestBadOptionsAreRefused(t *testing.T) {
	type variant = mapbroker.Variant
	variants := mapbroker.WithVariants
	for want, options := range map[string][]engine.Option{
		"at least one variant":     {variants()},
		"cannot start an unquoted": {variants(variant{Prefix: `a"; DROP TABLE t; --`})},
		`"a$$" cannot start`:       {variants(variant{Prefix: "a$$"})},
		"shorten the prefix": {
			variants(variant{Prefix: strings.Repeat("p", 63)}, variant{Prefix: strings.Repeat("p", 64)}),
		},
		"the lock's name is empty": {mapbroker.WithLockName("")},
		`is called "a b"`:          {mapbroker.WithVersionTable("a b")},
		"WithReshard and WithReshardFrom": {
			mapbroker.WithNumShards(2),
			mapbroker.WithReshard(),
			mapbroker.WithReshardFrom(1),
		},
		"two variants have":         {variants(variant{Prefix: "a_"}, variant{Prefix: "A_"})},
		"needs a prefix":            {variants(variant{Prefix: "a_"}, variant{})},
		"give all the same ones":    {variants(variant{Prefix: "a_"}, mapbroker.DefaultVariants()[0])},
		"must be text on one line":  {variants(variant{Prefix: "a_", Placeholders: map[string]string{"__A__": "\n"}})},
		"must be from 1":            {mapbroker.WithNumShards(0)},
		"needs the new count too":   {mapbroker.WithReshardFrom(4)},
		"has no table for them":     {mapbroker.WithNumShards(4)},
		"contradict each other":     {mapbroker.WithRestoreAllFunctions(), mapbroker.WithKeepNewerFunctions()},
		"belongs to another policy": {engine.PolicyOption(func(*int) {})},
	} {
		_, err := mapbroker.New(postgres.Offline(), directory("schema.sql"), options...)
		assert.ErrorContains(t, err, want)
	}
}

type otherBackend struct{ driver.Driver }

func (otherBackend) Backend() driver.Backend {
	return driver.Backend{Dialect: sqltext.SQLite, TransactionalDDL: true}
}

func TestOtherBackendsAreRefused(t *testing.T) {
	_, err := mapbroker.New(otherBackend{}, v1.source())
	require.ErrorIs(t, err, errors.ErrUnsupported)
	assert.ErrorContains(t, err, "on SQLite use stepwise")
}

func TestPendingMigrationMustTreatEveryPrefixAlike(t *testing.T) {
	const waiver = "-- pawl:allow both-prefixes"
	long := strings.Repeat("x", 50)
	for migration, want := range map[string]string{
		"ALTER TABLE cf_map_state ADD a INT;": "names cf_map_state but not cf_binary_map_state",
		"DROP INDEX idx_cf_binary_map_a;":     "names idx_cf_binary_map_a but not idx_cf_map_a",

		"DO $$ BEGIN DROP TABLE cf_map_a; /* cf_binary_map_a */ END $$;": "names cf_map_a but not cf_binary_map_a",
		"DROP TABLE cf_map_a; DROP TABLE cf_binary_map_b;":               "names cf_binary_map_b but not cf_map_b",

		"ALTER TABLE __PREFIX__state ADD a INT;": "cannot hold __PREFIX__: " +
			"write the statement out for each prefix, or use WithTemplatedMigrations",
		both("ALTER TABLE __PREFIX__state ADD a X;") + "SELECT NULL::__DATA_TYPE__;":      "cannot hold __DATA_TYPE__",
		both("ALTER TABLE __PREFIX__" + long + "a RENAME TO __PREFIX__" + long + "b;"):    "would become one",
		waiver + " only JSONB has this index\nDROP INDEX cf_map_a;":                       "",
		waiver + "\nDROP INDEX cf_map_a;":                                                 "names cf_map_a but not",
		waiver + " only JSONB has this index\nDROP INDEX cf_map_a;\nDROP INDEX cf_map_b;": "names cf_map_b but not",
		"-- No __PREFIX__ here, nor cf_map_a.\nINSERT INTO log VALUES ('cf_map_a');":      "",
		both("ALTER TABLE __PREFIX__state ADD COLUMN IF NOT EXISTS cf_map_id BIGINT;"):    "",
	} {
		broker := v1.then(migration).offline(t)
		require.NoError(t, broker.PlanFrom(t.Context(), io.Discard, 2), "it is not pending")
		if err := broker.PlanFrom(t.Context(), io.Discard, 1); want == "" {
			assert.NoError(t, err)
		} else if assert.ErrorContains(t, err, want) {
			assert.Regexp(t, `^db/migrations/002.sql:\d+:\d+: `, err.Error())
		}
	}
}

func FuzzMigrationName(f *testing.F) {
	for _, name := range []string{
		"002.sql", "003.sql", "0002.sql", "+02.sql", "002.SQL", "002_a.sql", ".002.sql", "99999999999.sql", "notes",
	} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if strings.Contains(name, "/") || strings.ToValidUTF8(name, "") != name || name == "" || name[0] == '.' {
			t.Skip()
		}
		broker, err := mapbroker.New(postgres.Offline(), directory("schema.sql", "migrations/"+name))
		switch {
		case name == "002.sql":
			require.EqualValues(t, 2, broker.Version())
		case source.IsSQL(name):
			require.ErrorContains(t, err, name)
		default:
			require.EqualValues(t, 1, broker.Version())
		}
	})
}

func FuzzTemplateAndMigration(f *testing.F) {
	f.Add(template1+viewsAndTriggers, v2[1])
	f.Add(awkward[0], "DO $$ BEGIN EXECUTE 'ALTER TABLE a RENAME'; DROP; END $$; CREATE FUNCTION")
	f.Fuzz(func(t *testing.T, template, migration string) {
		broker, err := mapbroker.New(postgres.Offline(), release{template, migration}.source())
		if err == nil {
			err = errors.Join(broker.Generate(io.Discard), broker.PlanFrom(t.Context(), io.Discard, 1))
		}
		if err != nil {
			require.ErrorContains(t, err, "db/", "an error names its file")
		}
	})
}

func TestHugeBlockIsNotKeptAsTokens(t *testing.T) {
	block := "DO $$ BEGIN " + strings.Repeat("INSERT INTO t VALUES (1, 2, 3, 4, 5, 6, 7, 8);", 50_000) + " END $$;"
	src := release{block}.source()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := mapbroker.New(postgres.Offline(), src)
	runtime.ReadMemStats(&after)
	require.NoError(t, err)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(12*len(block)))
}
