package verify

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/pgcatalog"
	"github.com/pawlmigrate/pawl/verify/internal/pgddl"
	"github.com/pawlmigrate/pawl/verify/internal/scratch"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// Dump writes a description of the schema that the files build, in a stable order. It
// leaves out the objects that match an ignore pattern. The text is for people to read,
// and is not SQL.
func Dump(ctx context.Context, w io.Writer, config Config, ignore ...string) (err error) {
	r, err := loadedRun(config, "dump", "")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.close(ctx)) }()
	built, err := r.fresh(ctx)
	if err != nil {
		return err
	}
	return built.Without(schema.NewPattern(ignore...).Matches).Write(w)
}

// DumpSQL is like [Dump], but writes SQL that builds the schema in a new database. A comment at
// the top names each thing that the SQL leaves out, such as a user mapping.
func DumpSQL(ctx context.Context, w io.Writer, config Config, ignore ...string) (err error) {
	if config.ScratchDriver != nil {
		return errOnlyPostgres
	}
	r, err := loadedRun(config, "dump", "")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.close(ctx)) }()
	var built schema.Snapshot
	var extras pgcatalog.Extras
	err = r.scratch(ctx, func(db *scratch.Database) (err error) {
		if err = r.start(ctx, db.Driver(), &r.build, freshFails); err == nil {
			built, err = db.Snapshot(ctx)
		}
		if err == nil {
			extras, err = pgcatalog.ReadExtras(ctx, db.Conn(), "")
		}
		return err
	})
	if err != nil {
		return err
	}
	members, err := r.membersAsInstalled(ctx, built)
	if err != nil {
		return err
	}
	return writeSQL(w, built.Without(schema.NewPattern(ignore...).Matches), extras.Beyond(members))
}

// membersAsInstalled returns the members that a schema's extensions have when they are new.
func (r *run) membersAsInstalled(ctx context.Context, built schema.Snapshot) (members pgcatalog.Extras, _ error) {
	needed := built.Without(func(o *schema.Object) bool { return o.Kind != schema.Extension && o.Kind != schema.Schema })
	changes, _, err := pgddl.Build(needed, pgddl.Options{})
	if !slices.ContainsFunc(changes, func(c pgddl.Change) bool { return c.After != nil && c.After.Extension != nil }) {
		return nil, err
	}
	var statements []sqltext.Statement
	for _, change := range changes {
		if change.Action == pgddl.Creates {
			sql := strings.Replace(change.SQL, "CREATE SCHEMA ", "CREATE SCHEMA IF NOT EXISTS ", 1)
			statements = append(statements, sqltext.Statement{File: "installing the extensions afresh", SQL: sql})
		}
	}
	err = r.scratch(ctx, func(db *scratch.Database) (err error) {
		if err = db.Prepare(ctx, statements); err == nil {
			members, err = pgcatalog.ReadExtras(ctx, db.Conn(), "")
		}
		return err
	})
	return slices.DeleteFunc(members, func(e pgcatalog.Extra) bool { return e.Extension == "" }), err
}

// DumpLive is like [Dump], but describes the live database at liveURL, which it only
// reads. It needs no scratch server.
func DumpLive(ctx context.Context, w io.Writer, config Config, liveURL string, ignore ...string) error {
	r, err := loadedRun(config, "dump", liveURL)
	if err != nil {
		return err
	}
	// A table's text takes a tenth of the memory that its objects do.
	var description schema.Description
	ignored := schema.NewPattern(ignore...)
	live, err := r.readLiveWith(ctx, liveURL, func(conn *pgx.Conn, live liveDatabase) (schema.Snapshot, error) {
		isLeftOut := func(o *schema.Object) bool { return live.isOwn(o) || ignored.Matches(o) }
		return nil, pgcatalog.ReadInPieces(ctx, conn.PgConn(), live.role, func(piece schema.Snapshot) {
			description.Add(piece.Without(isLeftOut))
		})
	})
	if err != nil {
		return err
	}
	description.Add(live.snapshot.Without(ignored.Matches))
	return description.Write(w)
}

// DumpLiveSQL is like [DumpSQL], but describes the live database at liveURL, which it only reads.
func DumpLiveSQL(ctx context.Context, w io.Writer, config Config, liveURL string, ignore ...string) error {
	if config.LiveDriver != nil {
		return errOnlyPostgres
	}
	r, err := loadedRun(config, "dump", liveURL)
	if err != nil {
		return err
	}
	var extras pgcatalog.Extras
	live, err := r.readLiveWith(ctx, liveURL, func(conn *pgx.Conn, live liveDatabase) (_ schema.Snapshot, err error) {
		if extras, err = pgcatalog.ReadExtras(ctx, conn, ""); err != nil {
			return nil, err
		}
		return pgcatalog.ReadAs(ctx, conn.PgConn(), live.role)
	})
	if err != nil {
		return err
	}
	return writeSQL(w, live.snapshot.Without(schema.NewPattern(ignore...).Matches), extras.Beyond(nil))
}

var errOnlyPostgres = fmt.Errorf("a dump as SQL needs PostgreSQL: use the plain one, or the database's own tool: %w",
	errors.ErrUnsupported)

// writeSQL writes a snapshot as SQL. It writes nothing if any of the objects cannot be written.
func writeSQL(w io.Writer, snapshot schema.Snapshot, leftOut pgcatalog.Extras) error {
	var text strings.Builder
	text.WriteString("-- The schema, as written by pawl dump --sql.\n")
	for _, extra := range leftOut {
		// A line break in a name must not end the comment.
		text.WriteString("-- It leaves out " + strings.Join(strings.Fields(extra.About), " ") + ".\n")
	}
	text.WriteString("\n")
	for _, o := range snapshot {
		// sqlc knows an extension's type, such as citext, only by its unqualified name.
		if o.Column != nil && slices.ContainsFunc(o.Needs, func(k schema.Key) bool { return k.Kind == schema.Extension }) {
			o.Type = strings.TrimPrefix(o.Type, "public.")
		}
	}
	if err := pgddl.Dump(&text, snapshot, pgddl.Options{Owners: true}); err != nil {
		return err
	}
	_, err := io.WriteString(w, text.String())
	return err
}
