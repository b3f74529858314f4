package main

import (
	"fmt"
	"strings"

	"github.com/pawlmigrate/pawl/mapbroker"
)

// shop starts the name of every table that the migrations make, unless a row
// needs several sets in one database.
const shop = "shop_"

// migration is SQL that all three backends accept, with counts of what it creates.
type migration struct {
	up, down string
	table    string

	// objects counts the columns and indexes that it adds, and rows the rows.
	objects, rows int
}

// directory has each file's text by its name.
type directory map[string]string

// layout gives a migration's file as one tool wants it.
type layout func(version int, m migration) (name, text string)

func plainLayout(version int, m migration) (string, string) {
	return fmt.Sprintf("%04d_change_%s.sql", version, m.table), m.up
}

func migrateLayout(version int, m migration) (string, string) {
	name, text := plainLayout(version, m)
	return strings.TrimSuffix(name, ".sql") + ".up.sql", text
}

func gooseLayout(version int, m migration) (string, string) {
	name, text := plainLayout(version, m)
	return name, "-- +goose Up\n" + text
}

func reversibleLayout(version int, m migration) (string, string) {
	name, text := gooseLayout(version, m)
	return name, text + "\n-- +goose Down\n" + m.down + ";\n"
}

func (lay layout) files(migrations []migration) directory {
	files := make(directory, len(migrations))
	for i, m := range migrations {
		name, text := lay(i+1, m)
		files[name] = text
	}
	return files
}

func tableName(prefix string, version int) string { return fmt.Sprintf("%s%04d", prefix, version) }

func createTable(table string) migration {
	return migration{table: table, objects: 5, down: "DROP TABLE " + table, up: fmt.Sprintf(`CREATE TABLE %[1]s (
    id BIGINT PRIMARY KEY,
    owner VARCHAR(100) NOT NULL,
    amount BIGINT NOT NULL DEFAULT 0,
    note TEXT
);
CREATE INDEX %[1]s_by_owner ON %[1]s (owner);
`, table)}
}

func addColumn(table string, version int) migration {
	column := fmt.Sprintf("extra_%d", version)
	down := fmt.Sprintf("ALTER TABLE %s DROP COLUMN %s", table, column)
	return migration{table: table, objects: 1, down: down, up: fmt.Sprintf(
		`-- The previous release does not write this column, so it may be null.
ALTER TABLE %[1]s ADD COLUMN %[2]s BIGINT;
`, table, column)}
}

// history returns a project's past migrations: every tenth creates a table, and the
// others add a column to it.
func history(prefix string, n int) []migration {
	migrations := make([]migration, n)
	for i := range migrations {
		if table := tableName(prefix, i-i%10+1); i%10 == 0 {
			migrations[i] = createTable(table)
		} else {
			migrations[i] = addColumn(table, i+1)
		}
	}
	return migrations
}

// newTables returns n migrations that each create a table and an index. Most of their
// time is spent in the server, which narrows any tool's lead.
func newTables(after, n int) []migration {
	migrations := make([]migration, n)
	for i := range migrations {
		migrations[i] = createTable(tableName(shop, after+i+1))
	}
	return migrations
}

// rowSize is about how many bytes a row takes in a data file.
const rowSize = 200

// dataFile creates a table and fills it, with perStatement rows in each statement.
func dataFile(table string, rows, perStatement int) migration {
	m := createTable(table)
	m.up, m.rows = m.up+inserts(table, rows, perStatement), rows
	return m
}

// shortRows is a data file whose statements take 50 bytes each.
func shortRows(rows int) migration {
	m := createTable(tableName(shop, 1))
	text := []byte(m.up)
	for row := range rows {
		text = fmt.Appendf(text, "INSERT INTO %s VALUES (%7d, 'person');\n", m.table, row)
	}
	m.up, m.rows = string(text), rows
	return m
}

func inserts(table string, rows, perStatement int) string {
	const prose = "It''s a note; it has a quote and a semicolon, as people write. "
	filler := prose + strings.Repeat("x", rowSize)
	var text strings.Builder
	text.Grow(rows * rowSize)
	for row := range rows {
		start := text.Len()
		if row%perStatement == 0 {
			fmt.Fprintf(&text, "INSERT INTO %s VALUES ", table)
		}
		fmt.Fprintf(&text, "(%d, 'owner %07d', %d, '", row, row, row%1000)
		text.WriteString(filler[:max(len(prose), rowSize-len("');\n")-(text.Len()-start))])
		if (row+1)%perStatement == 0 || row+1 == rows {
			text.WriteString("');\n")
		} else {
			text.WriteString("'),\n")
		}
	}
	return text.String()
}

// templatePrefix starts a table's name in a template.
const templatePrefix = "__PREFIX__" + shop

// template is a schema.sql with a table, an index and two functions for every
// four statements. The functions return a number, which tells releases apart.
func template(statements, release int) (string, []migration) {
	idempotent := strings.NewReplacer(
		"CREATE TABLE", "CREATE TABLE IF NOT EXISTS",
		"CREATE INDEX", "CREATE INDEX IF NOT EXISTS",
	)
	var text strings.Builder
	var tables []migration
	for i := range max(1, statements/4) {
		m := createTable(tableName(templatePrefix, i+1))
		tables = append(tables, m)
		text.WriteString(idempotent.Replace(m.up))
		for _, verb := range []string{"credit", "debit"} {
			fmt.Fprintf(&text,
				`CREATE OR REPLACE FUNCTION %[1]s_%[2]s(p_id BIGINT, p_amount BIGINT) RETURNS INTEGER LANGUAGE plpgsql AS $$
BEGIN
    UPDATE %[1]s SET amount = amount + p_amount WHERE id = p_id;
    RETURN %[3]d;
END $$;
`, m.table, verb, release)
		}
	}
	return text.String(), tables
}

// everyVariant writes SQL out for each of mapbroker's default prefixes.
func everyVariant(sql string) string {
	var text strings.Builder
	for _, variant := range mapbroker.DefaultVariants() {
		text.WriteString(variant.Expand(sql))
	}
	return text.String()
}
