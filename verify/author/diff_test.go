package author_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/stepwise"
	"github.com/pawlmigrate/pawl/verify/author"
)

const users = "CREATE TABLE users (id int PRIMARY KEY, mail text);"

func TestDiffMarksWhatWouldBlock(t *testing.T) {
	t.Parallel()
	const wanted = `CREATE TABLE users (id int PRIMARY KEY, name text, mail text NOT NULL CHECK (mail <> ''));
		CREATE UNIQUE INDEX users_mail ON users (lower(mail));`
	p := newProject(t, author.SQLQueue(), files{"0001_users.sql": users + "CREATE INDEX users_mail ON users (mail);"})
	draft, written := p.diff(author.DiffOptions{Name: "tighten", To: author.SQL(wanted)})
	require.Equal(t, []string{"0002_tighten.sql"}, namesOf(written))
	require.Regexp(t, `(?s)background\nCREATE UNIQUE INDEX users_mail .*background\nDROP INDEX users_mail_old`, draft.SQL)
	require.Equal(t, []string{"compatible"}, rulesBroken(draft))

	db := newDatabase(t)
	db.sqlqueue(p.Source)
	db.requireSchema(wanted)

	draft, _ = p.diff(author.DiffOptions{To: author.SQL(wanted)})
	require.Empty(t, draft.Files)
}

func TestDiffFollowsTheLayout(t *testing.T) {
	t.Parallel()
	const up, down = "ALTER TABLE users ADD COLUMN name text;\n", "ALTER TABLE users DROP COLUMN name;\n"
	for first, want := range map[string]files{
		"001_a.up.sql":        {"002_name.up.sql": up, "002_name.down.sql": down},
		"1_goose.sql":         {"2_name.sql": "-- +goose Up\n" + up + "\n-- +goose Down\n" + down},
		"1_a/up.sql":          {"2_name/up.sql": up, "2_name/down.sql": down},
		"1_a/migration.sql":   {"2_name/migration.sql": up},
		"V1__with_flyway.sql": {"V2__name.sql": up},
	} {
		t.Run(first, func(t *testing.T) {
			t.Parallel()
			text := users
			if strings.Contains(first, "goose") {
				text = "-- +goose Up\n" + users
			}
			p := newProject(t, author.Stepwise(), files{first: text})
			draft, written := p.diff(author.DiffOptions{Name: "name", To: author.SQL(users + up)})
			require.Equal(t, want, written)
			require.Empty(t, draft.Notes)
			require.Empty(t, draft.Verified.Findings)
		})
	}
}

func TestDiffLosesNothingUnasked(t *testing.T) {
	t.Parallel()
	start := files{"1_users.up.sql": users + "INSERT INTO users VALUES (1, 'ada@example.com');"}
	renamed := author.SQL("CREATE TABLE people (id int PRIMARY KEY, email text);")

	p := newProject(t, author.Stepwise(), start)
	withEmail := author.SQL(strings.Replace(users, "mail", "email", 1))
	_, err := author.Diff(t.Context(), p.Config, author.DiffOptions{To: withEmail})
	require.ErrorIs(t, err, author.ErrLosesData)
	require.ErrorContains(t, err, "--rename users.mail=email")

	var asked []string
	draft, _ := p.diff(author.DiffOptions{
		To: renamed, Renames: map[string]string{"users": "people"},
		ConfirmRename: func(from, to string) bool { asked = append(asked, from+"="+to); return true },
	})
	require.Equal(t, []string{"people.mail=people.email"}, asked)
	require.Empty(t, draft.Notes)
	db := newDatabase(t)
	db.stepwise(p.Source)
	require.Equal(t, "ada@example.com", db.text("SELECT email FROM people"))
	m, err := stepwise.New(db.driver, p.Source)
	require.NoError(t, err)
	_, err = m.DownTo(t.Context(), 1, nil)
	require.NoError(t, err)
	require.Equal(t, "ada@example.com", db.text("SELECT mail FROM users"))

	draft, _ = p.diff(author.DiffOptions{To: author.SQL("CREATE TABLE people (id int PRIMARY KEY);"), AllowDrop: true})
	require.Contains(t, draft.SQL, "-- pawl:min-build 2\n")
	require.Contains(t, draft.Notes[0], "two releases")
	require.Empty(t, draft.Verified.Findings)
}

