package author_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/mapbroker"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/verify"
	"github.com/pawlmigrate/pawl/verify/author"
)

func template(columns, rest string) files {
	table := "CREATE TABLE IF NOT EXISTS __PREFIX__state (key text PRIMARY KEY, data __DATA_TYPE__" + columns + ");\n"
	return files{"schema.sql": table + rest}
}

func against(release files) author.DiffOptions {
	return author.DiffOptions{Name: "change", Against: verify.Release{Name: "v1", Source: source.Memory(release)}}
}

func (db database) mapbroker(src source.Source, options ...engine.Option) {
	db.Helper()
	broker, err := mapbroker.New(db.driver, src, options...)
	require.NoError(db, err)
	_, err = broker.EnsureSchema(db.Context())
	require.NoError(db, err)
}

func TestDiffOfATemplate(t *testing.T) {
	t.Parallel()
	const index = "CREATE INDEX IF NOT EXISTS __PREFIX__ttl ON __PREFIX__state "
	const function = "CREATE OR REPLACE FUNCTION __PREFIX__f"
	for name, c := range map[string]struct {
		old, now files
		renames  map[string]string

		// moreValues follow the key in each row.
		moreValues string

		// want is what the migration has for one prefix, or empty if none is needed.
		want string
	}{
		"what the template does by itself": {
			old: template(", ttl int", function+"(a int) RETURNS int LANGUAGE sql AS 'SELECT 1';"),
			now: template(", ttl int", function+"(a int, b int = 0) RETURNS int LANGUAGE sql AS 'SELECT 2';"+index+"(ttl);"+
				"CREATE TABLE IF NOT EXISTS __PREFIX__log (key text REFERENCES __PREFIX__state);"),
		},
		"a new column": {
			old: template("", ""), now: template(", previous __DATA_TYPE__", ""),
			want: "ALTER TABLE cf_binary_map_state ADD COLUMN IF NOT EXISTS previous bytea;",
		},
		"a constraint and a default": {
			old: template(", ttl int", ""), now: template(", ttl int NOT NULL DEFAULT 1 CHECK (ttl > 0) UNIQUE", ""),
			moreValues: ", NULL, n",
			want:       "-- pawl:background\nALTER TABLE cf_map_state ADD CONSTRAINT cf_map_state_ttl_key UNIQUE (ttl);",
		},
		"a changed index": {
			old: template(", ttl int", index+"(ttl);"), now: template(", ttl int", index+"(ttl, key);"),
			want: "-- pawl:background\nDROP INDEX IF EXISTS cf_map_ttl_old;",
		},
		"an index with another name": {
			old:  template(", ttl int", index+"(ttl);"),
			now:  template(", ttl int", strings.Replace(index, "ttl", "both", 1)+"(ttl, key);"),
			want: "cf_map_both ON cf_map_state (ttl, key);\n\n-- pawl:background\nDROP INDEX",
		},
		"what is gone": {
			old: template(", ttl int", function+"() RETURNS int LANGUAGE sql AS 'SELECT 1';"), now: template("", ""),
			want: "ALTER TABLE cf_map_state DROP COLUMN IF EXISTS ttl;",
		},
		"grants that are gone": {
			old:  template("", "GRANT SELECT, UPDATE (data), INSERT ON __PREFIX__state TO pg_monitor;"),
			now:  template("", "GRANT INSERT ON __PREFIX__state TO pg_monitor;"),
			want: "REVOKE SELECT ON cf_map_state FROM pg_monitor;",
		},
		"a rename": {
			old: template(", ttl int", ""), now: template(", life int", ""),
			renames: map[string]string{"__PREFIX__state.ttl": "__PREFIX__state.life"},
			want:    "ALTER TABLE cf_map_state RENAME COLUMN ttl TO life;",
		},
		"a rename whose old name is used again": {
			old: template(", ttl int", ""), now: template(", life int, ttl text", ""),
			renames: map[string]string{"__PREFIX__state.ttl": "__PREFIX__state.life"},
			want:    "RENAME COLUMN ttl TO life;\nEXCEPTION WHEN duplicate_column",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p, options := newProject(t, author.MapBroker(), c.now), against(c.old)
			options.AllowDrop, options.Renames = name == "what is gone", c.renames
			draft, written := p.diff(options)
			require.Contains(t, written, "schema_all.sql")
			if c.want == "" {
				require.Len(t, written, 1)
			} else {
				require.Contains(t, written["migrations/002.sql"], c.want)
				require.Subset(t, []string{"compatible"}, rulesBroken(draft), "%s%v", draft.SQL, draft.Verified.Findings)
			}

			upgraded, fresh := newDatabase(t), newDatabase(t)
			upgraded.mapbroker(source.Memory(c.old))
			// With this many rows, what is marked runs in the background.
			upgraded.exec("INSERT INTO cf_map_state SELECT n" + c.moreValues + " FROM generate_series(1, 3000) n")
			upgraded.mapbroker(p.Source)
			fresh.mapbroker(p.Source)
			const retired = "DO $$ DECLARE f regprocedure; BEGIN FOR f IN SELECT oid FROM pg_proc " +
				"WHERE proname ~ '^pawl_retired' LOOP EXECUTE 'DROP FUNCTION ' || f; END LOOP; END $$"
			upgraded.exec(retired)
			require.Equal(t, fresh.dump("--schema-only"), upgraded.dump("--schema-only"))
		})
	}
}

