package verify

import (
	"context"
	"errors"
	"io/fs"
	"slices"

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
			naming, transactional(inOneTransaction), placeholder(b), immutable, bothPrefixes(b), converges(replayedOnFresh), idempotent, applies,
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

func (options brokerOptions) read(src source.Source, backend driver.Backend) (*Directory, error) {
	dialect := backend.Dialect
	broker, err := options.offline(src)
	if err != nil {
		return nil, err
	}
	files := newFiles(src, dialect, options)
	template, err := files.Text(mapbroker.TemplateFile)
	if err != nil {
		return nil, err
	}
	directory := &Directory{}
	for _, variant := range broker.Variants() {
		script, err := files.Parse(src.Path(mapbroker.TemplateFile), variant.Expand(template))
		if err != nil {
			return nil, err
		}
		directory.Others = append(directory.Others, script)
	}

	names, err := src.List(mapbroker.MigrationsDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	slices.SortStableFunc(names, func(a, b string) int { return len(a) - len(b) })
	for i, name := range names {
		names[i] = mapbroker.MigrationsDir + "/" + name
	}
	directory.Migrations, err = readNumbered(src, dialect, options, names, 2)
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
