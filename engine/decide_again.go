package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/pawlmigrate/pawl/driver"
)

// Again is a policy's request to decide again. The engine first releases the
// lock and reads the state afresh.
type Again struct {
	// OtherLocks are the keys to lock from now on, along with the ledger's own.
	OtherLocks []int64

	// Decide, if it is set, makes the decisions from now on.
	Decide Decision
}

// inTurns calls take until a decision is final. Each turn has a connection of its
// own, so nothing is held in between.
func (e *Engine) inTurns(ctx context.Context, take func(turn *Engine) (*Again, error)) error {
	turn := *e
	var pause backoff
	for announced := false; ; {
		again, err := take(&turn)
		switch {
		case errors.Is(err, driver.ErrBusy) && !errors.As(err, new(*RunError)):
			if e.postponement != nil {
				return ErrPostponed
			} else if !announced {
				e.config.emit(ctx, Notice{Text: "Waiting for the last statement of an interrupted run to end."})
				announced = true
			}
			if cause := pause.sleep(ctx); cause != nil {
				return fmt.Errorf("wait for a statement of an interrupted run: %w", cause)
			}
		case errors.Is(err, errNeedsNames):
			turn.ledger.Detailed = true
		case err != nil:
			return withCause(ctx, err)
		case again == nil:
			return nil
		default:
			turn.ledger.OtherLocks = again.OtherLocks
		}
	}
}
