package sqltext_test

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pawlmigrate/pawl/sqltext"
)

func digest(canonical string) string {
	sum := sha256.Sum256([]byte(canonical))
	return hex.EncodeToString(sum[:8])
}

// Databases hold these values: a change here stops their next migration.
func TestChecksumGolden(t *testing.T) {
	for _, c := range []struct {
		dialect               sqltext.Dialect
		text, canonical, want string
	}{
		{pg, "-- nothing", "", "e3b0c44298fc1c14"},
		{pg, "SELECT a=-1 -- why", "SELECT a = - 1 ;", "c327b13d793b200e"},
		{
			pg, "\\restrict k\n;DO $$a\r\n b$$;;SELECT E'a' --c\r\n 'b'::text,1.5e-3",
			"DO $$a\n b$$ ;SELECT E'a'\n'b' :: text , 1.5e-3 ;", "5c6cccbf9cfca673",
		},
		{sqlite, "SELECT [a b]||x'00'/**/;", "SELECT [a b] || x'00' ;", "f011b266c1e30c62"},
		{mysql, "DELIMITER //\nDO @a<=>1/*! +1 */// # c", "DO @ a <=> 1 /*! +1 */ ;", "eb546e628dad8c25"},
		{mysql, "LANGUAGE JS AS $$ a=1; $$", "LANGUAGE JS AS $$ a = 1 ;$$ ;", "c4b7ab4f1db1d9ac"},
	} {
		assert.Equal(t, c.want, c.dialect.Checksum(c.text), c.text)
		assert.Equal(t, c.want, digest(c.canonical), c.canonical)
	}
}

func TestChecksumAtEveryLength(t *testing.T) {
	for n := range 1100 {
		literal := "'" + strings.Repeat("x", n) + "'"
		assert.Equal(t, digest("a "+literal+" b ;"), pg.Checksum("a\n"+literal+"b"), n)
	}
}

func TestChecksumIgnoresLayout(t *testing.T) {
	for _, d := range dialects {
		for a, b := range map[string]string{
			"a=1": "a = 1;", "x=-1": "x = - 1", "a;b": "\uFEFF;a;;/* c */\r\nb -- d", "'a\r\nb'": "'a\nb'", "'a\rb'": "'a\nb'",
		} {
			assert.Equal(t, d.Checksum(a), d.Checksum(b), "%s: %q", d, a)
		}
	}
}

func TestChecksumSeesMeaning(t *testing.T) {
	for d, pairs := range map[sqltext.Dialect]map[string]string{
		pg: {
			"a b": "ab", "a;b": "a b", "'a b'": "'a  b'", "$$a b$$": "$$a  b$$", `"a"`: `"A"`, "'a''b'": "'a' 'b'",
			"'a'\n'b'": "'a' 'b'", "E'a'": "E 'a'", "a@-1": "a@ -1", "1e1": "1 e1", "a -- b\nc": "a -- b c", `\i a`: `\i b`,
		},
		sqlite: {"x'00'": "x '00'", "[a b]": "[a  b]"},
		mysql:  {"a /*! b */": "a", "a /*M! b */": "a", "a /*+ b */": "a", "1--1": "1-- 1"},
	} {
		for a, b := range pairs {
			assert.NotEqual(t, d.Checksum(a), d.Checksum(b), "%s: %q", d, a)
		}
	}
}
