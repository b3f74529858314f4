package verify

import (
	"context"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/mapbroker"
	"github.com/pawlmigrate/pawl/postgres"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqltext"
)

// MapBroker is the policy of package mapbroker.
func MapBroker(options ...engine.Option) Policy {
	b := brokerOptions(options)
	return Policy{
		Rules: []Rule{
			naming, transactional(inOneTransaction), placeholder(b), immutable, bothPrefixes(b),
			converges(replayedOnFresh), idempotent, applies,
			newSeed, compatible, needsDrain, rollback, tableRewrite, tableScan, generated(b),
		},
		Open: func(drv driver.Driver, src source.Source) (Migrator, error) {
			broker, err := mapbroker.New(drv, src, options...)
			return brokerMigrator{broker}, err
		},
		Read:   b.read,
		Ignore: []string{mapbroker.RetiredPrefix + "*"},
	}
}

type brokerMigrator struct{ *mapbroker.Broker }

func (m brokerMigrator) Migrate(ctx context.Context) (engine.Result, error) {
	return m.EnsureSchema(ctx)
}

type brokerOptions []engine.Option

func (options brokerOptions) offline(src source.Source) (*mapbroker.Broker, error) {
	return mapbroker.New(postgres.Offline(), src, options...)
}

func (options brokerOptions) read(src source.Source, _ driver.Backend) (*Directory, error) {
	broker, err := options.offline(src)
	if err != nil {
		return nil, err
	}
	directory := &Directory{}
	if directory.Others, err = broker.Templates(); err != nil {
		return nil, err
	}
	directory.Migrations, err = migrationsOf(broker.Migrations())
	if broker.TemplatedMigrations() {
		for _, m := range directory.Migrations {
			m.Up.Statements = expandEach(m.Up.Statements, broker.Variants())
		}
	}
	return directory, err
}

func expandEach(statements []sqltext.Statement, variants []mapbroker.Variant) (expanded []sqltext.Statement) {
	for _, variant := range variants {
		for _, statement := range statements {
			statement.SQL = variant.Expand(statement.SQL)
			expanded = append(expanded, statement)
		}
	}
	return expanded
}
