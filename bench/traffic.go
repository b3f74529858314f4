package main

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// traffic starts an application's clients on the busy table, and returns once they are at
// work. They connect directly to the server.
type traffic func(context.Context, *database) (stop func() disruption, err error)

// disruption is what the clients noticed of a migration.
type disruption struct {
	stall  time.Duration
	failed int
}

var (
	busyTable = tableName(shop, 1)
	busyRead  = "SELECT count(*) FROM " + busyTable
)

// longReader is one transaction that stays open, and a client that reads every
// millisecond.
func longReader(lasts time.Duration) traffic {
	return func(ctx context.Context, db *database) (func() disruption, error) {
		return startClients(ctx, db, 2, func(c *client, i int) {
			if i == 0 {
				c.transaction(ctx, lasts)
				return
			}
			for c.running() {
				c.read(ctx, busyRead)
				c.pause(time.Millisecond)
			}
		})
	}
}

// overlapping returns clients that go from one transaction straight to the next, so that
// the table is never free.
func overlapping(clients int, shortest time.Duration) traffic {
	return func(ctx context.Context, db *database) (func() disruption, error) {
		return startClients(ctx, db, clients, func(c *client, i int) {
			random := rand.New(rand.NewPCG(uint64(i), 0))
			for c.running() {
				c.transaction(ctx, shortest+time.Duration(random.Int64N(int64(shortest))))
			}
		})
	}
}

type client struct {
	conn    *pgconn.PgConn
	stopped chan struct{}
	atWork  func()
	disruption
}

func startClients(ctx context.Context, db *database, n int, work func(c *client, i int)) (func() disruption, error) {
	var clients []*client
	var starting, working sync.WaitGroup
	stopped := make(chan struct{})
	stop := func() (worst disruption) {
		close(stopped)
		working.Wait()
		for _, c := range clients {
			_ = c.conn.Close(ctx)
			worst = disruption{max(worst.stall, c.stall), worst.failed + c.failed}
		}
		return worst
	}
	for range n {
		conn, err := pgconn.Connect(ctx, db.address)
		if err != nil {
			stop()
			return nil, err
		}
		clients = append(clients, &client{conn: conn, stopped: stopped, atWork: sync.OnceFunc(starting.Done)})
	}
	starting.Add(n)
	for i, c := range clients {
		working.Go(func() { work(c, i) })
	}
	starting.Wait()
	return stop, nil
}

func (c *client) read(ctx context.Context, query string) {
	began := time.Now()
	if c.conn.Exec(ctx, query).Close() != nil {
		c.failed++
	}
	c.stall = max(c.stall, time.Since(began))
	c.atWork()
}

func (c *client) transaction(ctx context.Context, lasts time.Duration) {
	c.read(ctx, "BEGIN; "+busyRead)
	c.pause(lasts)
	c.read(ctx, "COMMIT")
}

func (c *client) pause(d time.Duration) {
	select {
	case <-time.After(d):
	case <-c.stopped:
	}
}

func (c *client) running() bool {
	select {
	case <-c.stopped:
		return false
	default:
		return true
	}
}
