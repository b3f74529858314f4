package cli

import (
	"context"
	"regexp"
	"strings"
	"unicode"

	"github.com/spf13/pflag"
	"golang.org/x/text/unicode/norm"
)

var newVerb = Verb{
	Use:         "new NAME...",
	Group:       Writing,
	Short:       "Add the next migration, in the directory's own style",
	Long:        "The file is refused until its SQL is written, so it cannot be forgotten.",
	Example:     "  pawl new add_users\n  pawl new Add Users",
	Define:      defineNew,
	suits:       func(p Policy) bool { return p.next != nil },
	writesFiles: true,
}

func defineNew(flags *pflag.FlagSet) Action {
	timestamp := flags.Bool("timestamp", false, "stepwise: number it by the time in UTC, as later ones then will be")
	return func(_ context.Context, c *Call) (Report, error) { return runNew(c, *timestamp) }
}

func runNew(c *Call, timestamp bool) (Report, error) {
	name, err := MigrationName(strings.Join(c.args, " "))
	if err != nil {
		return nil, err
	}
	project, err := c.Project()
	if err != nil {
		return nil, err
	}
	if !exists(project.Dir) {
		return nil, usagef("there is no directory %s: create it, pass --dir, or run %s init", project.Dir, c.name())
	}
	next := project.Policy.next
	if timestamp {
		next = project.Policy.nextByTime
	}
	if next == nil {
		return nil, usagef("the policy %s numbers its migrations without gaps, so it has no --timestamp", project.Policy.name)
	}
	named, advice, err := next(project, c.settings, name)
	if err != nil {
		return nil, err
	}
	files := map[string]string{}
	for file, text := range named {
		files[project.Source.Path(file)] = text
	}
	report, err := createAll(files)
	if err != nil {
		return nil, err
	}
	report.advice = advice
	return report, nil
}

// maxNameLength leaves room in a path that Windows can open.
const maxNameLength = 100

// MigrationName turns what a person has typed, such as "Add Users", into a name for a file: add_users.
func MigrationName(typed string) (string, error) {
	name := snakeCase(strings.TrimSuffix(typed, ".sql"))
	switch {
	case name == "" || strings.ContainsFunc(name, func(c rune) bool { return c > unicode.MaxASCII }):
		return "", usagef("a migration's name is made of the letters a to z and digits, as in add_users")
	case len(name) > maxNameLength:
		return "", usagef("a migration's name can have %d characters, and this one has %d", maxNameLength, len(name))
	}
	return name, nil
}

var (
	accents   = regexp.MustCompile(`[\p{Mn}'’]`)
	wordStart = regexp.MustCompile(`(\p{Ll})(\p{Lu})`)
)

// snakeCase turns "Add Users", "AddUsers" and "add-users" into add_users.
func snakeCase(text string) string {
	text = accents.ReplaceAllString(norm.NFKD.String(text), "")
	text = strings.ToLower(wordStart.ReplaceAllString(text, "$1 $2"))
	words := strings.FieldsFunc(text, func(c rune) bool { return !unicode.IsLetter(c) && !unicode.IsDigit(c) })
	return strings.Join(words, "_")
}
