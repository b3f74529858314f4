package verify

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/jackc/pgx/v5"

	"github.com/pawlmigrate/pawl/verify/internal/pgcatalog"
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
//
// It first loads the SQL into a second scratch database. If that does not give the same schema,
// it writes nothing, and the error names the difference.
func DumpSQL(ctx context.Context, w io.Writer, config Config, ignore ...string) (err error) {
	if config.ScratchDriver != nil {
		return errOnlyPostgres
	}
	r, err := loadedRun(config, "dump", "")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.close(ctx)) }()
	var text string
	err = r.scratch(ctx, func(db *scratch.Database) error {
		if err := r.start(ctx, db.Driver(), &r.build, freshFails); err != nil {
			return err
		}
		// The roles that the files have created last only as long as this database.
		text, err = r.provedSQL(ctx, db, schema.NewPattern(ignore...))
		return err
	})
	if err == nil {
		_, err = io.WriteString(w, text)
	}
	return err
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
// It needs no scratch server, and so does not test the SQL.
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
	sql, err := schemaSQL(live.snapshot.Without(schema.NewPattern(ignore...).Matches))
	if err == nil {
		_, err = io.WriteString(w, heading(extras.Beyond(nil))+sql)
	}
	return err
}

var errOnlyPostgres = fmt.Errorf("a dump as SQL needs PostgreSQL: use the plain one, or the database's own tool: %w",
	errors.ErrUnsupported)
