package background_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
)

func TestStatementWithVariablesCanBeMended(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	vars := engine.WithVars(map[string]string{"mail": "it's", "column": "n"})
	const update = mark + `UPDATE orders SET email = :'mail', :"column" = n + 1`
	_, err := d.stepwise([]string{orders, update + " + 0 / (id - 2500)"}, vars).Migrate(t.Context())
	require.ErrorContains(t, err, "division by zero")
	_, err = d.stepwise([]string{orders, update}, vars).Migrate(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "1:3000", d.counts())
}

func TestRowSecurityThatComesLaterStopsTheWork(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	m := d.leave(orders+"ALTER TABLE orders OWNER TO pg_monitor", "SET ROLE pg_monitor;\n"+countUp)
	d.text("ALTER TABLE orders ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
	_, err := m.Work(t.Context())
	require.ErrorContains(t, err, "row security")
	d.text("ALTER TABLE orders NO FORCE ROW LEVEL SECURITY")
	_, err = m.Work(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "1:3000", d.counts())
}

func TestMigrationCanMendTheRowsForATemplatesUniqueIndex(t *testing.T) {
	t.Parallel()
	d := brokerDatabase(t)
	d.text("INSERT INTO b_items SELECT * FROM a_items WHERE id > 1")
	const index = "CREATE UNIQUE INDEX IF NOT EXISTS __PREFIX__by_n ON __PREFIX__items (n);"
	_, err := d.broker("", index, nil).EnsureSchema(t.Context())
	require.ErrorContains(t, err, "is duplicated")
	_, err = d.broker("", index, []string{mark + "UPDATE __PREFIX__items SET n = id"}).EnsureSchema(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "a_by_n b_by_n", d.text("SELECT concat_ws(' ', to_regclass('a_by_n'), to_regclass('b_by_n'))"))
	d.requireNoWork()
}

func TestMigrationCanDropATemplatesIndexThatIsNotYetBuilt(t *testing.T) {
	t.Parallel()
	d := brokerDatabase(t)
	const index = "CREATE INDEX IF NOT EXISTS __PREFIX__by_n ON __PREFIX__items (n);"
	_, err := d.broker("", index, nil, engine.WithBackground()).EnsureSchema(t.Context())
	require.NoError(t, err)
	_, err = d.broker("", "", []string{"DROP INDEX IF EXISTS __PREFIX__by_n"}).EnsureSchema(t.Context())
	require.NoError(t, err)
	assert.Empty(t, d.text("SELECT concat(to_regclass('a_by_n'), to_regclass('b_by_n'))"))
	d.requireNoWork()
}
