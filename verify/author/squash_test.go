package author_test

import (
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlqueue"
	"github.com/pawlmigrate/pawl/stepwise"
	"github.com/pawlmigrate/pawl/verify"
	"github.com/pawlmigrate/pawl/verify/author"
)

func (p project) squash(options author.SquashOptions) *author.Draft {
	p.Helper()
	draft, err := author.Squash(p.Context(), p.Config, options)
	require.NoError(p, err)
	require.NoError(p, draft.Write(p.dir))
	return draft
}

func (db database) stepwise(src source.Source, options ...engine.Option) engine.Result {
	db.Helper()
	m, err := stepwise.New(db.driver, src, options...)
	require.NoError(db, err)
	result, err := m.Migrate(db.Context())
	require.NoError(db, err)
	return result
}

func (db database) sqlqueue(src source.Source) engine.Result {
	db.Helper()
	m, err := sqlqueue.New(db.driver, src)
	require.NoError(db, err)
	result, err := m.Migrate(db.Context())
	require.NoError(db, err)
	return result
}

var seededHistory = files{
	"0001_plans.sql": `CREATE TYPE tier AS ENUM ('free', 'paid');
		CREATE TABLE plans (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text NOT NULL, old int, tier tier,
			price float8, tags text[][], photo bytea, every interval, size int GENERATED ALWAYS AS (length(name)) STORED);
		INSERT INTO plans (name, tier, price, tags, photo, every) VALUES
			(E'it''s\r\n-- +goose Down \\ :''x''', 'free', '-0', '{{a,b},{c,NULL}}', '\x00ff', '-1 day +2 hours'),
			('gone', NULL, 1, NULL, NULL, NULL), ('', 'paid', 0.1::float8 + 0.2, '{}', '', '1 month');`,
	"0002_users.sql": `CREATE TABLE "User" (id serial PRIMARY KEY, plan int REFERENCES plans,
			boss int REFERENCES "User", ok bool);
		CREATE TABLE log (line text);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
			AS $$ BEGIN INSERT INTO log VALUES (TG_OP); RETURN NEW; END $$;
		CREATE TRIGGER note AFTER INSERT ON "User" FOR EACH ROW EXECUTE FUNCTION note();
		INSERT INTO "User" (plan, boss, ok) VALUES (1, 2, true), (3, 1, false);`,
	"0003_tidy.sql": `-- pawl:min-build 2
		ALTER TABLE plans DROP old; DELETE FROM plans WHERE name = 'gone';
		ALTER TABLE plans ADD CONSTRAINT named CHECK (name <> '') NOT VALID;
		CREATE TABLE events (at date) PARTITION BY RANGE (at);
		CREATE TABLE events_rest PARTITION OF events DEFAULT; INSERT INTO events VALUES ('2020-02-03');
		CREATE MATERIALIZED VIEW counts AS SELECT count(*) FROM plans;`,
	"0004_later.sql": "ALTER TABLE plans ADD later text;",
}

func TestASquashedHistoryBuildsTheSameDatabase(t *testing.T) {
	t.Parallel()
	p, before := newProject(t, author.SQLQueue(), seededHistory), source.Memory(seededHistory)
	draft := p.squash(author.SquashOptions{Through: 3, Release: "v1"})
	require.Equal(t, namesOf(seededHistory)[:3], draft.Removed)
	left, err := p.Source.List(".")
	require.NoError(t, err)
	require.Equal(t, []string{"0003_squashed.sql", "0004_later.sql"}, left)

	old, fresh := newDatabase(t), newDatabase(t)
	old.sqlqueue(before)
	require.Len(t, fresh.sqlqueue(p.Source).Steps, 2)
	require.Equal(t, old.dump(), fresh.dump())
	require.False(t, old.sqlqueue(p.Source).Changed)
	require.False(t, fresh.sqlqueue(before).Changed)

	report, err := verify.Run(t.Context(), verify.Config{
		Policy: verify.SQLQueue(), Source: p.Source, ScratchURL: p.ScratchURL, Against: []verify.Release{{Source: before}},
	})
	require.NoError(t, err)
	require.Empty(t, report.Findings)

	// A second squash keeps the first's list, so even the oldest build starts.
	p.squash(author.SquashOptions{Through: 4})
	again := newDatabase(t)
	again.sqlqueue(p.Source)
	require.False(t, again.sqlqueue(before).Changed)
	require.False(t, fresh.sqlqueue(p.Source).Changed)
}

