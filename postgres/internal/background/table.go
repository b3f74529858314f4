package background

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/jobs"
	"github.com/pawlmigrate/pawl/sqltext"
)

// These are the versions of the records that this package writes and can work from. A job takes the second
// once it follows a list, since a build that knows only the first would begin again at the first key.
const format, listFormat = "1", "2"

// formatOf returns the format of a record that has this cursor.
func formatOf(text string) string {
	var c cursor
	if json.Unmarshal([]byte(text), &c) == nil && c.List != nil {
		return listFormat
	}
	return format
}

// Table is a ledger's work table. It is a stored format: sql/record.sql creates it.
type Table struct {
	// These are the names of the work table, the list table and the first version table. They
	// are quoted, and include the schema if it is known.
	name, list, versions string

	// schema is quoted, and is empty if it is not known.
	schema string
}

// TableOf returns the work table of a ledger, in the ledger's schema.
func TableOf(ledger driver.Ledger) Table {
	var t Table
	prefix := ""
	if ledger.Schema != "" {
		t.schema = dialect.QuoteName(ledger.Schema)
		prefix = t.schema + "."
	}
	t.name, t.list = prefix+dialect.QuoteName(ledger.WorkTable()), prefix+dialect.QuoteName(jobs.ListTable(ledger))
	t.versions = prefix + dialect.QuoteName(ledger.Tables[0].Name)
	return t
}

// RequireSchemaSQL returns a statement that fails if the table's schema has been renamed or dropped.
// Only if the schema is there does a missing table mean that the work is done.
func (t Table) RequireSchemaSQL() string {
	return "SELECT " + quoteText(cmp.Or(t.schema, "pg_catalog")) + "::regnamespace"
}

// detail is a job's Detail, as JSON.
type detail struct {
	// OIDs are those of the job's Tables.
	OIDs     []string          `json:"oids"`
	Key      []column          `json:"key"`
	Settings map[string]string `json:"settings"`

	// Steps is nil until a job of DDL has begun.
	Steps []step `json:"steps"`
}

// column is a column of a key.
type column struct {
	Name string `json:"name"`
	Type string `json:"type"`
}

func detailOf(job driver.Job) (d detail, err error) {
	if err = json.Unmarshal([]byte(job.Detail), &d); err != nil {
		err = damaged(job, err)
	}
	return d, err
}

func damaged(job driver.Job, cause error) error {
	message := fmt.Sprintf("the record of this work is not one that pawl wrote (%v): restore it", cause)
	return &driver.StatementError{Statement: job.Statement, Message: message, Err: cause}
}

// busySQL holds while the server is running a long statement for the job w: a step of DDL, or the listing of its
// keys. The statement keeps this lock throughout. Behind a pooler, the process that runs a step may not be known.
func (t Table) busySQL() string {
	return `CASE WHEN w.worker IS NOT NULL AND (w.steps IS NOT NULL OR w.cursor = '') THEN EXISTS (
    SELECT FROM pg_catalog.pg_locks l JOIN pg_catalog.pg_stat_activity a USING (pid)
    WHERE l.pid = coalesce(w.pid, l.pid) AND l.pid <> pg_backend_pid() AND a.usesysid IS NOT NULL
      AND a.datname = current_database() AND l.mode = 'ShareUpdateExclusiveLock'
      AND (l.relation IN (` + family("w.tables") + `) OR l.relation = to_regclass(` + quoteText(t.list) + `))
  ) ELSE false END`
}

// leasedSQL holds while its worker's lease lasts. A worker whose connection has ended need not be waited for.
const leasedSQL = `coalesce(w.lease_until > clock_timestamp()
    AND (w.pid IS NULL OR EXISTS (SELECT FROM pg_catalog.pg_stat_get_activity(w.pid))), false)`

// fractionSQL is how far an index build has got. It reads the table, loads the index, and reads both again.
const fractionSQL = `(SELECT CASE
      WHEN phase LIKE 'building%' AND tuples_total > 0 THEN 0.4 + 0.3 * tuples_done / tuples_total
      WHEN phase LIKE 'building%' THEN 0.4 * blocks_done / greatest(blocks_total, 1)
      WHEN phase LIKE '%validation: scanning table' THEN 0.8 + 0.2 * blocks_done / greatest(blocks_total, 1)
      WHEN phase LIKE '%validation%' THEN 0.7 WHEN phase LIKE '%old snapshots' THEN 1 END
    FROM pg_catalog.pg_stat_progress_create_index p WHERE p.pid = w.pid)`

// JobsSQL is the query for [ParseJobs].
func (t Table) JobsSQL() string { return t.selectJobs("true") }

func (t Table) selectJobs(filter string) string {
	return `SELECT id, format, migration, scope, file, line, col, mark, statement, failure, worker, cursor, paused,
  (extract(epoch FROM seen_at) * 1e6)::int8, rows_done, rows_total,
  elapsed_ms + CASE WHEN steps IS NOT NULL AND worker IS NOT NULL
    THEN (extract(epoch FROM clock_timestamp() - seen_at) * 1000)::int8 ELSE 0 END,
  ` + leasedSQL + `, ` + t.busySQL() + `,
  to_json(ARRAY(SELECT coalesce((pg_identify_object('pg_class'::regclass, t, 0)).identity, t::text)
    FROM unnest(tables) t))::text,
  jsonb_build_object('oids', tables::oid[], 'key', key, 'settings', settings, 'steps', steps)::text,
  CASE WHEN jsonb_array_length(steps) > 0
    THEN ((cursor::int + coalesce(` + fractionSQL + `, 0)) / jsonb_array_length(steps))::text END,
  variables, opaque
FROM ` + t.name + " w WHERE " + filter + " ORDER BY id"
}

// ParseJobs reads the answer to [Table.JobsSQL].
func ParseJobs(rows driver.Rows) []driver.Job {
	list := make([]driver.Job, len(rows))
	for i, row := range rows {
		job := driver.Job{
			ID: integer(row[0]), Unknown: row[1] != format && row[1] != listFormat,
			Version: integer(row[2]), Scope: row[3],
			Statement: sqltext.Statement{
				File: row[4], Line: int32(integer(row[5])), Column: int32(integer(row[6])),
				Mark: uint16(integer(row[7])), SQL: row[8],
			},
			Failure: row[9], Worker: row[10], Cursor: row[11], SeenAt: time.UnixMicro(integer(row[13])),
			Rows: integer(row[14]), Total: integer(row[15]),
			Elapsed: time.Duration(integer(row[16])) * time.Millisecond,
			Busy:    row[18] == "t", Detail: row[20], Opaque: row[23] == "t",
		}
		_ = json.Unmarshal([]byte(row[19]), &job.Tables) // The server has just written it.
		job.Fraction, _ = strconv.ParseFloat(row[21], 64)
		job.Statement = jobs.WithVariables(job.Statement, row[22], dialect)
		job.State = jobs.State(job, row[12] == "t", row[17] == "t")
		list[i] = job
	}
	return list
}
