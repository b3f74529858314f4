package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// A floor is a baseline: the least work that a start can do and still be correct when
// many replicas start at once. It lists the files and reads the version. If the database
// is behind, it locks, reads again and sends everything at once. It checks no name, keeps
// no checksum, and does not look inside a file.
type floor struct {
	// commitEach gives every migration a transaction, as stepwise does.
	commitEach bool
}

var (
	withFloor         = floor{}.contender("floor")
	withStepwiseFloor = floor{commitEach: true}.contender("floor, commit each")
)

const (
	floorTable   = "floor_migrations"
	floorVersion = "SELECT coalesce(max(version), 0) FROM " + floorTable
	floorWait    = 50 * time.Millisecond
)

func (f floor) contender(name string) *contender {
	return &contender{name: name, layout: plainLayout, table: floorTable, column: "version",
		connect: func(ctx context.Context, _ *backend, address string) (*replica, error) {
			conn, err := pgconn.Connect(ctx, address)
			if err != nil {
				return nil, err
			}
			r := overConn(ctx, conn)
			r.start = func(ctx context.Context, files fs.FS) error { return f.start(ctx, conn, files) }
			return r, nil
		}}
}

func overConn(ctx context.Context, conn *pgconn.PgConn) *replica {
	return &replica{
		ping:  func(ctx context.Context) error { return conn.Exec(ctx, trivialQuery).Close() },
		close: func() { _ = conn.Close(ctx) },
	}
}

func (f floor) start(ctx context.Context, conn *pgconn.PgConn, files fs.FS) error {
	entries, err := fs.ReadDir(files, ".")
	if err != nil {
		return err
	}
	lock := "SELECT pg_advisory_lock(1); "
	version, err := readNumber(ctx, conn, floorVersion)
	switch {
	case sqlState(err) == "42P01":
		lock += "CREATE TABLE IF NOT EXISTS " + floorTable + " (version INTEGER PRIMARY KEY); "
	case err != nil || version >= len(entries):
		return err
	}

	// The transaction that this opens is the first migration's.
	if version, err = readNumber(ctx, conn, "BEGIN; "+lock+floorVersion); err != nil {
		return err
	}
	for {
		script, err := f.script(files, entries, version)
		if err != nil {
			return err
		}
		if err = conn.Exec(ctx, script).Close(); sqlState(err) != "55P03" {
			return err
		}
		if version, err = readNumber(ctx, conn, "ROLLBACK; BEGIN; "+floorVersion); err != nil {
			return err
		}
		time.Sleep(10 * floorWait)
	}
}

func (f floor) script(files fs.FS, entries []fs.DirEntry, version int) (string, error) {
	var script strings.Builder
	budget := fmt.Sprintf("SET LOCAL lock_timeout = %d;\n", floorWait.Milliseconds())
	script.WriteString(budget)
	for i := version; i < len(entries); i++ {
		text, err := fs.ReadFile(files, entries[i].Name())
		if err != nil {
			return "", err
		}
		script.Write(text)
		last := i+1 == len(entries)
		if f.commitEach || last {
			fmt.Fprintf(&script, "INSERT INTO %s SELECT generate_series(%d, %d);\n", floorTable, version+1, i+1)
			version = i + 1
		}
		if f.commitEach && !last {
			script.WriteString("COMMIT; BEGIN; " + budget)
		}
	}
	script.WriteString("COMMIT; SELECT pg_advisory_unlock(1)")
	return script.String(), nil
}

// readNumber returns what the last of some statements selects.
func readNumber(ctx context.Context, conn *pgconn.PgConn, statements string) (int, error) {
	results, err := conn.Exec(ctx, statements).ReadAll()
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(results[len(results)-1].Rows[0][0]))
}

func sqlState(err error) string {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refusal.Code
	}
	return ""
}
