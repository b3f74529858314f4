package verify_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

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
