package background

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/jobs"
)

// An UPDATE of consecutive rows finds no room on their pages, so it moves each row to another and
// adds an entry to every index. It therefore goes over a range of keys in several passes. Each changes
// only some rows of a page, and leaves room there for the next. That halves the WAL.
//
// Every pass reads the whole range, so there should be few. The first is small enough for its new entries
// to fit in the free tenth of an index's pages, which then need not split. Rows usually grow, so a pass
// leaves room for fewer rows than it changed, and the later passes shrink.

// passShares are how many rows of every 47 each pass takes. That sum is prime, so that
// keys which go up in steps of 2, 10 or 1,024 still spread evenly.
var passShares = []int64{3, 5, 6, 6, 5, 5, 4, 4, 3, 2, 2, 2}

const (
	// batchesInRange is about how many batches it takes to go through a range.
	batchesInRange = 10

	// worthPasses is the smallest batch for which passes save more than they cost.
	worthPasses = 200
)

// cursor is how far the batches have got. As JSON it is a stored format.
type cursor struct {
	// Every row up to After is done. End is the last key that the table had when the job began.
	After key `json:"after,omitempty"`
	End   key `json:"end"`

	// Passes has each pass's share of the rows. It is nil if a range is done in a single pass.
	Passes []int64 `json:"passes,omitempty"`

	// Scattered is set if the table is large, and its rows do not lie in the order of their keys.
	Scattered bool `json:"scattered,omitempty"`

	// List is set if the batches follow a list of keys, and not their order.
	List *list `json:"list,omitempty"`

	// Range is set while the rows that come next are part of the way through their passes.
	Range *keyRange `json:"range,omitempty"`
}

func sum(shares []int64) (total int64) {
	for _, share := range shares {
		total += share
	}
	return total
}

// rowsBefore is about how many rows of the range the passes before the given one take.
func (c *cursor) rowsBefore(pass int) int64 {
	return c.Range.Rows * sum(c.Passes[:pass]) / sum(c.Passes)
}

// key has a value for each of a key's columns, as text.
type key []string

// keyRange is the rows after the cursor's After, up to Until.
type keyRange struct {
	Until key `json:"until"`

	// Pass is the pass that is under way. If it has begun, it has done the rows up to At.
	Pass int `json:"pass"`
	At   key `json:"at,omitempty"`

	// Rows is how many the range has, and Before is the job's count of rows at its start.
	Rows   int64 `json:"rows"`
	Before int64 `json:"before"`
}

// batch is one transaction of a job that goes through rows.
type batch struct {
	advance
	cursor cursor

	// The batch has the rows after from, up to and including to, for which the filter holds.
	from, to key
	filter   string
	rows     int64

	// listed, if it is set, is a query for the batch's keys, and stands in place of from and to.
	listed string

	// keys are the keys of all the batch's rows. They are read only for a Go function.
	keys [][]string

	// mayMoveRows is set if the table has a trigger that runs before each row is updated, and so can change its key.
	mayMoveRows bool
}

func (b *batch) run(ctx context.Context) error {
	if b.job.Cursor != "" {
		if err := json.Unmarshal([]byte(b.job.Cursor), &b.cursor); err != nil {
			return damaged(b.job, err)
		}
	}
	err := b.transact(ctx, b.turn.For, func() error {
		wantsList, err := b.open(ctx)
		if err != nil {
			return err
		} else if wantsList {
			return b.makeList(ctx)
		} else if err := b.choose(ctx); err != nil {
			return err
		}
		return b.change(ctx)
	})
	if report, refused := errors.AsType[*driver.StatementError](err); refused {
		if _, rest, isLost := strings.Cut(report.Message, lostKey); isLost {
			report.Message = lostKey + strings.TrimSuffix(rest, `"`)
			report.Advice = "the batches cannot go by that key, so give its row another"
		} else if b.to != nil {
			report.Advice = b.describe()
		}
	}
	return err
}

// portableKeys has keys written in a way that reads back the same under any settings.
const portableKeys = "SELECT set_config('DateStyle', 'ISO', true), set_config('extra_float_digits', '3', true)"

