package scratch

import (
	"context"
	"encoding/hex"
	"fmt"
	"strings"
	"unicode"

	"github.com/pawlmigrate/pawl/verify/internal/tap"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// Recoding is what becomes of text that moves from one encoding to another.
type Recoding struct {
	// Lost is a character that only the old one can hold, or 0.
	Lost rune

	// Widths has the bytes that each kind of character takes.
	Widths []Width

	// Merged are two texts that only the new one takes to be equal, or the zero value.
	Merged [2]string
}

// Width is the number of bytes that a character takes in the old encoding and in the new.
type Width struct{ From, To int }

// specimens has characters of every width. One that the old encoding lacks is measured as a question mark.
const specimens = "aéßя€กｱ中😀"

// lookalikes are the kinds of difference that a collation may disregard.
var lookalikes = [][2]string{
	{"a", "A"}, {"e", "é"}, {"a", "ä"}, {"u", "ü"}, {"s", "ß"}, {"ss", "ß"}, {"a", "a "}, {"😀", "😎"},
}

// Recode asks the MySQL server of a [Lent] database to convert text from one encoding to another.
func (db *Database) Recode(ctx context.Context, from, to schema.Encoding) (recoding Recoding, _ error) {
	held := func(text string) string { return fmt.Sprintf("CONVERT(_utf8mb4 X'%x' USING %s)", text, from.Charset) }
	queries := []string{fmt.Sprintf(`SELECT HEX(CONVERT(held USING utf8mb4)),
		HEX(CONVERT(CONVERT(held USING %s) USING utf8mb4)) FROM (SELECT %s AS held) sample`, to.Charset, held(characters()))}
	var measures []string
	for _, r := range specimens {
		measures = append(measures,
			fmt.Sprintf("SELECT LENGTH(%[1]s), LENGTH(CONVERT(%[1]s USING %[2]s))", held(string(r)), to.Charset))
	}
	queries = append(queries, strings.Join(measures, " UNION "))
	for _, pair := range lookalikes {
		equalIn := func(e schema.Encoding) string {
			test := fmt.Sprintf("CONVERT(%[2]s USING %[1]s) = CONVERT(%[3]s USING %[1]s)",
				e.Charset, held(pair[0]), held(pair[1]))
			if e.Collation != "" {
				test += " COLLATE " + e.Collation
			}
			return test
		}
		queries = append(queries, "SELECT ("+equalIn(to)+") AND NOT ("+equalIn(from)+")")
	}
	err := db.backend.(*lentBackend).connected(ctx, func(conn tap.Conn) error {
		answers, err := conn.Query(ctx, queries...)
		if err != nil {
			return fmt.Errorf("convert text from %s to %s: %w", from.Charset, to.Charset, err)
		}
		converted := answers[0][0]
		recoding.Lost = firstLost(runesOf(converted[0]), runesOf(converted[1]))
		for _, row := range answers[1] {
			var width Width
			if _, err := fmt.Sscan(row[0]+" "+row[1], &width.From, &width.To); err != nil {
				return fmt.Errorf("measure text in %s and %s: %w", from.Charset, to.Charset, err)
			}
			recoding.Widths = append(recoding.Widths, width)
		}
		for i, answer := range answers[2:] {
			if answer[0][0] == "1" {
				recoding.Merged = lookalikes[i]
				break
			}
		}
		return nil
	})
	return recoding, err
}

// characters returns an emoji and each visible character of the basic plane. A character set that has one
// character beyond that plane has them all.
func characters() string {
	var text strings.Builder
	for r := range rune(0x10000) {
		if unicode.IsGraphic(r) {
			text.WriteRune(r)
		}
	}
	return "\U0001F600" + text.String()
}

func runesOf(hexadecimal string) []rune {
	text, _ := hex.DecodeString(hexadecimal) // The server's HEX wrote it.
	return []rune(string(text))
}

// firstLost returns a character that a conversion has replaced, a letter or a symbol if it can, or else 0.
func firstLost(before, after []rune) (lost rune) {
	for i, r := range before {
		if i < len(after) && after[i] == r {
			continue
		}
		if lost = r; unicode.In(r, unicode.Lu, unicode.Ll, unicode.So) {
			break
		}
	}
	return lost
}
