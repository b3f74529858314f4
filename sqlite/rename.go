package sqlite

import (
	"context"
	"errors"
	"strings"

	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/sqltext"
)

// rename is an ALTER TABLE that renames one, with the names as written.
type rename struct{ from, to string }

func parseRename(statement sqltext.Statement) (rename, bool) {
	if !statement.HasPrefix(dialect, "alter", "table") {
		return rename{}, false
	}
	words := sqlledger.Head(dialect, statement, 8)[2:]
	if words[1].Is(".") {
		words = words[2:]
	}
	return rename{words[0].Value(), words[3].Value()}, words[1].Is("rename") && words[2].Is("to")
}

// endsRebuild reports whether SQLite refused the rename only because a view or
// trigger uses the table that the rename would bring back.
func (r rename) endsRebuild(err error) bool {
	if !says(err, "error in view ") && !says(err, "error in trigger ") {
		return false
	}
	_, missing, _ := strings.Cut(strings.ToLower(err.Error()), "no such table: ")
	missing, to := strings.TrimPrefix(missing, schema+"."), strings.ToLower(r.to)
	return missing == to || strings.HasPrefix(missing, to+" (")
}

// finishRebuild repeats a refused rename in SQLite's older manner, which neither
// checks nor rewrites what refers to the table. That gives the same schema as
// long as the old name stands only where the table and its own indexes and
// triggers are declared.
func (c *conn) finishRebuild(ctx context.Context, r rename, refused error, run func() error) error {
	objects, err := c.Query(ctx, "SELECT tbl_name, sql FROM main.sqlite_master UNION ALL SELECT '', sql FROM sqlite_temp_master")
	if err != nil {
		return err
	}
	for _, object := range objects[0] {
		uses := 0
		for token := range dialect.Tokens(object[1]) {
			if strings.EqualFold(token.Value(), r.from) {
				uses++
			}
		}
		if uses > 1 || uses == 1 && !strings.EqualFold(object[0], r.from) {
			return refused
		}
	}
	if err := c.exec(ctx, "PRAGMA legacy_alter_table = ON"); err != nil {
		return err
	}
	return errors.Join(run(), c.exec(ctx, "PRAGMA legacy_alter_table = OFF"))
}
