package background

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/jobs"
	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
)

// Footprints says what a transaction has done so far to the tables of some jobs.
type Footprints map[int]string

// These go before and after [FootprintsSQL], which would take seconds to compile and takes milliseconds to run.
const (
	SuspendJITSQL = "SELECT set_config('pawl.jit', current_setting('jit'), true), set_config('jit', 'off', true)"
	ResumeJITSQL  = "SELECT set_config('jit', nullif(current_setting('pawl.jit'), ''), true)"
)

// FootprintsSQL is the query for [ParseFootprints]. For a step that only declares, as a
// template does, it ignores locks that are only for reading.
func FootprintsSQL(list []driver.Job, declares bool) string {
	// Nothing matches the first row, which keeps the list from being empty.
	values := []string{"(-1, 0, '', '{}'::name[], false)"}
	for i, job := range list {
		d, _ := detailOf(job) // The worker reports a record that is damaged.
		// What the statement names counts once, with its first table.
		code, words := job.Statement.SQL, wordsOf(job.Statement)
		for _, oid := range d.OIDs {
			values = append(values, fmt.Sprintf("(%d, %d, %s, ARRAY[%s]::name[], %t)",
				i, integer(oid), quoteText(code), strings.Join(words, ", "), jobs.InBatches(job, dialect)))
			code, words = "", nil
		}
	}
	return footprintsSQL("VALUES "+strings.Join(values, ", "), declares)
}

// wordsOf returns a statement's names and strings, each as a literal.
func wordsOf(statement sqltext.Statement) (words []string) {
	for token := range statement.Tokens(dialect) {
		if token.IsName() {
			words = append(words, quoteText(token.Name()))
		} else if token.Kind == sqltext.String {
			words = append(words, quoteText(strings.ToValidUTF8(token.Value(), "")))
		}
	}
	slices.Sort(words)
	return slices.Compact(words)
}

