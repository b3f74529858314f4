package author_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/verify/author"
)

func TestASwapCarriesEverythingOver(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ schema, from, to, rows, afterwards, query, want string }{
		"a serial key": {
			schema: `CREATE TABLE orders (id @serial PRIMARY KEY CHECK (id > 0), boss @int REFERENCES orders, stamp int DEFAULT 0);
				CREATE TABLE items (n int, "order" @int NOT NULL REFERENCES orders ON DELETE CASCADE, PRIMARY KEY ("order", n));
				CREATE TABLE notes (about int REFERENCES orders);
				CREATE INDEX even ON items (n) WHERE "order" % 2 = 0;
				CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.stamp := 1; RETURN NEW; END';
				CREATE TRIGGER touch BEFORE UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION touch();
				CREATE VIEW ids AS SELECT id, stamp FROM orders GROUP BY id;
				GRANT SELECT (id) ON orders TO PUBLIC; GRANT SELECT ON ids TO PUBLIC;
				COMMENT ON COLUMN orders.id IS 'key'; COMMENT ON INDEX even IS 'half';
				ALTER TABLE items REPLICA IDENTITY USING INDEX items_pkey;`,
			from: "", to: "big",
			rows:       "INSERT INTO orders (boss) SELECT 1 FROM generate_series(1, 3000); INSERT INTO items SELECT 1, id FROM orders",
			afterwards: "INSERT INTO orders DEFAULT VALUES",
			query:      `SELECT concat_ws(' ', max(id), sum(boss), sum(stamp), (SELECT sum("order") FROM items)) FROM orders`,
			want:       "3001 3000 0 4501500",
		},
		"an identity in another schema": {
			schema: `CREATE SCHEMA "My.App";
				CREATE TABLE "My.App"."T" ("Id" @int GENERATED ALWAYS AS IDENTITY (START 10 INCREMENT 5) PRIMARY KEY, x int, UNIQUE (x, "Id"));`,
			from: "", to: "big",
			rows: `INSERT INTO "My.App"."T" (x) VALUES (1), (2)`, afterwards: `INSERT INTO "My.App"."T" (x) VALUES (3)`,
			query: `SELECT string_agg("Id"::text, ' ' ORDER BY x) FROM "My.App"."T"`, want: "10 15 20",
		},
		"text to a new enum": {
			schema: `CREATE TABLE t (id int PRIMARY KEY, m @ NOT NULL DEFAULT 'low'); CREATE INDEX ON t (m);`,
			from:   "text", to: "mood",
			rows: "INSERT INTO t VALUES (1, 'high')", afterwards: "INSERT INTO t VALUES (2)",
			query: "SELECT string_agg(m::text, ' ' ORDER BY m) FROM t", want: "low high",
		},
		"a partitioned table": {
			schema: `CREATE TABLE t (id int PRIMARY KEY, n @int DEFAULT 7) PARTITION BY RANGE (id);
				CREATE TABLE t_all PARTITION OF t DEFAULT; CREATE INDEX t_n ON t (n);`,
			from: "", to: "big",
			rows: "INSERT INTO t VALUES (1, 5)", afterwards: "INSERT INTO t VALUES (2)", query: "SELECT sum(n) FROM t", want: "12",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			wanted := strings.ReplaceAll(c.schema, "@", c.to)
			if c.to == "mood" {
				wanted = "CREATE TYPE mood AS ENUM ('low', 'high');" + wanted
			}
			p := newProject(t, author.Stepwise(), files{"1_start.up.sql": strings.ReplaceAll(c.schema, "@", c.from)})
			db := newDatabase(t)
			db.stepwise(p.Source)
			db.exec(c.rows)

			draft, written := p.diff(author.DiffOptions{Name: "widen", To: author.SQL(wanted)})
			require.Len(t, draft.Notes, 1, draft.SQL)
			require.Contains(t, written["3_widen_swap.up.sql"], "-- pawl:after 2\n", draft.Notes)
			require.Subset(t, []string{"compatible"}, rulesBroken(draft), draft.Verified.Findings)
			db.stepwise(p.Source)
			db.exec(c.afterwards)
			require.Equal(t, c.want, db.text(c.query))
			db.requireSchema(wanted)
		})
	}
}

func TestAChangeOfTypeWithNoCast(t *testing.T) {
	t.Parallel()
	p, db := newProject(t, author.SQLQueue(), files{"0001_a.sql": "CREATE TABLE t (id int PRIMARY KEY, at time);"}), newDatabase(t)
	db.sqlqueue(p.Source)
	db.exec("INSERT INTO t VALUES (1, '12:30')")
	options := author.DiffOptions{To: author.SQL("CREATE TABLE t (id int PRIMARY KEY, at timestamp);"), AllowDrop: true}
	draft, err := author.Diff(t.Context(), p.Config, options)
	require.NoError(t, err)
	require.Contains(t, strings.Join(draft.Notes, "\n"), "pass --value t.at=SQL")

	options.Values = map[string]string{"t.at": "date '2020-01-01' + id + at"}
	draft, _ = p.diff(options)
	require.NotContains(t, draft.SQL, " TYPE ")
	db.sqlqueue(p.Source)
	require.Equal(t, "2020-01-02 12:30:00", db.text("SELECT at FROM t"))
}

func TestAChangeOfTypeThatCannotBeASwapSaysSo(t *testing.T) {
	t.Parallel()
	for reason, schema := range map[string]string{
		"no primary key":    "CREATE TABLE t (n @int);",
		"in the background": "CREATE TABLE t (id int PRIMARY KEY, n @int, EXCLUDE (n WITH =));",
	} {
		p := newProject(t, author.SQLQueue(), files{"0001_start.sql": strings.ReplaceAll(schema, "@", "")})
		draft, _ := p.diff(author.DiffOptions{To: author.SQL(strings.ReplaceAll(schema, "@", "big"))})
		require.Contains(t, draft.SQL, "ALTER COLUMN n TYPE bigint")
		require.Contains(t, draft.Notes[0], reason)
		require.Contains(t, rulesBroken(draft), "table-rewrite")
	}
}