const beyondTheModel = `CREATE EXTENSION postgres_fdw; COMMENT ON EXTENSION postgres_fdw IS 'ours';
	CREATE SERVER s FOREIGN DATA WRAPPER postgres_fdw; CREATE USER MAPPING FOR PUBLIC SERVER s OPTIONS (user 'secret');
	REVOKE USAGE ON LANGUAGE plpgsql FROM PUBLIC; REVOKE EXECUTE ON FUNCTION pg_sleep(float8) FROM PUBLIC;`

func TestASquashKeepsWhatTheModelDoesNotHold(t *testing.T) {
	t.Parallel()
	for _, grant := range []string{
		"GRANT SELECT ON ALL TABLES IN SCHEMA public TO PUBLIC;",
		"ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC;",
	} {
		history := files{
			"0001_a.sql": "CREATE TABLE t (id int);" + grant + beyondTheModel +
				"CREATE INDEX j ON t (id); ALTER INDEX j DEPENDS ON EXTENSION postgres_fdw;",
			"0002_b.sql": "-- pawl:background\nCREATE INDEX i ON t (id);",
		}
		for _, isQueue := range []bool{false, true} {
			policy, migrate := author.Stepwise(), func(db database, src source.Source) engine.Result { return db.stepwise(src) }
			if isQueue {
				policy, migrate = author.SQLQueue(), database.sqlqueue
			}
			p, old, fresh := newProject(t, policy, history), newDatabase(t), newDatabase(t)
			migrate(old, p.Source)
			p.squash(author.SquashOptions{Through: 2})
			migrate(fresh, p.Source)
			const readable = `SELECT array_agg(relname ORDER BY relname) FROM pg_class
				WHERE relname ~ '^t$|migrations$|version$' AND has_table_privilege('public', oid, 'SELECT')`
			require.Equal(t, old.text(readable), fresh.text(readable))
			require.Equal(t, old.dump(), fresh.dump())
		}
	}
}

func TestASquashKeepsTheLayout(t *testing.T) {
	t.Parallel()
	const a, b = "CREATE TABLE a (id int);\n", "CREATE TABLE b (id int);\n"
	for squashed, history := range map[string]files{
		"20_squashed.up.sql": {
			"10_a.up.sql": a, "10_a.down.sql": "", "20_b.up.sql": b, "R_v.sql": "CREATE VIEW v AS SELECT;",
		},
		"00020_squashed.sql": {
			"00010_a.sql": "-- +goose Up\n" + a, "00020_2b.sql": "-- +goose Up\n" + b + "-- +goose Down\n",
		},
		"20_squashed/migration.sql": {"10_a/migration.sql": a, "20_b/migration.sql": b},
		"V20__squashed.sql":         {"V10__a.sql": a, "V20__b.sql": b},
	} {
		t.Run(squashed, func(t *testing.T) {
			t.Parallel()
			p := newProject(t, author.Stepwise(), history)
			draft := p.squash(author.SquashOptions{Through: 20})
			require.Equal(t, squashed, draft.Files[0].Name)
			require.NotContains(t, draft.Files[0].Text, "VIEW")
			db := newDatabase(t)
			db.stepwise(p.Source)
			require.False(t, db.stepwise(source.Memory(history)).Changed)
		})
	}
}

