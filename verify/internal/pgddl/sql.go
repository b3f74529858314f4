package pgddl

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/schema"
)

const indent = "    "

// join puts spaces between the words that are not empty.
func join(words ...string) string {
	var text strings.Builder
	for _, word := range words {
		if word != "" && text.Len() > 0 && word[0] != '\n' {
			text.WriteByte(' ')
		}
		text.WriteString(word)
	}
	return text.String()
}

// when returns the value if the condition holds, and otherwise the zero value.
func when[T any](condition bool, value T) (zero T) {
	if condition {
		return value
	}
	return zero
}

// with returns a word and its value, or "" if there is no value.
func with(word, value string) string { return when(value != "", word+" "+value) }

// bracketed returns a word and a list in brackets, or "" if there are no values.
func bracketed(word string, values ...string) string {
	values = slices.DeleteFunc(slices.Clone(values), func(value string) bool { return value == "" })
	return when(len(values) > 0, join(word, "("+strings.Join(values, ", ")+")"))
}

func list[T any](items []T, text func(T) string) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = text(item)
	}
	return strings.Join(texts, ", ")
}

func block(lines []string) string {
	return "(" + when(len(lines) > 0, "\n"+indent+strings.Join(lines, ",\n"+indent)+"\n") + ")"
}

// literal quotes text as the server does when it prints a definition.
func literal(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

func quoted(name string) string { return sqltext.Postgres.QuoteName(name) }

// plainName matches the names that this package makes up. No keyword that needs quotes
// has one of these endings.
var plainName = regexp.MustCompile(`^[a-z_][a-z0-9_]*_(old|new|bounds|not_null)\d*$`)

// quoteIfNeeded quotes a name that does not come from the server, unless it is known to
// need no quotes.
func quoteIfNeeded(name string) string {
	return cmp.Or(when(plainName.MatchString(name), name), quoted(name))
}

// qualifier returns what comes before an object's own name in its Name, with the dot.
func qualifier(o *schema.Object) string {
	switch {
	case o.Parent != "" && o.Index == nil && o.Statistics == nil:
		return o.Parent + "."
	case strings.HasPrefix(o.Name, `"`):
		return quoted(o.Schema) + "."
	}
	return o.Schema + "."
}

// localName returns an object's own name, quoted where SQL needs it.
func localName(o *schema.Object) string { return strings.TrimPrefix(o.Name, qualifier(o)) }

// chosenName returns the name that the server generates from two names and a label. It
// shortens the longer name until the result fits.
func chosenName(first, second, label string) string {
	const longestName = 63
	room := longestName - len(label) - 1 - min(len(second), 1)
	a, b := len(first), len(second)
	for a+b > room {
		if a > b {
			a--
		} else {
			b--
		}
	}
	cut := func(name string, length int) string {
		for length < len(name) && !utf8.RuneStart(name[length]) {
			length--
		}
		return name[:length]
	}
	return cut(first, a) + when(second != "", "_"+cut(second, b)) + "_" + label
}

func keyword(o *schema.Object) string {
	switch {
	case isForeign(o):
		return "FOREIGN TABLE"
	case o.Function != nil:
		return string(o.Function.Form)
	case o.Kind == schema.RowPolicy:
		return "POLICY"
	case o.Kind == schema.RewriteRule:
		return "RULE"
	}
	return strings.ToUpper(string(o.Kind))
}

// target returns an object as DROP, ALTER and COMMENT name it.
func target(o *schema.Object) string {
	switch {
	case o.Other != nil:
		return o.Other.Target
	case o.Trigger != nil, o.Policy != nil, o.Constraint != nil:
		return join(keyword(o), localName(o), "ON", o.Parent)
	case o.Function != nil && o.Function.Form == schema.Aggregate:
		name := strings.TrimSuffix(o.Name, "("+strings.Join(o.Function.Arguments, ", ")+")")
		return "AGGREGATE " + name + "(" + cmp.Or(o.Function.Parameters, "*") + ")"
	}
	return keyword(o) + " " + o.Name
}

func alterTable(table *schema.Object) string { return "ALTER " + target(table) }

// renameSQL returns the statement that renames an object within its schema or parent.
// name must already be quoted.
func renameSQL(o, parent *schema.Object, name string) string {
	switch {
	case o.Column != nil && isComposite(parent):
		return join("ALTER", target(parent), "RENAME ATTRIBUTE", localName(o), "TO", name, "CASCADE")
	case o.Column != nil, o.Constraint != nil:
		return join("ALTER", target(parent), "RENAME", keyword(o), localName(o), "TO", name)
	case o.Kind == schema.EnumValue:
		return join("ALTER", target(parent), "RENAME VALUE", literal(o.Local), "TO", name)
	}
	return join("ALTER", target(o), "RENAME TO", name)
}

var plainValue = regexp.MustCompile(`^(?:0|[1-9][0-9]*)(?:\.[0-9]+)?$|^(?:true|false|on|off|local|cascaded)$`)

func optionsSQL(options schema.Options) (clauses []string) {
	for _, option := range options {
		name, value, _ := strings.Cut(option, "=")
		clauses = append(clauses, name+" = "+cmp.Or(when(plainValue.MatchString(value), value), literal(value)))
	}
	return clauses
}

// changeOptions adds the statements that turn one list of storage parameters into another.
func changeOptions(s *step, alter string, has, wants schema.Options) {
	var reset []string
	for _, option := range has {
		if name, _, _ := strings.Cut(option, "="); wants.Get(name) == "" {
			reset = append(reset, name)
		}
	}
	if len(reset) > 0 {
		s.add(Alters, alter, bracketed("RESET", reset...))
	}
	// The server moves an option to the end of the list when it is set. Setting the later
	// ones too keeps the wanted order.
	if i := slices.IndexFunc(wants, func(option string) bool { return !slices.Contains(has, option) }); i >= 0 {
		s.add(Alters, alter, bracketed("SET", optionsSQL(wants[i:])...))
	}
}

// serverOptions returns the clauses that turn one list of a foreign table's options into another.
func serverOptions(has, wants schema.Options) (clauses []string) {
	for _, option := range has {
		if name, _, _ := strings.Cut(option, "="); wants.Get(name) == "" {
			clauses = append(clauses, "DROP "+quoted(name))
		}
	}
	for _, option := range wants {
		if name, value, _ := strings.Cut(option, "="); !slices.Contains(has, option) {
			clauses = append(clauses, join(when(has.Get(name) != "", "SET"), quoted(name), literal(value)))
		}
	}
	return clauses
}

// sameSQL reports whether two pieces of SQL that the server has printed mean the same.
func sameSQL(a, b string) bool {
	return a == b || (&schema.Object{Extra: a}).SameDefinition(&schema.Object{Extra: b})
}
