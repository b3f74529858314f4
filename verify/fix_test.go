package verify_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/mapbroker"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
	"github.com/pawlmigrate/pawl/verify"
	"github.com/pawlmigrate/pawl/verify/internal/pgcatalog"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// blocking is a statement that scans or rewrites the table @, which has the columns id, n and "Name".
type blocking struct {
	sql string

	// detour is set if its fix ends in another schema on purpose.
	detour bool
}

var onAnyTable = []blocking{
	{sql: "CREATE INDEX IF NOT EXISTS @_n ON @ (n)"},
	{sql: `UPDATE @ SET "Name" = 'x'`},
	{sql: "ALTER TABLE @ ALTER n SET NOT NULL"},
	{
		sql: "ALTER TABLE @ ADD IF NOT EXISTS at timestamptz NOT NULL DEFAULT clock_timestamp(), ADD IF NOT EXISTS note text",
	},
	{sql: "ALTER TABLE @ ADD IF NOT EXISTS m int NOT NULL DEFAULT 1 CHECK (m > 0) REFERENCES @_teams"},
	{sql: "ALTER TABLE @ ADD IF NOT EXISTS place bigserial"},
	{sql: "ALTER TABLE @ ADD IF NOT EXISTS twice int GENERATED ALWAYS AS (n * 2) STORED", detour: true},
	{sql: "ALTER TABLE @ ADD IF NOT EXISTS rank positive", detour: true},
	{sql: "DO $$ BEGIN ALTER TABLE @ DROP CONSTRAINT IF EXISTS @_c; ALTER TABLE @ ADD CONSTRAINT @_c CHECK (n > 0); " +
		"CREATE INDEX IF NOT EXISTS @_n ON @ (n); END $$"},
}

// withVersions cannot run twice, or would need another template.
var withVersions = []blocking{
	{sql: "ALTER TABLE @ ALTER n TYPE bigint, ADD note text", detour: true},
	{sql: "ALTER TABLE @ ADD FOREIGN KEY (n) REFERENCES @_teams"},
	{sql: "ALTER TABLE @ ADD note text, ADD UNIQUE (id, n), ALTER n SET NOT NULL"},
	{sql: `ALTER TABLE @ ALTER "Name" TYPE int USING length("Name"::text)`, detour: true},
}

const (
	sharedObjects = `DO $$ BEGIN CREATE DOMAIN positive AS int CHECK (VALUE > 0); ` +
		`EXCEPTION WHEN duplicate_object THEN END $$;`
	plainTable = `CREATE TABLE IF NOT EXISTS @ (id int PRIMARY KEY, n int, "Name" text);`

	partitionedTable = `CREATE TABLE IF NOT EXISTS @ (id int PRIMARY KEY, n int, "Name" text) PARTITION BY RANGE (id);
		CREATE TABLE IF NOT EXISTS @_low PARTITION OF @ FOR VALUES FROM (0) TO (100);
		CREATE TABLE IF NOT EXISTS @_rest PARTITION OF @ DEFAULT;`
)

// subject is a blocking statement with the SQL that makes its table.
type subject struct {
	blocking
	table, start string
}

func subjectsFor(policy string) (subjects []subject) {
	add := func(start string, list ...blocking) {
		for _, b := range list {
			table := fmt.Sprintf("t%d", len(subjects))
			b.sql = strings.ReplaceAll(b.sql, "@", table)
			subjects = append(subjects, subject{b, table, strings.ReplaceAll(start, "@", table)})
		}
	}
	add(plainTable, onAnyTable...)
	add(partitionedTable, onAnyTable...)
	if policy == "mapbroker" {
		return subjects
	}
	add(plainTable, withVersions...)
	add(partitionedTable, withVersions...)
	add(plainTable, blocking{sql: "ALTER TABLE @ ADD place int GENERATED ALWAYS AS IDENTITY"})
	add(plainTable, blocking{sql: "REINDEX TABLE @"}, blocking{sql: "ALTER TABLE @ ADD code text UNIQUE"})
	add(plainTable+"ALTER TABLE @ ADD CONSTRAINT @_k UNIQUE (n, id), ADD CONSTRAINT @_c CHECK (n > 0);",
		blocking{sql: "ALTER TABLE @ DROP CONSTRAINT @_pkey, ADD PRIMARY KEY (id, n)"},
		blocking{sql: `ALTER TABLE @ DROP CONSTRAINT @_k, ADD UNIQUE (id) INCLUDE ("Name") DEFERRABLE, ADD CHECK (id > 0)`},
		blocking{sql: "ALTER TABLE @ DROP CONSTRAINT @_c, ADD CONSTRAINT @_c CHECK (n >= 0)"})
	add(partitionedTable, blocking{sql: "CREATE TABLE @_high PARTITION OF @ FOR VALUES FROM (9000) TO (9100)"})
	add(plainTable+"CREATE TABLE @_all (LIKE @ INCLUDING ALL) PARTITION BY RANGE (id); CREATE INDEX ON @_all (n);",
		blocking{sql: "ALTER TABLE @_all ATTACH PARTITION @ FOR VALUES FROM (0) TO (9000)"})
	add(plainTable+"CREATE DOMAIN @_d AS int; ALTER TABLE @ ALTER n TYPE @_d;",
		blocking{sql: "ALTER DOMAIN @_d ADD CHECK (VALUE > 0)", detour: true})
	add(plainTable+"CREATE MATERIALIZED VIEW @_v AS SELECT id FROM @; CREATE UNIQUE INDEX ON @_v (id);",
		blocking{sql: "REFRESH MATERIALIZED VIEW @_v"})
	return subjects
}

