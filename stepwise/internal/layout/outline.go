package layout

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/pawlmigrate/pawl/internal/advice"
	"github.com/pawlmigrate/pawl/sqltext"
)

// outline is what a file's annotations say. They are found by line, whatever the
// SQL around them, because that is how the tools that define them find them.
type outline struct {
	// layout is nil if the file has no annotations.
	layout *Layout

	// upLine is the line of the annotation that opens the up, or 0.
	upLine int

	// The down, if there is one, starts where the up ends.
	upEnd   int
	hasDown bool

	// noTransaction is indexed by direction.
	noTransaction [2]bool

	annotations []annotation

	// blockLine is the line of a StatementBegin that is still open.
	blockLine int

	// doubtLine is the line of a comment that may be meant to open the down.
	doubtLine int

	// fault is the first reason why the file cannot run. It does not stand in the
	// way of a checksum, since another tool may have applied the file.
	fault     error
	faultLine int
}

// annotation is a stretch of a file that is not SQL.
type annotation struct {
	start, end int
	effect     effect
}

func outlineOf(text string) outline {
	o := outline{upEnd: len(text)}
	rows := rowsIn(text)
	for start, number := 0, 1; start < len(text); number++ {
		line, _, _ := strings.Cut(text[start:], "\n")
		if len(rows) > 0 && start >= rows[0].Offset {
			start, line, rows = rows[0].Offset, rows[0].Text, rows[1:]
			number += strings.Count(line, "\n")
		} else if strings.Contains(line, "--") {
			o.read(line, start, number)
		}
		start += len(line) + 1
	}
	if o.blockLine != 0 {
		o.refuse(o.blockLine, "this StatementBegin is never closed", "add its StatementEnd")
	}
	if o.doubtLine != 0 && !o.hasDown {
		o.refuse(o.doubtLine,
			"this is nearly the annotation of a down, and what follows would run as part of the up",
			"write "+o.expected().divider+" exactly, or remove it")
	}
	if o.upLine == 0 && o.layout != nil && o.layout.opener != "" {
		o.refuse(1, "the file has annotations, but none that opens the migration", "add "+o.layout.opener)
	}
	return o
}

// rowsIn returns the data of each COPY, in which nothing is an annotation.
func rowsIn(text string) (rows []sqltext.Token) {
	if !strings.Contains(text, "\n\\.") {
		return nil
	}
	for token := range sqltext.Postgres.Tokens(text) {
		if token.Kind == sqltext.CopyData {
			rows = append(rows, token)
		}
	}
	return rows
}

// expected returns the layout whose down annotation the file could have. tern's needs no annotation
// before it.
func (o *outline) expected() *Layout { return cmp.Or(o.layout, Tern) }

func (o *outline) read(line string, start, number int) {
	if i := strings.Index(line, ternDivider); i >= 0 {
		o.annotate(Tern, annotation{start + i, start + i + len(ternDivider), opensDown}, number)
		return
	}
	comment := strings.TrimSpace(line)
	if !strings.HasPrefix(comment, "--") {
		return
	}
	for _, layout := range annotated {
		command, found := layout.annotation(comment)
		if !found {
			continue
		}
		effect, known := o.effectOf(layout, strings.ToLower(command), number)
		// Without a "+" or other annotations, it may be prose that happens to start like one.
		if !known && !strings.Contains(layout.opener, "+") && (o.layout != layout || strings.Contains(command, " ")) {
			break
		} else if !known {
			o.refuse(number,
				fmt.Sprintf("unknown annotation %.40q", strings.ToLower(strings.Trim(comment, "- \t"))),
				layout.Name+" has "+listed(layout.commands))
		}
		o.annotate(layout, annotation{start, start + len(line), effect}, number)
		return
	}
	if o.resemblesDown(comment) {
		o.doubtLine = number
	}
}

func (o *outline) effectOf(layout *Layout, command string, number int) (_ effect, known bool) {
	words := strings.Fields(command)
	if layout.options == nil || len(words) == 0 {
		effect, known := layout.commands[command]
		return effect, known
	}
	effect, known := layout.commands[words[0]]
	for _, word := range words[1:] {
		option, isOption := layout.options[word]
		if effect |= option; known && !isOption &&
			(strings.Contains(word, ":") || strings.Contains(word, "transaction")) {
			o.refuse(number, fmt.Sprintf("unknown option %.40q", word), layout.Name+" has "+listed(layout.options))
		}
	}
	return effect, known
}

func listed(words map[string]effect) string {
	return strings.Join(slices.Sorted(maps.Keys(words)), ", ")
}

// resemblesDown recognises a down's annotation with a slip in its spacing,
// punctuation or case.
func (o *outline) resemblesDown(comment string) bool {
	wanted := o.expected().divider
	isFiller := func(c rune) bool { return !unicode.IsLetter(c) }
	for _, c := range comment {
		if isFiller(c) {
			continue
		}
		if wanted = strings.TrimLeftFunc(wanted, isFiller); wanted == "" {
			return o.expected().options != nil && strings.Contains(comment, "transaction")
		} else if unicode.ToLower(c) != unicode.ToLower(rune(wanted[0])) {
			return false
		}
		wanted = wanted[1:]
	}
	return strings.TrimLeftFunc(wanted, isFiller) == ""
}

func (o *outline) annotate(layout *Layout, a annotation, number int) {
	if o.layout != nil && o.layout != layout {
		o.refuse(number, "this annotation is of another tool than the ones before it",
			"keep to one tool's in a file")
	}
	o.layout, o.annotations = layout, append(o.annotations, a)
	switch a.effect &^ noTransaction {
	case opensUp:
		if o.upLine != 0 || o.hasDown {
			o.refuse(number, "a file has one up, which comes before its down", "move this one to a file of its own")
		}
		o.upLine = number
	case opensDown:
		if o.hasDown {
			o.refuse(number, "a file has one down", "remove this annotation")
			return
		}
		o.upEnd, o.hasDown = a.start, true
	case opensBlock:
		o.blockLine = number
	case closesBlock:
		o.blockLine = 0
	case neverTransaction:
		o.noTransaction = [2]bool{true, true}
	}
	if a.effect&noTransaction != 0 && o.hasDown {
		o.noTransaction[Down] = true
	} else if a.effect&noTransaction != 0 {
		o.noTransaction[Up] = true
	}
}

func (o *outline) refuse(number int, cause, fix string) {
	if o.fault == nil {
		o.fault, o.faultLine = fmt.Errorf("%s: %w", cause, advice.Of("%s", fix)), number
	}
}

// stretch is the SQL between two annotations.
type stretch struct {
	from, to int

	// after is the annotation that ends the stretch, unless it is a direction's last.
	after annotation

	// substituted is set within goose's ENVSUB ON.
	substituted bool
}

// stretches returns the SQL of one direction.
func (o *outline) stretches(text string, dir Direction) (all []stretch) {
	var next stretch
	for _, a := range o.annotations {
		if a.start == o.upEnd && dir == Up {
			break
		}
		next.to, next.after = a.start, a
		if all = append(all, next); a.start == o.upEnd {
			all = nil
		}
		substituted := a.effect == substitutionOn || next.substituted && a.effect != substitutionOff
		next = stretch{from: a.end, substituted: substituted}
	}
	if next.to = len(text); dir == Up {
		next.to = o.upEnd
	}
	return append(all, next)
}
