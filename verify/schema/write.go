package schema

import (
	"io"
	"strings"
)

// Write prints the snapshot, with each object on a line and its parts indented below it.
// Equal snapshots give equal bytes. The text is for people to read and to compare, and is
// not SQL.
func (s Snapshot) Write(w io.Writer) error {
	var out strings.Builder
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
	for i, object := range parts[""] {
		if i > 0 {
			out.WriteString("\n")
		}
		write(object, "")
	}
	_, err := io.WriteString(w, out.String())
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