// directoryOf has the first file, and then the others.
func directoryOf(policy, first string, others ...string) files {
	if policy != "mapbroker" {
		return numbered(append([]string{first}, others...)...)
	}
	all := files{"schema.sql": first}
	for i, text := range others {
		all[fmt.Sprintf("migrations/%03d.sql", i+2)] = text
	}
	return all
}

func aboutLocks(report *verify.Report) []verify.Finding {
	return slices.DeleteFunc(slices.Clone(report.Findings), func(f verify.Finding) bool {
		return !slices.Contains([]string{"table-scan", "table-rewrite", "applies", "idempotent", "transactional"}, f.Rule) &&
			!strings.Contains(f.Message, " fails: ")
	})
}

var oneVariant = verify.MapBroker(mapbroker.WithVariants(mapbroker.Variant{Prefix: "a_"}))

func TestEachFixBlocksNobodyAndEndsInTheSameSchema(t *testing.T) {
	t.Parallel()
	underTest := map[string]verify.Policy{
		"stepwise": verify.Stepwise(), "sqlqueue": verify.SQLQueue(), "mapbroker": oneVariant,
	}
	for policy, under := range underTest {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			subjects, first, fill := subjectsFor(policy), sharedObjects, ""
			var statements, fixes []string
			for _, s := range subjects {
				first += s.start + "CREATE TABLE IF NOT EXISTS " + s.table + "_teams (id int PRIMARY KEY);"
				statements = append(statements, s.sql+";")
				fill += fmt.Sprintf("INSERT INTO %s SELECT generate_series(1, %d), 1, 'a'; INSERT INTO %[1]s_teams VALUES (1);",
					s.table, driver.SmallTable+200)
			}
			released := directoryOf(policy, first)
			check := func(now files) *verify.Report {
				config := configFor(t, policy, now)
				if config.Policy = under; policy == "mapbroker" {
					config.Against = []verify.Release{{Name: "v1", Source: released.source(policy)}}
				}
				return run(t, config)
			}

			bad := directoryOf(policy, first, statements...)
			findings := aboutLocks(check(bad))
			for _, s := range subjects {
				i := slices.IndexFunc(findings, func(f verify.Finding) bool { return bad[f.File] == s.sql+";" })
				require.GreaterOrEqual(t, i, 0, "%s is not among %v", s.sql, findings)
				require.NotEmpty(t, findings[i].SQL, "%s: %v", s.sql, findings[i])
				require.NotContains(t, findings[i].SQL, "pawl:allow", s.sql)
				now, later, hasLater := strings.Cut(findings[i].SQL, "-- In ")
				if fixes = append(fixes, now); hasLater {
					fixes = append(fixes, "-- In "+later)
				}
			}
			good := directoryOf(policy, first, fixes...)
			report := check(good)
			assert.NotContains(t, fmt.Sprint(report.Findings), "is dropped before")
			assert.Empty(t, aboutLocks(report))
			assert.Subset(t, report.Passed, []string{"table-scan", "table-rewrite"})

			upgrade := func(now files) (schema.Snapshot, int) {
				url := pgtest.Database(t)
				conn, err := pgx.Connect(t.Context(), url)
				require.NoError(t, err)
				defer conn.Close(t.Context())
				migrate := func(to files) int {
					migrator, err := under.Open(pgxdriver.FromConn(conn), to.source(policy))
					require.NoError(t, err)
					result, err := migrator.Migrate(t.Context())
					require.NoError(t, err)
					return len(result.Work.Finished)
				}
				migrate(released)
				pgclients.Exec(t, url, fill)
				jobs := migrate(now)
				snapshot, err := pgcatalog.Read(t.Context(), conn.PgConn())
				require.NoError(t, err)
				return snapshot, jobs
			}
			want, _ := upgrade(bad)
			got, jobs := upgrade(good)
			assert.Equal(t, strings.Count(strings.Join(fixes, ""), "pawl:background"), jobs)
			for _, d := range schema.Diff(want, got) {
				table, _, _ := strings.Cut(strings.TrimPrefix(d.Object().Name, "public."), ".")
				table, _, _ = strings.Cut(strings.Trim(table, `"`), "_")
				left, right := d.Sides()
				assert.True(t, slices.ContainsFunc(subjects, func(s subject) bool { return s.table == table && s.detour }),
					"%v: %s, and not %s", d.Object(), right, left)
			}
		})
	}
}

