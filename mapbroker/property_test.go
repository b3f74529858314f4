package mapbroker_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// product is a schema that its authors change at random, a release at a time.
type product struct {
	*rand.Rand
	tables     []*productTable
	views      []*productView
	migrations []string

	// names counts those that have been made up.
	names int

	// setting is the key of a seed whose value the operator has changed.
	setting string
}

// productTable has the columns id and kept, and then its own.
type productTable struct {
	name    string
	columns []*productColumn

	// original is set if every database has had the table from its install on. Only
	// then may a release remove what an earlier migration has used.
	original bool

	parent     *productTable
	seeded     bool
	triggered  bool
	parameters int
}

type productColumn struct {
	name, dataType string
	indexed        bool
}

// productView shows some of a table's columns, and may have another view on top.
type productView struct {
	name             string
	table            *productTable
	columns          []*productColumn
	dropped, stacked bool
}

func pick[T any](p *product, list []T) T { return list[p.IntN(len(list))] }

func (p *product) name(stem string) string {
	p.names++
	return stem + strconv.Itoa(p.names)
}

func (p *product) migrate(format string, arguments ...any) {
	p.migrations = append(p.migrations, fmt.Sprintf(format, arguments...))
}

func (p *product) addTable() *productTable {
	t := &productTable{name: p.name("__PREFIX__t"), seeded: p.IntN(2) == 0}
	// A table that is made early brings its parent, which therefore keeps its name.
	if len(p.tables) > 2 && p.IntN(2) == 0 {
		t.parent = pick(p, p.tables[1:])
	}
	t.columns = []*productColumn{{name: p.name("c"), dataType: "INTEGER"}}
	p.tables = append(p.tables, t)
	return t
}

func (p *product) addColumn(t *productTable) {
	c := &productColumn{name: p.name("c"), dataType: pick(p, []string{"INTEGER", "__PREFIX__verdict"})}
	t.columns = append(t.columns, c)
	value := "'drop'"
	if c.dataType == "INTEGER" {
		value = "(SELECT max(id) FROM " + pick(p, p.tables[1:]).name + ")"
	}
	p.migrate("ALTER TABLE %[1]s ADD IF NOT EXISTS %[2]s %[3]s; UPDATE %[1]s SET %[2]s = %[4]s;",
		t.name, c.name, c.dataType, value)
}

func (p *product) change() {
	t := pick(p, p.tables)
	c := pick(p, t.columns)
	switch choice := p.IntN(13); {
	case choice < 2:
		p.addTable()
	case choice < 4:
		p.addColumn(t)
	case choice == 4 && c.dataType == "INTEGER":
		c.dataType = "BIGINT"
		p.migrate("ALTER TABLE %s ALTER %s TYPE BIGINT;", t.name, c.name)
	case choice == 5 && t.original && len(t.columns) > 1:
		isDropped := func(other *productColumn) bool { return other == c }
		t.columns = slices.DeleteFunc(t.columns, isDropped)
		for _, v := range p.views {
			v.columns = slices.DeleteFunc(v.columns, isDropped)
		}
		p.migrate("ALTER TABLE %s DROP COLUMN IF EXISTS %s;", t.name, c.name)
	case choice == 6:
		t = p.tables[0]
		old := t.name
		t.name = p.name("__PREFIX__t")
		p.migrate("DO $$ BEGIN IF to_regclass('%s') IS NULL THEN ALTER TABLE %s RENAME TO %[1]s; END IF; END $$;",
			t.name, old)
	case choice == 7:
		p.views = append(p.views, &productView{
			name: p.name("__PREFIX__v"), table: t, columns: slices.Clone(t.columns),
			dropped: p.IntN(2) == 0, stacked: p.IntN(2) == 0,
		})
	case choice == 8 && len(p.views) > 0:
		v := pick(p, p.views)
		v.columns = slices.Clone(v.table.columns[:p.IntN(len(v.table.columns)+1)])
	case choice == 9:
		t.triggered, c.indexed = true, true
	case choice == 10:
		old := p.setting
		p.setting = p.name("ttl")
		p.migrate(`INSERT INTO __PREFIX__settings SELECT '%s', v
			FROM __PREFIX__settings WHERE k = '%s' ON CONFLICT DO NOTHING;
			DELETE FROM __PREFIX__settings WHERE k = '%[2]s';`, p.setting, old)
	default:
		t.parameters = p.IntN(3)
	}
}