func TestASquashRefusesWhatItCannotProve(t *testing.T) {
	t.Parallel()
	const table = "CREATE TABLE t (id int, at timestamptz DEFAULT now(), day date, who text);"
	const role = "reader"
	for name, c := range map[string]struct {
		sql, refusal string
		told         author.SquashOptions
		written      string
	}{
		"the clock": {"INSERT INTO t (id) VALUES (1);", "the rows in t.at depend",
			author.SquashOptions{Recompute: []string{"*.at"}}, "INSERT INTO t (id, day, who)"},
		"the clock in some rows": {"INSERT INTO t VALUES (1, DEFAULT), (2, '2020-01-01Z');", "the rows in t.at depend",
			author.SquashOptions{Recompute: []string{"t"}}, "(1, DEFAULT, NULL, NULL),\n    (2, '2020-01-01 00:00:00+00',"},
		"the clock in a generated column": {`ALTER TABLE t ADD utc timestamp
			GENERATED ALWAYS AS (at AT TIME ZONE 'UTC') STORED; INSERT INTO t (id) VALUES (1);`, "the rows in t.at depend",
			author.SquashOptions{Recompute: []string{"t.at"}}, "INSERT INTO t (id, day, who)"},
		"the clock in a partition's generated column": {`CREATE TABLE u (n int, at timestamptz DEFAULT now(),
			utc timestamp GENERATED ALWAYS AS (at AT TIME ZONE 'UTC') STORED) PARTITION BY LIST (n);
			CREATE TABLE v PARTITION OF u DEFAULT; INSERT INTO u (n) VALUES (1);`, "the rows in v.at depend",
			author.SquashOptions{Recompute: []string{"v.at"}}, "INSERT INTO v (n)"},
		"a stale generated column": {`CREATE FUNCTION f(int) RETURNS int IMMUTABLE RETURN $1 * 2;
			ALTER TABLE t ADD g int GENERATED ALWAYS AS (f(id)) STORED; INSERT INTO t VALUES (1, NULL);
			CREATE OR REPLACE FUNCTION f(int) RETURNS int IMMUTABLE RETURN $1 * 3;`,
			"other rows than the history in public.t.g", author.SquashOptions{Freeze: []string{"t.g"}}, "INSERT INTO t"},
		"the date": {"INSERT INTO t VALUES (1, NULL, current_date);", "the rows in t.day depend",
			author.SquashOptions{Freeze: []string{"t.day"}}, "(1, NULL, '20"},
		"the role": {"INSERT INTO t VALUES (1, NULL, NULL, current_user);", "the rows in t.who depend",
			author.SquashOptions{Freeze: []string{"t"}}, "INSERT INTO t"},
		"the role beside the clock": {"INSERT INTO t VALUES (1, now(), NULL, current_user);", "in t.at, t.who depend",
			author.SquashOptions{Freeze: []string{"t.who"}, Recompute: []string{"t.at"}}, "INSERT INTO t (id, day, who)"},
		"the role in a trigger": {`
			CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.who := current_user; RETURN NEW; END';
			CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION f(); INSERT INTO t VALUES (1, NULL);`,
			"the rows in t.who depend", author.SquashOptions{Freeze: []string{"t.who"}}, "INSERT INTO t"},
		"the role through a view": {"CREATE VIEW v AS SELECT USER AS u; INSERT INTO t SELECT 1, NULL, NULL, u FROM v;",
			"the rows in t.who depend", author.SquashOptions{Freeze: []string{"t.who"}}, "INSERT INTO t"},
		"the year through a function": {`CREATE FUNCTION y() RETURNS int LANGUAGE sql
			AS 'SELECT date_part(''decade'', pg_catalog.now())'; INSERT INTO t VALUES (y(), NULL);`,
			"the rows in t.id depend", author.SquashOptions{Freeze: []string{"t.id"}}, "INSERT INTO t"},
		"a setting that is not set": {
			"ALTER TABLE t ALTER who SET DEFAULT current_setting('app.who', true); INSERT INTO t VALUES (1, NULL);",
			"the rows in t.who depend", author.SquashOptions{Recompute: []string{"t.who"}}, "INSERT INTO t (id, at, day)"},
		"a setting that has to be a UUID": {"INSERT INTO t VALUES (1, NULL, NULL, current_setting('a.b', true)::uuid);",
			"fails with other values for current_setting", author.SquashOptions{Freeze: []string{"current_setting"}}, "(1, "},
		"a day in the rows of a COPY": {`CREATE TABLE u (a text, d date); COPY u FROM stdin (FORMAT csv);
x,today
\.
			INSERT INTO t SELECT extract(decade FROM d), NULL FROM u; DROP TABLE u;`,
			"the rows in t.id depend", author.SquashOptions{Freeze: []string{"today"}}, "(20"},
		"a date in this server's order": {"INSERT INTO t VALUES (1, NULL, '12/25/2020');",
			"with other values for DateStyle", author.SquashOptions{Freeze: []string{"datestyle"}}, "'2020-12-25'"},
		"money": {"CREATE TABLE u (m money); INSERT INTO u VALUES ('1234.5'), ('-0.25');",
			"other values for money", author.SquashOptions{Freeze: []string{"money"}}, "(1234.50),\n    (-0.25)"},
		"money in a default": {"CREATE TABLE u (m money DEFAULT '1,234');",
			"in u.m (or --freeze money)", author.SquashOptions{Freeze: []string{"u.m"}}, "234.00"},
		"a part of a month's name": {"INSERT INTO t VALUES (1, NULL, NULL, left(to_char(date '2020-03-02', 'TMMonth'), 3));",
			"'TMMonth' follows the locale", author.SquashOptions{Freeze: []string{"to_char"}}, "'Mar'"},
		"a day in a default": {"SET TimeZone = 'UTC'; ALTER TABLE t ALTER day SET DEFAULT 'today';",
			"in t.day (or --freeze today)", author.SquashOptions{Freeze: []string{"today"}}, "DEFAULT '20"},
		"a day in the escapes of a COPY": {"SET TimeZone = 'UTC'; COPY t (at, day) FROM stdin;\n\\N\t\\x74oday\n\\.\n",
			"in t.day (or --freeze today)", author.SquashOptions{Freeze: []string{"t.day"}}, "NULL, '20"},
		"an error's text": {`DO $$ DECLARE m text; BEGIN PERFORM 1 / 0; EXCEPTION WHEN OTHERS THEN
				GET STACKED DIAGNOSTICS m = MESSAGE_TEXT; INSERT INTO t VALUES (1, NULL, NULL, m); END $$;`,
			"the rows in t.who depend", author.SquashOptions{Freeze: []string{"t.who"}}, "INSERT INTO t"},
		"a variable": {"COMMENT ON TABLE t IS :'stage';", "2_b.sql:1 depends on a variable",
			author.SquashOptions{FreezeVars: true}, "'test'"},
		"a row for another environment": {"INSERT INTO t (id) SELECT 1 WHERE current_setting('app.env', true) = 'dev';",
			"2_b.sql:1 does depends on the server", author.SquashOptions{Freeze: []string{"2_b.sql:1"}}, "CREATE TABLE"},
		"a setting behind a function and a view": {`CREATE FUNCTION env() RETURNS text RETURN current_setting('a.b', true);
			CREATE VIEW here AS SELECT env() AS name;
			INSERT INTO t (id) SELECT 1 FROM here WHERE name = 'dev';`,
			"2_b.sql:3 does depends on the server", author.SquashOptions{Freeze: []string{"2_b.sql:3"}}, "CREATE TABLE"},
		"a grant to a role that may exist": {
			"DO $$ BEGIN IF to_regrole('absent') IS NOT NULL THEN GRANT SELECT ON t TO absent; END IF; END $$;",
			"2_b.sql:1 does depends on the server", author.SquashOptions{Freeze: []string{"2_b.sql:1"}}, "CREATE TABLE"},
		"a function that seeds another environment": {`CREATE PROCEDURE seed() LANGUAGE plpgsql AS $$ BEGIN
				IF current_database() = 'shop' THEN INSERT INTO t VALUES (1); END IF; END $$;
			CALL seed();`, "2_b.sql:3 does depends", author.SquashOptions{Freeze: []string{"2_b.sql:3"}}, "CREATE TABLE"},
		"a table for this century": {"DO $$ BEGIN EXECUTE format('CREATE TABLE t_%s ()', to_char(now(), 'CC')); END $$;",
			"2_b.sql:1 does depends", author.SquashOptions{Freeze: []string{"2_b.sql:1"}}, "t_21"},
		"a table until some year": {"DO $$ BEGIN IF now() < '2100-01-01' THEN CREATE TABLE u (); END IF; END $$;",
			"makes the table public.u depends on now", author.SquashOptions{Freeze: []string{"now"}}, "CREATE TABLE u"},
		"this year's partition": {`CREATE TABLE p (d date) PARTITION BY RANGE (d);
			CREATE TABLE q PARTITION OF p FOR VALUES FROM (MINVALUE) TO (date_trunc('decade', 'today'::date));`,
			"public.q FOR VALUES FROM", author.SquashOptions{Freeze: []string{"today"}}, "CREATE TABLE q"},
		"the owner in SQL that is built": {
			"DO $$ BEGIN EXECUTE 'INSERT INTO t SELECT 1, NULL, NULL, min(tableowner) FROM pg_tables'; END $$;",
			"the rows in t.who depend", author.SquashOptions{Freeze: []string{"t.who"}}, "INSERT INTO t"},
		"the role in a table's query": {"CREATE TABLE u AS SELECT current_user::text;",
			"the rows in u.", author.SquashOptions{Freeze: []string{"u"}}, "INSERT INTO u"},
		"an old extension": {"CREATE EXTENSION hstore VERSION '1.4';", "would lack version 1.4 of the extension hstore",
			author.SquashOptions{Prologue: "CREATE EXTENSION hstore VERSION '1.4';"}, "VERSION"},
		"a new role": {"CREATE ROLE " + role + ";", "would lack the role " + role,
			author.SquashOptions{Prologue: "CREATE ROLE " + role + ";"}, "CREATE ROLE"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			policy := author.Stepwise(engine.WithVars(map[string]string{"stage": "test"}))
			p := newProject(t, policy, files{"1_a.sql": table, "2_b.sql": c.sql})
			if name == "a new role" {
				p.ScratchURL = "" // Roles belong to the server, which other tests share.
			}
			_, err := author.Squash(t.Context(), p.Config, author.SquashOptions{Through: 2})
			require.ErrorIs(t, err, author.ErrNotProved)
			require.ErrorContains(t, err, c.refusal)
			c.told.Through = 2
			require.Contains(t, p.squash(c.told).Files[0].Text, c.written)
		})
	}
}

