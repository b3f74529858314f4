package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing/fstest"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/pressly/goose/v3"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/fleet"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/stepwise"
)

// tenantLoop is a way to bring every tenant to a version.
type tenantLoop struct {
	name    string
	connect func(ctx context.Context, address string, version int) (run func() error, closeLoop func(), err error)
}

var (
	pawlLoop    = tenantLoop{"pawl", connectPawlLoop}
	tenantLoops = []tenantLoop{{"goose", connectGooseLoop}, pawlLoop, {"floor", connectFloorLoop}}
)

const listTenants = `SELECT string_agg(nspname, ' ' ORDER BY nspname) FROM pg_namespace WHERE nspname LIKE 'tenant\_%'`

func inMemory(files directory) fstest.MapFS {
	memory := fstest.MapFS{}
	for name, text := range files {
		memory[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return memory
}

// openWorkers returns a pool that has a connection open for each worker.
func openWorkers(ctx context.Context, address string) (*pgxpool.Pool, error) {
	pool, err := pgxpool.New(ctx, fmt.Sprintf("%s&pool_max_conns=%d", address, fleetWorkers))
	if err != nil {
		return nil, err
	}
	for range fleetWorkers {
		conn, err := pool.Acquire(ctx)
		if err != nil {
			return nil, err
		}
		defer conn.Release()
	}
	return pool, nil
}

// inParallel calls do for each number below n, sharing the calls among the workers.
func inParallel(n int, do func(worker, i int) error) error {
	var next atomic.Int64
	var workers sync.WaitGroup
	errs := make([]error, fleetWorkers)
	for worker := range fleetWorkers {
		workers.Go(func() {
			for i := int(next.Add(1)) - 1; i < n && errs[worker] == nil; i = int(next.Add(1)) - 1 {
				errs[worker] = do(worker, i)
			}
		})
	}
	workers.Wait()
	return errors.Join(errs...)
}

func connectPawlLoop(ctx context.Context, address string, version int) (func() error, func(), error) {
	pool, err := openWorkers(ctx, address)
	if err != nil {
		return nil, nil, err
	}
	src := source.FS(inMemory(tenantFiles(version, "pawl", "")), ".")
	return func() error {
		drv := pgxdriver.New(pool)
		m, err := stepwise.New(drv, src)
		if err != nil {
			return err
		}
		tenants := fleet.New(m, fleet.Schemas(drv, "tenant_*"), fleet.WithParallel(fleetWorkers))
		_, err = tenants.Migrate(ctx, (*stepwise.Migrator).Migrate)
		return err
	}, pool.Close, nil
}

// gooseWorker keeps one connection for all of its tenants, and gives each tenant a lock of its own.
type gooseWorker struct {
	db    *sql.DB
	files fs.FS
	key   int64
}

func (w *gooseWorker) SessionLock(ctx context.Context, conn *sql.Conn) error {
	_, err := conn.ExecContext(ctx, "SELECT pg_advisory_lock($1)", w.key)
	return err
}

func (w *gooseWorker) SessionUnlock(ctx context.Context, conn *sql.Conn) error {
	_, err := conn.ExecContext(ctx, "SELECT pg_advisory_unlock($1)", w.key)
	return err
}

func (w *gooseWorker) migrate(ctx context.Context, schema string) error {
	w.key = engine.LockKey(schema)
	if _, err := w.db.ExecContext(ctx, "SET search_path = "+schema); err != nil {
		return err
	}
	// A provider creates its version table only once, so one that was kept would fail on a new tenant.
	provider, err := goose.NewProvider(goose.DialectPostgres, w.db, w.files, goose.WithSessionLocker(w))
	if err == nil {
		_, err = provider.Up(ctx)
	}
	return err
}

func connectGooseLoop(ctx context.Context, address string, version int) (func() error, func(), error) {
	var workers []*gooseWorker
	closeAll := func() {
		for _, w := range workers {
			_ = w.db.Close()
		}
	}
	files := inMemory(tenantFiles(version, "goose", "-- +goose Up\n"))
	for range fleetWorkers {
		db, err := openPostgres(address)
		if err == nil {
			db.SetMaxOpenConns(1)
			workers, err = append(workers, &gooseWorker{db: db, files: files}), db.PingContext(ctx)
		}
		if err != nil {
			closeAll()
			return nil, nil, err
		}
	}
	return func() error {
		var names string
		if err := workers[0].db.QueryRowContext(ctx, listTenants).Scan(&names); err != nil {
			return err
		}
		schemas := strings.Fields(names)
		return inParallel(len(schemas), func(worker, i int) error { return workers[worker].migrate(ctx, schemas[i]) })
	}, closeAll, nil
}

// connectFloorLoop reads 250 version tables in one query, and migrates a tenant in one message.
func connectFloorLoop(ctx context.Context, address string, version int) (func() error, func(), error) {
	const tablesInQuery = 250
	pool, err := openWorkers(ctx, address)
	if err != nil {
		return nil, nil, err
	}
	send := func(sql string) (results []*pgconn.Result, err error) {
		err = pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
			results, err = conn.Conn().PgConn().Exec(ctx, sql).ReadAll()
			return err
		})
		return results, err
	}
	return func() error {
		listed, err := send(listTenants)
		if err != nil {
			return err
		}
		schemas := strings.Fields(string(listed[0].Rows[0][0]))
		behind := make([]bool, len(schemas))
		err = inParallel((len(schemas)+tablesInQuery-1)/tablesInQuery, func(_, batch int) error {
			var reads []string
			for i := batch * tablesInQuery; i < min(len(schemas), (batch+1)*tablesInQuery); i++ {
				reads = append(reads, fmt.Sprintf("SELECT %d, max(version) FROM %s.floor_versions", i, schemas[i]))
			}
			results, err := send(strings.Join(reads, " UNION ALL "))
			if err != nil {
				return err
			}
			for _, row := range results[0].Rows {
				i, _ := strconv.Atoi(string(row[0]))
				behind[i] = string(row[1]) != strconv.Itoa(version)
			}
			return nil
		})
		return errors.Join(err, inParallel(len(schemas), func(_, i int) (err error) {
			if behind[i] {
				_, err = send(fmt.Sprintf(`BEGIN; SELECT pg_advisory_xact_lock(%d); SET LOCAL search_path = %s;
					INSERT INTO floor_versions VALUES (%d); %s COMMIT`,
					engine.LockKey(schemas[i]), schemas[i], version, tenantMigration(version, "floor")))
			}
			return err
		}))
	}, pool.Close, nil
}
