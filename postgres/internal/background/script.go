package background

import (
	"fmt"
	"strings"
	"time"
)

// Script returns the lines with which psql does a recorded job. They keep the record up to
// date as a worker would, and leave the job's settings in the session.
func (t Table) Script(r Recording, lockWait time.Duration) (string, error) {
	m, err := r.marked()
	if err != nil {
		return "", err
	}
	const (
		own  = "id = current_setting('pawl.id')::int8"
		mine = own + " AND worker = 'script ' || pg_backend_pid()"
	)
	claim := doBlock(fmt.Sprintf(`
  PERFORM set_config('pawl.id', min(id)::text, false) FROM %[1]s WHERE migration = %[2]d AND scope = %[3]s;
  UPDATE %[1]s SET worker = 'script ' || pg_backend_pid(), pid = pg_backend_pid(),
    seen_at = now(), lease_until = now() + '1 min'
    WHERE %[4]s AND worker IS NULL AND cursor = '' AND mark = %[5]d;
  IF NOT FOUND THEN RAISE 'another process has taken this work: let it finish, and write the plan again'; END IF;
  PERFORM set_config('pawl.role', current_setting('role'), false), set_config('statement_timeout', '0', false),
    set_config('pawl.job_role', coalesce(settings->>'role', current_setting('role')), false),
    (SELECT count(set_config(key, value, false)) FROM jsonb_each_text(settings - 'role')) FROM %[1]s WHERE %[4]s;
`, t.name, r.Step.Version, quoteText(r.scope(m)), own, r.Statement.Mark))
	lines := []string{claim + ";"}

	if m.Kind == changeRows {
		before, after, _ := strings.Cut(m.rows.Within("\x00"), "\x00")
		b := batch{advance: advance{marked: m}}
		lines = append(lines, t.block("batches.sql", map[string]any{
			"before": before, "after": after, "source": b.source(), "qualifier": b.qualifier(), "verb": m.Verb,
			"exact": exactTypes,
		}, "keep_keys.sql")+";")
	} else {
		// psql runs each cell of the answer as a statement.
		lines = append(lines, "BEGIN;",
			"SELECT set_config('role', current_setting('pawl.job_role'), true) AS pawl_unused \\gset",
			t.stepsBlock(m, 0, r.scope(m))+";", doBlock("PERFORM"+strings.TrimPrefix(restoreRole, "SELECT")+";")+";",
			"UPDATE "+t.name+" SET steps = current_setting('pawl.steps')::jsonb, cursor = '0' WHERE "+mine+";",
			"COMMIT;",
			fmt.Sprintf(`SELECT format('SET role = %%L; SET lock_timeout = %%s', current_setting('pawl.job_role'),
    CASE WHEN step ? 'bare' THEN 0 ELSE %[3]s END),
  CASE WHEN NOT step ? 'bare' THEN 'BEGIN' END, 'DROP INDEX CONCURRENTLY ' || to_regclass(step->>'index'), step->>'sql',
  format('SET role = %%L', current_setting('pawl.role')),
  CASE WHEN n = jsonb_array_length(steps) THEN format('DELETE FROM %%s WHERE id = %%s', %[4]s, id)
    ELSE format('UPDATE %%s SET cursor = %%L, lease_until = clock_timestamp() + ''1 min'' WHERE id = %%s',
      %[4]s, n, id) END,
  CASE WHEN NOT step ? 'bare' THEN 'COMMIT' END
FROM %[1]s, jsonb_array_elements(steps) WITH ORDINALITY s (step, n) WHERE %[2]s ORDER BY n \gexec`,
				t.name, mine, millis(lockWait), quoteText(t.name)))
	}
	return strings.Join(append(lines, "DELETE FROM "+t.name+" WHERE "+mine+";",
		t.DropIfEmptySQL()+";"), "\n"), nil
}

// ExpectNoWorkSQL returns a statement that fails if any job is unfinished.
func (t Table) ExpectNoWorkSQL() string {
	return doBlock("\n  IF to_regclass(" + quoteText(t.name) + ") IS NOT NULL THEN " +
		"IF EXISTS (SELECT FROM " + t.name + ") THEN\n" +
		"    RAISE 'earlier migrations have unfinished background work'\n" +
		"    USING HINT = 'Run pawl work, and then this script.';\n" +
		"  END IF; END IF;\n")
}

// TemplateGuardSQL returns the statements to put before and after a template that follows marked statements in
// their transaction. A script cannot go back and run them in place, so it stops if the template needs their work.
func (t Table) TemplateGuardSQL() (before, after string) {
	jobs := "SELECT id, unnest(tables)::oid, statement, '{}'::name[], key <> '[]' " +
		"FROM " + t.name + " WHERE scope NOT LIKE '" + indexScope + "%'"
	all := "(SELECT coalesce(string_agg(md5, ' ' ORDER BY job), '') FROM (" +
		footprintsSQL(jobs, true) + ") footprints)"
	exists := "IF to_regclass(" + quoteText(t.name) + ") IS NOT NULL THEN "
	before = doBlock("PERFORM set_config('pawl.footprints', '', true); " +
		exists + "PERFORM set_config('pawl.footprints', " + all + ", true); END IF;")
	after = doBlock(exists + "IF current_setting('pawl.footprints') <> " + all + " THEN\n" +
		"  RAISE 'the template changes a table on which a migration has left background work'\n" +
		"  USING HINT = 'Use pawl up, which then runs the marked statements in place.'; END IF; END IF;")
	return before, after
}