func TestASquashRefusesEachWayToTheClockAndTheServer(t *testing.T) {
	t.Parallel()
	for _, value := range []string{
		"extract(year FROM 'today'::date)", "extract(year FROM timestamp ' Tomorrow 10:00')",
		"extract(year FROM age(date '2000-06-15'))", "(SELECT tableowner FROM pg_tables WHERE tablename = 't')",
		"(SELECT relowner::regrole FROM pg_catalog.pg_class WHERE pg_class.relname = 't')",
		"(SELECT min(grantor) FROM information_schema.table_privileges p WHERE table_name = 't')",
		"(SELECT extract(year FROM max(backend_start)) FROM pg_stat_activity)", "current_user = 'shop'",
		"has_table_privilege('pg_authid', 'select')", "(SELECT min(extversion) FROM pg_extension)",
		"date '2020-01-02'", "extract(month FROM date '01/02/2020')", "interval '1 day'", "0.1::float8 + 0.2",
		"'abc'::bytea", "to_tsvector('cats')", "upper('é')",
		"extract(year FROM ('{today,today,now}'::date[])[1])",
	} {
		t.Run(value, func(t *testing.T) {
			t.Parallel()
			p := newProject(t, author.Stepwise(),
				files{"1_a.sql": "CREATE TABLE t (v text);", "2_b.sql": "INSERT INTO t SELECT " + value + ";"})
			_, err := author.Squash(t.Context(), p.Config, author.SquashOptions{Through: 2})
			require.ErrorIs(t, err, author.ErrNotProved)
			require.Regexp(t, "the rows in t.v depend|2_b.sql:1 does depends", err.Error())
		})
	}
}

