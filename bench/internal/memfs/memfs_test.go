package memfs_test

import (
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/bench/internal/memfs"
)

func TestIsAFileSystem(t *testing.T) {
	files := memfs.New(map[string]string{"b.sql": "SELECT 2;", "a.sql": "SELECT 1;", "empty.sql": ""})
	require.NoError(t, fstest.TestFS(files, "a.sql", "b.sql", "empty.sql"))
}
