package sqltext_test

import (
	"strings"
	"testing"

	"github.com/pawlmigrate/pawl/sqltext"
)

const (
	smallFile = "-- Orders.\nCREATE TABLE orders_0042 (id BIGINT PRIMARY KEY, note TEXT NOT NULL DEFAULT 'none', n INT);\n"
	insert    = "INSERT INTO order_lines (id, note) VALUES (12345, 'a note of some length');\n"
)

func BenchmarkChecksum(b *testing.B) {
	for name, text := range map[string]string{"small": smallFile, "large": strings.Repeat(insert, 100_000)} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(text)))
			b.ReportAllocs()
			for b.Loop() {
				pg.Checksum(text)
			}
		})
	}
}

func BenchmarkParse(b *testing.B) {
	for _, d := range dialects {
		b.Run(d.String(), func(b *testing.B) { benchmarkParse(b, d, strings.Repeat(insert, 100_000)) })
	}
}

// Each of these would take minutes if the work grew with the square of the input.
func BenchmarkParseRepetitive(b *testing.B) {
	const n = 1 << 19
	for name, c := range map[string]struct {
		dialect sqltext.Dialect
		text    string
	}{
		"signs":       {pg, strings.Repeat("+-", n)},
		"one line":    {pg, strings.Repeat("é;", n)},
		"comments":    {pg, strings.Repeat("/* ", n) + strings.Repeat("*/ ", n)},
		"lone CR":     {pg, strings.Repeat("--\r", n)},
		"backslashes": {pg, "E'" + strings.Repeat(`\\\'`, n) + "'"},
		"delimiters":  {mysql, "DELIMITER $$\n" + strings.Repeat("a$$", n)},
	} {
		b.Run(name, func(b *testing.B) { benchmarkParse(b, c.dialect, c.text) })
	}
}

func benchmarkParse(b *testing.B, d sqltext.Dialect, text string) {
	b.Helper()
	b.SetBytes(int64(len(text)))
	b.ReportAllocs()
	for b.Loop() {
		parse(b, d, text)
	}
}

func BenchmarkSettingsOfAnInsert(b *testing.B) {
	s := sqltext.Statement{
		SQL: "INSERT INTO t VALUES " + strings.Repeat("(12345, 'a note of some length'), ", 100_000) + "(1, '')",
	}
	b.SetBytes(int64(len(s.SQL)))
	for b.Loop() {
		s.Settings()
	}
}
