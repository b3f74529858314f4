package verify

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/pgcatalog"
	"github.com/pawlmigrate/pawl/verify/internal/pgddl"
	"github.com/pawlmigrate/pawl/verify/internal/scratch"
	"github.com/pawlmigrate/pawl/verify/schema"
)

func heading(leftOut pgcatalog.Extras) string {
	var text strings.Builder
	text.WriteString("-- The schema, as written by pawl dump --sql.\n")
	for _, extra := range leftOut {
		// A line break in a name must not end the comment.
		text.WriteString("-- It leaves out " + strings.Join(strings.Fields(extra.About), " ") + ".\n")
	}
	return text.String() + "\n"
}

func schemaSQL(snapshot schema.Snapshot) (string, error) {
	snapshot = maps.Clone(snapshot)
	for key, o := range snapshot {
		// sqlc knows an extension's type, such as citext, only by its unqualified name.
		if o.Column != nil && slices.ContainsFunc(o.Needs, func(k schema.Key) bool { return k.Kind == schema.Extension }) {
			column := *o
			column.Type, snapshot[key] = strings.TrimPrefix(o.Type, "public."), &column
		}
	}
	var text strings.Builder
	err := pgddl.Dump(&text, snapshot, pgddl.Options{Owners: true})
	return text.String(), err
}

// dumping is a scratch database's schema, on its way to being written as SQL.
type dumping struct {
	// all has the objects that are left out too.
	all       schema.Snapshot
	isLeftOut func(*schema.Object) bool
	extras    pgcatalog.Extras

	// tookRole is set if the setup has taken another role. The one that loads the dump then
	// stands for both, so owners and privileges cannot be compared.
	tookRole bool

	// hasUnfilled is set if the proof could not fill a materialized view.
	hasUnfilled bool
}

// provedSQL returns the dump of a database, once it has given the same schema in a new one.
func (r *run) provedSQL(ctx context.Context, db *scratch.Database, ignored schema.Pattern) (_ string, err error) {
	conn := db.Conn()
	d := dumping{isLeftOut: func(o *schema.Object) bool { return db.Ignores(o) || ignored.Matches(o) }}
	if d.all, err = pgcatalog.Read(ctx, conn.PgConn()); err != nil {
		return "", err
	}
	if d.extras, err = pgcatalog.ReadExtras(ctx, conn, ""); err != nil {
		return "", err
	}
	if err := conn.QueryRow(ctx, "SELECT current_user <> $1", conn.Config().User).Scan(&d.tookRole); err != nil {
		return "", err
	}

	// The dump has what the setup makes, so these databases do not get the setup.
	alone, whole := d, d
	failed := r.server.Use(ctx, func(fresh *scratch.Database) error { return alone.prove(ctx, fresh, d.isLeftOut) })
	if failed == nil && !alone.hasUnfilled {
		return alone.sql()
	}
	// The dump may need what it leaves out, such as another application's table that a key or a view refers to.
	err = r.server.Use(ctx, func(fresh *scratch.Database) error { return whole.prove(ctx, fresh, fresh.Ignores) })
	switch {
	case err == nil:
		return whole.sql()
	case failed == nil:
		return alone.sql()
	case err.Error() != failed.Error():
		failed = fmt.Errorf("%w\nand with the ignored objects: %w", failed, err)
	}
	return "", fmt.Errorf("the dump could not be proved, so nothing was written: %w", failed)
}

func (d *dumping) sql() (string, error) {
	sql, err := schemaSQL(d.all.Without(d.isLeftOut))
	return heading(d.extras) + sql, err
}

// prove loads the dump into a new database, and compares. It changes nothing that d shares with a copy.
func (d *dumping) prove(ctx context.Context, fresh *scratch.Database, without func(*schema.Object) bool) error {
	sql, err := schemaSQL(d.all.Without(without))
	if err != nil {
		return err
	}
	unfilled, err := load(ctx, fresh, sql)
	if err != nil {
		return err
	}
	d.all, d.extras, d.hasUnfilled = maps.Clone(d.all), slices.Clone(d.extras), len(unfilled) > 0
	for key, o := range d.all {
		if o.Kind == schema.MaterializedView && slices.Contains(unfilled, pgddl.Create(o, pgddl.Options{})) {
			empty := *o
			empty.View, d.all[key] = new(*o.View), &empty
			empty.View.Unpopulated = true
		}
	}
	return d.compare(ctx, fresh)
}

// compare checks a database that has loaded the dump. If it passes, the extras become what the dump leaves out.
func (d *dumping) compare(ctx context.Context, fresh *scratch.Database) error {
	got, err := fresh.Snapshot(ctx)
	if err != nil {
		return err
	}
	isUncompared := func(o *schema.Object) bool {
		return d.isLeftOut(o) || d.tookRole && (o.Grant != nil || o.DefaultPrivileges != nil)
	}
	got, wanted := got.Without(isUncompared), d.all.Without(isUncompared)
	differences := pgddl.Unmet(got, wanted, pgddl.Options{Owners: !d.tookRole})
	var reordered pgcatalog.Extras
	for _, difference := range schema.Diff(got, wanted) {
		switch table := difference.Right; {
		case difference.LeftOrder == nil || table.Kind != schema.Table:
		case len(table.Inherits()) > 0:
			// CREATE TABLE puts the inherited columns first, whenever the parent gained them.
			reordered = append(reordered, pgcatalog.Extra{About: "the order of the columns of " + table.Name})
		default:
			differences = append(differences, difference)
		}
	}
	if len(differences) > 0 {
		return errors.New("it builds another schema:" + pgddl.ListDifferences("the dump", "the files", differences))
	}

	// These have the members that the extensions have when they are new.
	installed, err := pgcatalog.ReadExtras(ctx, fresh.Conn(), "")
	if err != nil {
		return err
	}
	installed = slices.DeleteFunc(installed, func(e pgcatalog.Extra) bool { return e.Extension == "" })
	d.extras = append(d.extras.Beyond(installed), reordered...)
	return nil
}

// load runs SQL a statement at a time, as psql does. An error quotes the statement, since nobody will see the file.
//
// A materialized view's query may fail on empty tables. load makes such a view WITH NO DATA, and returns its statement.
func load(ctx context.Context, db *scratch.Database, sql string) (unfilled []string, _ error) {
	script, err := sqltext.Postgres.Parse("the dump", sql)
	if err != nil {
		return nil, err
	}
	for _, statement := range script.Statements {
		err := db.Prepare(ctx, []sqltext.Statement{statement})
		if empty := statement; err != nil && statement.HasPrefix(sqltext.Postgres, "create", "materialized") {
			if empty.SQL += "\nWITH NO DATA"; db.Prepare(ctx, []sqltext.Statement{empty}) == nil {
				unfilled, err = append(unfilled, statement.SQL), nil
			}
		}
		if err != nil {
			firstLine, _, _ := strings.Cut(statement.SQL, "\n")
			return nil, fmt.Errorf("it fails on a scratch database at %q: %w", statement.Redact(firstLine), errors.Unwrap(err))
		}
	}
	return unfilled, nil
}
