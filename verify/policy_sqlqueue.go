package verify

import (
	"strconv"
	"strings"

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
			names, err := src.List(".")
			if err != nil {
				return nil, err
			}
			migrations, err := readNumbered(src, backend.Dialect, options, names, 1)
			for i := 0; err == nil && i < len(migrations); i++ {
				m := &migrations[i]
				digits, name, _ := strings.Cut(strings.TrimSuffix(m.Files[0], ".sql"), "_")
				m.Version, err = strconv.ParseInt(digits, 10, 64)
				if m.Name = name; err == nil && i == 0 {
					m.Squash, err = newFiles(src, backend.Dialect, options).Squash(m.Version, name, m.Files[0])
				}
			}
			return &Directory{Migrations: migrations}, err
		},
		Incremental: true,
	}
}
