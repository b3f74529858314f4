package postgres

import (
	"context"

	"github.com/pawlmigrate/pawl/postgres/internal/wire"
	"github.com/pawlmigrate/pawl/sqltext"
)

const (
	// batchSize bounds a message, which the server parses whole into some ten
	// times as much memory, and of which the client has three copies.
	batchSize = 4 << 20

	// committedSize ends a message sooner, where a unit has just committed. No
	// table is locked there, so that costs nobody but pawl a round trip.
	committedSize = 1 << 20

	// statementCost stands for what a statement takes there however short it is.
	statementCost = 64
)

// batch gathers statements into messages. It is an [output].
type batch struct {
	ctx  context.Context //nolint:containedctx // It lives for one call of Apply.
	conn *conn

	// unit and step are the ones being written.
	unit, step int

	pieces []piece
	size   int
	cues   []cue
}

// piece is a statement and where it belongs.
type piece struct {
	sqltext.Statement
	unit, step int
}

// cue is something to do once a number of pieces have run.
type cue struct {
	after int
	do    func()
}

// failure is a statement that the server refused.
type failure struct {
	piece
	*wire.Refusal
}

func (b *batch) add(statement sqltext.Statement) {
	b.pieces = append(b.pieces, piece{statement, b.unit, b.step})
	b.size += len(statement.SQL) + statementCost
}

// makeRoom sends what there is, unless size more bytes fit in with it. pawl's own
// statements never ask, so those between two units travel together.
func (b *batch) makeRoom(size int) error {
	if b.size+size > batchSize {
		return b.flush()
	}
	return nil
}

func (b *batch) statement(statement sqltext.Statement) error {
	err := b.makeRoom(len(statement.SQL))
	if err == nil {
		b.add(statement)
	}
	return err
}

func (b *batch) own(doing string, statements ...string) {
	for _, sql := range statements {
		b.add(sqltext.Statement{SQL: sql, File: doing})
	}
}

func (b *batch) call(doing, selection string) {
	if selection != "" {
		b.own(doing, "SELECT "+selection)
	}
}

// then has do called when everything so far has run.
func (b *batch) then(do func()) { b.cues = append(b.cues, cue{len(b.pieces), do}) }

func (b *batch) flush() error {
	pieces, cues := b.pieces, b.cues
	b.pieces, b.cues, b.size = nil, nil, 0
	ran := func(count int) {
		for ; len(cues) > 0 && cues[0].after <= count; cues = cues[1:] {
			cues[0].do()
		}
	}
	if ran(0); len(pieces) == 0 {
		return nil
	}

	statements := make([]string, len(pieces))
	for i := range pieces {
		statements[i] = pieces[i].SQL
	}
	err := b.conn.send(b.ctx, statements, wire.Sink{
		Done:          func(statement int) { ran(statement + 1) },
		BytePositions: b.conn.session.bytePositions,
	})
	if refusal := refusalIn(err); refusal != nil {
		return &failure{pieces[refusal.Index], refusal}
	}
	return err
}
