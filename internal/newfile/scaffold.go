package newfile

import "github.com/pawlmigrate/pawl/sqltext"

// Scaffold is the comment that pawl new writes into a file. A file that has it
// and no statement was forgotten, and is refused.
const Scaffold = "-- Write the migration here."

// NotFilledIn is the error for a migration that is empty, or holds only the [Scaffold].
func NotFilledIn(path string) error {
	return &sqltext.Error{
		File:   path,
		Reason: "the migration is empty",
		Advice: "write its SQL, or, if it only marks a release, make it a comment that says so",
	}
}

// SquashedName is the name, after its version, of a file that replaces the migrations up to that version.
const SquashedName = "squashed"
