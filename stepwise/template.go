package stepwise

import (
	"fmt"
	"slices"
	"strings"
	"text/template/parse"
)

// refuseTemplate finds tern's template actions. Outside quotes, "{{" can be
// nothing else. Inside them it is data, such as an array, unless the directory
// is tern's and tern would have filled it in.
func (d *directory) refuseTemplate(file, sql string, adoptedFromTern bool) error {
	if !strings.Contains(sql, "{{") {
		return nil
	}
	offset := -1
	if isTemplate(sql) && (adoptedFromTern || d.isTern()) {
		offset = strings.Index(sql, "{{")
	}
	for token := range d.backend.Dialect.Tokens(sql) {
		if offset < 0 && strings.HasPrefix(sql[token.Offset:], "{{") {
			offset = token.Offset
		}
	}
	if offset < 0 {
		return nil
	}
	return fmt.Errorf("%s:%d: tern's templates are not supported: write out the SQL that {{ … }} stands for, or make this a Go migration",
		d.src.Path(file), 1+strings.Count(sql[:offset], "\n"))
}

func isTemplate(text string) bool {
	tree := parse.New("")
	tree.Mode = parse.SkipFuncCheck
	_, err := tree.Parse(text, "", "", map[string]*parse.Tree{})
	return err == nil
}

// findTern looks at the whole directory, since a file of tern's that has no down
// looks like any other. It passes over what it cannot read, which is reported
// when that file's turn comes.
func (d *directory) findTern() bool {
	files, _ := d.src.List(".")
	return slices.Contains(files, "tern.conf") || slices.ContainsFunc(d.numbered, func(m *migration) bool {
		return d.layoutOf(m) == ternLayout
	})
}

func (d *directory) layoutOf(m *migration) layout {
	if m.role != wholeFile {
		return plainLayout
	}
	text, _ := d.files.Text(m.file)
	return outlineOf(text).layout
}
