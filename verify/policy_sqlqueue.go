package verify

import (
	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlqueue"
)

// SQLQueue is the policy of package sqlqueue.
func SQLQueue(options ...engine.Option) Policy {
	return Policy{
		Rules: []Rule{
			naming, transactional(inOneTransaction), noGuards, immutable, converges(togetherAndApart), applies,
			compatible, needsDrain, rollback, tableRewrite, tableScan,
		},
		Open: func(drv driver.Driver, src source.Source) (Migrator, error) {
			return sqlqueue.New(drv, src, options...)
		},
		Read: func(opened Migrator, _ source.Source) (*Directory, error) {
			migrations, err := migrationsOf(opened.(*sqlqueue.Migrator).Migrations())
			return &Directory{Migrations: migrations}, err
		},
		Incremental: true,
	}
}
