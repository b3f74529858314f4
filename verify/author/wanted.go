package author

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pawlmigrate/pawl/internal/libpq"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/pgcatalog"
	"github.com/pawlmigrate/pawl/verify/internal/pgddl"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// Wanted is the schema that [Diff] should reach. [SQL], [Files] and [Database] each return one.
type Wanted struct {
	statements func() ([]sqltext.Statement, error)
	url        string
}

// SQL returns the schema that some statements build in an empty database.
func SQL(text string) Wanted {
	return Wanted{statements: func() ([]sqltext.Statement, error) { return parse("the wanted schema", text) }}
}

// Files returns the schema that a file builds, or that the .sql files in a folder and its
// subfolders build. The statements may be in any order: one may come before the statement
// that creates what it needs.
func Files(path string) Wanted {
	return Wanted{statements: func() ([]sqltext.Statement, error) { return readFiles(path) }}
}

// Database returns the schema of the database at a URL. That database is only read.
func Database(url string) Wanted { return Wanted{url: url} }

func parse(file, text string) ([]sqltext.Statement, error) {
	script, err := dialect.Parse(file, text)
	if err != nil {
		return nil, err
	}
	// One statement that has to wait for another must not end a transaction for the rest.
	return slices.DeleteFunc(script.Statements, func(s sqltext.Statement) bool {
		return s.Kind == sqltext.Begin || s.Kind == sqltext.Commit
	}), nil
}

func readFiles(root string) (all []sqltext.Statement, err error) {
	info, err := os.Stat(root)
	if err != nil {
		return nil, fmt.Errorf("the wanted schema: %w", err)
	}
	paths := []string{root}
	if info.IsDir() {
		if paths, err = sqlFilesIn(root); err != nil {
			return nil, err
		}
	}
	for _, path := range paths {
		text, err := source.ReadText(source.Dir(filepath.Dir(path)), filepath.Base(path), source.DefaultMaxSize)
		if err != nil {
			return nil, err
		}
		statements, err := parse(path, text)
		if err != nil {
			return nil, err
		}
		all = append(all, statements...)
	}
	return all, nil
}

func sqlFilesIn(root string) (paths []string, err error) {
	err = fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		path := filepath.Join(root, name)
		switch hidden := name != "." && strings.HasPrefix(entry.Name(), "."); {
		case hidden && entry.IsDir():
			return fs.SkipDir
		case hidden || entry.IsDir():
		case source.IsSQL(name):
			paths = append(paths, path)
		default:
			// The walk does not follow a link to a folder, and the diff would drop the objects
			// that the walk missed.
			if info, err := os.Stat(path); err == nil && info.IsDir() {
				linked, err := sqlFilesIn(path)
				paths = append(paths, linked...)
				return err
			}
		}
		return nil
	})
	if err == nil && len(paths) == 0 {
		err = fmt.Errorf("the folder %s has no .sql files: name the one that holds the wanted schema", root)
	}
	return paths, err
}

// loadWanted runs statements in order. It then retries those that failed for a missing
// object, for as long as any of them succeeds. It creates the given roles only after the
// statements have had their chance to create them.
func (b *bench) loadWanted(ctx context.Context, roles []role, statements []sqltext.Statement) error {
	if err := cmp.Or(b.makeHome(ctx), b.enterHome(ctx)); err != nil {
		return err
	}
	isRows := func(s sqltext.Statement) bool { return s.HasPrefix(dialect, "copy") }
	statements = slices.DeleteFunc(slices.Clone(statements), isRows)
	for _, role := range roles {
		create := "BEGIN CREATE ROLE " + dialect.QuoteName(role.Name) + "; EXCEPTION WHEN duplicate_object THEN END"
		statements = append(statements, sqltext.Statement{File: role.Name, SQL: "DO " + pgddl.QuoteBody(create)})
	}
	for statements = b.loadInBulk(ctx, statements); len(statements) > 0; {
		waiting, err := b.loadWhatCan(ctx, statements)
		if len(waiting) == 0 {
			return err
		}
		statements = waiting
	}
	return nil
}

