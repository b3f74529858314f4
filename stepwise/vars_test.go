package stepwise_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/stepwise/envsub"
	"github.com/pawlmigrate/pawl/stepwise/terntemplate"
)

func withVars(pairs ...string) engine.Option {
	vars := map[string]string{}
	for pair := range slices.Chunk(pairs, 2) {
		vars[pair[0]] = pair[1]
	}
	return engine.WithVars(vars)
}

func TestAVariablesValueStaysText(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		const table, text = "a \"b\" `c'; --", "it's \\' \"é\";\n-- :'table' $$ ?"
		dir := logOnly.with("2_vars.sql",
			`CREATE TABLE :"table" (t text); INSERT INTO :"table" VALUES (:'text'), (':''text''');`+"\n"+
				`ALTER TABLE :"table" RENAME TO texts; -- :'absent'`)
		require.ErrorContains(t, d.try(dir, withVars("table", table)),
			"db/2_vars.sql:1:62: the variable text has no value")
		assert.Equal(t, []engine.State{engine.Pending, engine.Pending}, d.states(dir), "nothing has run")

		d.migrate(dir, withVars("table", table), withVars("text", text))
		assert.ElementsMatch(t, list(text, ":'text'"), d.column("SELECT t FROM texts"))
		assert.Empty(t, d.migrate(dir, withVars("text", "another")), "values are no part of a checksum")
	})
}

func TestNoErrorHoldsAVariablesValue(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		const secret = "Hunter2's-long-value"
		d.migrate(files{"1_a.sql": "CREATE TABLE a (t varchar(99) UNIQUE); INSERT INTO a VALUES (:'v');"},
			withVars("v", secret))
		for _, sql := range []string{
			"SELECT :'v' :'v' :'v' FROM", `SELECT * FROM :"v"`, "INSERT INTO a VALUES (:'v')",
			"INSERT INTO a SELECT t FROM a",
			"-- +goose Up\n-- +goose ENVSUB ON\nSELECT * FROM \"${v}\" WHERE",
			"-- +goose Up\n-- +goose ENVSUB ON\nSELECT ${v}",
			"SELECT {{ fail .v }}",
			`SELECT "{{ .v }}", :'absent'`,
			`SELECT * FROM "{{ .v }}" WHERE; -- ` + strings.Repeat("too large to keep ", 150_000),
		} {
			err := d.try(files{"2_b.sql": sql}, withVars("v", secret), envsub.Option(), terntemplate.Option())
			require.Error(t, err, sql)
			shown := err.Error()
			if refused, ok := errors.AsType[*driver.StatementError](err); ok {
				_, _, line := refused.Where()
				shown += line
			} else if fault, ok := errors.AsType[*sqltext.Error](err); ok {
				shown += fault.Text
			}
			assert.NotRegexp(t, "(?i)hunter|long-value", shown)
		}
	})
}

func TestAnErrorShowsWhatTheStatementSpellsOut(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		const sql = "SELECT 1, :'role' FROM application_settings"
		vars := withVars("replicas", "1", "role", "application_ro")
		refused, ok := errors.AsType[*driver.StatementError](d.try(files{"1_a.sql": sql}, vars))
		require.True(t, ok)
		_, _, line := refused.Where()
		assert.Equal(t, sql, line)
		assert.Contains(t, refused.Error(), "application_settings")

		err := d.try(files{"V1__a.sql": "SELECT 1 FROM ${role}"}, vars)
		require.ErrorContains(t, err, "***")
		assert.NotContains(t, err.Error(), "application")
	})
}

func TestAFileGoesOnWithOtherValues(t *testing.T) {
	d := onSQLite(t)
	dir := logOnly.with("2_b.sql", "-- pawl:no-transaction\nINSERT INTO log VALUES (:'n');\nINSERT INTO "+
		":\"table\" VALUES (:'n');")
	require.Error(t, d.try(dir, withVars("n", "1", "table", "absent")))
	d.migrate(dir, withVars("n", "2", "table", "log"))
	assert.Equal(t, list("1", "2"), d.log())
}

func TestOtherToolsPlaceholdersTakeTheSameValues(t *testing.T) {
	t.Setenv("PAWL_TEST_ONLY_HERE", "x")
	const goose = "-- +goose Up\n-- +goose ENVSUB ON\n"
	load := func(dir files) (string, error) {
		loaded, err := migrationsIn(dir.source(), withVars("who", "ann"),
			envsub.Option(), terntemplate.Option())
		if err != nil {
			return "", err
		}
		loaded[0].Down.InOneTransaction = true
		return describe(loaded[0].Up) + " / " + describe(loaded[0].Down), nil
	}
	for want, dir := range map[string]files{
		"4:SELECT 'ann', 'b' | 6:SELECT $$ $who $$ / ": {
			"1_a.sql": goose + "-- $absent\nSELECT '$who', '${b:-b}';\n-- +goose ENVSUB OFF\nSELECT $$ $who $$;",
		},
		" / 4:DROP ROLE ann": {"1_a.sql": goose + "-- +goose Down\nDROP ROLE ${who};"},
		"1:SELECT 'ANN' | 1:SELECT 'ann' / 3:SELECT 'ann'": {
			"1_a.sql": "SELECT '{{ upper .who }}'; " +
				"{{ template \"shared/b.sql\" . }}\n---- create above / drop below ----\n{{ install_snapshot \"1\" }}",
			"shared/b.sql":            `SELECT '{{ env "who" }}';`,
			"snapshots/1/install.sql": `{{ template "c.sql" . }}`, "snapshots/1/c.sql": "SELECT '{{ .who }}';",
		},
		"1:GRANT a TO ann / ": {"V1__a.sql": "GRANT a TO ${who}"},
	} {
		got, err := load(dir)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	for _, dir := range []files{
		{"R__a.sql": "SELECT '\n-- ${who}'"},
		{"1_a.sql": goose + "-- it's $absent\nSELECT '\n-- ${who}';\n-- $absent"},
	} {
		loaded, err := migrationsIn(dir.source(), withVars("who", "ann"), envsub.Option())
		require.NoError(t, err)
		assert.Equal(t, "SELECT '\n-- ann'", loaded[0].Up.Statements[0].SQL)
	}
	for text, want := range map[string]string{
		goose + "SELECT '$absent'": "db/1_a.sql:3: the variable absent has no value",
		goose + "SELECT '${PAWL_TEST_ONLY_HERE:-a}'": "db/1_a.sql:3: " +
			"goose would take PAWL_TEST_ONLY_HERE from the environment",
		"\n{{ if eq .absent \"a\" }}SELECT 1{{ end }}": "the variable absent has no value",
		`SELECT {{ env "PAWL_TEST_ONLY_HERE" }}`:       "the variable PAWL_TEST_ONLY_HERE has no value",
	} {
		_, err := load(files{"1_a.sql": text})
		assert.ErrorContains(t, err, want)
	}
}