// footprintsSQL takes a query for each job's number, one of its tables, its SQL, the words of that,
// and whether it goes through rows.
//
// A lock that an earlier step took is not reported again, so it also reads the counts of scans and writes,
// and where the catalog has the table's definition. A change to a function, a type or a schema leaves no lock at all.
// If the server keeps no counts, any table that is locked may have been used.
func footprintsSQL(jobs string, declares bool) string {
	counts, definitions := "true", `pg_identify_object('pg_class'::regclass, member, 0),
  to_regclass((pg_identify_object('pg_class'::regclass, member, 0)).name)::oid, ARRAY(
    SELECT md5(concat(body, (SELECT ROW(proname, pg_get_function_arguments(oid), pg_get_function_result(oid),
        proconfig, proisstrict, prosecdef, provolatile) FROM pg_catalog.pg_proc WHERE oid = id)))
    FROM concat(statement, ' ', (`+expand("behind.sql", "", nil)+`)) code,
      CAST(false AS bool) directly,
      LATERAL (`+expand("reach.sql", "", nil)+`) reached WHERE is_function
    UNION SELECT concat(t.oid, typname, typnamespace::regnamespace,
        ARRAY(SELECT ROW(attname, atttypid) FROM pg_catalog.pg_attribute WHERE attrelid = typrelid ORDER BY attnum))
      FROM pg_catalog.pg_type t WHERE typname = ANY (words) AND (typtype IN ('e', 'd', 'r')
          OR EXISTS (SELECT FROM pg_catalog.pg_class WHERE oid = typrelid AND relkind = 'c'))
        AND (pg_type_is_visible(t.oid) OR typnamespace::regnamespace::name = ANY (words))
    UNION SELECT concat(e.oid, enumlabel) FROM pg_catalog.pg_enum e WHERE enumlabel = ANY (words)
      AND (pg_type_is_visible(enumtypid)
        OR enumtypid IN (SELECT atttypid FROM pg_catalog.pg_attribute WHERE attrelid = member))
    UNION SELECT concat(attnum, typdefault) FROM pg_catalog.pg_attribute, pg_catalog.pg_type t
      WHERE fires AND attrelid = member AND t.oid = atttypid AND typdefault IS NOT NULL
    UNION SELECT concat(c, pg_stat_get_xact_tuples_inserted(c) + pg_stat_get_xact_tuples_updated(c)
        + pg_stat_get_xact_tuples_deleted(c))
      FROM unnest('{pg_catalog.pg_ts_config_map, pg_catalog.pg_ts_dict}'::regclass[]) c WHERE fires
    ORDER BY 1)`
	if declares {
		counts = "mode <> 'AccessShareLock'"
	}
	return `WITH held AS (
  SELECT relation, mode FROM pg_catalog.pg_locks WHERE pid = pg_backend_pid() AND locktype = 'relation')
SELECT job, md5(string_agg(concat_ws(' ', member, modes, uses, ` + definitions + `,
  CASE WHEN modes ~ 'Share(Row|Update|Lock)|AccessExclusive' THEN
    ARRAY(SELECT ctid FROM pg_catalog.pg_class WHERE oid = member
      UNION ALL SELECT ctid FROM pg_catalog.pg_attribute WHERE attrelid = member
      UNION ALL SELECT ctid FROM pg_catalog.pg_constraint WHERE conrelid = member
      UNION ALL SELECT ctid FROM pg_catalog.pg_trigger WHERE tgrelid = member
      UNION ALL SELECT ctid FROM pg_catalog.pg_index WHERE indrelid = member) END), ' ' ORDER BY member))
FROM (` + jobs + `) jobs (job, root, statement, words, fires), LATERAL (` + family("ARRAY[root]") + `) members,
  LATERAL (SELECT string_agg(mode, ' ' ORDER BY mode) AS modes FROM held
    WHERE relation = member AND ` + counts + `) locks,
  LATERAL (SELECT sum(pg_stat_get_xact_numscans(r) + pg_stat_get_xact_tuples_inserted(r))
      + CASE WHEN modes <> '' AND current_setting('track_counts') = 'off' THEN random() ELSE 0 END AS uses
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

// Named returns the jobs whose index or new constraint a statement names. If tables is set, it
// adds those whose table the statement names. It is for the cases that locks do not show: an index
// that does not exist yet has no lock, and a statement that has failed has released its locks.
func Named(list []driver.Job, statement sqltext.Statement, tables bool) []driver.Job {
	statement = statement.Written()
	isBlock := statement.StartsWith(dialect, "do")
	words, quoted := sqlparse.Names(dialect, statement.SQL, 0), sqlparse.Names(dialect, statement.SQL, math.MaxInt)
	if isBlock {
		words = quoted
	}
	has := func(some ...string) bool { return slices.ContainsFunc(some, func(w string) bool { return words[w] }) }
	// Code that looks in the catalog, or catches errors, can depend on a table's schema and hold no lock on it.
	looks := isBlock && has("exception") || has("information_schema", "pg_attribute", "pg_class", "pg_constraint",
		"pg_index", "pg_indexes", "pg_stat_user_indexes")
	return jobs.Where(list, func(job driver.Job) bool {
		namesTable := func(words map[string]bool) bool {
			return slices.ContainsFunc(job.Tables, func(table string) bool { return words[lastName(table)] })
		}
		m, _ := parse(job.Statement)
		switch {
		case tables && namesTable(words):
			return true
		case has("setval") && namesTable(quoted):
			return true // A rollback would not take it back.
		case jobs.InBatches(job, dialect):
			return false
		case looks && namesTable(quoted), isBlock && has("execute"):
			return true
		case m.Kind == dropIndex || m.Kind == reindex:
			return quoted[lastName(m.Relation)]
		case m.Name == "":
			// The server has yet to choose a name.
			return AddsIndex(job) && has("index") && has("drop", "alter", "exists")
		}
		// Only an index's name is unique in its schema.
		return m.Kind != setNotNull && quoted[m.Name] && (AddsIndex(job) || namesTable(quoted))
	})
}

// AddsIndex reports whether a job makes an index or a key.
func AddsIndex(job driver.Job) bool {
	m, _ := parse(job.Statement)
	return m.Kind == createIndex || m.Kind == addKey
}

// MayGiveKey reports whether a marked statement may give a table a key, for batches or for an ON CONFLICT.
func MayGiveKey(statement sqltext.Statement) bool {
	m, _ := parse(statement)
	return m.Kind == addKey || m.Kind == setNotNull || m.Kind == asWritten ||
		statement.StartsWith(dialect, "create unique index")
}

// BehindFailureSQL is a query for the OIDs of the tables that a statement which has failed may have used without
// naming them: through views, functions and triggers, or through the foreign key that its error is about.
// It adds any of the jobs' tables that was undone with it, since the catalog can no longer say what led to that.
func BehindFailureSQL(report *driver.StatementError, jobs []driver.Job) string {
	var oids []string
	for _, job := range jobs {
		d, _ := detailOf(job) // The worker reports a record that is damaged.
		oids = append(oids, d.OIDs...)
	}
	return `WITH used AS (
  SELECT id FROM concat(` + quoteText(report.Statement.SQL) + `, ' ', (
      SELECT string_agg(tgfoid::regproc || '()', ' ') FROM pg_catalog.pg_trigger, pg_catalog.pg_class c
      WHERE c.oid = tgrelid AND tgfoid >= '16384'
        AND relname = ANY (ARRAY[` + strings.Join(wordsOf(report.Statement), ", ") + `]::name[]))) code,
    CAST(true AS bool) directly, LATERAL (` + expand("reach.sql", "", nil) + `) reached WHERE NOT is_function
  UNION SELECT unnest(ARRAY[conrelid, confrelid]) FROM pg_catalog.pg_constraint
    WHERE contype = 'f' AND ` + quoteText(report.Code) + ` IN ('23503', '23001')
      AND strpos(` + quoteText(report.Message) + `, conname) > 0)
SELECT id FROM used UNION SELECT relid FROM used, pg_partition_ancestors(id)
UNION SELECT id FROM unnest(` + quoteText("{"+strings.Join(oids, ",")+"}") + `::oid[]) id
  WHERE NOT EXISTS (SELECT FROM pg_catalog.pg_class WHERE oid = id)`
}

// Using returns the jobs that have one of the tables in the answer to [BehindFailureSQL].
func Using(list []driver.Job, tables driver.Rows) []driver.Job {
	return jobs.Where(list, func(job driver.Job) bool {
		d, _ := detailOf(job) // The worker reports a record that is damaged.
		return slices.ContainsFunc(tables, func(row []string) bool { return slices.Contains(d.OIDs, row[0]) })
	})
}
