package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	clients = 4

	// thinkTime is a client's pause between calls. It leaves a small machine enough time to
	// start nodes.
	thinkTime = time.Millisecond

	// backlogWait is how long the processors get to catch up at the end.
	backlogWait = time.Minute
)

// tally is the outcome of a period under load.
type tally struct {
	calls    int
	failures []string

	// written counts the rows that a node acknowledged. found counts those of them that the
	// database holds with the right value.
	written, found int
}

// underLoad keeps clients calling while scenario runs, which must leave a node
// serving at all times. Then it looks for their rows, and stops the fleet.
func underLoad(ctx context.Context, f *fleet, scenario func() error) (tally, error) {
	var running sync.WaitGroup
	calling, stopCalling := context.WithCancel(ctx)
	defer running.Wait()
	defer stopCalling()
	written := make([][]row, clients)
	for client := range clients {
		running.Go(func() { written[client] = keepCalling(calling, f, client) })
	}
	err := scenario()
	stopCalling()
	running.Wait()

	var stored map[string]string
	if err == nil {
		stored, err = storedRows(ctx, f)
	}
	f.stopAll(ctx)

	t := tally{calls: f.calls, failures: f.failures}
	for _, row := range slices.Concat(written...) {
		t.written++
		if stored[row.id] == row.want {
			t.found++
		}
	}
	return t, err
}

// keepCalling writes rows and reads each back, and returns those that were
// acknowledged. It never repeats a call.
func keepCalling(ctx context.Context, f *fleet, client int) (written []row) {
	for n := client; ctx.Err() == nil; n += clients {
		row := f.style.row(n)
		if f.call(http.MethodPut, row.writePath, row.body, "") {
			written = append(written, row)
			f.call(http.MethodGet, row.readPath, "", row.want)
		}
		time.Sleep(thinkTime)
	}
	return written
}

func storedRows(ctx context.Context, f *fleet) (map[string]string, error) {
	conn, err := pgx.Connect(ctx, f.databaseURL)
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx)

	waiting, cancel := context.WithTimeout(ctx, backlogWait)
	defer cancel()
	err = until(waiting, func() (bool, error) {
		var backlog int
		err := conn.QueryRow(ctx, f.style.backlog).Scan(&backlog)
		return backlog == 0, err
	})
	if err != nil {
		return nil, fmt.Errorf("wait for the backlog to clear: %w", err)
	}

	stored := map[string]string{}
	var id, value string
	rows, _ := conn.Query(ctx, f.style.stored)
	_, err = pgx.ForEachRow(rows, []any{&id, &value}, func() error {
		stored[id] = value
		return nil
	})
	return stored, err
}

func (t tally) String() string {
	return fmt.Sprintf("%d calls, %d failed; %d rows written, %d found", t.calls, len(t.failures), t.written, t.found)
}

// verdict is nil if no call failed and no row was lost.
func (t tally) verdict() error {
	var faults []error
	if failed := len(t.failures); failed > 0 {
		firstFew := strings.Join(t.failures[:min(failed, 5)], "\n")
		faults = append(faults, fmt.Errorf("%d calls failed, first of all:\n%s", failed, firstFew))
	}
	if t.found < t.written {
		faults = append(faults, fmt.Errorf("%d of %d rows were lost", t.written-t.found, t.written))
	}
	return errors.Join(faults...)
}
