package postgres

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyATypeThatDependsOnThePathCostsAConnection(t *testing.T) {
	for declarations, depends := range map[string]bool{
		"n int; at timestamp with time zone := now(); r record; x ALIAS FOR $1;": false,
		"r audit.log; p audit.log%ROWTYPE; c CONSTANT audit.log.id%TYPE = 1;":    false,
		"n int; /* begin */ r notes;":                                            true,
		"n date.id%TYPE;":                                                        true,
		"r date%ROWTYPE;":                                                        true,
		"n int; BEGIN DECLARE a amount[];":                                       true,
		"c CURSOR (a amount) FOR SELECT a;":                                      true,
	} {
		assert.Equal(t, depends, codeIn("DECLARE "+declarations+" BEGIN r := 1; END").has(sharesTypes), declarations)
	}
}
