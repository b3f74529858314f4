package schema

import (
	"bytes"
	"cmp"
	"io"
	"slices"
	"strings"
)

// Write prints the snapshot, with each object on a line and its parts indented below it.
// Equal snapshots give equal bytes. The text is for people to read and to compare, and is
// not SQL.
func (s Snapshot) Write(w io.Writer) error {
	var description Description
	description.Add(s)
	return description.Write(w)
}

// Description gathers the text of [Snapshot.Write] for a schema that is too big to hold at once.
type Description struct{ roots []describedRoot }

type describedRoot struct {
	Key
	text string
}

// Add describes some objects. Each must come with all of its parts.
func (d *Description) Add(s Snapshot) {
	var out bytes.Buffer
	parts := s.Parts()
	var write func(object *Object, indent string)
	write = func(object *Object, indent string) {
		name := object.Name
		if object.Parent != "" && (object.Kind != Index && object.Kind != Statistics) {
			name = strings.TrimPrefix(name, object.Parent)[len("."):]
		}
		line := strings.TrimSpace(string(object.Kind) + " " + name + " " + object.text())
		out.WriteString(indent + strings.ReplaceAll(line, "\n", "\n    "+indent) + "\n")
		if object.HasParts() {
			for _, part := range parts[object.Name] {
				write(part, indent+"  ")
			}
		}
	}
	for _, object := range parts[""] {
		out.Reset()
		write(object, "")
		d.roots = append(d.roots, describedRoot{object.Key(), out.String()})
	}
}

// Write prints all that has been added, whatever the order in which it was.
func (d *Description) Write(w io.Writer) error {
	slices.SortFunc(d.roots, func(a, b describedRoot) int {
		return cmp.Or(compareKinds(a.Kind, b.Kind), strings.Compare(a.Name, b.Name))
	})
	texts := make([]string, len(d.roots))
	for i, root := range d.roots {
		texts[i] = root.text
	}
	_, err := io.WriteString(w, strings.Join(texts, "\n"))
	return err
}

func (o *Object) text() string {
	text := o.Describe()
	if o.Kind == Function && strings.HasPrefix(text, "CREATE") {
		text = "AS\n" + text
	}
	if o.Comment != "" {
		text += " COMMENT '" + strings.ReplaceAll(o.Comment, "'", "''") + "'"
	}
	return strings.TrimSpace(text)
}
