package verify

import (
	"context"
	"slices"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
)

// newSeed finds a migration that reads a table to which the template has begun to add rows. The
// server cannot point that out, since a query that misses a row does not fail.
var newSeed = Rule{Name: "new-seed", Run: func(_ context.Context, pass *Pass) error {
	if pass.Previous == nil {
		return errNoRelease
	}
	released, existing := map[string]bool{}, map[string]bool{}
	for _, script := range pass.Previous.Others {
		for _, statement := range script.Statements {
			released[sqltext.Postgres.Checksum(statement.SQL)] = true
			for _, table := range sqlwords.Of(statement).After("exists", "table") {
				existing[table] = true
			}
		}
	}
	seeded := map[string]bool{}
	for _, script := range pass.Directory.Others {
		for _, statement := range script.Statements {
			words := sqlwords.Of(statement)
			if !words.StartsWith("create") && !released[sqltext.Postgres.Checksum(statement.SQL)] {
				for _, table := range words.After("into") {
					seeded[table] = existing[table]
				}
			}
		}
	}

	for _, m := range pass.New() {
		for _, statement := range m.Up.Statements {
			words := sqlwords.Of(statement)
			for _, table := range words.After("into") {
				delete(seeded, table)
			}
			read := words.After("from", "join", "using", "update")
			if words.StartsWith("delete") && len(read) > 0 {
				read = read[1:]
			}
			if i := slices.IndexFunc(read, func(table string) bool { return seeded[table] }); i >= 0 {
				pass.Report(statement, "it reads "+read[i]+", which gets the template's new rows only after it",
					"if it needs them, insert them in the migration first, with ON CONFLICT DO NOTHING")
			}
		}
	}
	return nil
}}