// open locks the job's record and puts its settings in force. Before the first batch, it also surveys the table.
func (b *batch) open(ctx context.Context) (wantsList bool, err error) {
	// A client that needs one of the batch's rows waits for the whole batch, so the batch itself waits only briefly.
	triggers, err := b.ask(ctx, b.Table.update(b.job, "NOT paused", "pid = pg_backend_pid()"), b.adopt(), portableKeys,
		"SET LOCAL lock_timeout = "+millis(b.turn.LockWait/4), b.requireEveryRow(), b.selectTriggerBeforeUpdate())
	if b.mayMoveRows = len(triggers) > 0; err != nil || b.job.Cursor != "" {
		return false, err
	}
	return b.survey(ctx)
}

// choose picks the batch's rows, and moves the cursor past them.
func (b *batch) choose(ctx context.Context) (err error) {
	c := &b.cursor
	switch {
	case c.List != nil:
		err = b.continueList(ctx, b.turn.Rows)
	case c.End == nil:
		b.next.State = driver.JobDone
		return nil
	case c.Range != nil:
		err = b.continueRange(ctx, b.turn.Rows)
	case c.Passes != nil && b.turn.Rows >= worthPasses:
		b.from = c.After
		if err = b.reach(ctx, c.End, b.turn.Rows*batchesInRange); err == nil {
			c.Range = &keyRange{Until: b.to, Rows: b.rows, Before: b.job.Rows}
			// The first pass has to move all its rows to other pages, so they cost more than the
			// rows on which the batch's size was measured.
			err = b.continueRange(ctx, b.turn.Rows/3)
		}
	default:
		b.from = c.After
		err = b.reach(ctx, c.End, b.turn.Rows)
		c.After, b.next.Rows = b.to, b.job.Rows+b.rows
	}
	if b.next.Cursor = toJSON(c); slices.Equal(c.After, c.End) || c.List != nil && c.List.Part > c.List.Parts {
		b.next.State = driver.JobDone
	}
	return err
}

// requireEveryRow fails if row security has come to apply since the job was recorded. It would skip the hidden rows.
func (b *batch) requireEveryRow() string {
	return doBlock(fmt.Sprintf(`IF row_security_active(%s) THEN RAISE insufficient_privilege USING MESSAGE =
  'row security now applies to this role, and may hide rows from the work: let the role bypass it'; END IF;`,
		b.oid()))
}

// continueRange takes the rest of a pass, or as much of it as fits in a batch.
func (b *batch) continueRange(ctx context.Context, most int64) error {
	c, r := &b.cursor, b.cursor.Range
	if b.from, b.to, b.filter = c.After, r.Until, b.passFilter(); r.At != nil {
		b.from = r.At
	}
	b.rows = c.rowsBefore(r.Pass+1) - c.rowsBefore(r.Pass)
	// A small batch is counted exactly, since it may be closing in on a row that fails.
	if most < worthPasses/2 || (r.At != nil || b.rows > most*3/2) && !b.cutDenseRange(most) {
		if err := b.reach(ctx, r.Until, most); err != nil {
			return err
		}
	}
	b.next.Rows = r.Before + c.rowsBefore(r.Pass+1)
	if !slices.Equal(b.to, r.Until) {
		r.At, b.next.Rows = b.to, min(b.job.Rows+b.rows, b.next.Rows)
	} else if r.Pass, r.At = r.Pass+1, nil; r.Pass == len(c.Passes) {
		c.After, c.Range = r.Until, nil
	}
	return nil
}

// cutDenseRange shortens a batch that holds a whole pass to about most rows. It
// computes the last key, which spares a scan. It reports false unless the key is one
// number, and the range has rows for at least half of its values.
func (b *batch) cutDenseRange(most int64) bool {
	c := &b.cursor
	if len(c.After) != 1 || b.rows == 0 {
		return false
	}
	from, until := integer(b.from[0]), integer(c.Range.Until[0])
	span := until - integer(c.After[0])
	if span <= 0 || span > 2*c.Range.Rows { // An overflow makes it negative.
		return false
	}
	width := max(span*most/b.rows, 1)
	if left := until - from; left <= width*3/2 {
		width = left
	}
	b.to, b.rows = key{number(from + width)}, b.rows*width/span
	return true
}

