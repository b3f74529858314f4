package stepwise_test

import (
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlite"
	"github.com/pawlmigrate/pawl/stepwise"
)

func BenchmarkStartWith2000FilesApplied(b *testing.B) {
	dir := b.TempDir()
	for n := range 2000 {
		text := fmt.Sprintf("-- +goose Up\nCREATE TABLE t%d (id bigint PRIMARY KEY, name text NOT NULL);\n\n"+
			"-- +goose Down\nDROP TABLE t%[1]d;\n", n)
		require.NoError(b, os.WriteFile(filepath.Join(dir, fmt.Sprintf("%05d_table.sql", n+1)), []byte(text), 0o600))
	}
	db, err := sql.Open("sqlite", filepath.Join(dir, "app.db"))
	require.NoError(b, err)
	defer db.Close()
	m, err := stepwise.New(sqlite.New(db), source.Dir(dir))
	require.NoError(b, err)
	_, err = m.Baseline(b.Context(), 2000, nil)
	require.NoError(b, err)

	for b.Loop() {
		m, err := stepwise.New(sqlite.New(db), source.Dir(dir))
		require.NoError(b, err)
		_, err = m.Migrate(b.Context())
		require.NoError(b, err)
	}
}
