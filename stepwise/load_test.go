package stepwise_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/newfile"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/stepwise"
)

func migrationsIn(src source.Source, options ...engine.Option) ([]stepwise.Migration, error) {
	migrator, err := stepwise.New(pgxdriver.New(nil), src, options...)
	if err != nil {
		return nil, err
	}
	return migrator.Migrations()
}

// describe gives each statement with its line, after "parts" unless they share a transaction.
func describe(s stepwise.Section) string {
	var words []string
	if !s.InOneTransaction {
		words = append(words, "parts")
	}
	for _, statement := range s.Statements {
		words = append(words, fmt.Sprintf("%d:%s", statement.Line, statement.SQL))
	}
	return strings.Join(words, " | ")
}

func TestLayouts(t *testing.T) {
	const none = "no down"
	for name, c := range map[string]struct {
		dir      files
		up, down string
	}{
		"plain": {files{"1_a.sql": "SELECT 1"}, "1:SELECT 1", none},
		"pair": {
			files{"1_a.up.sql": "BEGIN;\nSELECT 1;\nCOMMIT;", "01_b.down.sql": "\nSELECT 2"}, "2:SELECT 1", "2:SELECT 2",
		},
		"empty down": {files{"1_a.up.sql": "SELECT 1", "1_a.down.sql": ""}, "1:SELECT 1", ""},
		"goose": {
			files{"1_a.sql": "-- Why.\n-- +goose up\nSELECT 1;\n--+goose  DOWN \nSELECT 2;"}, "3:SELECT 1", "5:SELECT 2",
		},
		"goose blocks": {
			files{"1_a.sql": "-- +goose Up\n-- +goose StatementBegin\nSELECT 1\n-- +goose StatementEnd\nSELECT 2;"},
			"3:SELECT 1 | 5:SELECT 2", none,
		},
		"goose marker": {
			files{"1_a.sql": "-- +goose Up\nCALL a();\n-- +goose Down\n-- +goose NO TRANSACTION\nCALL b();"},
			"parts | 2:CALL a()", "parts | 5:CALL b()",
		},
		"dbmate": {
			files{"1.sql": "-- migrate:up\r\nCALL a();\r\n-- migrate:down transaction:false\r\nCALL b();"},
			"2:CALL a()", "parts | 4:CALL b()",
		},
		"tern": {
			files{"1_a.sql": "---- tern: disable-tx ----\nCALL a();\n---- create above / drop below ----\nCALL b();"},
			"parts | 2:CALL a()", "4:CALL b()",
		},
		"sql-migrate": {
			files{"1-a.sql": "-- +migrate Up notransaction\n-- +migrate StatementBegin\n" +
				"CALL a()\n-- +migrate StatementEnd\n-- +migrate Down\nCALL b();"},
			"parts | 3:CALL a()", "6:CALL b()",
		},
		"Prisma": {files{"01_a/migration.sql": "SELECT 1", "migration_lock.toml": ""}, "1:SELECT 1", none},
		"Diesel": {
			files{
				"2024-01-02-030405_a/up.sql":        "CALL a()",
				"2024-01-02-030405_a/down.sql":      "CALL b()",
				"2024-01-02-030405_a/metadata.toml": "run_in_transaction = false\n",
			},
			"parts | 1:CALL a()", "parts | 1:CALL b()",
		},
		"Flyway": {
			files{
				"V1__a.sql":      "CALL a('${b}')",
				"V1__a.sql.conf": "executeInTransaction=false\nplaceholderReplacement=false",
				"U1__a.sql":      "CALL b()",
			},
			"parts | 1:CALL a('${b}')", "1:CALL b()",
		},
		"Atlas's txmode": {files{"1_a.sql": "-- atlas:txmode none\n\nCALL a()"}, "parts | 3:CALL a()", none},
		"Atlas's blank lines": {
			files{"1_a.sql": "-- atlas:delimiter \\n\\n\n\nSELECT (1\n\n) -- Why.\n\nSELECT '\n\n'\n"},
			"3:SELECT (1\n\n) | 7:SELECT '\n\n'", none,
		},
		"Atlas's delimiter": {
			files{"1_a.sql": "-- atlas:delimiter -- end\nSELECT 1\n-- end\nSELECT 2"}, "2:SELECT 1 | 4:SELECT 2", none,
		},
		"a down in a comment": {files{"1_a.sql": "SELECT 1;\n-- Down\n-- SELECT 2;"}, "1:SELECT 1", none},
		"tern's array": {
			files{"1_a.sql": "SELECT '{{1,2},{3,4}}'\n---- create above / drop below ----\n"}, "1:SELECT '{{1,2},{3,4}}'", none,
		},
		"template as data": {
			files{"1_a.sql": "SELECT 'Hi {{ .Name }}', '?', ':name', '$1'"},
			"1:SELECT 'Hi {{ .Name }}', '?', ':name', '$1'",
			none,
		},
		"no COMMIT": {files{"1_a.sql": "BEGIN;\nSELECT 1;"}, "2:SELECT 1", none},
		"no marker": {files{"1_a.sql": "VACUUM"}, "parts | 1:VACUUM", none},
		"settings outside": {
			files{"1_a.sql": "SET a = 1; BEGIN; SELECT 1; COMMIT; RESET a"}, "1:SET a = 1 | 1:SELECT 1 | 1:RESET a", none,
		},
	} {
		t.Run(name, func(t *testing.T) {
			loaded, err := migrationsIn(c.dir.source())
			require.NoError(t, err)
			require.Len(t, loaded, 1)
			down := none
			if loaded[0].HasDown {
				down = describe(loaded[0].Down)
			}
			assert.Equal(t, [2]string{c.up, c.down}, [2]string{describe(loaded[0].Up), down})
		})
	}
}

