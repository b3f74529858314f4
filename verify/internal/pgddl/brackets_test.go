package pgddl

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// That tidy keeps the meaning is tested against the server, with testdata/everything.sql.
func FuzzReadingDefinitions(f *testing.F) {
	f.Add("CHECK ((((a >= 1) AND (a <= 2)) AND (b = ANY (ARRAY['a'::text, 'b'::text]))))")
	f.Add("SELECT (public.t.a)::text FROM ((public.t JOIN u ON ((t.a = 'x'::text))) CROSS JOIN v) WHERE ()")
	f.Add("WITH t AS (SELECT nextval('public.t'::regclass)) )(")
	f.Fuzz(func(t *testing.T, sql string) {
		assert.NotPanics(t, func() {
			for at := range asIndex + 1 {
				tidy(sql, at)
			}
			localNames{"public", map[string]bool{"t": true}}.shorten(sql)
			sameSQL(sql, "")
		})
	})
}
