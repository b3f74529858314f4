package stepwise

import (
	"iter"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

type statementSeq = iter.Seq2[sqltext.Statement, error]

// held is a section between being checked and being sent. It does not refer to
// the section, so that a large one can be freed and read again.
type held struct {
	planner *planner
	all     statementSeq
	count   int
}

func (p *planner) hold(s *section) *held {
	file, within := s.file, s.within
	return &held{planner: p, count: len(s.Statements), all: p.files.Hold(&s.Script, s.sql, func() (string, error) {
		text, err := p.files.Text(file)
		o := outlineOf(text)
		return o.sql(text, within, p.dialect), err
	})}
}

// statements yields the settings and then a part. Where clean says so, a
// statement is preceded by the clean-up of its index.
func (h *held) statements(settings []sqltext.Statement, pt part, clean func(sqltext.Statement) bool) statementSeq {
	return func(yield func(sqltext.Statement, error) bool) {
		for _, s := range settings {
			if !yield(s, nil) {
				return
			}
		}
		for s, err := range h.part(pt) {
			if err != nil {
				yield(s, err)
				return
			}
			s.Kind = kindOf(s, h.planner.dialect)
			if clean != nil && clean(s) && !yield(indexWorkOf(s).cleanUp(s), nil) {
				return
			}
			if isSent(s) && !yield(s, nil) {
				return
			}
		}
	}
}

// part streams a section that is sent whole. One in parts is collected, so that
// it is read once however many it has.
func (h *held) part(pt part) statementSeq {
	if pt.first == 0 && pt.end == h.count {
		return h.all
	}
	sending := &h.planner.sending
	if sending.file != h {
		sending.file, sending.statements = nil, make([]sqltext.Statement, 0, h.count)
		for s, err := range h.all {
			if err != nil {
				return func(yield func(sqltext.Statement, error) bool) { yield(s, err) }
			}
			sending.statements = append(sending.statements, s)
		}
		sending.file = h
	}
	return driver.Statements(sending.statements[pt.first:pt.end]...)
}
