package fleet_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/fleet"
	"github.com/pawlmigrate/pawl/stepwise"
)

// fitted rounds its argument if the variable v, which the declarations make, has a whole type.
func fitted(schema, declarations string) string {
	return "CREATE FUNCTION " + schema + ".fitted(x numeric) RETURNS numeric LANGUAGE plpgsql AS $$ DECLARE " +
		declarations + "; BEGIN RETURN v; END $$;"
}

func TestASharedFunctionTakesEachTenantsOwnTypes(t *testing.T) {
	const byColumn = "v notes.id%TYPE := x"
	for name, c := range map[string]struct{ schema, setup string }{
		"a column":        {"public", fitted("public", byColumn)},
		"a quoted column": {"public", fitted("public", `v notes."unit price"%TYPE := x`)},
		"a row":           {"public", fitted("public", "r notes := ROW(x, x); v numeric := r.id")},
		"a domain":        {"public", fitted("public", "note text := 'begin'; v CONSTANT amount := x")},
		"off the path":    {"tools", "CREATE SCHEMA tools;" + fitted("tools", byColumn)},
		"with a copy":     {"public", fitted("public", byColumn) + fitted("t000", byColumn)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := inOrder(t, 3)
			db.exec(`SET check_function_bodies = off; ALTER TABLE t002.notes ALTER id TYPE numeric;
				ALTER TABLE t000.notes ADD "unit price" int; CREATE DOMAIN t000.amount AS int;
				ALTER TABLE t001.notes ADD "unit price" int; CREATE DOMAIN t001.amount AS int;
				ALTER TABLE t002.notes ADD "unit price" numeric; CREATE DOMAIN t002.amount AS numeric;` + c.setup)
			add := "INSERT INTO notes VALUES (" + c.schema + ".fitted(1.25))"
			db.migrate(createNotes, add)
			db.migrate(createNotes, add, "CREATE TABLE more (n numeric); INSERT INTO more VALUES ("+c.schema+".fitted(2.5))")
			assert.Equal(t, "1.25 2.5", db.text("SELECT id || ' ' || n FROM t002.notes, t002.more"))
		})
	}
}

func TestATenantOnTheSearchPathSharesItsFunctions(t *testing.T) {
	t.Parallel()
	db := newTenants(t, "t1", "t2")
	migrate := func(files ...string) {
		m, err := stepwise.New(db.driver, numbered(files...), unhurried)
		require.NoError(t, err)
		_, err = fleet.New(m, fleet.Schemas(db.driver, "public", "t*"), fleet.WithParallel(1)).
			Migrate(t.Context(), (*stepwise.Migrator).Migrate)
		require.NoError(t, err)
	}
	migrate(createNotes)
	db.exec("ALTER TABLE t2.notes ALTER id TYPE numeric;" +
		fitted("public", "v notes.id%TYPE := x") + fitted("t1", "v notes.id%TYPE := x"))
	migrate(createNotes, "INSERT INTO notes VALUES (fitted(1.25))")
	assert.Equal(t, "1.25", db.text("TABLE t2.notes"))
}

func TestAFunctionThatTheFirstTenantMakesForAllTakesEachOnesTypes(t *testing.T) {
	t.Parallel()
	db := inOrder(t, 2)
	db.exec("ALTER TABLE t001.notes ALTER id TYPE numeric")
	db.migrate(createNotes, "DO $once$ BEGIN IF to_regproc('public.fitted') IS NULL THEN "+
		fitted("public", "v notes.id%TYPE := x")+" END IF; END $once$; INSERT INTO notes VALUES (fitted(1.25))")
	assert.Equal(t, "1.25", db.text("TABLE t001.notes"))
}

func TestAnAttemptThatIsUndoneLeavesNoOldTypeInThePool(t *testing.T) {
	t.Parallel()
	db := inOrder(t, 2)
	db.exec("SET check_function_bodies = off;" +
		fitted("t000", "v notes.id%TYPE := x") + fitted("t001", "v notes.id%TYPE := x"))
	_, err := db.try(createNotes, "SELECT fitted(1) / 0")
	require.ErrorContains(t, err, "division by zero")
	db.exec("ALTER TABLE t000.notes ALTER id TYPE numeric")
	db.migrate(createNotes, "INSERT INTO notes VALUES (fitted(1.25))")
	assert.Equal(t, "1.25", db.text("TABLE t000.notes"))
}
