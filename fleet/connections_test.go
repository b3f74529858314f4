package fleet_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
)

func TestALongRunChangesConnectionIfThePoolCanSpareIt(t *testing.T) {
	for name, c := range map[string]struct{ prepare, sessions string }{
		"a plain pool":           {"SELECT 'nothing'", "2"},
		"the program has a lock": {"SELECT pg_advisory_lock(7)::text", "1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := inOrder(t, 2)
			pool := pgclients.Pgx.OpenPool(t, db.url, 2)
			pool.Text(c.prepare)
			db.driver = pool.Driver
			db.migrate(createNotes, "INSERT INTO notes SELECT pg_backend_pid() FROM pg_sleep(2)")
			assert.Equal(t, c.sessions, db.text("SELECT count(*) FROM (TABLE t000.notes UNION TABLE t001.notes) sessions"))
		})
	}
}
