package postgres

import (
	"github.com/pawlmigrate/pawl/postgres/internal/wire"
	"github.com/pawlmigrate/pawl/sqltext"
)

const (
	// batchSize bounds how much SQL is held before it is sent.
	batchSize = 1 << 20

	// statementCost is added to the size of each statement, for the overhead that even a short one has.
	statementCost = 64
)

// batch gathers the statements for a round trip.
type batch struct {
	// joinsOwn is set if pawl's own statements are joined into one message, for a client
	// that takes a round trip for each message.
	joinsOwn bool

	// origin is given to the pieces that are added.
	origin origin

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
}

// failure is a statement that the server refused.
type failure struct {
	piece
	*wire.Refusal
}

func (b *batch) add(statement sqltext.Statement) {
	b.pieces = append(b.pieces, piece{Statement: statement, origin: b.origin})
	b.size += len(statement.SQL) + statementCost
	if statement.Rows != nil {
		b.size += len(statement.Rows.Text)
	}
	b.joinable = false
}

// own adds pawl's statements. Those that are joined never span two transactions.
func (b *batch) own(doing string, statements ...string) {
	for _, sql := range statements {
		if last := len(b.pieces) - 1; b.joinable && b.pieces[last].File == doing && b.pieces[last].origin == b.origin {
			b.pieces[last].SQL = wire.Join([]string{b.pieces[last].SQL, sql})
		} else {
			b.add(sqltext.Statement{SQL: sql, File: doing})
		}
		b.joinable = b.joinsOwn && sql != commitAndChain
	}
}

func (b *batch) call(doing, selection string) { b.own(doing, "SELECT "+selection) }

// then arranges for do to be called once everything added so far has run.
func (b *batch) then(awaited bool, do func()) {
	if b.joinable = false; len(b.pieces) == 0 {
		do()
		return
	}
	last := &b.pieces[len(b.pieces)-1]
	if earlier := last.then; earlier != nil {
		last.then = func() { earlier(); do() }
	} else {
		last.then = do
	}
	last.awaited = last.awaited || awaited
}

// take empties the batch, and returns its pieces and what to send for them.
func (b *batch) take() ([]piece, []wire.Statement) {
	pieces := b.pieces
	b.pieces, b.size, b.joinable = nil, 0, false
	statements := make([]wire.Statement, len(pieces))
	for i, piece := range pieces {
		statements[i] = wire.Statement{SQL: piece.SQL, Awaited: piece.awaited, Rows: piece.Rows}
	}
	return pieces, statements
}
