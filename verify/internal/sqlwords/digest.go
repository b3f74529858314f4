package sqlwords

import (
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
)

// hugeStatement is the size in bytes from which a statement gets a digest. Its
// words would take up to sixteen times its size.
const hugeStatement = 1 << 20

// digest holds the words of a huge statement, without its data and its repetitions. Every
// name and every phrase of the code still occurs once.
type digest struct {
	words Words

	// starts holds, for each open bracket, the position where the current clause began. A
	// clause ends with a comma or a semicolon.
	starts []int
	seen   map[string]bool
}

func digestOf(sql string, depth int) Words {
	d := digest{starts: []int{0}, seen: map[string]bool{}}
	d.read(sql, depth)
	return d.words
}

func (d *digest) read(sql string, depth int) {
	// The strings of a statement that writes rows are data, and not code to execute.
	writesRows := false
	for token := range sqltext.Postgres.Tokens(sql) {
		switch {
		case token.Kind == sqltext.Comment:
		case token.Kind == sqltext.String && depth > 0 && !writesRows:
			d.read(token.Value(), depth-1)
		case token.Kind == sqltext.Number:
			d.add("0")
		default:
			word := wordFor(token)
			d.add(word)
			writesRows = word != ";" && (writesRows || word == "insert" || word == "update" || word == "delete")
		}
	}
}

func (d *digest) add(word string) {
	d.words = append(d.words, word)
	innermost := len(d.starts) - 1
	switch word {
	case "(", "[":
		d.starts = append(d.starts, len(d.words))
	case ")", "]":
		d.starts = d.starts[:max(innermost, 1)]
	case ",", ";":
		start := d.starts[innermost]
		if clause := strings.Join(d.words[start:], " "); d.seen[clause] {
			d.words = d.words[:start]
		} else {
			d.seen[clause] = true
		}
		d.starts[innermost] = len(d.words)
	}
}
