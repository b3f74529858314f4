package background

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// Footprints says what a transaction has done so far to the tables of some jobs.
type Footprints map[int]string

// FootprintsSQL is the query for [ParseFootprints]. For a step that only declares, as a template
// does, neither a lock that is only for reading counts, nor a change to a function.
func FootprintsSQL(jobs []driver.Job, declares bool) string {
	// Nothing matches the first row, which keeps the list from being empty.
	values := []string{"(-1, 0, '[]'::jsonb)"}
	for i, job := range jobs {
		d, _ := detailOf(job) // The worker reports a record that is damaged.
		m, _ := parse(job.Statement)
		for _, oid := range d.OIDs {
			values = append(values, fmt.Sprintf("(%d, %d, %s)", i, integer(oid), quoteText(toJSON(m.Calls))))
		}
	}
	return footprintsSQL("VALUES "+strings.Join(values, ", "), declares)
}

// footprintsSQL takes a query for each job's number, one of its tables, and the functions that it calls.
//
// A lock that an earlier step took is not reported again, so it also reads the counts of scans and writes,
// and where the catalog has the table's definition. A function that is replaced leaves no lock at all.
func footprintsSQL(jobs string, declares bool) string {
	counts, functions := "true", `ARRAY(SELECT md5(concat(oid, prosrc, prosqlbody)) FROM pg_catalog.pg_proc
    WHERE oid >= '16384'
      AND (calls ? proname OR oid IN (SELECT tgfoid FROM pg_catalog.pg_trigger WHERE tgrelid = member))
    ORDER BY oid)`
	if declares {
		counts, functions = "mode <> 'AccessShareLock'", "NULL"
	}
	return `WITH held AS (
  SELECT relation, mode FROM pg_catalog.pg_locks WHERE pid = pg_backend_pid() AND locktype = 'relation')
SELECT job, md5(string_agg(concat_ws(' ', member, modes, uses, ` + functions + `,
  CASE WHEN modes ~ 'Share(Row|Update|Lock)|AccessExclusive' THEN
    ARRAY(SELECT ctid FROM pg_catalog.pg_class WHERE oid = member
      UNION ALL SELECT ctid FROM pg_catalog.pg_attribute WHERE attrelid = member
      UNION ALL SELECT ctid FROM pg_catalog.pg_constraint WHERE conrelid = member
      UNION ALL SELECT ctid FROM pg_catalog.pg_trigger WHERE tgrelid = member
      UNION ALL SELECT ctid FROM pg_catalog.pg_index WHERE indrelid = member) END), ' ' ORDER BY member))
FROM (` + jobs + `) jobs (job, root, calls), LATERAL (` + family("ARRAY[root]") + `) members,
  LATERAL (SELECT string_agg(mode, ' ' ORDER BY mode) AS modes FROM held
    WHERE relation = member AND ` + counts + `) locks,
  LATERAL (SELECT sum(pg_stat_get_xact_numscans(r) + pg_stat_get_xact_tuples_inserted(r)) AS uses
    FROM (SELECT member UNION ALL SELECT indexrelid FROM pg_catalog.pg_index WHERE indrelid = member) rs (r)) counters
GROUP BY job`
}

// ParseFootprints reads the answer to [FootprintsSQL].
func ParseFootprints(rows driver.Rows) Footprints {
	footprints := Footprints{}
	for _, row := range rows {
		footprints[int(integer(row[0]))] = row[1]
	}
	return footprints
}

// Touched returns the jobs whose footprints differ.
func Touched(jobs []driver.Job, before, after Footprints) (touched []driver.Job) {
	for i, job := range jobs {
		if before[i] != after[i] {
			touched = append(touched, job)
		}
	}
	return touched
}

// Named returns the jobs whose new index or constraint a statement names, and with tables also those
// whose table it names. This is for where the locks cannot tell: an index that is not there
// yet has none, and a statement that has failed has given its own back.
func Named(jobs []driver.Job, statement sqltext.Statement, tables bool) []driver.Job {
	words := map[string]bool{}
	var read func(sql string, isCode bool)
	read = func(sql string, isCode bool) {
		for token := range dialect.Tokens(sql) {
			if token.IsName() {
				words[token.Name()] = true
			} else if token.Kind == sqltext.String && isCode {
				read(token.Value(), true)
			}
		}
	}
	isBlock := statement.StartsWith(dialect, "do")
	if tables || isBlock || statement.StartsWith(dialect, "drop index", "alter index") {
		read(statement.SQL, isBlock)
	}
	return slices.DeleteFunc(slices.Clone(jobs), func(job driver.Job) bool {
		m, _ := parse(job.Statement)
		if m.Name != "" && m.Kind != setNotNull && words[m.Name] {
			return false
		}
		return !tables || !slices.ContainsFunc(job.Tables, func(table string) bool { return words[lastName(table)] })
	})
}