func TestASquashRefusesWhatFollowsTheLanguageOrTheCurrency(t *testing.T) {
	t.Parallel()
	for value, name := range map[string]string{
		"to_char(date '2020-01-02', 'TMMonth') LIKE 'Jan%'":            "to_char",
		"pg_catalog.to_char(1234.5, '9G999')::char(6)":                 "to_char",
		"1 FROM (SELECT) a JOIN (SELECT) b ON to_char(1, '9D9') ~ ','": "to_char",
		"to_number('1.5', '9D9')":                                      "to_number",
		"extract(year FROM to_date('May 2020', 'TMMonth YYYY'))":       "to_date",
		"to_timestamp('May 2020', 'TMMonth YYYY') IS NULL":             "to_timestamp",

		"money(12)": "money", "12::pg_catalog.money": "money", `12::"money"`: "money", "cash_words('1.5')": "cash_words",
	} {
		t.Run(value, func(t *testing.T) {
			t.Parallel()
			p := newProject(t, author.Stepwise(),
				files{"1_a.sql": "CREATE TABLE t (v text);", "2_b.sql": "INSERT INTO t SELECT " + value + ";"})
			_, err := author.Squash(t.Context(), p.Config, author.SquashOptions{Through: 2})
			require.ErrorIs(t, err, author.ErrNotProved)
			require.ErrorContains(t, err, "fails with other values for "+name)
			p.squash(author.SquashOptions{Through: 2, Freeze: []string{name}})
		})
	}
}

