package main

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pawlmigrate/pawl/mapbroker"
)

const daysAhead = 2

// createPartitions gives the history a partition for today and the next days. IF NOT
// EXISTS alone fails when two nodes create the same table at once, so they take turns.
func createPartitions(ctx context.Context, broker *mapbroker.Broker, now time.Time) error {
	const create = `CREATE TABLE IF NOT EXISTS __PREFIX__history_%s PARTITION OF __PREFIX__history
		FOR VALUES FROM ('%s 00:00Z') TO ('%s 00:00Z')`
	return broker.Exclusive(ctx, func(ctx context.Context, tx pgx.Tx) error {
		for _, variant := range broker.Variants() {
			for ahead := range daysAhead + 1 {
				day := now.UTC().AddDate(0, 0, ahead)
				from, to := day.Format(time.DateOnly), day.AddDate(0, 0, 1).Format(time.DateOnly)
				sql := fmt.Sprintf(create, day.Format("20060102"), from, to)
				if _, err := tx.Exec(ctx, variant.Expand(sql)); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// keepPartitions stays ahead of the date for as long as the node runs.
func keepPartitions(ctx context.Context, broker *mapbroker.Broker) {
	for hourly := time.Tick(time.Hour); ; {
		select {
		case <-ctx.Done():
			return
		case now := <-hourly:
			if err := createPartitions(ctx, broker, now); err != nil {
				slog.Error("creating partitions", "error", err)
			}
		}
	}
}
