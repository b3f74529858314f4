package mapbroker

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/engine"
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
			return nil, source.About(fmt.Errorf("%s would never run: put its SQL in %s, or in %s/NNN.sql",
				src.Path(name), TemplateFile, MigrationsDir),
				src.Path(name))
		}
	}

	p := &policy{settings: set, files: files}
	if p.migrations, err = listMigrations(src, files); err != nil {
		return nil, err
	}
	text, err := files.Text(TemplateFile)
	if err != nil {
		return nil, err
	}
	long := longNames{}
	for _, variant := range set.variants {
		if err := long.add(folded(variant.Prefix + set.versionTable)); err != nil {
			return nil, err
		}
	}
	if p.template, err = parseTemplate(files, src.Path(TemplateFile), text, set.variants, long); err != nil {
		return nil, err
	}
	for _, variant := range set.variants {
		versions, _ := p.template.table(variant, set.versionTable)
		shards, _ := p.template.table(variant, set.shardTable)
		p.versionTables, p.shardTables = append(p.versionTables, versions.name), append(p.shardTables, shards)
		if set.shardsWanted && !strings.Contains(folded(variant.Expand(text)), folded(shards.name)) {
			return nil, source.Errorf(src.Path(TemplateFile), 0,
				"a number of shards is set, but the template has no table for them: "+
					"add CREATE TABLE IF NOT EXISTS %s%s (shard_id INTEGER PRIMARY KEY)",
				prefixPlaceholder, set.shardTable)
		}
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
			return nil, source.Errorf(src.Path(file), 0,
				"misnamed: call it NNN.sql, with three digits from 002 (version 1 is the template)")
		case version != next:
			return nil, source.Errorf(src.Path(file), 0,
				"there is a gap before it, as there is no %03d.sql: restore that file, or renumber this one", next)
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
