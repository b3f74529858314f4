package stepwise

import (
	"errors"

	"github.com/pawlmigrate/pawl/stepwise/internal/foreign"
)

var (
	// ErrOutOfOrder means that a pending migration is numbered below one that has
	// been applied. See [WithOutOfOrder].
	ErrOutOfOrder = errors.New("a migration is out of order")

	// ErrInterrupted means that some of a migration's work may have been committed,
	// and pawl cannot tell how much. See [Migrator.Settle].
	ErrInterrupted = errors.New("a migration was interrupted")

	// ErrIrreversible means that a migration to be reverted has no down.
	ErrIrreversible = errors.New("a migration cannot be reverted")

	// ErrOtherHistory means that another tool's version table holds a history
	// that pawl has not taken over, or cannot. See [Migrator.Adopt].
	ErrOtherHistory = foreign.ErrHistory
)
