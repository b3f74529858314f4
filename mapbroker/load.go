package mapbroker

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/advice"
	"github.com/pawlmigrate/pawl/source"
)

// firstMigration follows version 1, which is the template as first released.
const firstMigration = 2

func load(src source.Source, files *engine.Files, set settings) (*policy, error) {
	names, err := src.List(".")
	if err == nil && !slices.Contains(names, TemplateFile) {
		err = fmt.Errorf("the directory %s has no template", src.Path("."))
	}
	if err != nil {
		return nil, fmt.Errorf("%w: name the directory that holds %s", err, TemplateFile)
	}
	for _, name := range names {
		if source.IsSQL(name) && name != TemplateFile && name != GeneratedFile {
			return nil, source.About(fmt.Errorf("%s would never run: %w", src.Path(name),
				advice.Of("put its SQL in %s, or in %s/NNN.sql", TemplateFile, MigrationsDir)),
				src.Path(name))
		}
	}

	p := &policy{settings: set, files: files, template: template{path: src.Path(TemplateFile), longNames: longNames{}}}
	if p.migrations, err = listMigrations(src, files); err != nil {
		return nil, err
	}
	if p.text, err = files.Text(TemplateFile); err != nil {
		return nil, err
	}
	if err := p.readTemplate(); err != nil {
		return nil, err
	}
	for _, variant := range set.variants {
		if err := p.longNames.add(folded(variant.Prefix + set.versionTable)); err != nil {
			return nil, err
		}
		versions, _ := p.findTable(variant.Prefix + set.versionTable)
		if p.versionTables = append(p.versionTables, name{name: versions.name}); !set.shardsWanted {
			continue
		}
		shards, _ := p.findTable(variant.Prefix + set.shardTable)
		if !strings.Contains(folded(variant.Expand(p.text)), folded(shards.name)) {
			return nil, source.Errorf(p.path, 0,
				"a number of shards is set, but the template has no table for them: %w",
				advice.Of("add CREATE TABLE IF NOT EXISTS %s%s (shard_id INTEGER PRIMARY KEY)", prefixPlaceholder,
					set.shardTable))
		}
		p.shardTables = append(p.shardTables, shards)
	}
	return p, nil
}

// listMigrations returns the migrations in order, from version 2 with no gaps.
func listMigrations(src source.Source, files *engine.Files) ([]*engine.Migration, error) {
	names, err := source.ListMigrations(src, MigrationsDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	// 1000.sql follows 999.sql.
	slices.SortStableFunc(names, func(a, b string) int { return len(a) - len(b) })

	var migrations []*engine.Migration
	for _, name := range names {
		if !source.IsSQL(name) {
			continue
		}
		file := MigrationsDir + "/" + name
		version, ok := parseName(name)
		switch next := int64(firstMigration + len(migrations)); {
		case !ok:
			return nil, source.Errorf(src.Path(file), 0, "misnamed: %w",
				advice.Of("call it NNN.sql, with three digits from 002 (version 1 is the template)"))
		case version != next:
			return nil, source.Errorf(src.Path(file), 0, "there is a gap before it, as there is no %03d.sql: %w",
				next, advice.Of("restore that file, or renumber this one"))
		}
		migrations = append(migrations, files.Migration(version, "", file))
	}
	return migrations, nil
}

// parseName accepts one spelling of each version, so no two files can share one.
func parseName(file string) (version int64, ok bool) {
	version, err := strconv.ParseInt(strings.TrimSuffix(file, ".sql"), 10, 32)
	return version, err == nil && version >= firstMigration && file == fmt.Sprintf("%03d.sql", version)
}