func (b *batch) passFilter() string {
	c := &b.cursor
	return fmt.Sprintf("abs(%s %% %d) BETWEEN %d AND %d", b.names(b.qualifier())[len(b.Key)-1],
		sum(c.Passes), sum(c.Passes[:c.Range.Pass]), sum(c.Passes[:c.Range.Pass+1])-1)
}

// survey finds the last key, counts the rows in a sample of pages, and decides between the order of the
// keys, passes and a list. Passes help only where rows with neighbouring keys share a page, and a list only where
// they do not. Both would hand out numbers in a shuffled order, so neither is for work that draws from a sequence,
// calls a function that updates a counter, or sets off a trigger that uses a table.
func (b *batch) survey(ctx context.Context) (wantsList bool, err error) {
	const samplePages = 400

	first, last := b.Key[0], b.Key[len(b.Key)-1]
	rows, err := b.ask(ctx, b.selectKeys("true", "DESC", "LIMIT 1"))
	if err != nil || len(rows) == 0 {
		return false, err
	}
	b.cursor.End = rows[0]
	rows, err = b.ask(ctx, fmt.Sprintf(`SELECT least(100, coalesce(100.0 * %[6]d * 8192 / nullif(size, 0), 1)),
  size > pg_size_bytes(current_setting('max_wal_size')) / 2, %[8]s,
  EXISTS (SELECT FROM pg_catalog.pg_stats s, pg_identify_object('pg_class'::regclass, %[2]s, 0) o
  WHERE quote_ident(schemaname) = o.schema AND quote_ident(tablename) = o.name
    AND attname = %[3]s AND abs(correlation) < 0.5),
  EXISTS (SELECT FROM pg_catalog.pg_sequence WHERE seqrelid IN (%[4]s))
  OR EXISTS (SELECT FROM pg_catalog.pg_proc WHERE proname = ANY (ARRAY[%[5]s]::name[])
    AND oid >= '16384' AND provolatile = 'v' AND prosrc ~* '\mupdate\M')
  OR EXISTS (SELECT FROM pg_catalog.pg_trigger, concat(tgfoid::regproc, '()') code, CAST(false AS bool) directly,
    LATERAL (%[7]s) reached
    WHERE tgrelid IN (%[1]s) AND tgtype & 17 = 17 AND tgenabled <> 'D' AND tgfoid >= '16384' AND NOT is_function
      AND (tgattr = '' OR EXISTS (SELECT FROM pg_catalog.pg_attribute
        WHERE attrelid = tgrelid AND attnum = ANY (tgattr) AND attname = ANY (ARRAY[%[5]s]::name[]))))
FROM (SELECT sum(pg_relation_size(member)) FROM (%[1]s) f) whole (size)`,
		b.members(), b.oid(), quoteText(first.Name), strings.Join(b.OIDs, ", "),
		strings.Join(wordsOf(b.job.Statement), ", "), samplePages, expand("reach.sql", "", nil), b.mayList()))
	if err != nil {
		return false, err
	}
	row := rows[0]
	share, isLarge, suitsList, isShuffled, mayCount := row[0], row[1] == "t", row[2] == "t", row[3] == "t", row[4] == "t"
	// Citus cannot ask the catalog in a query that it sends to its workers.
	counted, err := b.ask(ctx, fmt.Sprintf("SELECT (count(*) * 100 / %[1]s)::int8 FROM %[2]s TABLESAMPLE SYSTEM (%[1]s)",
		share, b.source()))
	if err != nil {
		return false, err
	}
	b.next.Total = integer(counted[0][0])
	b.cursor.Scattered = isLarge && isShuffled
	endsInNumber := slices.Contains([]string{"integer", "bigint"}, last.Type)
	if b.marked.Verb == "update" && endsInNumber && !isShuffled && !mayCount {
		b.cursor.Passes = passShares
	}
	return b.cursor.Scattered && suitsList && !mayCount, nil
}