func TestDiffWritesATemplatedMigrationOnce(t *testing.T) {
	t.Parallel()
	p := newProject(t, author.MapBroker(mapbroker.WithTemplatedMigrations()), template(", a __DATA_TYPE__, b jsonb", ""))
	draft, _ := p.diff(against(template("", "")))
	again, _ := p.diff(against(template("", "")))
	require.Empty(t, again.Files, "a second diff before the release")
	require.Equal(t, "ALTER TABLE __PREFIX__state ADD COLUMN IF NOT EXISTS a __DATA_TYPE__;\n"+
		"ALTER TABLE __PREFIX__state ADD COLUMN IF NOT EXISTS b jsonb;\n", draft.SQL)
}

func TestDiffSaysWhichColumnOfATemplateToMove(t *testing.T) {
	t.Parallel()
	p := newProject(t, author.MapBroker(), template(", added int, b int, c int", ""))
	_, err := author.Diff(t.Context(), p.Config, against(template(", b int, c int", "")))
	require.ErrorIs(t, err, author.ErrNotProved)
	require.Regexp(t, `schema.sql:\n  in __PREFIX__state, move the column added to after c$`, err.Error())
}

func TestASecondRunDoesNotConvertValuesAgain(t *testing.T) {
	t.Parallel()
	old := template(", price int", "")
	p, options, db := newProject(t, author.MapBroker(), template(", price bigint", "")), against(old), newDatabase(t)
	options.Values = map[string]string{"__PREFIX__state.price": "price * 100"}
	draft, _ := p.diff(options)
	db.mapbroker(source.Memory(old))
	db.exec("INSERT INTO cf_map_state VALUES ('a', NULL, 2)")
	db.mapbroker(p.Source)
	db.exec(draft.SQL)
	require.Equal(t, "200", db.text("SELECT price FROM cf_map_state"))
}

func TestARenamedTableKeepsItsRowsWhenItsNameIsUsedAgain(t *testing.T) {
	t.Parallel()
	const log, archive = "CREATE TABLE IF NOT EXISTS __PREFIX__log (n int PRIMARY KEY);",
		"CREATE TABLE IF NOT EXISTS __PREFIX__archive (n int PRIMARY KEY);"
	old := template("", log)
	p, options, db := newProject(t, author.MapBroker(), template("", log+archive)), against(old), newDatabase(t)
	options.Renames = map[string]string{"__PREFIX__log": "__PREFIX__archive"}
	draft, _ := p.diff(options)
	db.mapbroker(source.Memory(old))
	db.exec("INSERT INTO cf_map_log VALUES (1)")
	db.mapbroker(p.Source)
	db.exec(draft.SQL)
	require.Equal(t, "1", db.text("SELECT count(*) FROM cf_map_archive"))
}

func TestANewCollationConvertsTheValuesOnce(t *testing.T) {
	t.Parallel()
	for _, c := range [][2]string{{"", `COLLATE "C"`}, {`COLLATE "C"`, ""}} {
		old := template(", note text "+c[0], "")
		p, options := newProject(t, author.MapBroker(), template(", note text "+c[1], "")), against(old)
		options.Values = map[string]string{"__PREFIX__state.note": "note || '!'"}
		_, written := p.diff(options)

		db := newDatabase(t)
		db.mapbroker(source.Memory(old))
		db.exec("INSERT INTO cf_map_state VALUES ('k', NULL, 'a')")
		db.mapbroker(p.Source)
		db.exec(written["migrations/002.sql"])
		require.Equal(t, "a!", db.text("SELECT note FROM cf_map_state"))
	}
}

func TestDiffAndVerifyCompareTheRowsOfATemplate(t *testing.T) {
	t.Parallel()
	seeded := func(rows string) files {
		return template("", `CREATE TABLE IF NOT EXISTS __PREFIX__plans (id serial PRIMARY KEY, name text UNIQUE, quota int,
				at timestamptz DEFAULT now(), token uuid DEFAULT gen_random_uuid());
			CREATE TABLE IF NOT EXISTS __PREFIX__uses (plan int PRIMARY KEY REFERENCES __PREFIX__plans);
			INSERT INTO __PREFIX__plans (name, quota) VALUES `+rows+` ON CONFLICT DO NOTHING;
			INSERT INTO __PREFIX__uses SELECT id FROM __PREFIX__plans WHERE name = 'team' ON CONFLICT DO NOTHING;`)
	}
	old := seeded("('free', 1), ('pro', 5)")
	mended := seeded("('free', 2), ('pro', 5)")
	const upsert = "_plans (name, quota) VALUES ('free', 2) ON CONFLICT (name) DO UPDATE SET quota = 2;"
	mended["migrations/002.sql"] = "INSERT INTO cf_map" + upsert + "INSERT INTO cf_binary_map" + upsert
	for name, c := range map[string]struct {
		now  files
		want string
	}{
		"a new row":     {now: seeded("('free', 1), ('pro', 5), ('team', 9)")},
		"a changed row": {seeded("('free', 2), ('pro', 5)"), `only a fresh install has (name = "free", quota = 2)`},
		"a removed row": {seeded("('free', 1)"), `only an upgraded database has (name = "pro", quota = 5)`},
		"a migration":   {now: mended},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p, options := newProject(t, author.MapBroker(), c.now), against(old)
			draft, _ := p.diff(options)
			report, err := verify.Run(t.Context(), verify.Config{
				Policy: verify.MapBroker(), Source: p.Source, ScratchURL: p.ScratchURL, Against: []verify.Release{options.Against},
			})
			require.NoError(t, err)
			if c.want == "" {
				require.Empty(t, draft.OtherRows)
				require.Empty(t, report.Findings)
				return
			}
			require.Equal(t, []string{"cf_binary_map_plans", "cf_map_plans"}, draft.OtherRows)
			require.Contains(t, draft.Notes[0], c.want)
			require.NotEmpty(t, report.Findings)
			require.Equal(t, "converges", report.Findings[0].Rule)
			require.Contains(t, report.Findings[0].Message, c.want)
		})
	}
}
