package source_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/source"
)

func ExampleFS() {
	files := fstest.MapFS{ // In a program, an embed.FS.
		"migrations/0001_users.sql": {Data: []byte("CREATE TABLE users (id BIGINT);")},
		"migrations/.DS_Store":      {},
	}
	src := source.FS(files, "migrations")
	fmt.Println(src.List("."))
	fmt.Println(source.ReadText(src, "0001_users.sql", source.DefaultMaxSize))
	// Output:
	// [0001_users.sql] <nil>
	// CREATE TABLE users (id BIGINT); <nil>
}

func ExampleDir() {
	src := source.Dir("db/migrations")
	fmt.Println(filepath.ToSlash(src.Path("0001_users.sql")))
	// Output: db/migrations/0001_users.sql
}

func ExampleMemory() {
	src := source.Memory(map[string]string{"0001_users.sql": "CREATE TABLE users (id BIGINT);"})
	fmt.Println(src.List("."))
	// Output: [0001_users.sql] <nil>
}

func TestDir(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "my migrations")
	require.NoError(t, os.CopyFS(dir, fstest.MapFS{"..data/a.sql": {Data: []byte("SELECT 1")}, "sub/b.sql": {}}))
	require.NoError(t, os.Symlink(filepath.Join("..data", "a.sql"), filepath.Join(dir, "a.sql")))
	require.NoError(t, os.Symlink("sub", filepath.Join(dir, "folder.sql")))
	src := source.Dir(dir + string(filepath.Separator))

	names, err := src.List(".")
	require.NoError(t, err)
	assert.Equal(t, []string{"a.sql", "folder.sql"}, names)
	names, err = src.List("sub")
	require.NoError(t, err)
	assert.Equal(t, []string{"b.sql"}, names)
	_, err = src.List("none")
	require.ErrorIs(t, err, fs.ErrNotExist)
	assert.ErrorContains(t, err, filepath.Join(dir, "none"))

	text, err := source.ReadText(src, "a.sql", 8)
	require.NoError(t, err)
	assert.Equal(t, "SELECT 1", text, "a mounted volume is made of links")
	_, err = source.ReadText(src, "a.sql", 7)
	assert.ErrorContains(t, err, "has 8 bytes and the limit is 7")
	_, err = source.ReadText(src, "folder.sql", 1<<20)
	assert.ErrorContains(t, err, "not a regular file")
}

func read(data string) (string, error) {
	return source.ReadText(source.FS(fstest.MapFS{"db/a.sql": {Data: []byte(data)}}, "./db/"),
		"a.sql", source.DefaultMaxSize)
}

func TestOtherEncodingsAreRefusedByName(t *testing.T) {
	for data, want := range map[string]string{
		"\xff\xfeS\x00;\x00":          "db/a.sql: the file has NUL bytes, as UTF-16 does",
		"\x00S\x00;":                  "UTF-16",
		"-- \uFFFD\nSELECT 'caf\xe9'": "db/a.sql:2:12: the byte 0xE9 is not UTF-8 (Latin-1",
	} {
		_, err := read(data)
		assert.ErrorContains(t, err, want)
	}
}

func FuzzReadText(f *testing.F) {
	for _, data := range []string{"", "\uFEFFa\r\nb\r\n", "\r\r\n\n\r", "\xff"} {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data string) {
		text, err := read(data)
		if strings.ToValidUTF8(data, "") != data || strings.Contains(data, "\x00") {
			require.Error(t, err)
			return
		}
		require.NoError(t, err)
		want := strings.TrimPrefix(data, "\uFEFF")
		if !strings.Contains(strings.ReplaceAll(want, "\r\n", ""), "\n") {
			want = strings.ReplaceAll(want, "\r\n", "\n")
		}
		require.Equal(t, want, text)
	})
}