func TestATableIsNeverLeftWithoutAConstraintThatIsReplaced(t *testing.T) {
	t.Parallel()
	const (
		start = `CREATE TABLE teams (id int PRIMARY KEY);
			CREATE TABLE t (a int CONSTRAINT f REFERENCES teams, b int CONSTRAINT k UNIQUE, c int);
			CREATE UNIQUE INDEX x ON t (c); CREATE INDEX other ON t (a);`
		mark   = "\n-- pawl:background\n"
		byDiff = "pawl diff writes the steps"
		gap    = "is dropped before this takes its place"
	)
	for sql, want := range map[string]string{
		"DROP INDEX x;" + mark + "CREATE UNIQUE INDEX x ON t (c);":                                        gap,
		"ALTER TABLE t DROP CONSTRAINT f;" + mark + "ALTER TABLE t ADD FOREIGN KEY (a) REFERENCES teams;": gap,
		mark + "DROP INDEX x;" + mark + "ALTER TABLE t ADD UNIQUE (c);":                                   gap,

		mark + "ALTER TABLE t ADD UNIQUE (c);" + mark + "DROP INDEX x;":                                  "",
		"ALTER INDEX x RENAME TO y;" + mark + "CREATE UNIQUE INDEX x ON t (c);" + mark + "DROP INDEX y;": "",

		"DROP INDEX x;\nCREATE UNIQUE INDEX x ON t (c);": "0002_step.sql:1 to the start of the last part):" + mark +
			"CREATE UNIQUE INDEX new_x ON t USING btree (c);\n-- In the next migration:\nALTER INDEX new_x RENAME TO x;",
		"ALTER TABLE t DROP CONSTRAINT f;\nALTER TABLE t ADD FOREIGN KEY (a) REFERENCES teams;": "NOT VALID;" + mark +
			"ALTER TABLE t VALIDATE CONSTRAINT t_a_fkey;",
		"DO $$ BEGIN ALTER TABLE t DROP CONSTRAINT k, ADD CONSTRAINT k UNIQUE (b); END $$;":   byDiff,
		"ALTER TABLE t DROP CONSTRAINT k, ADD UNIQUE (b) WITH (fillfactor = 70);":             byDiff,
		"DROP INDEX x;\nINSERT INTO t (c) VALUES (1), (1);\nCREATE UNIQUE INDEX ON t (c, b);": byDiff,
		"ALTER TABLE t DROP CONSTRAINT k, ADD d int;\nALTER TABLE t ADD UNIQUE (b, d);":       byDiff,

		"DROP INDEX x, other;\nCREATE INDEX IF NOT EXISTS other ON t (b);\nCREATE UNIQUE INDEX x ON t (c, b);":      byDiff,
		"DROP INDEX x, other;\nCREATE UNIQUE INDEX x ON t (c, b);\nCREATE INDEX IF NOT EXISTS other ON teams (id);": byDiff,

		"DROP INDEX x;" + mark + "CREATE UNIQUE INDEX y ON t (abs(c));":                 gap,
		"DROP INDEX CONCURRENTLY x;\nCREATE UNIQUE INDEX CONCURRENTLY x ON t (c);":      gap,
		"-- pawl:min-build 1\nDROP INDEX x;" + mark + "CREATE UNIQUE INDEX x ON t (c);": gap,
	} {
		report := run(t, configFor(t, "stepwise", numbered(start, sql)))
		if want == "" {
			assert.Empty(t, report.Findings, sql)
		} else if assert.NotEmpty(t, report.Findings, sql) {
			assert.True(t, slices.ContainsFunc(report.Findings, func(f verify.Finding) bool {
				return strings.Contains(f.Message+f.Fix, want)
			}), "%s: %v", sql, report.Findings)
		}
	}
}

