package mysql_test

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"regexp"
	"strings"
	"testing"

	client "github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/internal/testkit/testfiles"
	"github.com/pawlmigrate/pawl/mysql"
	"github.com/pawlmigrate/pawl/mysql/mysqltest"
	"github.com/pawlmigrate/pawl/stepwise"
)

// inspecting makes connections that ask the server, before each statement, what a freeze at that moment would leave.
type inspecting struct {
	sqldriver.Connector
	t *testing.T
}

type plainConn interface {
	sqldriver.Conn
	sqldriver.ExecerContext
	sqldriver.QueryerContext
}

type inspectedConn struct {
	plainConn
	t *testing.T

	// holds has a condition for each lock that the session has asked for.
	holds []string
}

func (i inspecting) Connect(ctx context.Context) (sqldriver.Conn, error) {
	conn, err := i.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return &inspectedConn{plainConn: conn.(plainConn), t: i.t}, nil
}

var askedLock = regexp.MustCompile(`GET_LOCK\(('[^']+')`)

func (c *inspectedConn) inspect(ctx context.Context, statement string) {
	holds := strings.Join(append([]string{"0"}, c.holds...), " OR ")
	if strings.HasPrefix(statement, "UPDATE") {
		holds += " OR NOT @@autocommit"
	}
	rows, err := c.plainConn.QueryContext(ctx, "SELECT 1 FROM DUAL WHERE @@wait_timeout > 60 AND ("+holds+")", nil)
	if assert.NoError(c.t, err) {
		assert.Error(c.t, rows.Next(make([]sqldriver.Value, 1)), "a lock with no time limit, at %.200s", statement)
		assert.NoError(c.t, rows.Close())
	}
	for _, name := range askedLock.FindAllStringSubmatch(statement, -1) {
		c.holds = append(c.holds, "IS_USED_LOCK("+name[1]+") = CONNECTION_ID()")
	}
}

func (c *inspectedConn) ExecContext(
	ctx context.Context, statement string, args []sqldriver.NamedValue,
) (sqldriver.Result, error) {
	c.inspect(ctx, statement)
	return c.plainConn.ExecContext(ctx, statement, args)
}

func (c *inspectedConn) QueryContext(
	ctx context.Context, statement string, args []sqldriver.NamedValue,
) (sqldriver.Rows, error) {
	c.inspect(ctx, statement)
	return c.plainConn.QueryContext(ctx, statement, args)
}

func TestNoLockIsEverHeldWithoutTheIdleTimeout(t *testing.T) {
	for _, autocommit := range []string{"0", "1"} {
		config, err := client.ParseDSN(mysqltest.Database(t) + "?wait_timeout=777&autocommit=" + autocommit)
		require.NoError(t, err)
		connector, err := client.NewConnector(config)
		require.NoError(t, err)
		db := sql.OpenDB(inspecting{connector, t})
		t.Cleanup(func() { _ = db.Close() })

		m, err := stepwise.New(mysql.New(db), testfiles.Numbered("m",
			"CREATE TABLE t (id int PRIMARY KEY AUTO_INCREMENT, n int); INSERT INTO t (n) VALUES (0);"+
				strings.Repeat("INSERT INTO t (n) SELECT n FROM t;", 12),
			"CREATE TEMPORARY TABLE needs_a_new_session (id int)",
			"-- pawl:background\nUPDATE t SET n = n + 1;\n-- pawl:background\nCREATE INDEX t_n ON t (n);"))
		require.NoError(t, err)
		result, err := m.Migrate(t.Context())
		require.NoError(t, err)
		require.Len(t, result.Work.Finished, 2)
		for range db.Stats().Idle {
			conn, err := db.Conn(t.Context())
			require.NoError(t, err)
			t.Cleanup(func() { _ = conn.Close() })
			var settings string
			row := conn.QueryRowContext(t.Context(), "SELECT CONCAT(@@autocommit + 0, ' ', @@wait_timeout)")
			require.NoError(t, row.Scan(&settings))
			require.Equal(t, autocommit+" 777", settings)
		}
	}
}
