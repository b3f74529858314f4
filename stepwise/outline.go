package stepwise

import (
	"fmt"
	"slices"
	"sort"
	"strings"
	"unicode"

	"github.com/pawlmigrate/pawl/sqltext"
)

// layout is the way in which a file marks its up and its down.
type layout uint8

const (
	plainLayout layout = iota
	gooseLayout
	dbmateLayout
	ternLayout
)

const (
	ternSeparator = "---- create above / drop below ----"
	ternDisableTx = "---- tern: disable-tx ----"
	ternWords     = "createabovedropbelow"
)

// outline is what a file's annotations say. They are found by line, whatever the
// SQL around them, because that is how the tools that define them find them.
type outline struct {
	layout layout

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
	fault     string
	faultLine int
}

// annotation is a stretch of a file that is not SQL.
type annotation struct {
	start, end    int
	endsStatement bool
}

func outlineOf(text string) outline {
	o := outline{upEnd: len(text)}
	for start, number := 0, 1; start < len(text); number++ {
		line, _, _ := strings.Cut(text[start:], "\n")
		if strings.Contains(line, "--") {
			o.read(line, start, number)
		}
		start += len(line) + 1
	}
	if o.blockLine != 0 {
		o.refuse(o.blockLine, "this StatementBegin is never closed: add -- +goose StatementEnd")
	}
	if o.doubtLine != 0 && !o.hasDown {
		o.refuse(o.doubtLine, "this is nearly the annotation of a down, and what follows would run as part of the up: write -- +goose Down, -- migrate:down or "+ternSeparator+" exactly, or remove it")
	}
	if o.upLine == 0 && (o.layout == gooseLayout || o.layout == dbmateLayout) {
		o.refuse(1, "the file has annotations, but none that opens the migration: add -- +goose Up or -- migrate:up")
	}
	return o
}

func (o *outline) read(line string, start, number int) {
	if i := strings.Index(line, ternSeparator); i >= 0 {
		o.annotate(ternLayout, annotation{start: start + i, end: start + i + len(ternSeparator)}, number)
		o.openDown(start+i, number)
		return
	}
	line, whole := strings.TrimSpace(line), annotation{start: start, end: start + len(line)}
	comment, isComment := strings.CutPrefix(line, "--")
	if !isComment {
		return
	}
	comment = strings.TrimSpace(comment)
	// goose ignores any further dashes.
	switch bare := strings.Trim(comment, "- \t"); {
	case strings.HasPrefix(bare, "+goose"):
		command := strings.TrimSpace(bare[len("+goose"):])
		whole.endsStatement = strings.EqualFold(command, "statementend")
		o.annotate(gooseLayout, whole, number)
		o.readGoose(command, start, number)
	case strings.HasPrefix(comment, "migrate:"):
		switch words := strings.Fields(strings.ToLower(comment)); {
		case words[0] == "migrate:up" || words[0] == "migrate:down":
			o.annotate(dbmateLayout, whole, number)
			o.readDbmate(words, start, number)
		case o.layout == dbmateLayout && len(words) == 1:
			o.refuse(number, fmt.Sprintf("unknown annotation %.40q: dbmate has migrate:up and migrate:down", comment))
		case o.resemblesDown(comment):
			o.doubtLine = number
		}
	case line == ternDisableTx:
		o.annotate(ternLayout, whole, number)
		o.noTransaction[o.direction()] = true
	case strings.HasPrefix(comment, "+migrate "):
		o.refuse(number, "sql-migrate's annotations are not supported, and the down would run as part of the up: write +goose in place of +migrate")
	case o.resemblesDown(bare):
		o.doubtLine = number
	}
}

// resemblesDown recognises a down's annotation with a slip in its spacing,
// punctuation or case.
func (o *outline) resemblesDown(comment string) bool {
	wanted := [...]string{plainLayout: ternWords, ternLayout: ternWords, gooseLayout: "goosedown", dbmateLayout: "migratedown"}[o.layout]
	for _, c := range comment {
		if !unicode.IsLetter(c) {
			continue
		}
		if wanted == "" || unicode.ToLower(c) != rune(wanted[0]) {
			return o.layout == dbmateLayout && wanted == "" && strings.Contains(comment, "transaction:")
		}
		wanted = wanted[1:]
	}
	return wanted == ""
}

