package postgres

import (
	"fmt"

	"github.com/pawlmigrate/pawl/postgres/internal/background"
	"github.com/pawlmigrate/pawl/sqltext"
)

// A script records background work as a run does, and then does it before it goes on. If
// the script is cut short, a worker finds the record and carries on from there.

// marked leaves it to the server to say whether the statement runs in place.
func (s *scripting) marked(statement sqltext.Statement) error {
	if s.PlainSQL {
		return s.statement(statement)
	}
	recording := background.Recording{Step: s.step, Statement: statement.Written(), Custom: s.code.written}
	recording.Confined = s.writer.confinedTo()
	sql, err := s.tables.workTable().RecordSQL(recording)
	if err != nil {
		return err
	}
	s.recorded = append(s.recorded, recording)
	variable := fmt.Sprintf("pawl_job_%d", len(s.recorded))
	s.Comment(locationOf(statement) + " is marked pawl:background. " +
		"On a big table it is recorded here, and done after the commit.")
	s.Send("SET LOCAL pawl.role = :'pawl_role'", sql)
	s.Line("SELECT " + background.DeferredSQL + " AS " + variable + " \\gset\n\\if :" + variable + "\n\\else")
	err = s.statement(statement)
	s.Line("\\endif")
	return err
}

// writeWork writes the lines that do the recorded jobs. It is called after their unit's commit.
func (s *scripting) writeWork() error {
	for i, recording := range s.recorded {
		lines, err := s.tables.workTable().Script(recording, s.LockWait)
		if err != nil {
			return err
		}
		s.Line("")
		s.Comment("The background work of " + locationOf(recording.Statement))
		s.Line(fmt.Sprintf("\\if :pawl_job_%d\n%s\n:pawl_end_file;\n\\endif", i+1, lines))
	}
	s.recorded = nil
	return nil
}

// expectNoWork stops a script that would run ahead of unfinished work.
func (s *scripting) expectNoWork() {
	if s.From != nil && len(s.From.Tables) > 0 && s.From.Tables[0].Exists {
		s.Send(s.tables.workTable().ExpectNoWorkSQL())
	}
}
