package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

const (
	backfillSQL = "UPDATE orders SET mail = lower(email)"

	// These clients make 200 writes a second between them.
	backfillWriters = 8
	writeEvery      = 40 * time.Millisecond

	longestWaitAllowed = 100 * time.Millisecond
)

// orderKey is a kind of primary key, with pawl's targets for it.
type orderKey struct {
	name, dataType string

	// of is SQL for the key of the row with a given number. below is a value lower than any key.
	of, below string

	// faster and lessWAL are pawl's targets, relative to a loop of consecutive batches. 0
	// means no target.
	faster, lessWAL float64
}

var orderKeys = []orderKey{
	{name: "serial", dataType: "bigint", of: "%s", below: "0", faster: 1.3, lessWAL: 1.6},
	{name: "UUID", dataType: "uuid", of: "md5(%s::text)::uuid", below: "00000000-0000-0000-0000-000000000000", faster: 1},
}

// backfill is the cost of one way of filling a column.
type backfill struct {
	usage
	wal int
	disruption
}

// sizes is a flag's list of numbers.
type sizes []int

func (s *sizes) Set(text string) error {
	*s = nil
	for part := range strings.SplitSeq(text, ",") {
		n, err := strconv.Atoi(part)
		if err != nil || n < 1 {
			return fmt.Errorf("%q is not a number of rows", part)
		}
		*s = append(*s, n)
	}
	return nil
}

func (s *sizes) String() string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(*s), "[]"), " ", ",")
}

func backgroundSuite(ctx context.Context, l *lab) []*table {
	t := &table{
		caption: "A backfill under 200 writes a second: consecutive batches of 1,000 rows, and `pawl up`.",
		header: []string{
			"Rows", "Key", "Batches", "pawl", "Times as fast", "Target", "Batches' WAL", "pawl's WAL", "Times less", "Target",
			"Longest wait: batches", "pawl", "Under 100 ms", "pawl's peak",
		},
	}
	tableRows := l.tableRows
	if l.tiny {
		tableRows = sizes{3_000}
	}
	for _, n := range tableRows {
		for _, key := range orderKeys {
			l.row(ctx, fmt.Sprintf("Backfill, %s key, %s rows", key.name, count(n)), func() error {
				return l.compareBackfills(ctx, t, key, n)
			})
		}
	}
	return []*table{t}
}

func (l *lab) compareBackfills(ctx context.Context, t *table, key orderKey, n int) error {
	var plains, pawls []backfill
	rounds := 3
	if n > 1_000_000 {
		rounds = 1 // It takes minutes.
	}
	for range l.roundsFor(rounds) {
		plain, err := l.measureBackfill(ctx, key, n, key.inConsecutiveBatches)
		if err != nil {
			return fmt.Errorf("consecutive batches: %w", err)
		}
		pawl, err := l.measureBackfill(ctx, key, n, l.inBackground)
		if err != nil {
			return fmt.Errorf("pawl: %w", err)
		}
		plains, pawls = append(plains, plain), append(pawls, pawl)
	}
	plain, pawl := typicalBackfill(plains), typicalBackfill(pawls)
	faster, less := plain.elapsed.Seconds()/pawl.elapsed.Seconds(), float64(plain.wal)/float64(pawl.wal)
	against := func(got, target float64) string {
		if target == 0 {
			return blank
		}
		return fmt.Sprintf("%v, %s", target, verdict(got >= target))
	}
	t.rows = append(t.rows, []string{
		count(n), key.name, duration(plain.elapsed), duration(pawl.elapsed), ratio(faster), against(faster, key.faster),
		megabytes(plain.wal), megabytes(pawl.wal), ratio(less), against(less, key.lessWAL),
		duration(plain.stall), duration(pawl.stall), verdict(pawl.stall <= longestWaitAllowed), megabytes(pawl.peak),
	})
	return nil
}

// typicalBackfill has the median of each figure, and the longest wait of all.
func typicalBackfill(samples []backfill) (b backfill) {
	b.elapsed = median(samples, func(s backfill) time.Duration { return s.elapsed })
	b.peak = median(samples, func(s backfill) int { return s.peak })
	b.wal = median(samples, func(s backfill) int { return s.wal })
	for _, s := range samples {
		b.stall = max(b.stall, s.stall)
	}
	return b
}

