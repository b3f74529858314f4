// Client stands in for an application: it connects to PostgreSQL, and then migrates or
// only checks the version. It prints the outcome, and the nanoseconds that it took after
// connecting. It links none of the peers, so its memory use is pawl's alone.
package main

import (
	"context"
	"database/sql"
	"flag"
	"fmt"
	"log"
	"os"
	"runtime/pprof"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib" // registers the client
	"github.com/jmoiron/sqlx"
	_ "github.com/lib/pq" // registers the client

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/mapbroker"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
	"github.com/pawlmigrate/pawl/postgres/pqdriver"
	"github.com/pawlmigrate/pawl/postgres/sqlxdriver"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlqueue"
	"github.com/pawlmigrate/pawl/stepwise"
)

func main() {
	log.SetFlags(0)
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	policy := flag.String("policy", "", "sqlqueue, stepwise or mapbroker")
	client := flag.String("client", "", "pgxpool, pgx.Conn, pgx/stdlib, lib/pq or sqlx")
	dir := flag.String("dir", "", "the migrations")
	gate := flag.Bool("gate", false, "ask the gate, and do not migrate")
	profile := flag.String("cpuprofile", "", "write a CPU profile to this `file`")
	flag.Parse()

	drv, err := connect(ctx, *client, os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	if *profile != "" {
		file, err := os.Create(*profile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}

	began := time.Now()
	m, err := bind(*policy, drv, source.Dir(*dir))
	if err != nil {
		return err
	}
	outcome := "admitted"
	if *gate {
		err = m.Check(ctx)
	} else {
		var result engine.Result
		if result, err = m.Migrate(ctx); result.Changed {
			outcome = "changed"
		} else {
			outcome = "current"
		}
	}
	if err != nil {
		return err
	}
	_, err = fmt.Println(outcome, int64(time.Since(began)))
	return err
}

// connect leaves its connection for the end of the process to close.
func connect(ctx context.Context, client, url string) (driver.Driver, error) {
	overDB := func(name string, newDriver func(*sql.DB) driver.Driver) (driver.Driver, error) {
		db, err := sql.Open(name, url)
		if err != nil {
			return nil, err
		}
		return newDriver(db), db.PingContext(ctx)
	}
	switch client {
	case "pgxpool":
		pool, err := pgxpool.New(ctx, url)
		if err != nil {
			return nil, err
		}
		return pgxdriver.New(pool), pool.Ping(ctx)
	case "pgx.Conn":
		conn, err := pgx.Connect(ctx, url)
		if err != nil {
			return nil, err
		}
		return pgxdriver.FromConn(conn), nil
	case "pgx/stdlib":
		return overDB("pgx", pgxdriver.FromDB)
	case "lib/pq":
		return overDB("postgres", pqdriver.New)
	case "sqlx":
		return overDB("postgres", func(db *sql.DB) driver.Driver { return sqlxdriver.New(sqlx.NewDb(db, "postgres")) })
	}
	return nil, fmt.Errorf("there is no client %q", client)
}

type migrator interface {
	Migrate(ctx context.Context) (engine.Result, error)
	Check(ctx context.Context) error
}

type broker struct{ *mapbroker.Broker }

func (b broker) Migrate(ctx context.Context) (engine.Result, error) { return b.EnsureSchema(ctx) }

func bind(policy string, drv driver.Driver, src source.Source) (migrator, error) {
	switch policy {
	case "sqlqueue":
		return sqlqueue.New(drv, src)
	case "stepwise":
		return stepwise.New(drv, src)
	case "mapbroker":
		b, err := mapbroker.New(drv, src)
		return broker{b}, err
	}
	return nil, fmt.Errorf("there is no policy %q", policy)
}