func TestNamesAsRealDirectoriesHaveThem(t *testing.T) {
	dir := files{".DS_Store": "", "embed.go": "", "1_a_test.go": "", "init.sh": ""}
	for _, name := range []string{
		"2_Add-Users.sql", "0010_1.9.0_schema.up.sql", "3-dash.sql", "20240830081828_apps.sql.sql", "R__b.sql", "R_a.sql",
	} {
		dir[name] = "SELECT 1"
	}
	loaded, err := migrationsIn(dir.source(),
		stepwise.WithGo(4, "code", func(context.Context, any) error { return nil }, nil))
	require.NoError(t, err)
	var got []string
	for _, m := range loaded {
		got = append(got, fmt.Sprint(m.Version, " ", m.Name, " ", m.Go, m.Repeatable))
	}
	assert.Equal(t,
		list("2 Add-Users false false", "3 dash false false", "4 code true false", "10 1.9.0_schema false false",
			"20240830081828 apps.sql false false", "0 R__b false true", "0 R_a false true"), got)
}

func TestWhatCannotRunIsRefusedByName(t *testing.T) {
	one := func(text string) files { return files{"1_a.sql": text} }
	for want, dir := range map[string]files{
		"the directory db has no migrations":               {},
		"db/users.sql: misnamed":                           {"users.sql": ""},
		"db/1_a.SQL: misnamed":                             {"1_a.SQL": ""},
		"db/99999999999999999999_a.sql: the version is":    {"99999999999999999999_a.sql": ""},
		"db/01_b.sql and db/1_a.sql both have version 1":   {"1_a.sql": "", "01_b.sql": ""},
		"db/1_a.go and db/1_a.sql both":                    {"1_a.sql": "", "1_a.go": ""},
		"db/1_a.down.sql and db/1_b.down.sql both":         {"1_a.up.sql": "", "1_a.down.sql": "", "1_b.down.sql": ""},
		"db/1_a.down.sql: there is no SQL file":            {"1_a.down.sql": ""},
		"db/R_a.down.sql: a repeatable file has no down":   {"R_a.down.sql": ""},
		"db/R_a.sql: this file cannot have a down":         {"R_a.sql": "-- +goose Up\n-- +goose Down"},
		"db/R_a.sql: pawl:min-build counts only":           {"R_a.sql": "-- pawl:min-build 1"},
		"db/1_a.go: nothing has registered":                {"1_a.go": ""},
		"db/1_a.sql: the migration is empty":               one(" \n"),
		"db/1_a.sql: pawl:min-build 2 would shut out":      one("-- pawl:min-build 2"),
		"db/1_a.sql:3: this program cannot read goose's":   one("-- +goose Up\n-- +goose ENVSUB ON\nSELECT '$A';"),
		`db/1_a.sql:2: unknown annotation "+goose dwon"`:   one("-- +goose Up\n-- +goose Dwon\nDROP TABLE a;"),
		`db/1_a.sql:2: unknown annotation "migrate:dwon"`:  one("-- migrate:up\n-- migrate:dwon\nDROP TABLE a;"),
		`db/1_a.sql:1: unknown option`:                     one("-- migrate:up transaction:no"),
		"db/1_a.sql:2: this StatementBegin is never":       one("-- +goose Up\n-- +goose StatementBegin\nSELECT 1;"),
		"db/1_a.sql:1: this statement comes before":        one("SELECT 1;\n-- +goose Up"),
		"db/1_a.sql:1: the file has annotations, but":      one("SELECT 1;\n-- +goose Down"),
		"db/1_a.sql:3: a file has one up":                  one("-- migrate:up\n-- migrate:down\n-- migrate:up"),
		"db/1_a.sql:2: this annotation is of another":      one("-- +goose Up\n-- migrate:down"),
		`db/1_a.sql:2: unknown annotation "+migrate dwon"`: one("-- +migrate Up\n-- +migrate Dwon\nDROP TABLE a;"),
		"db/1_a.sql:2: this program cannot read tern's":    one("SELECT 1;\n{{ template \"shared/v.sql\" . }}"),
		"db/1_a.sql:1: this program cannot read tern's": {
			"1_a.sql":   "CREATE ROLE a PASSWORD '{{.password}}'",
			"tern.conf": "",
		},
		"db/2_b.sql:1: this program cannot read tern's": {
			"1_a.sql": "SELECT 1\n---- create above / drop below ----",
			"2_b.sql": `SELECT '{{env "A"}}'`,
		},
		"db/1_a.sql:2:1: this statement would interfere": one("BEGIN; SELECT 1;\nROLLBACK;"),
		"db/1_a.sql:2:1: this statement cannot run":      one("BEGIN;\nVACUUM; COMMIT;"),
		"asks for a mode": one("BEGIN READ ONLY; SELECT 1; COMMIT;"),
	} {
		_, err := migrationsIn(dir.source())
		assert.ErrorContains(t, err, want)
	}
}

