package author

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/pgddl"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
)

// role is one of the server's roles. Create is a statement that makes it, with no password or membership.
type role struct{ Name, Create string }

const listRoles = `SELECT rolname, concat_ws(' ', 'CREATE ROLE', quote_ident(rolname),
	CASE WHEN rolcanlogin THEN 'LOGIN' END, CASE WHEN rolsuper THEN 'SUPERUSER' END,
	CASE WHEN NOT rolinherit THEN 'NOINHERIT' END, CASE WHEN rolcreaterole THEN 'CREATEROLE' END,
	CASE WHEN rolcreatedb THEN 'CREATEDB' END, CASE WHEN rolreplication THEN 'REPLICATION' END,
	CASE WHEN rolbypassrls THEN 'BYPASSRLS' END, 'CONNECTION LIMIT ' || nullif(rolconnlimit, -1),
	'VALID UNTIL ' || quote_literal(rolvaliduntil))
FROM pg_catalog.pg_roles ORDER BY rolname`

func (b *bench) roles(ctx context.Context) ([]role, error) {
	rows, _ := b.Conn().Query(ctx, listRoles)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[role])
}

// rolesMadeBy calls work, and returns the roles that it has created.
func (b *bench) rolesMadeBy(ctx context.Context, work func() error) ([]role, error) {
	before, err := b.roles(ctx)
	if err != nil {
		return nil, err
	}
	if err := work(); err != nil {
		return nil, err
	}
	after, err := b.roles(ctx)
	return slices.DeleteFunc(after, func(r role) bool { return hasRole(before, r.Name) }), err
}

func hasRole(roles []role, name string) bool {
	return slices.ContainsFunc(roles, func(r role) bool { return r.Name == name })
}

// newRoles returns the steps that create each role which the wanted schema creates, and the migrations do not.
func (d *diffing) newRoles(ctx context.Context, b *bench) (steps []step, _ error) {
	if len(d.wantedRoles) == 0 {
		return nil, nil
	}
	existing, err := b.roles(ctx)
	for _, r := range d.wantedRoles {
		// On a shared server, a new role may be somebody else's.
		creates := func(s sqltext.Statement) bool { return sqlwords.MayChangeRoles(s) && sqlwords.Of(s).Has(r.Name) }
		if hasRole(existing, r.Name) || !slices.ContainsFunc(d.statements, creates) {
			continue
		}
		body := fmt.Sprintf("\nBEGIN\n    IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = %s) THEN\n        %s;\n"+
			"    END IF;\nEND\n", dialect.QuoteText(r.Name), r.Create)
		steps = append(steps, statement("DO %s", pgddl.QuoteBody(body)).
			explained("A role belongs to the whole server, so it may be there already."))
		d.notes = append(d.notes, fmt.Sprintf("This creates the role %s, with no password, settings or "+
			"memberships: give it those yourself. No down drops it.", r.Name))
	}
	return steps, err
}