func TestASquashRefusesRowsThatFollowTheCollation(t *testing.T) {
	t.Parallel()
	// From version 16 on, a server that was built without ICU still lists the ICU collation "unicode".
	const hasChoice = `SELECT EXISTS (SELECT FROM pg_collation WHERE collprovider = 'c' AND collname ~ '^[a-z]+_[A-Z]'
		OR collname = 'en-x-icu' AND current_setting('server_version_num')::int >= 150000)`
	p := newProject(t, author.Stepwise(), files{
		"1_a.sql": "CREATE TABLE t (id serial, name text);",
		"2_b.sql": "INSERT INTO t (name) SELECT unnest('{a,B}'::text[]) ORDER BY 1;",
	})
	if newDatabase(t).text(hasChoice) != "t" {
		t.Skip("this server can give a database no collation but C")
	}
	_, err := author.Squash(t.Context(), p.Config, author.SquashOptions{Through: 2})
	require.ErrorContains(t, err, "the rows in t depend")
	p.squash(author.SquashOptions{Through: 2, Freeze: []string{"locale"}})
}

func TestASquashAcceptsWhatOnlyLooksLikeTheEnvironment(t *testing.T) {
	t.Parallel()
	p := newProject(t, author.Stepwise(), files{
		"1_a.sql": `CREATE TABLE version ("user" text, at timestamptz DEFAULT CURRENT_TIMESTAMP(3));
			ALTER TABLE version OWNER TO CURRENT_USER; GRANT SELECT ON version TO PUBLIC, CURRENT_USER;
			CREATE INDEX ON version ("user"); ALTER TABLE version DISABLE TRIGGER USER;
			CREATE VIEW v AS SELECT now(), current_user, tableowner FROM pg_tables; COMMENT ON VIEW v IS 'now';`,
		"2_b.sql": `INSERT INTO version ("user", at) VALUES ('now()', NULL);
			UPDATE version SET at = now() WHERE version.user = 'nobody';
			INSERT INTO version VALUES ('` + time.Now().Format(time.DateOnly) + `', NULL);
			INSERT INTO version VALUES ('today', NULL), ('Today', NULL),
				(extract(year FROM age(date '2020-01-01', '2010-01-01')), NULL);
			CREATE TABLE wallet (money int, price money); INSERT INTO wallet (money) VALUES (1);
			INSERT INTO version VALUES (to_char(date '2020-01-02', 'DD Month 00:00'), to_timestamp(0)),
				('Buy now!', NULL), (to_char(1.5, '"Gold" 9.9'), NULL),
				(to_date('2020', 'YYYY') - date '2019-01-01', NULL), (upper('i'), NULL);
			COPY version FROM stdin;
not today	\N
\.
			INSERT INTO version SELECT tablename, NULL FROM pg_tables WHERE tablename = 'version';
			DO $$ BEGIN IF NOT EXISTS (SELECT FROM pg_type t, pg_attribute WHERE typname = 'e' AND attrelid = t.typrelid)
				THEN CREATE TYPE e AS ENUM ('now'); END IF; END $$;`,
	})
	require.Contains(t, p.squash(author.SquashOptions{Through: 2}).Files[0].Text, "('now()', NULL)")
}

