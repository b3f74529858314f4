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
			compatible, needsDrain, rollback, tableRewrite, tableScan(oneTransactionAdvice),
		},
		Open: func(drv driver.Driver, src source.Source) (Migrator, error) {
			return sqlqueue.New(drv, src, options...)
		},
		Read: func(src source.Source, backend driver.Backend) (*Directory, error) {
			names, err := src.List(".")
			if err != nil {
				return nil, err
			}
			migrations, err := readNumbered(src, backend.Dialect, options, names, 1)
			return &Directory{Migrations: migrations}, err
		},
		Incremental: true,
	}
}
