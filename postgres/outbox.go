package postgres

import (
	"github.com/pawlmigrate/pawl/postgres/internal/wire"
	"github.com/pawlmigrate/pawl/sqltext"
)

const (
	// outboxSize bounds how much SQL is held before it is sent.
	outboxSize = 1 << 20

	// statementCost is added to the size of each statement, for the overhead that even a short one has.
	statementCost = 64
)

// outbox gathers the statements for a round trip.
type outbox struct {
	// joinsOwn is set if pawl's own statements are joined into one message, for a client
	// that takes a round trip for each message.
	joinsOwn bool

	// origin is given to the pieces that are added.
	origin origin

	// notice is given to them too. It may be nil.
	notice func(from sqltext.Statement, message string)

	pieces []piece
	size   int

	// joinable is set if the last piece is pawl's own, and nothing waits for it.
	joinable bool
}

// origin is where a piece belongs.
type origin struct {
	unit int

	// pastUndoing is set if a rollback would not bring back the state before the unit.
	pastUndoing bool
}

type piece struct {
	sqltext.Statement
	origin

	// then is called once the piece has run. If awaited is set, the server is asked to report that at once.
	then    func()
	awaited bool

	notice func(from sqltext.Statement, message string)
}

// tell passes on a notice, if the piece comes from a file.
func (p *piece) tell(message string) {
	if from := p.Written(); from.Line > 0 && p.notice != nil {
		p.notice(from, message)
	}
}

// failure is a statement that the server refused.
type failure struct {
	piece
	*wire.Refusal
}

func (o *outbox) add(statement sqltext.Statement) {
	o.pieces = append(o.pieces, piece{Statement: statement, origin: o.origin, notice: o.notice})
	o.size += len(statement.SQL) + statementCost
	if statement.Rows != nil {
		o.size += len(statement.Rows.Text)
	}
	o.joinable = false
}

// own adds pawl's statements. Those that are joined never span two transactions.
func (o *outbox) own(doing string, statements ...string) {
	for _, sql := range statements {
		if last := len(o.pieces) - 1; o.joinable && o.pieces[last].File == doing && o.pieces[last].origin == o.origin {
			o.pieces[last].SQL = wire.Join([]string{o.pieces[last].SQL, sql})
		} else {
			o.add(sqltext.Statement{SQL: sql, File: doing})
		}
		o.joinable = o.joinsOwn && sql != commitAndChain
	}
}

func (o *outbox) call(doing, selection string) { o.own(doing, "SELECT "+selection) }

// then arranges for do to be called once everything added so far has run.
func (o *outbox) then(awaited bool, do func()) {
	if o.joinable = false; len(o.pieces) == 0 {
		do()
		return
	}
	last := &o.pieces[len(o.pieces)-1]
	if earlier := last.then; earlier != nil {
		last.then = func() { earlier(); do() }
	} else {
		last.then = do
	}
	last.awaited = last.awaited || awaited
}

// take empties the outbox, and returns its pieces and what to send for them.
func (o *outbox) take() ([]piece, []wire.Statement) {
	pieces := o.pieces
	o.pieces, o.size, o.joinable = nil, 0, false
	statements := make([]wire.Statement, len(pieces))
	for i, piece := range pieces {
		statements[i] = wire.Statement{SQL: piece.SQL, Awaited: piece.awaited, Rows: piece.Rows}
	}
	return pieces, statements
}