func (o *outline) readGoose(command string, start, number int) {
	switch command = strings.ToLower(command); command {
	case "up":
		o.openUp(number)
	case "down":
		o.openDown(start, number)
	case "statementbegin":
		o.blockLine = number
	case "statementend":
		o.blockLine = 0
	case "envsub on":
		o.refuse(number, "goose's ENVSUB is not supported: write the values into the file, or make this a Go migration")
	case "envsub off":
	case "no transaction":
		o.noTransaction = [2]bool{true, true}
	default:
		o.refuse(number, fmt.Sprintf("unknown annotation %.40q: goose has Up, Down, StatementBegin, StatementEnd and NO TRANSACTION", "+goose "+command))
	}
}

func (o *outline) readDbmate(words []string, start, number int) {
	if words[0] == "migrate:up" {
		o.openUp(number)
	} else {
		o.openDown(start, number)
	}
	for _, option := range words[1:] {
		if option == "transaction:false" {
			o.noTransaction[o.direction()] = true
		} else if option != "transaction:true" && strings.Contains(option, ":") {
			o.refuse(number, fmt.Sprintf("unknown option %.40q: dbmate has transaction:false", option))
		}
	}
}

func (o *outline) annotate(found layout, where annotation, number int) {
	if o.layout != plainLayout && o.layout != found {
		o.refuse(number, "this annotation is of another tool than the ones before it: keep to one tool's in a file")
	}
	o.layout, o.annotations = found, append(o.annotations, where)
}

func (o *outline) openUp(number int) {
	if o.upLine != 0 || o.hasDown {
		o.refuse(number, "a file has one up, which comes before its down: move this one to a file of its own")
	}
	o.upLine = number
}

func (o *outline) openDown(start, number int) {
	if o.hasDown {
		o.refuse(number, "a file has one down: remove this annotation")
		return
	}
	o.upEnd, o.hasDown = start, true
}

func (o *outline) direction() direction {
	if o.hasDown {
		return down
	}
	return up
}

func (o *outline) refuse(number int, reason string) {
	if o.fault == "" {
		o.fault, o.faultLine = reason, number
	}
}

// span returns where one direction lies, and its annotations.
func (o *outline) span(text string, dir direction) (from, to int, within []annotation) {
	split := sort.Search(len(o.annotations), func(i int) bool { return o.annotations[i].start >= o.upEnd })
	if dir == down {
		return o.upEnd, len(text), o.annotations[split:]
	}
	return 0, o.upEnd, o.annotations[:split]
}

// isBlank is whether a direction has nothing but annotations.
func (o *outline) isBlank(text string, dir direction) bool {
	from, to, annotations := o.span(text, dir)
	for _, a := range annotations {
		if strings.TrimSpace(text[from:a.start]) != "" {
			return false
		}
		from = a.end
	}
	return strings.TrimSpace(text[from:to]) == ""
}

// sql returns one direction's text, with each statement on its own line. It
// spares a large file a copy where the annotations can stay as comments, which
// depends on the dialect.
func (o *outline) sql(text string, dir direction, dialect sqltext.Dialect) string {
	from, to, annotations := o.span(text, dir)
	inTheWay := func(a annotation) bool {
		for token := range dialect.Tokens(text[a.start:a.end]) {
			return a.endsStatement || token.Kind != sqltext.Comment
		}
		return false
	}
	if from == 0 && !slices.ContainsFunc(annotations, inTheWay) {
		return text[:to]
	}

	var sql strings.Builder
	sql.WriteString(strings.Repeat("\n", strings.Count(text[:from], "\n")))
	sql.Grow(to - from)
	for _, a := range annotations {
		sql.WriteString(text[from:a.start])
		if a.endsStatement {
			// goose needs no semicolon at the end of a block.
			sql.WriteString(";")
		}
		from = a.end
	}
	sql.WriteString(text[from:to])
	return sql.String()
}
