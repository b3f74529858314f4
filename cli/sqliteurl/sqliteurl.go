// Package sqliteurl lets the command's --url name a SQLite file, through
// modernc.org/sqlite.
package sqliteurl

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	_ "modernc.org/sqlite" // registers the client

	"github.com/pawlmigrate/pawl/cli"
	"github.com/pawlmigrate/pawl/cli/internal/secret"
	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqlite"
)

// Backend takes sqlite:PATH or sqlite://PATH, with the client's parameters
// after a question mark. Foreign keys are on, unless those say otherwise.
// Only up creates the file: to a verb that only reads,
// a missing file is an empty database. Go migrations get a *sql.Tx.
func Backend() cli.Backend {
	return cli.Backend{Example: "sqlite:app.db", Accepts: accepts, Open: open, Scratch: scratch,
		ScratchLike: inMemoryLike}
}

func accepts(text string) bool {
	return strings.HasPrefix(text, "sqlite:") || strings.HasPrefix(text, "sqlite3:")
}

func open(target cli.Target) (driver.Driver, func(), error) {
	source, err := find(target)
	if err != nil {
		return nil, nil, err
	}
	db, err := sql.Open("sqlite", source.name)
	if err != nil {
		return nil, nil, err
	}
	if strings.HasPrefix(source.name, inMemory) {
		db.SetMaxOpenConns(1) // each connection would have a database of its own
	}
	return sqlite.New(db), func() {
		if source.newFile != "" {
			_ = removeIfEmpty(db, source.newFile)
		}
		_ = db.Close()
	}, nil
}

// removeIfEmpty removes the file of a first run that stored nothing. It holds the migration lock
// meanwhile, so that no other run is using the file.
func removeIfEmpty(db *sql.DB, path string) error {
	if _, err := os.Stat(path); err != nil {
		return err
	}
	// The driver would wait for a busy database, which is one that somebody else is using.
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	db.SetMaxIdleConns(0)
	conn, err := sqlite.New(db).Connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	if _, err := conn.Lock(ctx, driver.Ledger{}, driver.LockRequest{}); err != nil {
		return err
	}
	querier := conn.(driver.Querier)
	objects, err := querier.Query(ctx, "SELECT 1 FROM sqlite_master LIMIT 1")
	if err != nil || len(objects[0]) > 0 {
		return err
	}
	// Leaving write-ahead logging removes its two files, and fails while anyone else has the database open.
	if _, err := querier.Query(ctx, "PRAGMA journal_mode = DELETE"); err != nil {
		return err
	}
	return os.Remove(path)
}

// scratch opens a database in memory. It ignores the URL's path, so that verify cannot change a
// file of the user's.
func scratch(_ context.Context, text string) (driver.Driver, func() error, error) {
	drv, closeDriver, err := open(cli.Target{URL: inMemoryLike(text)})
	return drv, func() error { closeDriver(); return nil }, err
}

// inMemoryLike keeps a URL's parameters, since its pragmas decide what the migrations do.
func inMemoryLike(text string) string {
	_, query, _ := strings.Cut(text, "?")
	return "sqlite:" + inMemory + "?" + query
}

// inMemory is an empty database that leaves nothing behind.
const inMemory = ":memory:"

type dataSource struct {
	name string

	// newFile is the database's path, if connecting will create it.
	newFile string
}

func find(target cli.Target) (source dataSource, err error) {
	_, rest, _ := strings.Cut(target.URL, ":")
	path, query, _ := strings.Cut(strings.TrimPrefix(rest, "//"), "?")
	parameters, err := url.ParseQuery(query)
	if err != nil || path == "" || secret.Suspect(path) {
		return source, errors.New("the SQLite URL cannot be read: write it as sqlite:app.db or sqlite:/path/to/app.db")
	}
	if !strings.Contains(query, "foreign_keys") {
		parameters.Add("_pragma", "foreign_keys(1)")
	}
	// A plan for a missing file must know the pragmas that up would run with.
	empty := dataSource{name: inMemory + "?" + url.Values{"_pragma": parameters["_pragma"]}.Encode()}
	if path == inMemory {
		return empty, nil
	} else if !filepath.IsAbs(path) {
		path = filepath.Join(target.Base, path)
	}

	info, err := os.Stat(path)
	missing := errors.Is(err, fs.ErrNotExist)
	switch {
	case missing && target.Access <= cli.Read:
		return empty, nil
	case missing && target.Access == cli.Write:
		return source, fmt.Errorf("there is no database %s: check the path, or create it with up", path)
	case missing:
		folder := filepath.Dir(path)
		if _, err := os.Stat(folder); err != nil {
			return source, fmt.Errorf("there is no folder %s to hold the database: create it, or check the path",
				folder)
		}
		if _, err := os.Lstat(path); err != nil { // a link to a missing file is the user's own
			source.newFile = path
		}
	case err != nil:
		return source, err
	case info.IsDir():
		return source, fmt.Errorf("%s is a folder, and the URL must name the database's file", path)
	case !parameters.Has("mode"):
		// This never creates the file. Mode ro could not roll back what a crash left behind.
		parameters.Set("mode", "rw")
	}
	if path, err = filepath.Abs(path); err != nil {
		return source, err
	}
	file := url.URL{
		Scheme:   "file",
		Path:     "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"),
		RawQuery: parameters.Encode(),
	}
	source.name = file.String()
	return source, nil
}
