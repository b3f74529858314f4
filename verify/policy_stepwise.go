package verify

import (
	"cmp"
	"encoding/json"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/stepwise"
)

// Stepwise is the policy of package stepwise. If the migrations in Go take a transaction
// other than a pgx.Tx, see [Config.Client].
func Stepwise(options ...engine.Option) Policy {
	return Policy{
		Rules: []Rule{
			// The policy itself runs a statement outside the transaction if its text shows that it must.
			naming, transactional(func(*Pass) {}), immutable, converges(pendingChecksOnly), applies,
			compatible, needsDrain, rollback, tableRewrite, tableScan, reversible,
		},
		Open: func(drv driver.Driver, src source.Source) (Migrator, error) {
			return stepwise.New(drv, src, options...)
		},
		Read: func(opened Migrator, src source.Source) (*Directory, error) {
			loaded, err := opened.(*stepwise.Migrator).Migrations()
			return stepwiseDirectory(src, loaded), err
		},
		Incremental: true,
		CommitsEach: true,
		Foreign: []string{
			"goose_db_version", "goose_db_version_id_seq", "schema_migrations", "schema_version",
			"gorp_migrations", "atlas_schema_revisions", "_prisma_migrations", "__diesel_schema_migrations",
			"flyway_schema_history",
		},
		adopted: adoptedTable,
	}
}

// adoptedTable returns patterns for the other tool's version table, from which stepwise
// has adopted its history, and for the sequence that goose creates with that table.
func adoptedTable(state driver.State) []string {
	const originVersion = -1
	for _, table := range state.Tables {
		for _, record := range table.Records {
			var origin struct{ Schema, Table string }
			if record.Version == originVersion && json.Unmarshal([]byte(record.Note), &origin) == nil && origin.Table != "" {
				name := cmp.Or(origin.Schema, state.Schema) + "." + origin.Table
				patterns := []string{name, name + "_id_seq"}
				if origin.Schema == origin.Table {
					// Atlas makes a schema for its table.
					patterns = append(patterns, origin.Schema)
				}
				return patterns
			}
		}
	}
	return nil
}

func stepwiseDirectory(src source.Source, loaded []stepwise.Migration) *Directory {
	directory := &Directory{}
	for _, l := range loaded {
		m := Migration{Version: l.Version, Name: l.Name, Checksum: l.Checksum, MinBuild: l.MinBuild, Squash: l.Squash}
		script := func(section stepwise.Section) *sqltext.Script {
			if l.Go {
				return &sqltext.Script{File: l.Name}
			}
			m.Files = append(m.Files, section.File)
			return &sqltext.Script{File: src.Path(section.File), Statements: section.Statements, Directives: section.Directives}
		}
		if m.Up, m.isAtomic = script(l.Up), !l.Go && l.Up.InOneTransaction; l.HasDown {
			m.Down, m.isAtomic = script(l.Down), m.isAtomic && l.Down.InOneTransaction
		}
		if l.Repeatable {
			directory.Others = append(directory.Others, m.Up)
		} else {
			directory.Migrations = append(directory.Migrations, m)
		}
	}
	return directory
}