func TestASquashOfAMigrationInGo(t *testing.T) {
	t.Parallel()
	history := files{"1_a.sql": "CREATE TABLE t (id int);", "2_seed.go": "package migrations", "3_c.sql": "SELECT;"}
	seed := stepwise.WithGo(2, "seed", func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "INSERT INTO t VALUES (42)")
		return err
	}, nil)
	p := newProject(t, author.Stepwise(seed), history)
	_, err := author.Squash(t.Context(), p.Config, author.SquashOptions{Through: 3})
	require.ErrorContains(t, err, "migration 2 is written in Go")

	require.Contains(t, p.squash(author.SquashOptions{Through: 3, Go: author.RunGo}).Files[0].Text, "(42)")
	db := newDatabase(t)
	db.stepwise(p.Source)
	require.False(t, db.stepwise(source.Memory(history), seed).Changed)

	unregistered := newProject(t, author.Stepwise(), history)
	draft := unregistered.squash(author.SquashOptions{Through: 3, Go: author.SkipGo})
	require.Equal(t, namesOf(history), draft.Removed)
}

func TestUnfinishedWorkOutlivesTheSquashOfItsFile(t *testing.T) {
	t.Parallel()
	history := files{
		"0001_a.sql": "CREATE TABLE t (id int PRIMARY KEY, n int);",
		"0002_b.sql": "-- pawl:background\nCREATE UNIQUE INDEX t_n ON t (n);",
		"0003_c.sql": "CREATE TABLE u ();",
	}
	p := newProject(t, author.SQLQueue(), history)
	p.squash(author.SquashOptions{Through: 3})
	for _, open := range []func(database, source.Source) (verify.Migrator, error){
		func(db database, src source.Source) (verify.Migrator, error) { return sqlqueue.New(db.driver, src) },
		func(db database, src source.Source) (verify.Migrator, error) { return stepwise.New(db.driver, src) },
	} {
		db := newDatabase(t)
		migrate := func(src source.Source) error {
			m, err := open(db, src)
			require.NoError(t, err)
			_, err = m.Migrate(t.Context())
			return err
		}
		require.NoError(t, migrate(source.Memory(files{"0001_a.sql": history["0001_a.sql"]})))
		db.exec("INSERT INTO t SELECT n, 1 FROM generate_series(1, 3000) n")
		require.ErrorAs(t, migrate(source.Memory(history)), new(*engine.WorkError))
		require.ErrorAs(t, migrate(p.Source), new(*engine.WorkError))
		db.exec("UPDATE t SET n = id")
		require.NoError(t, migrate(p.Source))
		require.Equal(t, "t", db.text("SELECT indisvalid FROM pg_index WHERE indexrelid = 't_n'::regclass"))
	}
}

