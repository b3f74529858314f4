package stepwise

import (
	"encoding/json"
	"fmt"
	"slices"
	"sort"

	"github.com/pawlmigrate/pawl/driver"
)

// originVersion is the version of the record that says where the history came from.
const originVersion = -1

// history is the version table, in order of version: the repeatable files, the
// origin, and then the numbered migrations. A numbered record has a note only
// while its migration is unfinished.
type history []driver.Record

func historyOf(state driver.State) history { return state.Tables[0].Records }

func (h history) search(version int64) int {
	return sort.Search(len(h), func(i int) bool { return h[i].Version >= version })
}

// find returns a version's record, or nil.
func (h history) find(version int64) *driver.Record {
	if i := h.search(version); i < len(h) && h[i].Version == version {
		return &h[i]
	}
	return nil
}

func (h history) repeatable() history { return h[:h.search(originVersion)] }

func (h history) numbered() history { return h.above(originVersion) }

func (h history) above(version int64) history {
	return h[sort.Search(len(h), func(i int) bool { return h[i].Version > version }):]
}

// highest returns the highest version that has been begun, or 0.
func (h history) highest() int64 {
	if len(h) == 0 {
		return 0
	}
	return max(0, h[len(h)-1].Version)
}

// isApplied reports whether a numbered migration has been applied in full, and not reverted in full.
func isApplied(record driver.Record) bool {
	note, _ := readProgress(record)
	return record.Note == "" || note.Down
}

// version returns the highest version that is applied.
func (h history) version() int64 {
	for _, record := range slices.Backward(h.numbered()) {
		if isApplied(record) {
			return record.Version
		}
	}
	return 0
}

// unfinished returns the record and the note of the first migration that is part done. The record
// is nil if there is none.
func (h history) unfinished() (*driver.Record, progress, error) {
	for _, record := range h.numbered() {
		if record.Note != "" {
			note, err := readProgress(record)
			return new(record), note, err
		}
	}
	return nil, progress{}, nil
}

// with returns the history as it will be after some changes.
func (h history) with(changes []driver.Change) history {
	h = slices.Clone(h)
	for _, change := range changes {
		switch i := h.search(change.Record.Version); change.Action {
		case driver.Insert:
			h = slices.Insert(h, i, change.Record)
		case driver.Update:
			h[i] = change.Record
		case driver.Delete:
			h = slices.Delete(h, i, i+1)
		}
	}
	return h
}

// note is what a record's Note holds, as JSON. These are stored formats.
type note interface {
	progress | origin | repetition
}

func readNote[T note](record driver.Record) (T, error) {
	var value T
	if record.Note == "" {
		return value, nil
	}
	if err := json.Unmarshal([]byte(record.Note), &value); err != nil {
		return value, fmt.Errorf("the note of version %d in the version table is not one that pawl wrote: restore it: %w",
			record.Version, err)
	}
	return value, nil
}

func writeNote[T note](value T) string {
	text, _ := json.Marshal(value) // Notes hold only strings, numbers and booleans.
	return string(text)
}
