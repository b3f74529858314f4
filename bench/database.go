package main

import (
	"context"
	"database/sql"
	"fmt"
)

// database is a throwaway database, with a separate connection for the benchmark's untimed work.
type database struct {
	backend *backend
	address string
	admin   *sql.DB
	drop    func()
}

func (l *lab) newDatabase(ctx context.Context, b *backend) (*database, error) {
	address, drop, err := b.create(ctx, l)
	if err != nil {
		return nil, err
	}
	admin, err := b.open(address)
	if err != nil {
		drop()
		return nil, err
	}
	db := &database{b, address, admin, drop}
	var version string
	if err := admin.QueryRowContext(ctx, b.version).Scan(&version); err != nil {
		db.close()
		return nil, err
	}
	l.servers[b.name] = version
	return db, nil
}

func (db *database) close() {
	_ = db.admin.Close()
	db.drop()
}

func (db *database) exec(ctx context.Context, statements ...string) error {
	for _, statement := range statements {
		if _, err := db.admin.ExecContext(ctx, statement); err != nil {
			return fmt.Errorf("%.80s: %w", statement, err)
		}
	}
	return nil
}

// expect returns an error unless a query gives the wanted number.
func (db *database) expect(ctx context.Context, query string, want int) error {
	var got int
	if err := db.admin.QueryRowContext(ctx, query).Scan(&got); err != nil {
		return fmt.Errorf("%s: %w", query, err)
	}
	if got != want {
		return fmt.Errorf("the work was not done: got %d and want %d from %s", got, want, query)
	}
	return nil
}

// holds returns an error unless the tables with a prefix have exactly the columns,
// indexes and rows that the migrations create.
func (db *database) holds(ctx context.Context, prefix string, migrations []migration) error {
	objects := 0
	for _, m := range migrations {
		objects += m.objects
		if m.rows > 0 {
			if err := db.expect(ctx, "SELECT count(*) FROM "+m.table, m.rows); err != nil {
				return err
			}
		}
	}
	return db.expect(ctx, fmt.Sprintf(db.backend.census, prefix), objects)
}
