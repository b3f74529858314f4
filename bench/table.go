package main

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

const (
	blank    = "–"
	megabyte = 1_000_000
)

type table struct {
	caption string
	header  []string
	rows    [][]string
}

// render writes the tables that have rows as Markdown.
func render(tables []*table) string {
	var text strings.Builder
	for _, t := range tables {
		if len(t.rows) == 0 {
			continue
		}
		text.WriteString(t.caption + "\n\n")
		for _, row := range append([][]string{t.header, slices.Repeat([]string{"---"}, len(t.header))}, t.rows...) {
			text.WriteString("| " + strings.Join(row, " | ") + " |\n")
		}
		text.WriteString("\n")
	}
	return text.String()
}

// median returns the median of a figure. Of an even number of samples, it takes the upper
// of the middle two.
func median[S any, N cmp.Ordered](samples []S, of func(S) N) N {
	return of(slices.SortedFunc(slices.Values(samples), func(a, b S) int {
		return cmp.Compare(of(a), of(b))
	})[len(samples)/2])
}

func count(n int) string { return humanize.Comma(int64(n)) }

func megabytes(bytes int) string { return fmt.Sprintf("%.0f MB", float64(bytes)/megabyte) }

// ratio rounds down, so that a missed target never shows as reached.
func ratio(r float64) string {
	if r < 10 {
		return fmt.Sprintf("%.2f", math.Floor(r*100)/100)
	}
	return fmt.Sprintf("%.0f", math.Floor(r))
}

func duration(d time.Duration) string {
	switch ms := d.Seconds() * 1000; {
	case ms < 10:
		return fmt.Sprintf("%.2f ms", ms)
	case ms < 100:
		return fmt.Sprintf("%.1f ms", ms)
	case ms < 1000:
		return fmt.Sprintf("%.0f ms", ms)
	}
	return fmt.Sprintf("%.2f s", d.Seconds())
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "**missed**"
}

// aroundMarkers returns a file's text before and after the place for a suite's tables.
func aroundMarkers(path, name string) (before, after string, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return "", "", err
	}
	opening, closing := "<!-- begin "+name+" -->\n", "<!-- end "+name+" -->"
	before, rest, _ := strings.Cut(string(text), opening)
	_, after, found := strings.Cut(rest, closing)
	if !found {
		return "", "", fmt.Errorf("%s has no place for the tables: add the lines %s and %s",
			path, strings.TrimSpace(opening), closing)
	}
	return before + opening, closing + after, nil
}

// checkMarkers checks that the manual has a place for each suite's tables, before minutes
// are spent on measuring.
func checkMarkers(path string, chosen []suite) error {
	if path == "" {
		return nil
	}
	for _, s := range chosen {
		if _, _, err := aroundMarkers(path, s.name); err != nil {
			return err
		}
	}
	return nil
}

func rewrite(path, name, tables string) error {
	before, after, err := aroundMarkers(path, name)
	if err != nil {
		return err
	}
	return os.WriteFile(path, []byte(before+tables+after), 0o644)
}
