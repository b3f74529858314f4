package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/pawlmigrate/pawl/cli/internal/config"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/newfile"
	"github.com/pawlmigrate/pawl/mapbroker"
	"github.com/pawlmigrate/pawl/postgres"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlqueue"
	"github.com/pawlmigrate/pawl/stepwise"
)

// SQLQueue is the policy of package sqlqueue.
func SQLQueue() Policy {
	p := NewPolicy("sqlqueue", sqlqueue.New, (*sqlqueue.Migrator).Migrate)
	p.summary = "numbered files; all that are pending run in one transaction"
	p.options = map[string]func(*config.Settings) engine.Option{
		"table": func(s *config.Settings) engine.Option { return sqlqueue.WithTable(s.Table) },
	}
	p.next = nextForSQLQueue
	return p
}

func nextForSQLQueue(project Project, _ *config.Settings, name string) (map[string]string, string, error) {
	files, err := project.Source.List(".")
	if err != nil {
		return nil, "", err
	}
	version := int64(1)
	if slices.ContainsFunc(files, source.IsSQL) {
		m, err := sqlqueue.New(postgres.Offline(), project.Source, project.Options...)
		if err != nil {
			return nil, "", err
		}
		version += m.Version()
	}
	return map[string]string{fmt.Sprintf("%04d_%s.sql", version, name): newfile.Scaffold + "\n"}, "", nil
}

// MapBroker is the policy of package mapbroker.
func MapBroker() Policy {
	p := NewPolicy("mapbroker", mapbroker.New, (*mapbroker.Broker).EnsureSchema)
	p.summary = "one template under several prefixes, and idempotent migrations"
	p.dir = "schema"
	p.options = map[string]func(*config.Settings) engine.Option{
		"num-shards": func(s *config.Settings) engine.Option {
			return mapbroker.WithNumShards(s.MapBroker.NumShards)
		},
		"reshard-from":          func(s *config.Settings) engine.Option { return mapbroker.WithReshardFrom(s.ReshardFrom) },
		"variant":               func(s *config.Settings) engine.Option { return mapbroker.WithVariants(variants(s)...) },
		"restore-all-functions": func(*config.Settings) engine.Option { return mapbroker.WithRestoreAllFunctions() },
		"keep-newer-functions":  func(*config.Settings) engine.Option { return mapbroker.WithKeepNewerFunctions() },

		"templated-migrations": func(*config.Settings) engine.Option { return mapbroker.WithTemplatedMigrations() },
		"reshard":              func(*config.Settings) engine.Option { return mapbroker.WithReshard() },
		"refuse-newer":         func(*config.Settings) engine.Option { return mapbroker.WithRefuseNewer() },
		"lock-name": func(s *config.Settings) engine.Option {
			return mapbroker.WithLockName(s.MapBroker.LockName)
		},
		"version-table": func(s *config.Settings) engine.Option {
			return mapbroker.WithVersionTable(s.MapBroker.VersionTable)
		},
		"shard-table": func(s *config.Settings) engine.Option { return mapbroker.WithShardTable(s.MapBroker.ShardTable) },
	}
	p.starter = map[string]string{mapbroker.TemplateFile: starterTemplate}
	p.next = nextForMapBroker
	return p
}

const starterTemplate = `-- The whole schema, as a fresh install gets it. It runs once for each variant,
-- and again on later starts, so write IF NOT EXISTS and OR REPLACE:
--
--   CREATE TABLE IF NOT EXISTS __PREFIX__state (key TEXT PRIMARY KEY, data __DATA_TYPE__);

` + newfile.Scaffold + "\n"

func variants(s *config.Settings) (list []mapbroker.Variant) {
	if len(s.MapBroker.Variants) == 0 {
		return mapbroker.DefaultVariants()
	}
	for _, variant := range s.MapBroker.Variants {
		list = append(list, mapbroker.Variant{Prefix: variant.Prefix, Placeholders: variant.Placeholders})
	}
	return list
}

func nextForMapBroker(project Project, s *config.Settings, name string) (map[string]string, string, error) {
	// The files are counted, not loaded, since the template may be half written.
	files, err := project.Source.List(mapbroker.MigrationsDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, "", err
	}
	version := 2 + len(slices.DeleteFunc(files, func(file string) bool { return !source.IsSQL(file) }))
	var text strings.Builder
	fmt.Fprintf(&text, "-- Migration %03d: %s\n--\n"+
		"-- Make the same change under every prefix, so that it can be run twice:\n--\n", version, name)
	examples := variants(s)
	if s.MapBroker.TemplatedMigrations {
		examples = []mapbroker.Variant{{Prefix: "__PREFIX__"}}
	}
	for _, variant := range examples {
		fmt.Fprintf(&text, "--   ALTER TABLE %sstate ADD COLUMN IF NOT EXISTS note TEXT;\n", variant.Prefix)
	}
	text.WriteString("\n" + newfile.Scaffold + "\n")
	advice := fmt.Sprintf("A fresh install skips migrations, so make the same change in %s.",
		project.Source.Path(mapbroker.TemplateFile))
	file := path.Join(mapbroker.MigrationsDir, fmt.Sprintf("%03d.sql", version))
	return map[string]string{file: text.String()}, advice, nil
}

// Stepwise is the policy of package stepwise.
func Stepwise() Policy {
	p := NewPolicy("stepwise", stepwise.New, (*stepwise.Migrator).Migrate)
	p.summary = "a transaction per migration, with down; reads other tools' files"
	p.options = map[string]func(*config.Settings) engine.Option{
		"table":         func(s *config.Settings) engine.Option { return stepwise.WithTable(s.Table) },
		"out-of-order":  func(*config.Settings) engine.Option { return stepwise.WithOutOfOrder() },
		"adopted-table": func(s *config.Settings) engine.Option { return stepwise.WithAdoptedTable(s.Stepwise.AdoptedTable) },
	}
	p.next = func(project Project, _ *config.Settings, name string) (map[string]string, string, error) {
		files, err := stepwise.NewFiles(project.Source, name, time.Now())
		return files, "", err
	}
	p.nextByTime = func(project Project, _ *config.Settings, name string) (map[string]string, string, error) {
		files, err := stepwise.NewTimestampedFiles(project.Source, name, time.Now())
		return files, "", err
	}
	return p
}
