package screen

import (
	"io"
	"os"
	"runtime"

	"golang.org/x/term"
)

// logWidth is the room assumed where there is no terminal to ask.
const logWidth = 120

// Screen is an output, and what it can show.
type Screen struct {
	io.Writer

	// terminal is nil if lines cannot be redrawn.
	terminal *os.File
	coloured bool
}

// New returns a Screen for w, after finding out whether w is a terminal.
func New(w io.Writer) Screen {
	file, ok := w.(*os.File)
	if !ok || !term.IsTerminal(int(file.Fd())) || os.Getenv("TERM") == "dumb" {
		return Screen{Writer: w}
	}
	// The old Windows console prints escape sequences as they are.
	understood := runtime.GOOS != "windows" || os.Getenv("WT_SESSION") != ""
	return Screen{Writer: w, terminal: file, coloured: understood && os.Getenv("NO_COLOR") == ""}
}

func (s Screen) width() int {
	if s.terminal != nil {
		if columns, _, err := term.GetSize(int(s.terminal.Fd())); err == nil && columns > 0 {
			return columns
		}
	}
	return logWidth
}

// Colour is a terminal's code for a colour. The zero value is no colour.
type Colour string

// The colours in use.
const (
	Bold   Colour = "1"
	Red    Colour = "31"
	Green  Colour = "32"
	Yellow Colour = "33"
)

// Paint colours text, if the screen shows colours.
func (s Screen) Paint(colour Colour, text string) string {
	if !s.coloured || colour == "" {
		return text
	}
	return "\x1b[" + string(colour) + "m" + text + "\x1b[0m"
}
