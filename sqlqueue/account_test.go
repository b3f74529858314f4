package sqlqueue_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEachFileOfOneTransactionHasItsOwnDuration(t *testing.T) {
	eachClient(t, func(db database) {
		// The files time themselves, so the bounds hold under any load. The second has the session reset after it.
		texts := []string{
			"CREATE TABLE clock AS SELECT clock_timestamp() AS at",
			"SELECT set_config('a.' || 'b', '1', false); SET IntervalStyle = iso_8601; SELECT pg_sleep(0.05)",
			"INSERT INTO clock SELECT clock_timestamp()",
		}
		db.migrate(texts...)
		status, err := db.migrator(numbered(texts...)).Status(db.Context())
		require.NoError(db, err)
		for _, migration := range status.Migrations {
			assert.Positive(db, migration.Account.Duration)
			assert.Equal(db, db.text("SELECT session_user"), migration.Account.Role)
		}
		between, err := time.ParseDuration(db.text("SELECT extract(epoch FROM max(at) - min(at)) || 's' FROM clock"))
		require.NoError(db, err)
		assert.GreaterOrEqual(db, status.Migrations[1].Account.Duration, 50*time.Millisecond)
		assert.LessOrEqual(db, status.Migrations[1].Account.Duration, between)
	})
}
