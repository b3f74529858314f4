package verify_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/verify"
)

func TestAFindingQuotesADefinitionWithoutAVariablesValue(t *testing.T) {
	t.Parallel()
	config := configFor(t, "stepwise", numbered("CREATE TABLE users (role text);",
		"ALTER TABLE users ADD CONSTRAINT known CHECK (role <> :'role') NOT VALID;"))
	config.Policy = verify.Stepwise(engine.WithVars(map[string]string{"role": "tiger"}))
	findings := fmt.Sprint(run(t, config).Findings)
	assert.Contains(t, findings, "role <> '***'")
	assert.NotContains(t, findings, "tiger")
}

func TestAFixKeepsItsSQLIfTheStatementSpellsOutAValue(t *testing.T) {
	t.Parallel()
	const index = "CREATE INDEX active ON users (id) WHERE deleted = false;"
	config := configFor(t, "stepwise", numbered("CREATE TABLE users (id int, deleted boolean);", index))
	config.Policy = verify.Stepwise(engine.WithVars(map[string]string{"sample_data": "false"}))
	findings := run(t, config).Findings
	require.Len(t, findings, 1)
	assert.Equal(t, "-- pawl:background\n"+index, findings[0].SQL)
}