func (p *product) release() release {
	var sql strings.Builder
	write := func(format string, arguments ...any) { fmt.Fprintf(&sql, format+"\n", arguments...) }
	write("CREATE TABLE IF NOT EXISTS __PREFIX__settings (k TEXT PRIMARY KEY, v INTEGER);")
	write("INSERT INTO __PREFIX__settings VALUES ('%s', 60) ON CONFLICT DO NOTHING;", p.setting)
	if strings.Contains(strings.Join(p.migrations, ""), "verdict") {
		write("DO $$ BEGIN CREATE TYPE __PREFIX__verdict AS ENUM ('keep', 'drop'); " +
			"EXCEPTION WHEN duplicate_object THEN NULL; END $$;")
	}
	for _, v := range slices.Backward(p.views) {
		if v.dropped {
			write("DROP VIEW IF EXISTS %[1]s_top; DROP VIEW IF EXISTS %[1]s;", v.name)
		}
	}
	for i, t := range p.tables {
		t.write(write, "__PREFIX__n"+strconv.Itoa(i))
	}
	for _, v := range p.views {
		columns := []string{"id"}
		for _, c := range v.columns {
			columns = append(columns, c.name)
		}
		write("CREATE OR REPLACE VIEW %s AS SELECT %s FROM %s;", v.name, strings.Join(columns, ", "), v.table.name)
		if v.stacked {
			write("CREATE OR REPLACE VIEW %[1]s_top AS SELECT * FROM %[1]s;", v.name)
		}
	}
	// No two releases have the same template, so none is taken for an older build's.
	write("%s", function("release()", "TEXT", "'"+p.name("r")+"'"))
	return release{sql.String()}.then(p.migrations...)
}

// write starts other names with a stem, which lasts when the table is renamed.
func (t *productTable) write(write func(string, ...any), stem string) {
	columns := []string{"id INTEGER CONSTRAINT given NOT NULL CONSTRAINT " + stem + "_key PRIMARY KEY", "kept TEXT"}
	if t.parent != nil {
		columns = append(columns, "parent INTEGER REFERENCES "+t.parent.name)
	}
	for _, c := range t.columns {
		columns = append(columns, c.name+" "+c.dataType)
	}
	if write("CREATE TABLE IF NOT EXISTS %s (%s);", t.name, strings.Join(columns, ", ")); t.seeded {
		write("INSERT INTO %s (id) VALUES (0) ON CONFLICT DO NOTHING;", t.name)
	}
	for _, c := range t.columns {
		if c.indexed {
			write("CREATE INDEX IF NOT EXISTS %s_%s ON %s (%[2]s);", stem, c.name, t.name)
		}
	}
	parameters := []string{"a INTEGER", "b INTEGER DEFAULT 0", "c TEXT DEFAULT ''"}[:t.parameters+1]
	write("CREATE OR REPLACE FUNCTION %s_count(%s) RETURNS BIGINT RETURN (SELECT count(%s) FROM %s);",
		stem, strings.Join(parameters, ", "), t.columns[0].name, t.name)
	if t.triggered {
		write("CREATE OR REPLACE TRIGGER same BEFORE UPDATE OF %s ON %s FOR EACH ROW "+
			"EXECUTE FUNCTION suppress_redundant_updates_trigger();", t.columns[0].name, t.name)
	}
}

// TestAnySeriesOfReleasesEndsLikeAFreshInstall tries PAWL_SERIES series, from seed 0.
func TestAnySeriesOfReleasesEndsLikeAFreshInstall(t *testing.T) {
	t.Parallel()
	count, err := strconv.Atoi(cmp.Or(os.Getenv("PAWL_SERIES"), "8"))
	require.NoError(t, err)
	// In the first two, a trigger is in the way while its table has another name than in the template.
	seeds := []uint64{220, 241}
	for seed := range uint64(count) {
		seeds = append(seeds, seed)
	}
	for _, seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			trySeries(t, &product{Rand: rand.New(rand.NewPCG(seed, 0)), setting: "ttl"})
		})
	}
}

func trySeries(t *testing.T, p *product) {
	p.addTable().original = true
	p.addTable().original = true
	releases := []release{p.release()}
	operatorsRows := fmt.Sprintf(`INSERT INTO %s (id, kept) VALUES (1, 'first');
		INSERT INTO %s (id, kept) VALUES (1, 'second');
		UPDATE __PREFIX__settings SET v = 900;`, p.tables[0].name, p.tables[1].name)
	for range 6 {
		for range 1 + p.IntN(5) {
			p.change()
		}
		releases = append(releases, p.release())
	}
	latest := releases[len(releases)-1]
	t.Log(strings.Join(latest, "\n"))

	fresh := newDatabase(t)
	fresh.start(latest)
	for way, skips := range map[string]float64{"one by one": 0, "some skipped": 0.5, "all skipped": 1} {
		random := rand.New(rand.NewPCG(uint64(p.names), uint64(len(way))))
		db := shell{newDatabase(t), "ON_ERROR_STOP=on"}
		db.start(releases[0])
		db.exec(both(operatorsRows))
		for i, r := range releases[1:] {
			switch {
			case i < len(releases)-2 && random.Float64() < skips:
			case random.IntN(4) == 0:
				db.run(plan(t, db.broker(r, templated)))
			default:
				db.start(r, templated)
			}
		}
		db.dropRetired()
		require.Equal(t, fresh.dump("--schema-only"), db.dump("--schema-only"), way)
		rows := fmt.Sprintf(`SELECT concat_ws(' ', a.kept, b.kept,
			(SELECT string_agg(k || '=' || v, ' ') FROM __PREFIX__settings))
			FROM %s a, %s b WHERE a.id = 1 AND b.id = 1`, p.tables[0].name, p.tables[1].name)
		require.Equal(t, "first second "+p.setting+"=900",
			db.text(strings.ReplaceAll(rows, "__PREFIX__", "cf_binary_map_")), way)
	}
}
