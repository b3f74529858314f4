package sqlite

import (
	"context"
	"errors"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
)

// endsRebuild reports whether SQLite refused the rename only because a view or
// trigger uses the table that the rename would bring back.
func endsRebuild(d definition, err error) bool {
	if d.newName == "" || !says(err, "error in view ") && !says(err, "error in trigger ") {
		return false
	}
	_, missing, _ := strings.Cut(strings.ToLower(err.Error()), "no such table: ")
	missing, to := strings.TrimPrefix(missing, schema+"."), strings.ToLower(d.newName)
	return missing == to || strings.HasPrefix(missing, to+" (")
}

// finishRebuild repeats a refused rename in SQLite's older manner, which neither
// checks nor rewrites what refers to the table. That gives the same schema as
// long as the old name stands only where the table and its own indexes and
// triggers are declared.
func (c *conn) finishRebuild(ctx context.Context, rename sqltext.Statement, refused error) error {
	oldName := parseDefinition(rename).name
	objects, err := c.rows(ctx,
		"SELECT tbl_name, sql FROM main.sqlite_master UNION ALL SELECT '', sql FROM sqlite_temp_master")
	if err != nil {
		return err
	}
	for _, object := range objects {
		uses := 0
		for token := range dialect.Tokens(object[1]) {
			if strings.EqualFold(token.Value(), oldName) {
				uses++
			}
		}
		if uses > 1 || uses == 1 && !strings.EqualFold(object[0], oldName) {
			return refused
		}
	}
	if err := c.exec(ctx, 0, "PRAGMA legacy_alter_table = ON"); err != nil {
		return err
	}
	_, err = c.sql.ExecContext(ctx, rename.SQL)
	return errors.Join(err, c.exec(ctx, 0, "PRAGMA legacy_alter_table = OFF"))
}
