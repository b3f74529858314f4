package engine

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/advice"
	"github.com/pawlmigrate/pawl/source"
)

// accepts reports whether a record was made for a file with this checksum. The record holds
// every checksum that a repair has accepted, newest first and separated by spaces, so that an
// older build still starts after a rollback. A record with no checksum accepts any file.
func accepts(record driver.Record, checksum string) bool {
	return record.Checksum == checksum || record.Checksum == "" ||
		slices.Contains(strings.Fields(record.Checksum), checksum)
}

// acceptEdit returns the change that makes a record accept one more checksum.
func acceptEdit(record driver.Record, checksum string) driver.Change {
	record.Checksum = strings.TrimSpace(checksum + " " + record.Checksum)
	return driver.Change{Action: driver.Update, Record: record}
}

// checksumMismatch is the error for applied files that have been edited.
func checksumMismatch(paths []string) error {
	return source.About(fmt.Errorf("%w: %s: %w", ErrChecksumMismatch, firstFew(paths),
		advice.Of("undo the edit and put it in a new migration, or accept it with pawl repair")), paths...)
}

func newestChecksum(record driver.Record) string {
	newest, _, _ := strings.Cut(record.Checksum, " ")
	return newest
}

func findRecord(records []driver.Record, version int64) (driver.Record, bool) {
	i, found := slices.BinarySearchFunc(records, version, func(r driver.Record, v int64) int {
		return cmp.Compare(r.Version, v)
	})
	if !found {
		return driver.Record{}, false
	}
	return records[i], true
}
