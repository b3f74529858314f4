package postgres_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
)

func TestCockroachDBIsRefusedByName(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, pgclients.Pgx)
	db.exec("CREATE FUNCTION public.version() RETURNS text LANGUAGE sql AS $$SELECT 'CockroachDB CCL v25.1.0'$$")
	db.driver = db.client.Open(t, db.url+"&search_path=public,pg_catalog")
	_, err := db.migrator("CREATE TABLE a ()").Migrate(t.Context())
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorContains(t, err, "CockroachDB")
	require.Empty(t, db.text("SELECT to_regclass('a')"))
}
