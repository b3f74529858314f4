package sqltext

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

// Checksum identifies the SQL in text, whatever its formatting. It is a stored
// format: the first 16 hex digits of the SHA-256 of this canonical text.
//
//   - Each token stands as written, followed by one space. A token holds a
//     space only between its quotes, so no two sequences of tokens read alike.
//   - Comments and a byte-order mark are left out, as are \restrict,
//     \unrestrict and DELIMITER lines. MySQL's /*! */, /*M! */ and /*+ */ stay.
//   - Each run of semicolons and delimiters is one ";" with no space after it.
//     There is none at the start, and always one after the last token.
//   - Inside a token, CRLF and a lone CR are LF. One LF joins the parts of a
//     PostgreSQL string that is continued on a later line.
//
// So "SELECT a=-1 -- why" is hashed as "SELECT a = - 1 ;". Letter case counts,
// and so do white space and comments inside a string or a dollar-quoted body.
// MySQL's dollar-quoted bodies are the exception: they are read as more tokens.
// The data of a COPY is one token.
func (d Dialect) Checksum(text string) string { return checksum(d.lex(text)) }

func checksum(l lexer) string {
	// These are local variables, and the writers are closures, so that they stay off the heap.
	var (
		hash   = sha256.New()
		buffer [512]byte
		filled int
	)
	write := func(s string) {
		for {
			n := copy(buffer[filled:], s)
			if filled += n; filled < len(buffer) {
				return
			}
			hash.Write(buffer[:])
			filled, s = 0, s[n:]
		}
	}
	writeLines := func(s string) {
		for {
			line, rest, found := strings.Cut(s, "\r")
			if write(line); !found {
				return
			}
			write("\n")
			s = strings.TrimPrefix(rest, "\n")
		}
	}

	inStatement := false
	l.dollarBody = bodiesAreCode
	for t := l.next(); t.Kind != endOfText; t = l.next() {
		switch {
		case t.Kind == Comment, t.Kind == Command && isOnlyForClient(t):
			continue
		case t.isTerminator():
			if inStatement {
				write(";")
			}
			inStatement = false
			continue
		case t.Kind == Word || t.Kind == Symbol || t.Kind == Number:
			write(t.Text)
		case t.Kind == String && l.dialect == Postgres && t.Text[0] != '$':
			backslashes := lower(t.Text[0]) == 'e'
			part, rest := cutPart(t.Text, backslashes)
			for writeLines(part); rest != ""; writeLines(part) {
				write("\n")
				part, rest = cutPart(rest, backslashes)
			}
		default:
			writeLines(t.Text)
		}
		write(" ")
		inStatement = true
	}
	if inStatement {
		write(";")
	}
	hash.Write(buffer[:filled])
	var sum [sha256.Size]byte
	var digits [16]byte
	hex.Encode(digits[:], hash.Sum(sum[:0])[:len(digits)/2])
	return string(digits[:])
}
