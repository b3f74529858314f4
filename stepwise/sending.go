package stepwise

import (
	"iter"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// sender hands a checked section's statements to the driver. It does not refer to
// the section, so that a large one can be freed and read again.
type sender struct {
	all iter.Seq2[sqltext.Statement, error]

	// kinds holds the kind that the backend gave each statement. Parsing the file again would not give these.
	kinds []sqltext.StatementKind

	current *collected
}

// collected holds the statements of the file that a run is sending in parts, so that the file is
// read once however many parts it has.
type collected struct {
	owner      *sender
	statements []sqltext.Statement
}

func (p *planner) senderOf(s *section) *sender {
	kinds := make([]sqltext.StatementKind, len(s.Statements))
	for i, statement := range s.Statements {
		kinds[i] = statement.Kind
	}
	all := driver.Statements(s.Statements...)
	if !s.kept {
		all = p.files.Hold(&s.Script, s.SQL, s.readAgain)
	}
	return &sender{all: all, kinds: kinds, current: &p.sending}
}

// statements yields what a part sends.
func (s *sender) statements(pt part) iter.Seq2[sqltext.Statement, error] {
	return func(yield func(sqltext.Statement, error) bool) {
		i := pt.first
		for statement, err := range s.read(pt) {
			if err == nil {
				statement.Kind = s.kinds[i]
			}
			if i++; isSent(statement) && !yield(statement, err) {
				return
			}
		}
	}
}

// read streams a section that is sent whole, and collects one that is in parts.
func (s *sender) read(pt part) iter.Seq2[sqltext.Statement, error] {
	if pt.first == 0 && pt.end == len(s.kinds) {
		return s.all
	}
	if s.current.owner != s {
		*s.current = collected{statements: make([]sqltext.Statement, 0, len(s.kinds))}
		for statement, err := range s.all {
			if err != nil {
				return func(yield func(sqltext.Statement, error) bool) { yield(statement, err) }
			}
			s.current.statements = append(s.current.statements, statement)
		}
		s.current.owner = s
	}
	return driver.Statements(s.current.statements[pt.first:pt.end]...)
}