// measureBackfill gives each way a table of its own, with full pages and three indexes, just after a checkpoint.
func (l *lab) measureBackfill(
	ctx context.Context, key orderKey, n int, fill func(context.Context, *database) (usage, error),
) (b backfill, err error) {
	if _, err := l.programs(); err != nil {
		return b, err
	}
	db, err := l.newDatabase(ctx, onPostgres)
	if err != nil {
		return b, err
	}
	defer db.close()
	err = db.exec(ctx, fmt.Sprintf(`CREATE TABLE orders AS SELECT (%s)::%s AS id,
			(n::bigint * 7919 %% 100000)::int AS customer,
			'Customer.' || n || '@Example.com' AS email, timestamptz '2020-01-01' + n * interval '1 second' AS placed,
			0 AS total, md5(n::text) AS note FROM generate_series(1, %d) n`, fmt.Sprintf(key.of, "n"), key.dataType, n),
		"ALTER TABLE orders ADD PRIMARY KEY (id), ADD mail text",
		"CREATE INDEX ON orders (customer)", "CREATE INDEX ON orders (placed)", "VACUUM ANALYZE orders", "CHECKPOINT")
	if err != nil {
		return b, err
	}

	const position = "SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint"
	var before int
	if err := db.admin.QueryRowContext(ctx, position).Scan(&before); err != nil {
		return b, err
	}
	stop, err := startClients(ctx, db, backfillWriters, func(c *client, i int) { key.keepWriting(ctx, c, i, n) })
	if err != nil {
		return b, err
	}
	b.usage, err = fill(ctx, db)
	if b.disruption = stop(); err != nil {
		return b, err
	} else if b.failed > 0 {
		return b, fmt.Errorf("%d of the clients' writes failed", b.failed)
	}
	if err := db.admin.QueryRowContext(ctx, position).Scan(&b.wal); err != nil {
		return b, err
	}
	b.wal -= before
	return b, db.expect(ctx, "SELECT count(*) FROM orders WHERE mail = lower(email)", n)
}

// keepWriting updates random rows on a fixed schedule, so that a slow write does not
// lower the rate.
func (key orderKey) keepWriting(ctx context.Context, c *client, i, rows int) {
	random := rand.New(rand.NewPCG(uint64(i), 0))
	for due := time.Now().Add(time.Duration(i) * writeEvery / backfillWriters); c.running(); due = due.Add(writeEvery) {
		c.read(ctx, "UPDATE orders SET total = total + 1 WHERE id = "+fmt.Sprintf(key.of, strconv.Itoa(1+random.IntN(rows))))
		c.pause(time.Until(due))
	}
}

// inConsecutiveBatches is the loop that people write by hand, at its best: one prepared statement for each batch.
func (key orderKey) inConsecutiveBatches(ctx context.Context, db *database) (usage, error) {
	batch := fmt.Sprintf(`WITH last AS (
		SELECT id FROM (SELECT id FROM orders WHERE id > $1::text::%[1]s ORDER BY id LIMIT 1000) batch
		ORDER BY id DESC LIMIT 1
	), filled AS (%[2]s WHERE id > $1::text::%[1]s AND id <= (SELECT id FROM last))
	SELECT coalesce((SELECT id::text FROM last), '')`, key.dataType, backfillSQL)
	began := time.Now()
	for after := key.below; after != ""; {
		if err := db.admin.QueryRowContext(ctx, batch, after).Scan(&after); err != nil {
			return usage{}, err
		}
	}
	return usage{elapsed: time.Since(began)}, nil
}

// inBackground times the whole command.
func (l *lab) inBackground(ctx context.Context, db *database) (u usage, err error) {
	bin, _ := l.programs() // measureBackfill has seen to it.
	dir, err := l.write(directory{"0001_fill.sql": "-- pawl:background\n" + backfillSQL + ";\n"})
	if err != nil {
		return u, err
	}
	figures := filepath.Join(l.scratch, "figures")
	cmd := exec.CommandContext(ctx, filepath.Join(bin, "meter"), figures,
		filepath.Join(bin, commandProgram), "up", "--policy", "stepwise", "--dir", dir)
	cmd.Env, cmd.Dir = []string{"DATABASE_URL=" + db.address}, l.scratch
	if output, err := cmd.CombinedOutput(); err != nil {
		return u, fmt.Errorf("%w\n%.1000s", err, output)
	} else if !bytes.Contains(output, []byte("in the background")) {
		return u, fmt.Errorf("the statement did not run in the background:\n%.1000s", output)
	}
	text, err := os.ReadFile(figures)
	if err == nil {
		_, err = fmt.Sscan(string(text), &u.elapsed, &u.processor, &u.peak)
	}
	return u, err
}
