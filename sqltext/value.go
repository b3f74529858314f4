package sqltext

import (
	"encoding/hex"
	"strconv"
	"strings"
	"unicode/utf16"
)

// Value returns the content of a String or a QuotedName, without quotes and
// escapes, the code in a CodeComment, and the text of any other token. In a U&
// quote the escape character is taken to be the backslash: a UESCAPE clause is
// not part of the token.
func (t Token) Value() string {
	if t.Kind == CodeComment {
		return strings.TrimLeft(strings.TrimSuffix(t.Text, "*/"), "/*M!+0123456789")
	}
	if t.Kind != String && t.Kind != QuotedName {
		return t.Text
	}
	text, prefix := t.Text, lower(t.Text[0])
	switch prefix {
	case '$':
		tag := strings.IndexByte(text[1:], '$') + 2
		return text[tag : len(text)-tag]
	case '[':
		return text[1 : len(text)-1]
	case '\'':
		// Most strings have nothing to decode, and a file of data has millions.
		if inner := text[1 : len(text)-1]; strings.IndexByte(inner, '\'') < 0 && strings.IndexByte(inner, '\\') < 0 {
			return inner
		}
	}
	var unescape unescaper
	switch {
	case prefix == 'e':
		unescape = unescapePostgres
	case prefix == 'u':
		unescape = unescapeUnicode
	case t.dialect == MySQL && t.Kind == String:
		unescape = unescapeMySQL
	}
	var value strings.Builder
	value.Grow(len(text))
	for rest := text[strings.IndexAny(text, "'\"`"):]; rest != ""; {
		part := rest
		if rest = ""; t.dialect == Postgres && t.Kind == String {
			part, rest = cutPart(part, prefix == 'e')
		}
		unquote(&value, part, unescape)
	}
	if prefix == 'x' && t.dialect != Postgres {
		if decoded, err := hex.DecodeString(value.String()); err == nil {
			return string(decoded)
		}
	}
	return value.String()
}

// An unescaper decodes the escape at the start of text, which follows a
// backslash and is not empty.
type unescaper func(text string) (value string, length int)

func unquote(value *strings.Builder, quoted string, unescape unescaper) {
	quote, content := quoted[0], quoted[1:len(quoted)-1]
	for i := 0; i < len(content); i++ {
		c := content[i]
		if c == '\\' && unescape != nil && i+1 < len(content) {
			decoded, length := unescape(content[i+1:])
			value.WriteString(decoded)
			i += length
			continue
		}
		value.WriteByte(c)
		if c == quote {
			i++
		}
	}
}

func unescapeMySQL(text string) (string, int) {
	if i := strings.IndexByte("0bnrtZ", text[0]); i >= 0 {
		return "\x00\b\n\r\t\x1a"[i : i+1], 1
	}
	if text[0] == '%' || text[0] == '_' { // kept, for LIKE
		return `\` + text[:1], 1
	}
	return text[:1], 1
}

func unescapePostgres(text string) (string, int) {
	if i := strings.IndexByte("bfnrt", text[0]); i >= 0 {
		return "\b\f\n\r\t"[i : i+1], 1
	}
	if b, length := leadingByte(text, 8, 3); length > 0 {
		return b, length
	}
	if b, length := leadingByte(text[1:], 16, 2); text[0] == 'x' && length > 0 {
		return b, 1 + length
	}
	return unescapeCodePoint(text, "u", "U", 8)
}

func unescapeUnicode(text string) (string, int) { return unescapeCodePoint(text, "", "+", 6) }

// leadingByte reads a byte written with at most maxDigits digits.
func leadingByte(text string, base, maxDigits int) (string, int) {
	for length := min(maxDigits, len(text)); length > 0; length-- {
		if n, err := strconv.ParseUint(text[:length], base, 16); err == nil {
			return string([]byte{byte(n & 0xFF)}), length
		}
	}
	return "", 0
}

// unescapeCodePoint reads four hex digits after the short prefix, or longDigits
// after the long one, and joins a surrogate pair.
func unescapeCodePoint(text, short, long string, longDigits int) (string, int) {
	read := func(text string) (rune, int) {
		prefix, digits := short, 4
		if strings.HasPrefix(text, long) {
			prefix, digits = long, longDigits
		}
		if rest, ok := strings.CutPrefix(text, prefix); ok && len(rest) >= digits {
			if n, err := strconv.ParseUint(rest[:digits], 16, 31); err == nil {
				return rune(n), len(prefix) + digits
			}
		}
		return 0, 0
	}
	r, length := read(text)
	if length == 0 {
		return text[:1], 1
	}
	if utf16.IsSurrogate(r) && at(text, length) == '\\' {
		if low, more := read(text[length+1:]); more > 0 {
			return string(utf16.DecodeRune(r, low)), length + 1 + more
		}
	}
	return string(r), length
}
