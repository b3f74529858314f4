package layout

import (
	"errors"
	"slices"
	"strings"
	"text/template/parse"

	"github.com/pawlmigrate/pawl/internal/advice"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqltext"
)

// These are the syntaxes for [engine.WithExpander]. Their libraries stay out of programs that do not use them.
const (
	EnvSub        = "goose's ENVSUB"
	TernTemplates = "tern's templates"
)

// ternSnapshots is the folder of tern's install_snapshot, whose files are no migrations.
const ternSnapshots = "snapshots"

var expanderOptions = map[string]string{EnvSub: "envsub.Option()", TernTemplates: "terntemplate.Option()"}

func (f *file) expand(syntax, text string, line int) (string, error) {
	expanded, err := f.files.Expand(syntax, f.name, text)
	if errors.Is(err, errors.ErrUnsupported) {
		return "", source.Errorf(f.path, line, "this program cannot read %s: %w", syntax,
			advice.Of("pass %s to stepwise.New", expanderOptions[syntax]))
	} else if err != nil && syntax == EnvSub {
		return "", source.Errorf(f.path, line, "%w", err)
	}
	return expanded, err
}

// substitute fills in goose's ENVSUB variables line by line, as goose does. It leaves a line of comment
// alone, since a value could end the comment.
func (f *file) substitute(sql *strings.Builder, s stretch) (err error) {
	number, text, offset := lineOf(f.text, s.from), f.text[s.from:s.to], 0
	for line := range strings.Lines(text) {
		start := offset
		offset += len(line)
		if strings.ContainsAny(line, `$\`) &&
			(!strings.HasPrefix(strings.TrimSpace(line), "--") || f.isInQuotes(text, start)) {
			if line, err = f.expand(EnvSub, line, number); err != nil {
				return err
			}
		}
		sql.WriteString(line)
		number++
	}
	return nil
}

func (f *file) isInQuotes(sql string, offset int) bool {
	for token := range f.dialect.Tokens(sql) {
		if token.Offset+len(token.Text) > offset {
			return token.Offset < offset && strings.HasSuffix(token.Text, "'")
		}
	}
	return false
}

// fillTemplate looks for tern's template actions. Outside quotes, "{{" can be
// nothing else. Inside them it is data, such as an array, unless the directory
// is tern's and tern would have filled it in.
func (f *file) fillTemplate(sql string, fromTern bool) (string, error) {
	first := strings.Index(sql, "{{")
	if first < 0 {
		return sql, nil
	}
	if !f.hasActionInCode(sql) && (!isTemplate(sql) || !fromTern && !f.isTern()) {
		return sql, nil
	}
	return f.expand(TernTemplates, sql, lineOf(sql, first))
}

func (f *file) hasActionInCode(sql string) bool {
	for token := range f.dialect.Tokens(sql) {
		if token.Kind == sqltext.Symbol && strings.HasPrefix(sql[token.Offset:], "{{") {
			return true
		}
	}
	return false
}

func isTemplate(text string) bool {
	tree := parse.New("")
	tree.Mode = parse.SkipFuncCheck
	_, err := tree.Parse(text, "", "", map[string]*parse.Tree{})
	return err == nil
}

// findTern reports whether the directory is tern's. It looks at the whole directory, since a file
// of tern's that has no down looks like any other.
func (d *Directory) findTern() bool {
	return d.has("tern.conf") || slices.ContainsFunc(d.Numbered, func(m *Migration) bool {
		return d.layoutOf(m) == Tern
	})
}
