package mysql_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	client "github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/driver/drivertest"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/replica"
	"github.com/pawlmigrate/pawl/internal/testkit/testfiles"
	"github.com/pawlmigrate/pawl/mysql"
	"github.com/pawlmigrate/pawl/mysql/mysqltest"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/stepwise"
)

func open(t testing.TB, dsn string) *sql.DB {
	t.Helper()
	db, err := sql.Open("mysql", dsn)
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	return db
}

func run(t testing.TB, db *sql.DB, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		_, err := db.Exec(statement)
		require.NoError(t, err)
	}
}

func value(t testing.TB, db *sql.DB, query string) string {
	t.Helper()
	var text sql.NullString
	require.NoError(t, db.QueryRow(query).Scan(&text))
	return text.String
}

func parse(t testing.TB, dsn string) *client.Config {
	t.Helper()
	config, err := client.ParseDSN(dsn)
	require.NoError(t, err)
	return config
}

func files(texts ...string) source.Source { return testfiles.Numbered("step", texts...) }

func shell(t *testing.T, dsn, script string) error {
	t.Helper()
	if _, err := exec.LookPath("mysql"); err != nil && os.Getenv("CI") != "true" {
		t.Skip("this test needs the mysql shell")
	}
	config := parse(t, dsn)
	host, port, err := net.SplitHostPort(config.Addr)
	require.NoError(t, err)
	cmd := exec.Command("mysql", "--no-defaults", "--host="+host, "--port="+port, "--user="+config.User, config.DBName)
	cmd.Env = append(os.Environ(), "MYSQL_PWD="+config.Passwd)
	cmd.Stdin = strings.NewReader(script)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}

func TestDriver(t *testing.T) {
	for name, flags := range map[string]string{
		"no flags": "",
		"awkward flags": "?autocommit=0&parseTime=true&interpolateParams=true&time_zone=%27%2B09%3A00%27" +
			"&sql_mode=%27ANSI,NO_BACKSLASH_ESCAPES,TRADITIONAL%27",
	} {
		t.Run(name, func(t *testing.T) {
			drivertest.Run(t, func(t *testing.T) drivertest.Database {
				dsn := mysqltest.Database(t)
				return drivertest.Database{
					Open: func(t *testing.T, connections int) driver.Driver {
						db := open(t, dsn+flags)
						db.SetMaxOpenConns(connections)
						return mysql.New(db)
					},
					SQL:       open(t, dsn),
					RunScript: func(t *testing.T, script string) error { return shell(t, dsn, script) },
				}
			})
		})
	}
}

func TestMain(m *testing.M) { replica.Main(m, "mysql", mysql.New) }

func migrator(t testing.TB, db *sql.DB, src source.Source, options ...engine.Option) *stepwise.Migrator {
	t.Helper()
	m, err := stepwise.New(mysql.New(db), src, options...)
	require.NoError(t, err)
	return m
}

func up(ctx context.Context, db *sql.DB, src source.Source, options ...engine.Option) error {
	m, err := stepwise.New(mysql.New(db), src, options...)
	if err == nil {
		_, err = m.Migrate(ctx)
	}
	return err
}

// user returns dsn for a new account that has the privileges on its database.
func user(t *testing.T, dsn, privileges string) string {
	t.Helper()
	config := parse(t, dsn)
	config.User, config.Passwd = rand.Text()[:16], "secret"
	account := "'" + config.User + "'@'127.0.0.1'"
	run(t, open(t, dsn), "CREATE USER "+account+" IDENTIFIED BY 'secret'", "GRANT "+privileges+" TO "+account)
	return config.FormatDSN()
}

// The example cannot declare its output, since it would fail where no server is installed.
func TestExample(t *testing.T) {
	dsn := mysqltest.Database(t)
	t.Setenv("MYSQL_DSN", dsn)
	ExampleNew()
	require.Equal(t, "0", value(t, open(t, dsn), "SELECT count(title) FROM notes"))
}
