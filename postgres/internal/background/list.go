package background

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
)

// If a table's rows do not lie in the order of their keys, each row of a batch is on a page of its own. The first
// change to a page after a checkpoint logs the whole page, so in a large table nearly every row does. Such a job
// therefore begins by listing the keys in the order of the pages, and its batches follow that list. Rows move,
// but their keys stay, so each is still changed once.

// rowsInStretch is about how many rows the passes go over before they move on. Each pass is one part of the list.
const rowsInStretch = 40_000

// list is a job's place in its list of keys. The parts are rows of the list table, numbered from 1.
type list struct {
	Parts int64 `json:"parts"`

	// Part is the part that is under way, and Done is how many of its keys the batches have had.
	Part int64 `json:"part"`
	Done int64 `json:"done,omitempty"`
}

// mayList is a condition that holds if the job can use a list.
//
// Only a heap (access method 2) has pages. A key that is listed twice would have its rows changed twice, so
// it must be unique as its columns compare: an index does not cover children that are not partitions, and its
// definition names any collation or operator class of its own. And each key passes through the client, which
// not every character of another encoding survives.
func (b *batch) mayList() string {
	isArray := func(c column) bool { return strings.HasSuffix(c.Type, "]") }
	// An INSERT changes no page of this table, and a job's own role may not use the list table.
	if b.marked.Kind != changeRows || b.marked.Verb == "insert" || b.Settings["role"] != "" ||
		slices.ContainsFunc(b.Key, isArray) {
		return "false"
	}
	var columns []string
	for _, c := range b.Key {
		columns = append(columns, "quote_ident("+quoteText(c.Name)+")")
	}
	return fmt.Sprintf(`has_table_privilege(%s, 'SELECT') AND has_table_privilege(to_regclass(%s), 'INSERT')
  AND NOT EXISTS (SELECT FROM pg_catalog.pg_class WHERE oid IN (%s)
    AND (relkind <> 'p' AND relam <> 2 OR oid <> %[1]s AND NOT relispartition))
  AND EXISTS (SELECT FROM pg_catalog.pg_index WHERE indrelid = %[1]s AND indisunique AND indisvalid
    AND indpred IS NULL AND strpos(pg_get_indexdef(indexrelid), ' USING btree (' || %[4]s || ')') > 0)
  AND getdatabaseencoding() = 'UTF8'`,
		b.oid(), quoteText(b.Table.list), b.members(), strings.Join(columns, " || ', ' || "))
}

// makeList lists the keys, and commits. One statement reads them all, so that a row that moves is listed once.
func (b *batch) makeList(ctx context.Context) error {
	if err := b.announce(ctx); err != nil {
		return err
	}
	var bounds []string
	for pass := range passShares {
		bounds = append(bounds, number(sum(passShares[:pass])))
	}
	// The table is read some pages at a time, the same pages of each partition. The last read has no end, in case
	// the table has grown. One that finds far more rows than the average makes several stretches.
	insert := fmt.Sprintf(`WITH listed AS (INSERT INTO %[1]s (job, part, keys)
  SELECT %[2]d, row_number() OVER (), keys
  FROM (SELECT max(pg_relation_size(member)) / current_setting('block_size')::int
    FROM (%[4]s) members) pawl_size (pawl_pages), greatest(pawl_pages * %[3]d / %[9]d, 1) pawl_step,
  generate_series(0, pawl_pages, pawl_step) pawl_first,
  LATERAL (SELECT array_agg(key) FROM (
    SELECT row_number() OVER (), ARRAY[%[7]s] FROM %[8]s
    WHERE ctid >= format('(%%s,0)', pawl_first)::tid AND ctid < format('(%%s,0)',
      CASE WHEN pawl_first + pawl_step > pawl_pages THEN 4294967295 ELSE pawl_first + pawl_step END)::tid
    ) found (n, key) GROUP BY n / (2 * %[3]d), width_bucket(n %% %[5]d, '{%[6]s}'::int8[])
    ORDER BY n / (2 * %[3]d), width_bucket(n %% %[5]d, '{%[6]s}'::int8[])) parts (keys)
  RETURNING array_length(keys, 1) AS length)
SELECT count(*), sum(length) FROM listed`,
		b.Table.list, b.job.ID, rowsInStretch, b.members(), sum(passShares), strings.Join(bounds, ", "),
		strings.Join(b.texts(), ", "), b.source(), max(b.next.Total, 1))
	// Other workers tell by the lock on the list table that this process is still at work.
	rows, err := b.ask(ctx, b.adopt(), portableKeys, "SET LOCAL enable_tidscan = on", "SET LOCAL lock_timeout = 0",
		"LOCK TABLE "+b.Table.list+" IN SHARE UPDATE EXCLUSIVE MODE", b.requireEveryRow(),
		"DELETE FROM "+b.Table.list+" WHERE job NOT IN (SELECT id FROM "+b.Table.name+" WHERE cursor <> '')", insert)
	if err != nil {
		return err
	}
	b.cursor.List, b.next.Total = &list{Parts: integer(rows[0][0]), Part: 1}, integer(rows[0][1])
	if b.next.Cursor = toJSON(b.cursor); b.next.Total == 0 {
		b.next.State = driver.JobDone
	}
	return b.commit(ctx, b.record()...)
}

// continueList takes the rest of a part, or as much of it as fits in a batch.
func (b *batch) continueList(ctx context.Context, most int64) error {
	l := b.cursor.List
	var arrays, firsts []string
	for i := range b.Key {
		arrays = append(arrays, fmt.Sprintf("keys[%d:until][%d:%[2]d]::text", l.Done+1, i+1))
		firsts = append(firsts, fmt.Sprintf("keys[%d][%d]", l.Done+1, i+1))
	}
	// A few keys are not left over for a batch of their own.
	rows, err := b.ask(ctx, fmt.Sprintf(`SELECT until, length, %s FROM %s, array_length(keys, 1) length,
  CAST(CASE WHEN length <= %d THEN length ELSE %d END AS int) until WHERE job = %d AND part = %d`,
		strings.Join(append(arrays, firsts...), ", "), b.Table.list, l.Done+most+most/4, l.Done+most, b.job.ID, l.Part))
	if err != nil {
		return err
	} else if len(rows) == 0 {
		return damaged(b.job, errors.New("keys are missing from "+b.Table.list))
	}
	until, length, values := integer(rows[0][0]), integer(rows[0][1]), rows[0][2:]
	for i, column := range b.Key {
		arrays[i] = "unnest(" + quoteText(values[i]) + "::" + column.Type + "[])"
	}
	b.listed, b.rows = "SELECT "+strings.Join(arrays, ", "), until-l.Done
	if b.next.Rows += b.rows; b.rows == 1 {
		b.to = key(values[len(b.Key):])
	}
	if l.Done = until; until == length {
		l.Part, l.Done = l.Part+1, 0
	}
	return nil
}