func TestMarkedStatementsHoldNoLockForLaterOnes(t *testing.T) {
	t.Parallel()
	const seeded = jobsTable + "INSERT INTO jobs SELECT generate_series(1, 3000), 'a';"
	for _, policy := range []string{"sqlqueue", "stepwise"} {
		report := run(t, configFor(t, policy, numbered(seeded,
			"ALTER TABLE jobs ADD note text;\n-- pawl:background\nUPDATE jobs SET note = title;\n"+
				"-- pawl:background\nCREATE INDEX ON jobs (note);",
			"SELECT count(*) FROM jobs;\nCREATE INDEX ON jobs (title);",
			"-- pawl:background\nALTER TABLE jobs ALTER title SET NOT NULL;",
		), numbered(seeded)))
		assert.Equal(t, []string{"table-scan 0003_step.sql:2", "compatible 0004_step.sql:2"}, found(report), policy)
		assert.Equal(t, []verify.Lock{
			{File: "0002_step.sql", Line: 1, Table: "public.jobs", Mode: "ACCESS EXCLUSIVE"},
			{File: "0003_step.sql", Line: 2, Table: "public.jobs", Mode: "SHARE"},
		}, report.Locks, policy)
	}
}

func TestWhatCannotBeMarkedIsFound(t *testing.T) {
	t.Parallel()
	const keyless = "CREATE TABLE log (n int);"
	report := run(t, configFor(t, "stepwise", numbered(keyless, "-- pawl:background\nUPDATE log SET n = 1;")))
	assert.Equal(t, []string{"applies 0002_step.sql:2"}, found(report))

	report = run(t, configFor(t, "stepwise", numbered(keyless, "UPDATE log SET n = 1;")))
	require.Len(t, report.Findings, 1)
	assert.Contains(t, report.Findings[0].Fix, "give public.log a primary key")

	selfReading := numbered(jobsTable, "UPDATE jobs SET title = (SELECT max(title) FROM jobs);")
	report = run(t, configFor(t, "stepwise", selfReading))
	require.Len(t, report.Findings, 1)
	assert.Contains(t, report.Findings[0].Fix, "it reads the table that it changes")
}

func TestATemplatesWorkIsInTheBackgroundUnlessTheSameRunNeedsIt(t *testing.T) {
	t.Parallel()
	const table = "CREATE TABLE IF NOT EXISTS jobs (id int PRIMARY KEY, n int);\n"
	check := func(template string, migrations ...string) *verify.Report {
		config := configFor(t, "mapbroker", directoryOf("mapbroker", template, migrations...), files{"schema.sql": table})
		config.Policy = oneVariant
		return run(t, config)
	}
	const fill = "-- pawl:background\nUPDATE jobs SET n = 1;"
	twoIndexes := "CREATE INDEX IF NOT EXISTS a ON jobs (n); CREATE UNIQUE INDEX IF NOT EXISTS b ON jobs (n);"
	assert.Empty(t, aboutLocks(check(table+twoIndexes)))
	assert.Empty(t, aboutLocks(check(table, fill)))

	assert.Len(t, aboutLocks(check(table+"INSERT INTO jobs VALUES (1) ON CONFLICT DO NOTHING;", fill)), 1)
	findings := aboutLocks(check(table, fill, "ALTER TABLE jobs ALTER n SET STATISTICS 5;"))
	require.Len(t, findings, 1)
	assert.Contains(t, findings[0].String(),
		"002.sql:2: table-scan: it runs in place, and not in the background, since migrations/003.sql:1")
}

func TestAFixShowsNoSecret(t *testing.T) {
	t.Parallel()
	config := configFor(t, "stepwise", numbered("CREATE TABLE users (id int PRIMARY KEY, password text, role text);",
		"UPDATE users SET password = 'hunter2';", "UPDATE users SET role = :'role';",
		"ALTER TABLE users ADD tag text DEFAULT :'role' || random();", "CREATE INDEX ON users (password);"))
	config.Policy = verify.Stepwise(engine.WithVars(map[string]string{"role": "tiger"}))
	findings := run(t, config).Findings
	require.Len(t, findings, 4)
	assert.NotRegexp(t, "hunter2|tiger", fmt.Sprint(findings))
	assert.Equal(t, "-- pawl:background\nUPDATE users SET role = :'role';", findings[1].SQL)
	assert.Equal(t, "-- pawl:background\nCREATE INDEX ON users (password);", findings[3].SQL)
}
