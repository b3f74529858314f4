package verify

import (
	"context"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/mapbroker"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqltext"
)

// MapBroker is the policy of package mapbroker.
func MapBroker(options ...engine.Option) Policy {
	return Policy{
		Rules: []Rule{
			naming, transactional(inOneTransaction), placeholder, immutable, bothPrefixes,
			converges(replayedOnFresh), idempotent, applies,
			newSeed, compatible, needsDrain, rollback, tableRewrite, tableScan, generated,
		},
		Open: func(drv driver.Driver, src source.Source) (Migrator, error) {
			broker, err := mapbroker.New(drv, src, options...)
			return brokerMigrator{broker}, err
		},
		Read:   readBroker,
		Ignore: []string{mapbroker.RetiredPrefix + "*"},
	}
}

type brokerMigrator struct{ *mapbroker.Broker }

func (m brokerMigrator) Migrate(ctx context.Context) (engine.Result, error) {
	return m.EnsureSchema(ctx)
}

// broker returns the current build's broker, for a rule of [MapBroker].
func (p *Pass) broker() *mapbroker.Broker {
	opened, _ := p.run.migrator() // These rules run only if the files have loaded.
	return opened.(brokerMigrator).Broker
}

func readBroker(opened Migrator, _ source.Source) (_ *Directory, err error) {
	broker, directory := opened.(brokerMigrator), &Directory{}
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
