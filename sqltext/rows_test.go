package sqltext_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/sqltext"
)

func TestNothingInTheDataOfACopyIsSQL(t *testing.T) {
	const data = " it's; $$ /* :'a'\n\n-- pawl:unknown\n\\\\.\n\\N\n"
	text := "\\restrict x\nCOPY a FROM stdin; -- Why.\n" + data +
		"\\.\r\ncopy b from STDIN (format csv);\n\\.\nSELECT stdin FROM a;\nSELECT 1"
	script, err := sqltext.Postgres.Parse("a.sql", text)
	require.NoError(t, err)
	var rows []*sqltext.Rows
	for _, s := range script.Statements {
		rows = append(rows, s.Rows)
	}
	assert.Equal(t, []*sqltext.Rows{{Text: data, Line: 3}, {Line: 10}, nil, nil}, rows)
	assert.EqualValues(t, 12, script.Statements[3].Line)
}

// Databases hold these values, so no release may change them.
func TestChecksumsOfACopy(t *testing.T) {
	const text = "COPY a FROM stdin;\n1\t-- b\n\\.\n"
	assert.Equal(t, "1b1d87bac747c95c", sqltext.Postgres.Checksum(text))
	assert.Equal(t, "704ff9079669d60a", sqltext.Postgres.ChecksumWithRowsAsSQL(text))
	assert.Equal(t, sqltext.Postgres.Checksum(text), sqltext.Postgres.Checksum(strings.ReplaceAll(text, "\n", "\r\n")))
	for _, edit := range [][2]string{{"\t", " "}, {"b", "c"}, {"1", "\n1"}} {
		assert.NotEqual(t, sqltext.Postgres.Checksum(text),
			sqltext.Postgres.Checksum(strings.Replace(text, edit[0], edit[1], 1)))
	}
}

func FuzzRows(f *testing.F) {
	f.Add("a\t'\n\\. \n-- b")
	f.Fuzz(func(t *testing.T, data string) {
		if strings.Contains(data, "\x00") || strings.Contains("\n"+data, "\n\\.") {
			return
		}
		script, err := sqltext.Postgres.Parse("a.sql", "COPY a FROM stdin;\n"+data+"\n\\.\nSELECT 1")
		require.NoError(t, err)
		require.Len(t, script.Statements, 2)
		require.Equal(t, data+"\n", script.Statements[0].Rows.Text)
	})
}
