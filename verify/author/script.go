package author

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/internal/newfile"
	"github.com/pawlmigrate/pawl/verify/internal/pgddl"
)

// step is a statement of a new migration.
type step struct {
	pgddl.Change

	// comment is written above the statement in the file.
	comment string

	// swaps is set for the first step of the migration that swaps new columns in.
	swaps bool
}

func stepsOf(changes []pgddl.Change) []step {
	steps := make([]step, len(changes))
	for i, change := range changes {
		steps[i].Change = change
	}
	return steps
}

func statement(format string, args ...any) step {
	return step{Change: pgddl.Change{SQL: fmt.Sprintf(format, args...)}}
}

func (s step) explained(format string, args ...any) step {
	s.comment = fmt.Sprintf(format, args...)
	return s
}

func (s step) inBackground() step {
	s.Background = true
	return s
}

// migration is one of the new migrations that a diff writes.
type migration struct {
	// scaffold holds its files as pawl new would write them.
	scaffold files

	// directives are written at the top of the up.
	directives []string
	up         []step

	// down is nil if the migration has no down.
	down []step
}

// cutIntoMigrations starts another migration wherever a statement cannot share the transaction of the one before.
func cutIntoMigrations(steps []step) (migrations []*migration) {
	for i, s := range steps {
		if i == 0 || s.NewTransaction || steps[i-1].Background && !s.Background {
			migrations = append(migrations, &migration{})
		}
		last := migrations[len(migrations)-1]
		last.up = append(last.up, s)
	}
	return migrations
}

func (m *migration) leavesWork() bool { return m.up[len(m.up)-1].Background }

func (m *migration) swaps() bool {
	return slices.ContainsFunc(m.up, func(s step) bool { return s.swaps })
}

// hasDown reports whether the directory's layout has a place for a down.
func (m *migration) hasDown() bool {
	return strings.Count(strings.Join(slices.Collect(maps.Values(m.scaffold)), ""), newfile.Scaffold) > 1
}

func (m *migration) upText() string {
	var text strings.Builder
	for _, directive := range m.directives {
		text.WriteString(directive + "\n")
	}
	if text.Len() > 0 {
		text.WriteString("\n")
	}
	return text.String() + render(m.up)
}

// files returns the scaffold with the statements filled in. A nil down is left unwritten.
func (m *migration) files() files {
	down := newfile.Scaffold + "\n"
	if m.down != nil {
		down = render(m.down)
	}
	filled := files{}
	for name, scaffold := range m.scaffold {
		sections := strings.Split(scaffold, newfile.Scaffold+"\n")
		texts := []string{m.upText(), down}
		if isDown(name) {
			texts = texts[1:]
		}
		for i, section := range sections {
			if filled[name] += section; i < len(sections)-1 {
				filled[name] += texts[i]
			}
		}
	}
	return filled
}

func isDown(name string) bool {
	return strings.HasSuffix(name, ".down.sql") || path.Base(name) == "down.sql"
}

// upFile is the name of the file that holds the up.
func (m *migration) upFile() string {
	names := slices.Sorted(maps.Keys(m.scaffold))
	return names[slices.IndexFunc(names, func(name string) bool {
		return !isDown(name) && strings.Contains(m.scaffold[name], newfile.Scaffold)
	})]
}

func render(steps []step) string {
	changes := make([]pgddl.Change, len(steps))
	for i, s := range steps {
		if s.Background {
			s.SQL = "-- pawl:background\n" + s.SQL
		}
		s.SQL = commented(s.comment) + s.SQL
		changes[i] = s.Change
	}
	return pgddl.Script(changes)
}

// commented wraps prose as comment lines. A line break in an object's name cannot end the comment.
func commented(prose string) string {
	const width = 100
	var text strings.Builder
	line := "--"
	for word := range strings.FieldsSeq(prose) {
		// A line that began with a directive's name would be read as one.
		if len(line)+1+len(word) > width && line != "--" && !strings.HasPrefix(word, "pawl") {
			text.WriteString(line + "\n")
			line = "--"
		}
		line += " " + word
	}
	if line != "--" {
		text.WriteString(line + "\n")
	}
	return text.String()
}