// reach ends the batch after a number of rows, or at a key if that comes first.
func (b *batch) reach(ctx context.Context, bound key, most int64) error {
	b.to = bound
	within := b.condition(b.qualifier())
	if b.marked.Kind == callFunc {
		rows, err := b.ask(ctx, b.selectKeys(within, "", "LIMIT "+number(most)))
		if b.keys, b.rows = rows, int64(len(rows)); b.rows == most {
			b.to = rows[most-1]
		}
		return err
	}
	rows, err := b.ask(ctx, b.selectKeys(within, "", "LIMIT 1 OFFSET "+number(most-1)))
	if err != nil || len(rows) > 0 {
		b.to, b.rows = append(rows, nil)[0], most
		return err
	}
	if rows, err = b.ask(ctx, "SELECT count(*) FROM "+b.source()+" WHERE "+within); err == nil {
		b.rows = integer(rows[0][0])
	}
	return err
}

// change runs the statement or the function, and commits with the new cursor.
func (b *batch) change(ctx context.Context) error {
	// A handler in a trigger could swallow lock_timeout's error, and the work with it, but not a cancellation.
	limits := `SELECT set_config('statement_timeout', '` + millis(b.turn.Limit) + `', true),
  CASE WHEN EXISTS (SELECT FROM pg_catalog.pg_proc WHERE oid >= '16384' AND (prosrc ~* '\mexception\s+when\M'
    OR prolang NOT IN (SELECT oid FROM pg_catalog.pg_language WHERE lanname IN ('sql', 'plpgsql', 'c', 'internal'))))
  THEN set_config('lock_timeout', '0', true) END`

	opening, record := []string{restoreRole, b.adopt(), limits}, b.record()
	if b.cursor.Scattered {
		// Such batches change pages all over the table or its index. Writing those out early takes longer,
		// but spares the checkpoint a long flush, behind which the application's commits would wait.
		opening = append(opening, "SET LOCAL backend_flush_after = '2MB'")
	}
	switch {
	case b.marked.Kind == changeRows && (b.to != nil || b.listed != ""):
		return b.commit(ctx, slices.Concat(opening, []string{b.statement()}, record)...)
	case len(b.keys) > 0:
		if err := b.exec(ctx, opening...); err != nil {
			return err
		}
		call := func(tx any) error { return b.turn.Func.Func(ctx, tx, b.given()) }
		if err := b.Conn.WithTx(ctx, func(string) {}, call); err != nil {
			return cmp.Or(b.Conn.Decode(err), &driver.StatementError{Message: err.Error(), Err: err})
		}
	}
	return b.commit(ctx, record...)
}

// record returns the statements that end the job's own part of the transaction, and store the new cursor.
func (b *batch) record() []string {
	statements := []string{"SET CONSTRAINTS ALL IMMEDIATE", "SET LOCAL statement_timeout = 0", restoreRole}
	if b.next.State == driver.JobDone {
		return append(statements, b.Table.finish(b.job))
	}
	// A crash takes back a batch together with its cursor, so only the last need wait for the disk.
	return append(statements, "SET LOCAL synchronous_commit = off", b.Table.update(b.job, "true", fmt.Sprintf(
		"format = %s, cursor = %s, rows_done = %d, rows_total = %d, elapsed_ms = %d, %s", formatOf(b.next.Cursor),
		quoteText(b.next.Cursor), b.next.Rows, b.next.Total, b.next.Elapsed.Milliseconds(), renewal(b.turn.Lease))))
}

func (b *batch) given() driver.Batch {
	given := driver.Batch{Keys: b.keys, Where: b.condition("")}
	for _, column := range b.Key {
		given.Columns = append(given.Columns, column.Name)
	}
	return given
}

// describe names the batch's keys, for an error.
func (b *batch) describe() string {
	columns := b.given().Columns
	switch {
	case len(b.keys) > 0:
		return jobs.DescribeKeys(columns, b.keys[0], b.keys[len(b.keys)-1])
	case b.rows == 1:
		return jobs.DescribeKeys(columns, b.to, b.to)
	case b.from == nil:
		return jobs.DescribeKeys(columns, key{"the first"}, b.to)
	}
	return jobs.DescribeKeys(columns, b.from, b.to)
}

// WholeTable is for a Go function that runs in place. It returns the query for the keys of a job's
// table, and a batch that covers the whole table. The caller fills in the batch's Keys from the query.
func WholeTable(job driver.Job) (query string, whole driver.Batch) {
	d, _ := detailOf(job) // The server has just written it.
	b := batch{advance: advance{detail: d, job: job}}
	return b.selectKeys("true", "", ""), b.given()
}
