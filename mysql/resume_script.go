package mysql

import (
	"context"
	"fmt"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// replayable returns the settings that open a resumed file. A script cannot ask
// what else the earlier session held, so it goes on only if that is nothing.
func replayable(from *driver.Resumption) (settings []sqltext.Statement, err error) {
	earlier, err := decodeSnapshot(from.Session)
	if err != nil {
		return nil, err
	}
	offline := conn{catalog: &catalog{}}
	lost := losses{}
	for _, statement := range from.Done {
		uses := offline.usesIn(statement.SQL)
		if evaluatesNothing(statement) && !slices.ContainsFunc(uses, lost.lacks) {
			settings = append(settings, statement)
			lost.regain(uses)
			continue
		}
		if e := effectOf(statement); e.runsCode() {
			lost.suffer(uses, statement.Line)
			if e != changesRows {
				lost[thing{setting, "that a statement may have evaluated"}] = statement.Line
			}
		}
	}
	if earlier.Settings != nil && len(*earlier.Settings) > 0 {
		lost[thing{setting, "that stored code may have changed"}] = 0
	}
	for name := range earlier.Variables {
		made := func(s sqltext.Statement) bool {
			return slices.Contains(offline.usesIn(s.SQL), use{thing{variable, name}, makes})
		}
		if !slices.ContainsFunc(settings, made) {
			lost[thing{variable, name}] += 0
		}
	}
	if from.Accepted {
		return settings, nil
	}
	if err := offline.refuseLosses(context.Background(), from.Rest, lost, nil); err != nil {
		return nil, fmt.Errorf("a script cannot go on with this file, so finish it with pawl up: %w", err)
	}
	return settings, nil
}