// loadInBulk runs statements many at a time, until some of them fail. It returns those and the rest.
func (b *bench) loadInBulk(ctx context.Context, statements []sqltext.Statement) []sqltext.Statement {
	// A transaction keeps its locks, and the server has room for only so many.
	const most = 100
	for len(statements) > 0 {
		n := 0
		for n < min(most, len(statements)) && canShareTransaction(statements[n]) {
			n++
		}
		if n = max(n, 1); b.PrepareAtOnce(ctx, statements[:n]) != nil {
			break
		}
		statements = statements[n:]
	}
	return statements
}

func canShareTransaction(s sqltext.Statement) bool {
	return s.Kind == sqltext.Ordinary && s.StartsWith(dialect, "create", "alter", "comment", "grant", "revoke")
}

// loadWhatCan runs statements, and returns those to try again. If trying again cannot
// help, it returns only an error.
func (b *bench) loadWhatCan(
	ctx context.Context, statements []sqltext.Statement,
) (waiting []sqltext.Statement, _ error) {
	var lack error
	progressed := false
	for _, statement := range statements {
		// GRANT ON ALL TABLES must not overtake a table that was written before it.
		if lack != nil && statement.StartsWith(dialect, "grant", "revoke") {
			waiting = append(waiting, statement)
			continue
		}
		err := b.Prepare(ctx, []sqltext.Statement{statement})
		if err == nil {
			progressed = progressed || statement.File != "" // One with no file only restores the path.
			continue
		} else if !lacksObject(err) {
			return nil, err
		}
		// A later statement may change the search path that this one was written for.
		var restore sqltext.Statement
		const query = "SELECT format('SELECT set_config(%L, %L, false)', 'search_path', current_setting('search_path'))"
		if err := b.Conn().QueryRow(ctx, query).Scan(&restore.SQL); err != nil {
			return nil, err
		}
		lack, waiting = cmp.Or(lack, err), append(waiting, restore, statement)
	}
	if !progressed {
		return nil, lack
	}
	return waiting, nil
}

func lacksObject(err error) bool {
	// These are for a missing table, column, function, schema, other object, and key to refer to.
	return slices.Contains([]string{"42P01", "42703", "42883", "3F000", "42704", "42830"}, codeOf(err))
}

func codeOf(err error) string {
	if refused, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refused.Code
	}
	return ""
}

func readDatabase(ctx context.Context, url string) (schema.Snapshot, pgcatalog.Extras, error) {
	config, err := libpq.ParseConfig(url)
	if err != nil {
		return nil, nil, fmt.Errorf("the wanted database's URL: %w", err)
	}
	conn, err := pgx.ConnectConfig(ctx, config.ConnConfig)
	if err != nil {
		return nil, nil, fmt.Errorf("connect to the wanted database: %w", err)
	}
	defer func() { _ = conn.Close(ctx) }()
	extras, err := pgcatalog.ReadExtras(ctx, conn, "")
	if err != nil {
		return nil, nil, err
	}
	snapshot, err := pgcatalog.Read(ctx, conn.PgConn())
	return snapshot, extras, err
}

func passedOver(statements, leftOut []sqltext.Statement) (notes []string) {
	for _, s := range statements {
		if s.HasPrefix(dialect, "insert") || s.HasPrefix(dialect, "copy") {
			notes = append(notes, fmt.Sprintf("%s:%d: rows are not compared: add them to a migration yourself.", s.File, s.Line))
			break
		}
	}
	for _, s := range leftOut {
		if slices.ContainsFunc(statements, func(other sqltext.Statement) bool { return other.SQL == s.SQL }) {
			notes = append(notes, fmt.Sprintf("%s:%d: this reaches beyond the schema, and is not compared.", s.File, s.Line))
		}
	}
	return notes
}
