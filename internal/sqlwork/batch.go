package sqlwork

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/jobs"
	"github.com/pawlmigrate/pawl/internal/sqlparse"
)

// cursor is how far the batches have got. As JSON it is a stored format.
type cursor struct {
	// Columns names the key's columns. Every row up to the key After is done. End is the key that was
	// the last when the job began.
	Columns []string `json:"columns"`
	After   bound    `json:"after,omitempty"`
	End     bound    `json:"end"`
}

// Batch is the next rows of a job. The driver runs it in a transaction, and then saves Next in the same one.
type Batch struct {
	// Next is the job as it will be.
	Next driver.Job

	// SQL changes the rows. It is empty for a Go function, and if the batch has no rows.
	SQL string

	// Claims is a query for the rows that SQL may change, to which a driver can add a locking clause. It may be empty.
	Claims string

	site      Site
	keyed     keyed
	condition string
}

func (s Site) keyedFor(ctx context.Context, m marked) (keyed, error) {
	key, err := s.keyFor(ctx, m)
	k := keyed{Flavor: s.Flavor, key: key, source: sqlparse.JoinName(m.Table)}
	if m.change != nil {
		if k.qualifier = m.change.Qualifier + "."; m.change.Qualifier != k.source {
			k.source += " AS " + m.change.Qualifier
		}
	}
	return k, err
}

func (k keyed) columns() (names []string) {
	for _, column := range k.key {
		names = append(names, column.Name)
	}
	return names
}

// NextBatch chooses a range of keys. It only reads.
func (s Site) NextBatch(ctx context.Context, job driver.Job, turn driver.Turn) (*Batch, error) {
	m, err := s.read(job.Statement)
	if turn.Func != nil {
		m, err = s.readFunc(job.Statement.File, turn.Func)
	}
	if err != nil {
		return nil, &driver.StatementError{Message: err.Error(), Err: err}
	}
	b := &Batch{Next: job, site: s}
	if b.keyed, err = s.keyedFor(ctx, m); err != nil {
		return nil, err
	}
	at, err := b.resume(ctx)
	if b.Next.Elapsed += turn.Elapsed; err != nil || at.End == nil {
		b.Next.State = driver.JobDone
		return b, err
	}
	until, rows, err := b.reach(ctx, at, turn.Rows)
	if err != nil {
		return nil, err
	}
	b.condition, at.After = b.keyed.between(at.After, until), until
	text, err := json.Marshal(at)
	if b.Next.Cursor, b.Next.Rows = string(text), job.Rows+rows; slices.Equal(until, at.End) {
		b.Next.State = driver.JobDone
	}
	if m.change != nil {
		if b.SQL = m.change.Within(b.condition); m.change.Verb != "insert" {
			b.Claims = b.count(b.condition)
		}
	}
	return b, err
}

// resume reads the job's cursor, or makes a new one. A new cursor has no End if the table is empty.
func (b *Batch) resume(ctx context.Context) (at cursor, err error) {
	job, k := &b.Next, b.keyed
	if job.Cursor != "" {
		if err := json.Unmarshal([]byte(job.Cursor), &at); err != nil || !slices.Equal(at.Columns, k.columns()) {
			return at, refused(job.Statement, fmt.Sprintf("it began with the key (%s), and the table's is now (%s): "+
				"put the key back", strings.Join(at.Columns, ", "), strings.Join(k.columns(), ", ")))
		}
		return at, nil
	}
	last, err := b.site.rows(ctx, k.query(asLiteral, "1 = 1", "DESC", "1"))
	if err != nil || len(last) == 0 {
		return at, err
	}
	job.Total, err = b.site.DB.Estimate(ctx, k.source)
	return cursor{Columns: k.columns(), End: last[0]}, err
}

// reach returns the key that ends the batch, and the number of rows in the batch.
func (b *Batch) reach(ctx context.Context, at cursor, most int64) (bound, int64, error) {
	left := b.keyed.between(at.After, at.End)
	rows, err := b.site.rows(ctx, b.keyed.query(asLiteral, left, "ASC", "1 OFFSET "+strconv.FormatInt(most-1, 10)))
	if err != nil {
		return nil, 0, err
	} else if len(rows) > 0 {
		return rows[0], most, nil
	}
	if rows, err = b.site.rows(ctx, b.count(left)); err != nil {
		return nil, 0, err
	}
	return at.End, integer(rows[0][0]), nil
}

func (b *Batch) count(condition string) string {
	return "SELECT count(*) FROM " + b.keyed.source + " WHERE " + condition + " LIMIT 1"
}

// ForFunc returns what a Go function is given. It has no Keys if the function is not to be called.
func (b *Batch) ForFunc(ctx context.Context) (driver.Batch, error) {
	if b.condition == "" {
		return driver.Batch{}, nil
	}
	keys, err := b.site.rows(ctx, b.keyed.query(asItIs, b.condition, "ASC", noLimit))
	return driver.Batch{Columns: b.keyed.columns(), Keys: keys, Where: b.condition}, err
}

// noLimit overrides a session's own limit on the rows of a query.
const noLimit = "9223372036854775807"

// Describe names the batch's keys, for an error. It is called after the rollback, and returns "" if
// it cannot tell.
func (b *Batch) Describe(ctx context.Context) string {
	if b == nil || b.condition == "" {
		return ""
	}
	ends, err := b.site.DB.Query(ctx,
		b.keyed.query(asItIs, b.condition, "ASC", "1"), b.keyed.query(asItIs, b.condition, "DESC", "1"))
	if err != nil || len(ends[0]) == 0 || len(ends[1]) == 0 {
		return ""
	}
	return jobs.DescribeKeys(b.keyed.columns(), ends[0][0], ends[1][0])
}
