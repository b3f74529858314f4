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
	return cli.Backend{Example: "sqlite:app.db", Accepts: accepts, Open: open, Scratch: scratch}
}

func accepts(text string) bool {
	return strings.HasPrefix(text, "sqlite:") || strings.HasPrefix(text, "sqlite3:")
}

func open(target cli.Target) (driver.Driver, func(), error) {
	name, err := dataSource(target)
	if err != nil {
		return nil, nil, err
	}
	db, err := sql.Open("sqlite", name)
	if err != nil {
		return nil, nil, err
	}
	if name == inMemory {
		db.SetMaxOpenConns(1) // each connection would have a database of its own
	}
	return sqlite.New(db), func() { _ = db.Close() }, nil
}

// scratch ignores the URL's path, so that verify cannot change a file of the user's.
func scratch(context.Context, string) (driver.Driver, func() error, error) {
	drv, closeDriver, err := open(cli.Target{URL: "sqlite:" + inMemory})
	return drv, func() error { closeDriver(); return nil }, err
}

// inMemory is an empty database that leaves nothing behind.
const inMemory = ":memory:?_pragma=foreign_keys(1)"

func dataSource(target cli.Target) (string, error) {
	_, rest, _ := strings.Cut(target.URL, ":")
	path, query, _ := strings.Cut(strings.TrimPrefix(rest, "//"), "?")
	parameters, err := url.ParseQuery(query)
	switch {
	case err != nil || path == "" || secret.Suspect(path):
		return "", errors.New("the SQLite URL cannot be read: write it as sqlite:app.db or sqlite:/path/to/app.db")
	case path == ":memory:":
		return inMemory, nil
	case !filepath.IsAbs(path):
		path = filepath.Join(target.Base, path)
	}

	info, err := os.Stat(path)
	missing := errors.Is(err, fs.ErrNotExist)
	switch {
	case missing && target.Access <= cli.Read:
		return inMemory, nil
	case missing && target.Access == cli.Write:
		return "", fmt.Errorf("there is no database %s: check the path, or create it with up", path)
	case missing:
		if _, err := os.Stat(filepath.Dir(path)); err != nil {
			return "", fmt.Errorf("there is no folder %s to hold the database: create it, or check the path", filepath.Dir(path))
		}
	case err != nil:
		return "", err
	case info.IsDir():
		return "", fmt.Errorf("%s is a folder, and the URL must name the database's file", path)
	case !parameters.Has("mode"):
		// This never creates the file. Mode ro could not roll back what a crash left behind.
		parameters.Set("mode", "rw")
	}
	if !strings.Contains(query, "foreign_keys") {
		parameters.Add("_pragma", "foreign_keys(1)")
	}
	if path, err = filepath.Abs(path); err != nil {
		return "", err
	}
	file := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"), RawQuery: parameters.Encode()}
	return file.String(), nil
}
