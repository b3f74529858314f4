//go:build unix

package oracle

import (
	"database/sql"
	"fmt"
	"math/rand/v2"
	"net"
	"net/url"
	"strings"
	"testing"

	client "github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/mysql"
	"github.com/pawlmigrate/pawl/mysql/mysqltest"
)

func TestMySQL(t *testing.T) {
	t.Parallel()
	server := newMySQLDatabase(t)
	shell := findShell(t, "mariadb", "mysql")
	server.exec(t, "CREATE ROLE IF NOT EXISTS helper; GRANT helper TO CURRENT_USER")
	allInnoDB := strings.NewReplacer("MyISAM", "InnoDB", "MEMORY", "InnoDB").Replace(mysqlTables)

	tryHistories(t, backend{
		grammar:     mysqlGrammar(strings.Contains(server.lines(t, "SELECT VERSION()")[0], "MariaDB")),
		newDatabase: newMySQLDatabase,
		starts:      []string{mysqlTables, allInnoDB},
		empty: func(t *testing.T, db database) {
			db.exec(t, "DROP TABLE IF EXISTS "+strings.Join(append(db.lines(t, "SHOW TABLES"), "nothing"), ", "))
		},
		runShell: func(t *testing.T, db database, script string) error {
			return runScript(t, script, shell, mysqlArguments(t, db)...)
		},
		shellScript: mysqlScript,
		chooseRoute: chooseMySQLRoute,
		newDriver:   mysql.New,
		tablesSQL:   `SHOW TABLES`,
		schemaSQL: `SELECT table_name, column_name, column_type FROM information_schema.columns
				WHERE table_schema = DATABASE()
			UNION ALL SELECT table_name, index_name, column_name FROM information_schema.statistics
				WHERE table_schema = DATABASE()`,
		holds: [][]string{
			{"BEGIN", "SELECT * FROM counter WHERE id = 2 FOR UPDATE"},
			{"BEGIN", "SELECT * FROM items"},
			{"LOCK TABLES counter READ"},
			{"LOCK TABLES journal READ"},
			{"LOCK TABLES plain READ"},
		},
		release: []string{"ROLLBACK", "UNLOCK TABLES"},
	})
}

// newMySQLDatabase gives the database a URL, which is what the proxy takes.
func newMySQLDatabase(t *testing.T) database {
	dsn := mysqltest.Database(t)
	config, err := client.ParseDSN(dsn)
	require.NoError(t, err)
	address := url.URL{Scheme: "mysql", User: url.UserPassword(config.User, config.Passwd), Host: config.Addr}
	db := openDatabase(t, "mysql", dsn+"?multiStatements=true", address.JoinPath(config.DBName).String())
	db.exec(t, mysqlRoutines)
	return db
}

func mysqlConfig(t *testing.T, address string) *client.Config {
	u, err := url.Parse(address)
	require.NoError(t, err)
	config := client.NewConfig()
	config.Net, config.Addr, config.DBName = "tcp", u.Host, strings.TrimPrefix(u.Path, "/")
	config.User = u.User.Username()
	config.Passwd, _ = u.User.Password()
	// The client would log each connection that the test cuts.
	config.Logger = &client.NopLogger{}
	return config
}

func mysqlArguments(t *testing.T, db database) []string {
	config := mysqlConfig(t, db.url)
	host, port, err := net.SplitHostPort(config.Addr)
	require.NoError(t, err)
	return []string{
		"--no-defaults", "--default-character-set=utf8mb4", "--host=" + host, "--port=" + port,
		"--user=" + config.User, "--password=" + config.Passwd, config.DBName,
	}
}

func mysqlScript(_ database, files []file) string {
	sessions := make([]string, len(files))
	for i, f := range files {
		sessions[i] = strings.Join(f.statements, "$$\n") + "$$\n"
	}
	return "DELIMITER $$\n" + strings.Join(sessions, "connect$$\n")
}

func chooseMySQLRoute(_ *testing.T, db database, random *rand.Rand) route {
	poolSize := pick(random, []int{1, 4, 4})
	return route{
		name: fmt.Sprintf("a pool of %d", poolSize),
		url:  db.url,
		open: func(t *testing.T, address string) (driver.Driver, func() string) {
			connector, err := client.NewConnector(mysqlConfig(t, address))
			require.NoError(t, err)
			pool := database{DB: sql.OpenDB(connector)}
			pool.SetMaxOpenConns(poolSize)
			t.Cleanup(func() { _ = pool.Close() })
			return mysql.New(pool.DB), func() string { return pool.lines(t, "SELECT "+mysqlSession)[0] }
		},
		messagesPerStatement: 5,
		busySQL: `SELECT count(*) FROM information_schema.processlist
			WHERE db = DATABASE() AND id <> CONNECTION_ID()`,
	}
}
