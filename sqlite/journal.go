package sqlite

import "context"

// reuseJournal has a run of commits empty the rollback journal, rather than
// delete it and create it again. That is quicker, and no less durable.
func (c *conn) reuseJournal(ctx context.Context) error {
	swapped, err := c.swapJournal(ctx, "delete", "truncate")
	c.reusesJournal = c.reusesJournal || swapped
	return err
}

// restoreJournal leaves write-ahead logging on, if a file has switched to that.
func (c *conn) restoreJournal(ctx context.Context) error {
	if !c.reusesJournal {
		return nil
	}
	c.reusesJournal = false
	_, err := c.swapJournal(ctx, "truncate", "delete")
	return err
}

func (c *conn) swapJournal(ctx context.Context, from, to string) (swapped bool, err error) {
	mode, err := c.value(ctx, "PRAGMA main.journal_mode")
	if err != nil || mode != from {
		return false, err
	}
	mode, err = c.value(ctx, "PRAGMA main.journal_mode = "+to)
	return mode == to, err
}
