package examples_test

import (
	"database/sql"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	_ "github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/mysql"
	"github.com/pawlmigrate/pawl/mysql/mysqltest"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlite"
	"github.com/pawlmigrate/pawl/stepwise"
)

// howTo applies the files of docs/background.md, each of which starts with its name, to 2,500 orders.
type howTo struct {
	*testing.T
	db      *sql.DB
	driver  driver.Driver
	page    map[string]string
	applied map[string]string
}

func openHowTo(t *testing.T, client, address string, newDriver func(*sql.DB) driver.Driver) howTo {
	text, err := os.ReadFile("../docs/background.md")
	require.NoError(t, err)
	db, err := sql.Open(client, address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	h := howTo{t, db, newDriver(db), map[string]string{}, map[string]string{}}
	for _, block := range regexp.MustCompile("(?s)```sql\n-- (\\S+)\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
		h.page[block[1]] = block[2]
	}
	require.Len(t, h.page, 8, "every example is run below")

	h.apply("0001_orders.sql")
	h.exec(`INSERT INTO customers
		WITH RECURSIVE c (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM c WHERE n < 49) SELECT n FROM c`)
	h.exec(`INSERT INTO orders SELECT a.id * 50 + b.id, a.id, concat('Mail', a.id, '@', b.id), 1, 'old'
		FROM customers a, customers b`)
	return h
}

func (h howTo) apply(file string) {
	h.Helper()
	h.applied[file] = h.page[file]
	m, err := stepwise.New(h.driver, source.Memory(h.applied))
	require.NoError(h, err)
	result, err := m.Migrate(h.Context())
	require.NoError(h, err)
	assert.Len(h, result.Work.Finished, strings.Count(h.page[file], "pawl:background"), file)
}

func (h howTo) exec(statement string) {
	h.Helper()
	_, err := h.db.ExecContext(h.Context(), statement)
	require.NoError(h, err)
}

func (h howTo) noneWhere(condition string) {
	h.Helper()
	var n int
	require.NoError(h, h.db.QueryRowContext(h.Context(), "SELECT count(*) FROM orders WHERE "+condition).Scan(&n))
	assert.Zero(h, n, condition)
}

func (h howTo) refuses(assignment string) {
	h.Helper()
	_, err := h.db.ExecContext(h.Context(), "UPDATE orders SET "+assignment+" WHERE id < 2")
	assert.Error(h, err, assignment)
}

func TestTheHowToForBigTables(t *testing.T) {
	t.Parallel()
	h := openHowTo(t, "pgx", pgtest.Database(t), pgxdriver.FromDB)
	h.apply("0002_mail.sql")
	h.exec("UPDATE orders SET email = 'New@Example.com' WHERE id = 1; INSERT INTO orders (id, email) VALUES (-1, 'A@B')")
	h.noneWhere("mail IS DISTINCT FROM lower(email)")

	h.apply("0003_index.sql")
	h.apply("0004_constraints.sql")
	for _, assignment := range []string{"mail = 'same'", "mail = NULL", "total = -1", "customer = -1"} {
		h.refuses(assignment)
	}

	h.apply("0005_add_remark.sql")
	h.exec(`UPDATE orders SET note = 'by the old' WHERE id = 1; UPDATE orders SET remark = 'by the new' WHERE id = 2;
		INSERT INTO orders (id, email, note, remark) VALUES (-2, 'c', 'by the old', NULL), (-3, 'd', NULL, 'by the new')`)
	h.noneWhere("remark IS DISTINCT FROM note")
	h.apply("0006_use_remark.sql")
	h.apply("0007_drop_note.sql")
	h.noneWhere(`remark IS DISTINCT FROM CASE WHEN id IN (1, -2) THEN 'by the old' WHEN id IN (2, -3) THEN 'by the new'
		WHEN id >= 0 THEN 'old' END`)
}

func TestTheHowToOnMySQLAndSQLite(t *testing.T) {
	t.Parallel()
	check := func(h howTo) {
		h.apply("0002_portable.sql")
		h.noneWhere("mail IS NULL OR mail <> lower(email)")
		h.refuses("mail = 'same'")
	}
	t.Run("mysql", func(t *testing.T) { check(openHowTo(t, "mysql", mysqltest.Database(t), mysql.New)) })
	t.Run("sqlite", func(t *testing.T) { check(openHowTo(t, "sqlite", filepath.Join(t.TempDir(), "app.db"), sqlite.New)) })
}