func TestDiffAsksForTheValueOfARequiredColumn(t *testing.T) {
	t.Parallel()
	p := newProject(t, author.SQLQueue(), files{"0001_users.sql": users})
	options := author.DiffOptions{To: author.SQL(users + "ALTER TABLE users ADD name text NOT NULL;")}
	draft, err := author.Diff(t.Context(), p.Config, options)
	require.NoError(t, err)
	require.Contains(t, draft.Notes[0], "existing rows will need a value")

	db := newDatabase(t)
	db.sqlqueue(p.Source)
	db.exec("INSERT INTO users VALUES (1, 'ada@example.com')")
	options.AskValue = func(column string) string {
		require.Equal(t, "users.name", column)
		return "split_part(mail, '@', 1)"
	}
	p.diff(options)
	db.sqlqueue(p.Source)
	require.Equal(t, "ada", db.text("SELECT name FROM users"))
}

func TestDiffWritesNothingThatItCannotProve(t *testing.T) {
	t.Parallel()
	// The repeatable file runs after any migration, and puts its own view back.
	const view = "CREATE OR REPLACE VIEW v AS SELECT "
	p := newProject(t, author.Stepwise(), files{"1_users.sql": users, "R_v.sql": view + "1 AS n;"})
	_, err := author.Diff(t.Context(), p.Config, author.DiffOptions{To: author.SQL(users + view + "2 AS n;")})
	require.ErrorIs(t, err, author.ErrNotProved)
	require.ErrorContains(t, err, "view public.v differs")
}

func TestDiffToAFolderOrADatabase(t *testing.T) {
	t.Parallel()
	folder := newProject(t, author.SQLQueue(), files{
		"a/posts.sql":  "\ufeffBEGIN;\r\nCREATE TABLE posts (author int REFERENCES users);\r\nCOMMIT;\r\n",
		"b/grants.sql": "GRANT SELECT ON ALL TABLES IN SCHEMA public TO PUBLIC;",
		"c/other.sql":  "CREATE SCHEMA other; SET search_path = other;",
		"b/users.sql":  users, "README.md": "not SQL", ".old/users.sql": users,
	})
	p := newProject(t, author.SQLQueue(), nil)
	_, written := p.diff(author.DiffOptions{Name: "start", To: author.Files(folder.dir)})
	require.Equal(t, []string{"0001_start.sql"}, namesOf(written))

	db := newDatabase(t)
	db.sqlqueue(p.Source)
	require.Equal(t, "t", db.text("SELECT has_table_privilege('public', 'public.posts', 'SELECT')"))
	db.exec("ALTER TABLE posts ADD title text")
	draft, _ := p.diff(author.DiffOptions{To: author.Database(db.url)})
	require.Equal(t, "ALTER TABLE posts ADD COLUMN title text;\n", draft.SQL)
}

func TestDiffInAnotherSchemaWithARoleOfTheMigrations(t *testing.T) {
	t.Parallel()
	const role = "reader"
	p := newProject(t, author.Stepwise(engine.WithSchema("My App")), files{"1_a.up.sql": users + "CREATE ROLE " + role})
	p.ScratchURL = "" // Roles belong to the server, which other tests share.
	draft, _ := p.diff(author.DiffOptions{To: author.SQL(users + "GRANT SELECT ON users TO " + role)})
	require.Regexp(t, "^GRANT SELECT ON (TABLE )?users TO "+role+";\n$", draft.SQL)
}

func TestDiffUsesANewEnumValue(t *testing.T) {
	t.Parallel()
	const wanted = "CREATE TYPE mood AS ENUM ('low', 'high'); CREATE TABLE t (id int PRIMARY KEY, m mood DEFAULT 'high');"
	start := files{"0001_a.sql": "CREATE TYPE mood AS ENUM ('low'); CREATE TABLE t (id int PRIMARY KEY, m mood);"}
	for _, policy := range []author.Policy{author.SQLQueue(), author.Stepwise()} {
		p := newProject(t, policy, start)
		p.diff(author.DiffOptions{To: author.SQL(wanted)})
		db := newDatabase(t)
		db.stepwise(p.Source)
		db.requireSchema(wanted)
	}
}

func TestDiffNamesWhatTheModelDoesNotHold(t *testing.T) {
	t.Parallel()
	p := newProject(t, author.SQLQueue(), files{"0001_a.sql": "REVOKE USAGE ON LANGUAGE plpgsql FROM PUBLIC;"})
	draft, _ := p.diff(author.DiffOptions{To: author.SQL(beyondTheModel)})
	notes := strings.Join(draft.Notes, "\n")
	require.Len(t, draft.Notes, 3, notes)
	require.Contains(t, notes, "the user mapping for public on s")
	require.Contains(t, notes, "REVOKE EXECUTE ON ROUTINE pg_sleep")
	require.NotContains(t, notes, "secret")
}
