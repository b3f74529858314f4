package author_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/stepwise"
	"github.com/pawlmigrate/pawl/verify"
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

func TestDiffKeepsAConstraintUntilItsReplacementIsThere(t *testing.T) {
	t.Parallel()
	const (
		plain       = "CREATE TABLE p (id int PRIMARY KEY, k int UNIQUE); CREATE TABLE t (id int NOT NULL, a int, @)"
		partitioned = plain + " PARTITION BY RANGE (id); CREATE TABLE rest PARTITION OF t DEFAULT"
	)
	for _, c := range []struct{ table, old, now, order string }{
		{plain, "PRIMARY KEY (id)", "UNIQUE (id)", `background.*UNIQUE.*pawl:after.*DROP`},
		{plain, "FOREIGN KEY (a) REFERENCES p", "CONSTRAINT z FOREIGN KEY (a) REFERENCES p (k)", `NOT VALID.*background`},
		{plain, "CHECK (a > 0)", "CONSTRAINT z CHECK (a >= 0)", `NOT VALID.*background`},
		{
			"CREATE TABLE t (a int); @", "ALTER TABLE t ADD UNIQUE (a)", "CREATE UNIQUE INDEX ON t (abs(a))",
			`INDEX.*pawl:after.*DROP`,
		},
		{
			"CREATE TABLE p (id int PRIMARY KEY, k int); CREATE TABLE t (a int); ALTER TABLE @",
			"t ADD CONSTRAINT f FOREIGN KEY (a) REFERENCES p",
			"p ADD UNIQUE (k); ALTER TABLE t ADD FOREIGN KEY (a) REFERENCES p (k)", `UNIQUE.*pawl:after.*NOT VALID.*DROP`,
		},
		{partitioned, "PRIMARY KEY (id)", "PRIMARY KEY (id, a)", `SET NOT NULL.*pawl:after.*DROP.*blocks.*ADD`},
		{partitioned, "FOREIGN KEY (a) REFERENCES p", "FOREIGN KEY (a) REFERENCES p ON DELETE CASCADE", `DROP.*blocks.*ADD`},
	} {
		p := newProject(t, author.Stepwise(), files{"0001_t.sql": strings.Replace(c.table, "@", c.old, 1)})
		draft, written := p.diff(author.DiffOptions{Name: "swap", To: author.SQL(strings.Replace(c.table, "@", c.now, 1))})
		var sql strings.Builder
		for _, name := range namesOf(written) {
			sql.WriteString(written[name])
		}
		require.Regexp(t, "(?s)"+c.order, sql.String())
		require.NotContains(t, fmt.Sprint(draft.Verified.Findings), "is dropped before")
	}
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

func TestDiffRefusesAValueThatItWouldNotUse(t *testing.T) {
	t.Parallel()
	p := newProject(t, author.SQLQueue(), files{"0001_users.sql": users})
	for _, column := range []string{"users.mail", "posts.title"} {
		_, err := author.Diff(t.Context(), p.Config, author.DiffOptions{
			To: author.SQL(users + "CREATE TABLE posts (title text NOT NULL);"), Values: map[string]string{column: "''"},
		})
		require.ErrorContains(t, err, "the value for "+column+" would not be used")
	}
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

func TestDiffCreatesARoleThatOnlyTheWantedSchemaHas(t *testing.T) {
	t.Parallel()
	p := newProject(t, author.Stepwise(), files{"1_a.up.sql": users})
	p.ScratchURL = "" // Roles belong to the server, which other tests share.
	wanted := author.SQL(users + `CREATE ROLE "o'neil" LOGIN PASSWORD 'secret'; ALTER TABLE users OWNER TO "o'neil"`)
	draft, _ := p.diff(author.DiffOptions{To: wanted})
	require.Contains(t, draft.SQL, `CREATE ROLE "o'neil" LOGIN;`)
	require.NotContains(t, draft.SQL, "secret")
	require.Empty(t, draft.Verified.Findings)
	draft, _ = p.diff(author.DiffOptions{To: wanted})
	require.Empty(t, draft.Files)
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
	db := newDatabase(t)
	db.exec(beyondTheModel)
	for _, wanted := range []author.Wanted{author.SQL(beyondTheModel), author.Database(db.url)} {
		draft, _ := p.diff(author.DiffOptions{To: wanted})
		notes := strings.Join(draft.Notes, "\n")
		require.Len(t, draft.Notes, 3, notes)
		require.Contains(t, notes, "the user mapping for public on s")
		require.Contains(t, notes, "REVOKE EXECUTE ON ROUTINE pg_sleep")
		require.NotContains(t, notes, "secret")
	}
	draft, _ := p.diff(author.DiffOptions{To: author.SQL("")})
	require.Equal(t, []string{
		"The wanted schema lacks this, and it is left as it is: REVOKE USAGE ON LANGUAGE plpgsql FROM PUBLIC.",
	}, draft.Notes)
}

const (
	plainFunction = "CREATE EXTENSION hstore; CREATE FUNCTION f() RETURNS int RETURN 1;"
	addedMember   = "ALTER EXTENSION hstore ADD FUNCTION f();"
)

func TestWhatJoinsAnExtensionIsNotLost(t *testing.T) {
	t.Parallel()
	const member = "function public.f(), as a member of the extension hstore"
	p := newProject(t, author.SQLQueue(), files{"0001_a.sql": plainFunction})
	_, err := author.Diff(t.Context(), p.Config, author.DiffOptions{To: author.SQL(plainFunction + addedMember)})
	require.ErrorContains(t, err, member)

	p.write(files{"0002_b.sql": addedMember})
	_, err = author.Squash(t.Context(), p.Config, author.SquashOptions{Through: 2})
	require.ErrorContains(t, err, "would lack "+member)
	p.squash(author.SquashOptions{Through: 2, Prologue: plainFunction + addedMember})
}

func TestADumpNamesWhatItLeavesOut(t *testing.T) {
	t.Parallel()
	src := source.Memory(files{"0001_a.sql": beyondTheModel + plainFunction + addedMember + "CREATE TABLE t (h hstore);"})
	db := newDatabase(t)
	db.sqlqueue(src)
	config := verify.Config{Policy: verify.SQLQueue(), Source: src, ScratchURL: db.url}
	var built, live strings.Builder
	require.NoError(t, verify.DumpSQL(t.Context(), &built, config))
	require.NoError(t, verify.DumpLiveSQL(t.Context(), &live, config, db.url))
	const member = "-- It leaves out function public.f(), as a member of the extension hstore.\n"
	require.Contains(t, built.String(), member)
	require.Equal(t, live.String(), strings.Replace(built.String(), member, "", 1))
	require.Contains(t, live.String(), "-- It leaves out the user mapping for public on s.\n")
	require.Contains(t, live.String(), " h hstore", "sqlc does not know public.hstore")
	require.Equal(t, 4, strings.Count(live.String(), "leaves out"))
	require.NotContains(t, live.String(), "secret")
}

func TestSwitchedOffKeysAndAMissingCommentAreKept(t *testing.T) {
	t.Parallel()
	const tables = `CREATE TABLE "a%" (id int PRIMARY KEY) PARTITION BY RANGE (id);
		CREATE TABLE rest PARTITION OF "a%" DEFAULT; CREATE TABLE b (a int REFERENCES "a%");`
	const changes = `ALTER TABLE b DISABLE TRIGGER ALL; ALTER TABLE rest DISABLE TRIGGER ALL;
		COMMENT ON SCHEMA public IS NULL;`
	const state = `SELECT concat(count(*), obj_description('public'::regnamespace)) FROM pg_trigger WHERE tgenabled = 'D'`
	p, db := newProject(t, author.SQLQueue(), files{"0001_a.sql": tables}), newDatabase(t)
	draft, _ := p.diff(author.DiffOptions{To: author.SQL(tables + changes)})
	require.NotContains(t, draft.SQL, "public.")
	p.squash(author.SquashOptions{Through: 2})
	db.sqlqueue(p.Source)
	require.Equal(t, "4", db.text(state))

	p.diff(author.DiffOptions{To: author.SQL(tables)})
	db.sqlqueue(p.Source)
	require.Equal(t, "0standard public schema", db.text(state))
}

func TestAConversionThatMayLoseDataNeedsConsent(t *testing.T) {
	t.Parallel()
	const before = `CREATE EXTENSION hstore; CREATE TYPE pair AS (j json);
		CREATE TABLE t (a json, b text, c json[], d text, e pair, kept jsonb, id text);`
	after := strings.Split(before, "CREATE TABLE")[0] +
		"CREATE TABLE t (a jsonb, b jsonb, c jsonb[], d hstore, e jsonb, kept json, id uuid);"
	p := newProject(t, author.SQLQueue(), files{"0001_a.sql": before})
	_, err := author.Diff(t.Context(), p.Config, author.DiffOptions{To: author.SQL(after)})
	require.ErrorIs(t, err, author.ErrLosesData)
	require.Regexp(t, `(?s)t\.a\n.*t\.b\n.*t\.c\n.*t\.d\n.*t\.e\npass`, err.Error())
}

// A fresh install under sqlqueue is one transaction, and diff rehearses it only if that could matter.
func TestDiffFindsWhatFailsOnlyInAFreshInstall(t *testing.T) {
	t.Parallel()
	p := newProject(t, author.SQLQueue(), files{"0001_a.sql": "ALTER TYPE mood ADD VALUE 'high';"})
	p.Setup = "CREATE TYPE mood AS ENUM ('low');"
	const wanted = "ALTER TYPE mood ADD VALUE 'high'; CREATE TABLE t (m mood DEFAULT 'high')"
	draft, _ := p.diff(author.DiffOptions{To: author.SQL(wanted)})
	require.Len(t, draft.Verified.Findings, 1)
	require.Contains(t, draft.Verified.Findings[0].Message, "unsafe use of new value")
}

func TestDiffGivesAnIdentitysSequenceATypeOfItsOwn(t *testing.T) {
	t.Parallel()
	const table = "CREATE TABLE n (i int GENERATED ALWAYS AS IDENTITY);"
	const narrow = "ALTER SEQUENCE n_i_seq AS smallint;"
	p := newProject(t, author.SQLQueue(), files{"0001_a.sql": table})
	for _, wanted := range []string{table + narrow, strings.Replace(table, "int", "bigint", 1) + narrow, table} {
		draft, _ := p.diff(author.DiffOptions{To: author.SQL(wanted), AllowDrop: true})
		require.NotEmpty(t, draft.SQL)
	}
}
