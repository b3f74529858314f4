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
		Read: func(src source.Source, backend driver.Backend) (*Directory, error) {
			migrator, err := sqlqueue.New(offline{backend: backend}, src, options...)
			if err != nil {
				return nil, err
			}
			migrations, err := migrationsOf(migrator.Migrations())
			return &Directory{Migrations: migrations}, err
		},
		Incremental: true,
	}
}
