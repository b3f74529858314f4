package mysql

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/sqltext"
)

// batchBytes is well within any server's max_allowed_packet.
const batchBytes = 128 << 10

// batch sends neighbouring changes to rows as one compound statement, which
// takes one round trip with no flag in the DSN. Only MariaDB has those.
type batch struct {
	run        *unitRun
	statements []sqltext.Statement
	bytes      int
}

func (b *batch) add(ctx context.Context, statement sqltext.Statement) error {
	r := b.run
	if !r.lock.mariaDB || r.bare || r.irreversible {
		return r.statement(ctx, statement)
	}
	// These would report on the block, not on the statement before.
	if lower := strings.ToLower(statement.SQL); strings.Contains(lower, "row_count") || strings.Contains(lower, "warning_count") {
		b.statements = append(b.statements, statement)
		return b.sendSingly(ctx)
	}
	fits := len(statement.SQL) < batchBytes && sqlledger.IsAny(sqlledger.Head(dialect, statement, 1)[0], "insert", "update", "delete", "replace")
	if !fits || b.bytes+len(statement.SQL) > batchBytes {
		if err := b.send(ctx); err != nil {
			return err
		}
	}
	if !fits {
		return r.statement(ctx, statement)
	}
	b.statements, b.bytes = append(b.statements, statement), b.bytes+len(statement.SQL)
	return nil
}

func (b *batch) sendSingly(ctx context.Context) error {
	statements := b.statements
	b.statements, b.bytes = nil, 0
	for _, statement := range statements {
		if err := b.run.statement(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

func (b *batch) send(ctx context.Context) error {
	r := b.run
	if len(b.statements) < 2 {
		return b.sendSingly(ctx)
	}
	// The variable says which statement of which block was reached.
	var block strings.Builder
	block.WriteString("BEGIN NOT ATOMIC\n")
	first := r.batched + 1
	for _, statement := range b.statements {
		if err := r.remember(ctx, statement, words(statement)); err != nil {
			return err
		}
		r.batched++
		fmt.Fprintf(&block, "SET @pawl_reached = %d; %s;\n", r.batched, statement.SQL)
	}
	block.WriteString("END")

	err := r.metered(ctx, b.statements[0], block.String(), r.limits())
	refused, ok := errors.AsType[*driver.StatementError](err)
	if !ok {
		b.statements, b.bytes, r.uncommitted = nil, 0, true
		return err
	}
	text, err := sqlledger.Value(ctx, r.sql, "SELECT @pawl_reached LIMIT 1")
	if err != nil {
		return err
	}
	reached, _ := strconv.Atoi(text)
	if reached < first && refused.Contended {
		return refused
	} else if reached < first {
		// The block did not parse, so none of it ran.
		return b.sendSingly(ctx)
	}
	refused.Statement, refused.Position = b.statements[reached-first], 0
	return refused
}
