package layout

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqltext"
)

func FuzzParseName(f *testing.F) {
	for _, seed := range []string{
		"0001_a.sql", "1.up.sql", "1_a.b.DOWN.sql", "R_a.sql", "2_a.go", "a.SQL", ".sql", "99999999999999999999.sql",
		"V1_2__a.sql", "a/U1__b.sql", "2019-02-26-002946-0000_a/up.sql", "01_a/migration.sql",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, file string) {
		m, err := parseName(file)
		switch {
		case err != nil:
		case m.Kind == 0:
			require.False(t, strings.HasSuffix(file, ".sql") && !strings.Contains(file, "/"),
				"a SQL file is never passed over")
		case m.Kind == Repeatable:
			require.Less(t, m.Version, int64(-1))
		default:
			require.GreaterOrEqual(t, m.Version, int64(0))
			require.Contains(t, file, m.Written)
			require.Contains(t, file, m.Name)
			_, _ = writeOut(m.Written)
		}
	})
}

func FuzzSections(f *testing.F) {
	for _, seed := range []string{
		"-- +goose Up\n-- +goose StatementBegin\nSELECT 1\n-- +goose StatementEnd\n-- +goose Down\nVACUUM;",
		"--migrate:up transaction:false\nSELECT 1;\n-- migrate:down\n",
		"-- +migrate Up notransaction\nCOPY a FROM stdin;\n-- +migrate Down\n\\.\n-- +migrate Down",
		"-- atlas:delimiter \\n\\n\nSELECT 1\n\nBEGIN; ---- create above / drop below ----\nSELECT 2;",
	} {
		f.Add(seed, uint8(0))
		f.Add(seed, uint8(2))
	}
	f.Fuzz(func(t *testing.T, text string, backend uint8) {
		d := &Directory{src: source.Memory(nil), dialect: sqltext.Dialect(backend%3 + 1),
			files: engine.NewFiles(source.Memory(nil), 0, engine.Config{})}
		read := file{Directory: d, outline: outlineOf(text), text: text}
		read.readAtlasDirectives(Atlas)
		for dir, want := range []string{text[:read.upEnd], text} {
			read.within = Direction(dir)
			sql, err := read.withoutAnnotations()
			if err != nil || read.within == Down && !read.hasDown {
				return
			}
			if read.delimiter != "" {
				sql = withSemicolons(sql, read.delimiter, d.dialect)
			}
			require.Equal(t, strings.Count(want, "\n"), strings.Count(sql, "\n"), "statements keep their lines")
		}
	})
}
