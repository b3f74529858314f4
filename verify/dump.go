package verify

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/pawlmigrate/pawl/verify/internal/pgddl"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// Dump writes a description of the schema that the files build, in a stable order. It
// leaves out the objects that match an ignore pattern. The text is for people to read,
// and is not SQL.
func Dump(ctx context.Context, w io.Writer, config Config, ignore ...string) error {
	built, err := builtSchema(ctx, config, ignore)
	if err != nil {
		return err
	}
	return built.Write(w)
}

// DumpSQL is like [Dump], but writes SQL that builds the schema in a new database.
func DumpSQL(ctx context.Context, w io.Writer, config Config, ignore ...string) error {
	if config.ScratchDriver != nil {
		return errOnlyPostgres
	}
	built, err := builtSchema(ctx, config, ignore)
	if err != nil {
		return err
	}
	return writeSQL(w, built)
}

// DumpLive is like [Dump], but describes the live database at liveURL, which it only
// reads. It needs no scratch server.
func DumpLive(ctx context.Context, w io.Writer, config Config, liveURL string, ignore ...string) error {
	live, err := liveSchema(ctx, config, liveURL, ignore)
	if err != nil {
		return err
	}
	return live.Write(w)
}

// DumpLiveSQL is like [DumpSQL], but describes the live database at liveURL, which it only reads.
func DumpLiveSQL(ctx context.Context, w io.Writer, config Config, liveURL string, ignore ...string) error {
	if config.LiveDriver != nil {
		return errOnlyPostgres
	}
	live, err := liveSchema(ctx, config, liveURL, ignore)
	if err != nil {
		return err
	}
	return writeSQL(w, live)
}

var errOnlyPostgres = fmt.Errorf("a dump as SQL needs PostgreSQL: use the plain one, or the database's own tool: %w",
	errors.ErrUnsupported)

func builtSchema(ctx context.Context, config Config, ignore []string) (_ schema.Snapshot, err error) {
	r, err := loadedRun(config, "dump", "")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, r.close(ctx)) }()
	built, err := r.fresh(ctx)
	return built.Without(schema.NewPattern(ignore...).Matches), err
}

func liveSchema(ctx context.Context, config Config, url string, ignore []string) (schema.Snapshot, error) {
	r, err := loadedRun(config, "dump", url)
	if err != nil {
		return nil, err
	}
	live, err := r.readLive(ctx, url, nil)
	return live.snapshot.Without(schema.NewPattern(ignore...).Matches), err
}

// writeSQL writes a snapshot as SQL. It writes nothing if any of the objects cannot be written.
func writeSQL(w io.Writer, snapshot schema.Snapshot) error {
	var text strings.Builder
	text.WriteString("-- The schema, as written by pawl dump --sql.\n\n")
	if err := pgddl.Dump(&text, snapshot, pgddl.Options{Owners: true}); err != nil {
		return err
	}
	_, err := io.WriteString(w, text.String())
	return err
}
