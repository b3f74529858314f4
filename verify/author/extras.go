package author

import (
	"context"
	_ "embed"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/pawlmigrate/pawl/verify/schema"
)

// extra is something that has been done to a database, and that the schema model does not hold.
type extra struct {
	// About names it, with no secret. SQL does it, and is empty if that cannot be done afterwards.
	About, SQL string

	// Table is set for a privilege on one of pawl's tables, which GRANT ON ALL TABLES reaches too, and
	// which an application needs to start. An extra with nothing else says that the table exists.
	Table string
}

//go:embed extras.sql
var listExtras string

func (b *bench) extras(ctx context.Context) ([]extra, error) {
	rows, _ := b.Conn().Query(ctx, listExtras, b.home)
	extras, err := pgx.CollectRows(rows, pgx.RowToStructByPos[extra])
	return slices.DeleteFunc(extras, func(e extra) bool {
		return e.Table != "" && !b.Ignores(&schema.Object{
			Kind: schema.Table, Name: e.Table, Schema: nameParts(e.Table)[0], Local: localName(e.Table),
		})
	}), err
}
