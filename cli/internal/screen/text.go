// Package screen lays out the command's text for a terminal or a log.
package screen

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"golang.org/x/text/width"
)

// Printable escapes the characters that would move the cursor, end the line or reverse the
// direction of the text, so that a name cannot disturb the output.
func Printable(text string) string {
	var out strings.Builder
	for _, c := range text {
		if unicode.In(c, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control) {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(c), "'"))
		} else {
			out.WriteRune(c)
		}
	}
	return out.String()
}

// Paragraph lays out a message that may have several lines, after a label. It indents all lines but
// the first. It leaves out a line that repeats the one before, as a client's error does for each
// attempt to connect.
func (s Screen) Paragraph(colour Colour, label, text string) string {
	lines := slices.Compact(strings.Split(label+" "+text, "\n"))
	for i, line := range lines {
		if lines[i] = Printable(strings.TrimPrefix(line, "\t")); i > 0 {
			lines[i] = indent + lines[i]
		}
		lines[i] = s.Wrap(lines[i])
	}
	return s.Paint(colour, label) + strings.TrimPrefix(strings.Join(lines, "\n"), label) + "\n"
}

const indent = "  "

// Wrap breaks a printable line between words, on a terminal. In a log it stays
// one line, for grep.
func (s Screen) Wrap(line string) string { return s.WrapUnder(line, indent) }

// WrapUnder is Wrap with another indent for the lines that it adds.
func (s Screen) WrapUnder(line, indent string) string {
	if s.terminal == nil {
		return line
	}
	return wrap(line, indent, s.width())
}

func wrap(line, indent string, room int) string {
	var out strings.Builder
	used := 0
	for word := range strings.SplitAfterSeq(line, " ") {
		if used > len(indent) && used+cells(word) > room {
			out.WriteString("\n" + indent)
			used = len(indent)
		}
		out.WriteString(word)
		used += cells(word)
	}
	return out.String()
}

// Count is a number and a noun that agrees with it.
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

func cells(text string) int {
	total := 0
	for _, c := range text {
		total += cellsOf(c)
	}
	return total
}

func cellsOf(c rune) int {
	switch kind := width.LookupRune(c).Kind(); {
	case unicode.In(c, unicode.Mn, unicode.Me, unicode.Cf):
		return 0
	case kind == width.EastAsianWide || kind == width.EastAsianFullwidth:
		return 2
	}
	return 1
}

const ellipsis = "..."

// head keeps as much of the start of text as fits.
func head(text string, room int) string {
	if cells(text) <= room {
		return text
	}
	room -= len(ellipsis)
	for offset, c := range text {
		if room -= cellsOf(c); room < 0 {
			return text[:offset] + ellipsis
		}
	}
	return text
}

// tail keeps as much of the end of text as fits.
func tail(text string, room int) string {
	excess := cells(text) - room
	if excess <= 0 {
		return text
	}
	excess += len(ellipsis)
	for offset, c := range text {
		if excess <= 0 {
			return ellipsis + text[offset:]
		}
		excess -= cellsOf(c)
	}
	return ellipsis
}

// Excerpt shows a line of a file with a caret under a column, which counts
// characters from 1. A line that does not fit is cut around the caret.
func (s Screen) Excerpt(line, column int, text string) string {
	split := len(text)
	for offset := range text {
		if column--; column <= 0 {
			split = offset
			break
		}
	}
	show := func(part string) string { return Printable(strings.ReplaceAll(part, "\t", "    ")) }
	before, after := show(text[:split]), show(text[split:])

	gutter := fmt.Sprintf("  %d | ", line)
	room := max(s.width()-len(gutter)-1, 20)
	before = tail(before, room-min(cells(after), room/3))
	after = head(after, room-cells(before))
	return fmt.Sprintf("%s%s%s\n%*s%*s%s\n",
		gutter, before, after, len(gutter), "| ", cells(before), "", s.Paint(Red, "^"))
}

// Cell is an entry in a table.
type Cell struct {
	Text   string
	Colour Colour
}

// Headings returns the first row of a table.
func Headings(texts ...string) (row []Cell) {
	for _, text := range texts {
		row = append(row, Cell{text, Bold})
	}
	return row
}

// Table lines up rows of equal length.
func (s Screen) Table(rows [][]Cell) string {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], cells(Printable(cell.Text)))
		}
	}
	var out strings.Builder
	for _, row := range rows {
		var line strings.Builder
		for i, cell := range row {
			text := Printable(cell.Text)
			line.WriteString(s.Paint(cell.Colour, text) + strings.Repeat(" ", widths[i]-cells(text)+2))
		}
		out.WriteString(strings.TrimRight(line.String(), " ") + "\n")
	}
	return out.String()
}

// Duration rounds a time to what a person cares about.
func Duration(d time.Duration) string {
	switch {
	case d < time.Second:
		return max(d.Round(time.Millisecond), time.Millisecond).String()
	case d < time.Minute:
		return d.Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}