func TestBadGoMigrationsAreRefused(t *testing.T) {
	run := func(context.Context, any) error { return nil }
	for want, options := range map[string][]engine.Option{
		"db/1_log.sql has that version too": {stepwise.WithGo(1, "a", run, nil)},
		"2_a (Go) has that version too":     {stepwise.WithGo(2, "a", run, nil), stepwise.WithGo(2, "b", run, nil)},
		"no up function":                    {stepwise.WithGo(2, "a", nil, run)},
		"cannot be negative":                {stepwise.WithGo(-1, "a", run, nil)},
	} {
		_, err := migrationsIn(logOnly.source(), options...)
		assert.ErrorContains(t, err, want)
	}
}

func TestNewFilesFollowTheDirectory(t *testing.T) {
	now := time.Date(2027, 1, 2, 4, 4, 5, 0, time.FixedZone("", 3600))
	for _, c := range []struct {
		dir   files
		names []string
		holds string
	}{
		{files{}, list("0001_add_users.down.sql", "0001_add_users.up.sql"), ""},
		{files{"000009_a.up.sql": "SELECT 1"}, list("000010_add_users.down.sql", "000010_add_users.up.sql"), ""},
		{files{"1700000000_a.up.sql": "SELECT 1"}, list("1798859045_add_users.down.sql", "1798859045_add_users.up.sql"), ""},
		{files{"9_a.sql": "SELECT 1"}, list("10_add_users.sql"), ""},
		{files{"20240830081828_a.sql": "-- migrate:up\nSELECT 1"}, list("20270102030405_add_users.sql"), "-- migrate:down"},
		{files{"20300101000000_a.sql": "-- +goose Up\nSELECT 1"}, list("20300101000001_add_users.sql"), "-- +goose Down"},
		{files{"20240830081828-a.sql": "-- +migrate Up\nSELECT 1"}, list("20270102030405-add_users.sql"), "-- +migrate Down"},
		{files{"09_a/migration.sql": "SELECT 1"}, list("10_add_users/migration.sql"), ""},
		{
			files{"2024-08-30-081828-0000_a/up.sql": "SELECT 1"},
			list("2027-01-02-030405_add_users/down.sql", "2027-01-02-030405_add_users/up.sql"),
			"",
		},
		{files{"V9__a.sql": "SELECT 1"}, list("V10__add_users.sql"), ""},
		{files{"V1.9__a.sql": "SELECT 1"}, list("V1.10__add_users.sql"), ""},
		{
			files{"001_a.sql": "SELECT 1\n---- create above / drop below ----", "002_b.sql": "SELECT 1"},
			list("003_add_users.sql"),
			"drop below",
		},
	} {
		added, err := stepwise.NewFiles(c.dir.source(), "Add ../users", now)
		require.NoError(t, err)
		require.Equal(t, c.names, slices.Sorted(maps.Keys(added)))
		assert.Contains(t, added[c.names[0]], c.holds)

		maps.Copy(c.dir, added)
		_, err = migrationsIn(c.dir.source())
		require.ErrorContains(t, err, "the migration is empty")

		upFile := c.names[len(c.names)-1]
		filledIn := c.dir.with(upFile, strings.Replace(added[upFile], newfile.Scaffold, "SELECT 1;", 1))
		loaded, err := migrationsIn(filledIn.source())
		require.NoError(t, err)
		assert.False(t, loaded[len(loaded)-1].HasDown)
	}

	added, err := stepwise.NewFiles(source.Dir(t.TempDir()+"/missing"), "first", now)
	require.NoError(t, err)
	assert.Contains(t, added, "0001_first.up.sql")
	_, err = stepwise.NewFiles(logOnly.source(), "../", now)
	assert.ErrorContains(t, err, "will not do")
}

func TestNewFilesRefusesAVersionThatTheDirectoryCannotHave(t *testing.T) {
	now := time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC)
	_, err := stepwise.NewFiles(named("99_a/migration.sql").source(), "b", now)
	require.ErrorContains(t, err, "Prisma goes by name, and would run a version 100 before db/99_a/migration.sql")
	for last, want := range map[string]string{
		"21_a/up.sql": "would run a version 20270102030405 before", "V1.1__a.sql": "a time is too long",
	} {
		_, err = stepwise.NewTimestampedFiles(named(last).source(), "b", now)
		require.ErrorContains(t, err, want)
	}
}
