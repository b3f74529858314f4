package sqltext_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/sqltext"
)

func TestMarks(t *testing.T) {
	script, err := sqltext.Postgres.Parse("f.sql", "-- pawl:after 3\nSELECT 1;\n-- pawl:background\n-- why\nSELECT 2;\n"+
		"SELECT '\n-- pawl:background\n';\n--pawl:BACKGROUND\r\nSELECT 4")
	require.NoError(t, err)
	var marks []uint16
	for _, s := range script.Statements {
		marks = append(marks, s.Mark)
	}
	require.Equal(t, []uint16{0, 1, 0, 2}, marks)
	after, err := script.After()
	require.NoError(t, err)
	require.Equal(t, []int64{3}, after)

	for text, want := range map[string]string{
		"UPDATE t\n-- pawl:background\nSET a = 1":                        "f.sql:2:1: pawl:background is inside a statement",
		"UPDATE t SET a = 1; -- pawl:background\nSELECT 1;":              "marks the statement below it",
		"SELECT 1;\n-- pawl:background\n":                                "f.sql:2:1: no statement follows",
		"-- pawl:background please\nSELECT 1":                            "takes no argument",
		"-- pawl background\r\nSELECT 1":                                 "write it as -- pawl:background",
		"-- pawl background work is below\n--Pawl-min-build 3\nSELECT 1": "f.sql:2:1: this directive has no colon",
		"/* pawl:background */ SELECT 1":                                 "only in a line comment",
	} {
		_, err := sqltext.Postgres.Parse("f.sql", text)
		require.ErrorContains(t, err, want)
	}

	script, err = sqltext.Postgres.Parse("f.sql", "-- pawl:after two\nSELECT 1")
	require.NoError(t, err)
	_, err = script.After()
	require.ErrorContains(t, err, "takes one version number")
}
