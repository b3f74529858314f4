package verify_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/verify"
)

func TestADumpIsLoadedBeforeItIsWritten(t *testing.T) {
	t.Parallel()
	const (
		auth   = "CREATE SCHEMA auth; CREATE TABLE auth.users (id serial PRIMARY KEY);"
		refers = "CREATE TABLE t (u int REFERENCES auth.users);"
		narrow = "CREATE TABLE n (i int GENERATED ALWAYS AS IDENTITY); ALTER SEQUENCE n_i_seq AS smallint;"
		view   = "CREATE TABLE r AS SELECT 1; CREATE MATERIALIZED VIEW m AS SELECT 1 / count(*) AS x FROM r;"
		broken = `CREATE FUNCTION f() RETURNS int IMMUTABLE RETURN 1; CREATE TABLE b (n int); CREATE INDEX ON b ((n + f()));
			CREATE OR REPLACE FUNCTION f() RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN 1 / 0; END';`
	)
	for name, c := range map[string]struct{ setup, sql, ignore, has, lacks, refusal string }{
		"a narrow identity": {sql: narrow, has: "ALTER SEQUENCE public.n_i_seq AS smallint;"},
		"a wide one that counts down": {
			sql: "CREATE TABLE n (i int GENERATED ALWAYS AS IDENTITY (INCREMENT -2)); ALTER SEQUENCE n_i_seq AS bigint;",
			has: "START WITH -1 RESTART;",
		},
		"a view that needs rows": {sql: view, has: "WITH NO DATA;"},
		"a view on that one": {
			sql: view + "CREATE MATERIALIZED VIEW o AS SELECT 2 AS y FROM m;", has: "FROM public.m\nWITH NO DATA;",
		},
		"a view that needs none": {sql: "CREATE MATERIALIZED VIEW m AS SELECT 1;", has: "VIEW", lacks: "NO DATA"},
		"a statement that fails": {sql: broken, refusal: "division by zero"},
		"one that is ignored":    {sql: view, ignore: "m", has: "public.r", lacks: "VIEW"},
		"what the setup makes":   {setup: auth, sql: refers, has: "CREATE SCHEMA auth"},
		"a key to what is ignored": {
			setup: auth, sql: refers, ignore: "auth.*", has: "REFERENCES auth.users", lacks: "CREATE SCHEMA",
		},
		"a key to a table that needs others": {
			setup: auth + `CREATE EXTENSION citext SCHEMA auth; CREATE TYPE auth.kind AS ENUM ('a');
				CREATE FUNCTION auth.uid() RETURNS int RETURN 1; CREATE TABLE auth.teams (id int PRIMARY KEY);
				ALTER TABLE auth.users ADD mail auth.citext, ADD kind auth.kind DEFAULT 'a', ADD team int REFERENCES auth.teams;
				CREATE TABLE auth.tokens (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY);`,
			sql:    refers + "ALTER TABLE t ALTER u SET DEFAULT auth.uid(), ADD token int REFERENCES auth.tokens;",
			ignore: "auth.*", has: "DEFAULT auth.uid()", lacks: "teams",
		},
		"an ignored partition": {
			sql:    "CREATE TABLE e (a int PRIMARY KEY) PARTITION BY RANGE (a); CREATE TABLE e_1 PARTITION OF e DEFAULT;",
			ignore: "e_1*", has: "PRIMARY KEY", lacks: "e_1",
		},
		"an ignored table with a sequence": {
			sql: "CREATE TABLE old (id int GENERATED ALWAYS AS IDENTITY); CREATE TABLE t ();", ignore: "old",
			has: "public.t", lacks: "TABLE public.old",
		},
		"an ignored function that needs another": {
			setup: auth + `CREATE FUNCTION auth.a(int) RETURNS int IMMUTABLE RETURN 1;
				CREATE FUNCTION auth.b(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT auth.a($1)';`,
			sql: "CREATE TABLE t (n int); CREATE INDEX ON t (auth.b(n));", ignore: "auth.*", has: "INDEX", lacks: "FUNCTION",
		},
		"a view that reads what is ignored": {
			setup: auth + "CREATE FUNCTION auth.n() RETURNS bigint LANGUAGE sql AS 'SELECT count(*) FROM auth.users';",
			sql:   "CREATE MATERIALIZED VIEW m AS SELECT auth.n();", ignore: "auth.*", has: "VIEW", lacks: "NO DATA",
		},
		"a view whose own function does": {
			setup: auth, ignore: "auth.*", has: "VIEW", lacks: "NO DATA",
			sql: `CREATE FUNCTION n() RETURNS bigint LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT count(*) FROM auth.users); END';
				CREATE MATERIALIZED VIEW m AS SELECT n();`,
		},
		"rarer objects in an ignored schema": {
			setup: auth + `CREATE COLLATION auth.c FROM "C"; CREATE TEXT SEARCH CONFIGURATION auth.words (COPY = english);
				CREATE OPERATOR auth.=== (FUNCTION = int4eq, LEFTARG = int, RIGHTARG = int);`,
			sql: "CREATE TABLE t ();", ignore: "auth.*", has: "public.t", lacks: "auth.",
		},
		"a fault beside that key": {setup: auth, sql: refers + broken, ignore: "auth.*", refusal: "division by zero"},
		"an ignored extension":    {sql: "CREATE EXTENSION hstore; CREATE TABLE t ();", ignore: "*hstore", lacks: "hstore"},
		"an ignored part of a key": {
			sql: "CREATE TABLE t (a int, b int, PRIMARY KEY (a, b));", ignore: "t.b", has: "PRIMARY KEY (a, b)",
		},
		"a role of the files'": {
			sql: "CREATE ROLE dump_reader; CREATE TABLE t (); GRANT SELECT ON t TO dump_reader;", has: "TO dump_reader",
		},
		"a role of the setup's": {
			setup: "CREATE ROLE dump_app; GRANT ALL ON SCHEMA public TO dump_app; CREATE TABLE s (); SET ROLE dump_app;",
			sql:   "CREATE TABLE t ();", has: "ALTER TABLE public.s OWNER TO",
		},
		"a parent's later column": {
			sql: "CREATE TABLE p (a int); CREATE TABLE c (b int) INHERITS (p); ALTER TABLE p ADD d int;",
			has: "-- It leaves out the order of the columns of public.c.\n",
		},
	} {
		t.Run(name, func(t *testing.T) {
			config := configFor(t, "stepwise", numbered(c.sql))
			config.Setup = c.setup
			var dump strings.Builder
			err := verify.DumpSQL(t.Context(), &dump, config, strings.Fields(c.ignore)...)
			if c.refusal != "" {
				require.ErrorContains(t, err, c.refusal)
				require.Empty(t, dump.String())
				return
			}
			require.NoError(t, err)
			require.Contains(t, dump.String(), c.has)
			if c.lacks != "" {
				require.NotContains(t, dump.String(), c.lacks)
			}
		})
	}
}
