package stepwise_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestABackslashInAValueReachesAMySQLComment(t *testing.T) {
	t.Parallel()
	const value, noEscapes = "C:\\new\\'é'\r\\", "SET sql_mode = 'NO_BACKSLASH_ESCAPES';\n"
	d, vars := onMySQL(t), withVars("v", value)
	dir := files{"1_a.sql": "CREATE TABLE a (t text COMMENT :'v');\n" + noEscapes + "INSERT INTO a VALUES (:'v');"}
	d.migrate(dir, vars)
	assert.Equal(t, list(value, value), d.column("SELECT t FROM a UNION ALL SELECT column_comment "+
		"FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name = 'a'"))

	err := d.try(dir.with("2_b.sql", noEscapes+"ALTER TABLE a COMMENT = :'v';"), vars)
	require.ErrorContains(t, err, "a variable's value has a backslash")
}
