package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/stepwise"
)

const bigTable = 1_000_000

// ordersStyle has clients that change orders from all over a table with a number of rows, and add new ones.
func ordersStyle(rows int, flags ...string) style {
	return style{
		program:   "orders",
		about:     "a backfill, a unique index and a NOT NULL, in the background (stepwise)",
		processes: [][]string{append([]string{"-listen", "127.0.0.1:0"}, flags...)},
		row: func(n int) row {
			const stride = 7919 // It is prime, so no order comes up twice.
			id := strconv.Itoa(rows + 1 + n)
			if n%2 == 0 && n < rows {
				id = strconv.Itoa(1 + n*stride%rows)
			}
			path := "/orders/" + id
			return row{
				id: id, writePath: path, readPath: path,
				body: fmt.Sprintf("Client.%d@Example.com", n), want: fmt.Sprintf("client.%d@example.com", n),
			}
		},
		stored:  `SELECT id::text, mail FROM orders WHERE email LIKE 'Client.%'`,
		backlog: `SELECT 0`,
	}
}

// backfill is a rollout whose migration leaves background work.
type backfill struct {
	*fleet
	out   io.Writer
	conn  *pgx.Conn
	rows  int
	began time.Time

	// observer only asks for the status.
	observer *stepwise.Migrator
}

// fillInBackground takes a table with a number of rows from release 1 to 2, and kills the worker halfway.
func fillInBackground(ctx context.Context, out io.Writer, f *fleet, rows int) (err error) {
	defer f.stopAll(ctx)
	b := &backfill{fleet: f, out: out, rows: rows}
	if b.conn, err = pgx.Connect(ctx, f.databaseURL); err != nil {
		return err
	}
	defer b.conn.Close(ctx)
	anyFile := source.Memory(map[string]string{"0001_orders.sql": "SELECT 1"})
	if b.observer, err = stepwise.New(pgxdriver.FromConn(b.conn), anyFile); err != nil {
		return err
	}

	fmt.Fprintf(out, "\n%s: %s\n\n  Release 1 has %d orders\n", f.style.program, f.style.about, rows)
	old, err := f.start(ctx, 1)
	if err != nil {
		return err
	}
	_, err = b.conn.Exec(ctx,
		`INSERT INTO orders SELECT n, 'Customer.' || n || '@Example.com' FROM generate_series(1, $1) n`, rows)
	if err != nil {
		return err
	}
	t, err := underLoad(ctx, f, func() error { return b.upgrade(ctx, old) })
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "\n  %v\n  The longest that a client waited was %v\n", t, f.longestCall.Round(time.Millisecond))
	return errors.Join(t.verdict(), b.count(ctx))
}

func (b *backfill) upgrade(ctx context.Context, old *node) error {
	b.began = time.Now()
	worker, err := b.start(ctx, 2)
	if err != nil {
		return err
	}
	if err := b.await(ctx, "a node of release 2 has migrated, serves, and works", beyond(0)); err != nil {
		return err
	}
	if _, err := b.start(ctx, 2); err != nil {
		return err
	}
	if err := b.await(ctx, "a second one serves, and waits its turn", beyond(0)); err != nil {
		return err
	}
	var killedAt float64
	err = b.await(ctx, "the node that works is killed", func(job engine.JobStatus) bool {
		killedAt = job.Percent
		return beyond(50)(job)
	})
	if err != nil {
		return err
	}
	b.kill(worker)
	if err := b.await(ctx, "the second has taken over", beyond(killedAt+10)); err != nil {
		return err
	}
	b.stop(ctx, old)
	if err := b.await(ctx, "release 1 has gone, and the column is full", beyond(100)); err != nil {
		return err
	}
	return b.await(ctx, "the index and the NOT NULL are in place", func(engine.JobStatus) bool { return false })
}

// beyond returns a condition that holds once the backfill has passed a percentage, or has
// ended and the next job has begun.
func beyond(percent float64) func(engine.JobStatus) bool {
	return func(job engine.JobStatus) bool { return job.Percent > percent || !isBackfill(job) }
}

func isBackfill(job engine.JobStatus) bool { return len(job.Statement) > 0 && job.Statement[0] == 'U' }

// await prints a line once the first unfinished job meets a condition, or no job is unfinished.
func (b *backfill) await(ctx context.Context, title string, reached func(engine.JobStatus) bool) error {
	return until(ctx, func() (bool, error) {
		time.Sleep(50 * time.Millisecond)
		status, err := b.observer.Status(ctx)
		progress := ""
		switch {
		case err != nil:
			return false, err
		case len(status.Work) == 0:
		case status.Work[0].State == driver.JobFailed:
			return false, errors.New(status.Work[0].Error)
		case !reached(status.Work[0]):
			return false, nil
		case isBackfill(status.Work[0]):
			progress = fmt.Sprintf(", at %.0f%%", status.Work[0].Percent)
		}
		fmt.Fprintf(b.out, "    %5.1f s  %s%s\n", time.Since(b.began).Seconds(), title, progress)
		return true, nil
	})
}

// count queries the table directly, and fails unless each of its original rows was
// changed exactly once.
func (b *backfill) count(ctx context.Context) error {
	var (
		once, more, never, wrong int
		complete                 bool
	)
	err := b.conn.QueryRow(ctx, `SELECT count(*) FILTER (WHERE id <= $1 AND backfills = 1),
		count(*) FILTER (WHERE backfills > 1), count(*) FILTER (WHERE id <= $1 AND backfills = 0),
		count(*) FILTER (WHERE mail IS DISTINCT FROM lower(email)),
		(SELECT attnotnull AND indisvalid FROM pg_attribute, pg_index
			WHERE attrelid = 'orders'::regclass AND attname = 'mail' AND indexrelid = 'orders_mail'::regclass)
	FROM orders`, b.rows).Scan(&once, &more, &never, &wrong, &complete)
	if err != nil {
		return err
	}
	fmt.Fprintf(b.out, "  %d rows were changed once, %d more than once and %d never; %d have the wrong value\n",
		once, more, never, wrong)
	if once != b.rows || more+wrong > 0 || !complete {
		return errors.New("the background work did not leave the table as the plain statements would")
	}
	return nil
}