func TestAFailedWriteChangesNothing(t *testing.T) {
	t.Parallel()
	p := newProject(t, author.SQLQueue(), files{"old.sql": "old", "taken.sql": "taken"})
	draft := author.Draft{Removed: []string{"old.sql"}, Files: []author.File{{Name: "new.sql"}, {Name: "taken.sql"}}}
	require.ErrorContains(t, draft.Write(p.dir), "never overwritten")
	entries, err := os.ReadDir(p.dir)
	require.NoError(t, err)
	require.Len(t, entries, 2)
	require.Equal(t, "old.sql", entries[0].Name())
}

func TestALongSquashRecordsWhatItsHistoryDid(t *testing.T) {
	t.Parallel()
	history := files{"0001_a.sql": "CREATE TABLE t ();", "0002_b.sql": "-- pawl:min-build 1\nSELECT;"}
	for n := 3; n <= 120; n++ {
		history[fmt.Sprintf("%04d_step_%[1]d.sql", n)] = fmt.Sprintf("ALTER TABLE t ADD c%d int;", n)
	}
	p, old, fresh := newProject(t, author.Stepwise(), history), newDatabase(t), newDatabase(t)
	old.stepwise(p.Source)
	p.squash(author.SquashOptions{Through: 120})
	fresh.stepwise(p.Source)
	const records = `SELECT array_agg((version, name, checksum, min_build, applied_by) ORDER BY version)
		FROM pawl_migrations WHERE version < 120`
	require.Equal(t, old.text(records), fresh.text(records))
}

// C.UTF-8 sorts as C does, and changes case as other locales do, so no one other locale differs in both.
func TestASquashUnderCUTF8TriesTwoOtherLocales(t *testing.T) {
	t.Parallel()
	p := newProject(t, author.Stepwise(), files{
		"1_a.sql": "CREATE TABLE t (word text, sorts bool);", "2_b.sql": "INSERT INTO t VALUES (upper('é'), 'a' < 'B');",
	})
	p.ScratchURL = pgtest.New(t).URL()
	admin := database{T: t, url: p.ScratchURL}
	if admin.text("SELECT count(*) FROM pg_collation WHERE collname IN ('C.utf8', 'en-x-icu')") != "2" {
		t.Skip("this test needs the locale C.UTF-8, and ICU")
	}
	admin.exec("UPDATE pg_database SET datcollate = 'C.utf8', datctype = 'C.utf8' WHERE datistemplate")
	_, err := author.Squash(t.Context(), p.Config, author.SquashOptions{Through: 2})
	require.ErrorContains(t, err, "the rows in t.sorts, t.word depend")
	p.squash(author.SquashOptions{Through: 2, Freeze: []string{"locale"}})
}

func TestSquashKeepsWhatTheHistoryDoesToTheServer(t *testing.T) {
	t.Parallel()
	const role = "CREATE ROLE squash_tuner;"
	block := func(sql string) string { return "DO $$ BEGIN " + sql + "; END $$;" }
	changes := []string{
		"COMMENT ON ROLE squash_tuner IS 'ours';", block("GRANT CREATE ON TABLESPACE pg_default TO squash_tuner"),
	}
	if newDatabase(t).text("SELECT to_regclass('pg_parameter_acl') IS NOT NULL")[0] == 't' {
		const grant = "GRANT SET ON PARAMETER work_mem TO PUBLIC"
		changes = append(changes, grant+";", block(grant))
	}
	for _, change := range changes {
		p := newProject(t, author.SQLQueue(), files{"0001_a.sql": role + change, "0002_b.sql": "CREATE TABLE t ();"})
		p.ScratchURL = ""
		_, err := author.Squash(t.Context(), p.Config, author.SquashOptions{Through: 2, Prologue: role})
		require.ErrorContains(t, err, "the squashed file would lack", change)
		_, err = author.Squash(t.Context(), p.Config, author.SquashOptions{Through: 2, Prologue: role + change})
		require.NoError(t, err, change)
	}
}
