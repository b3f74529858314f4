package driver

import "time"

// Program identifies the process that makes a run.
type Program struct {
	// Host is the name of its machine.
	Host string `json:"host,omitempty"`

	// Build names the program and its release, such as "shop v1.4.2".
	Build string `json:"build,omitempty"`
}

// Account says who applied a migration, and how long that took. pawl only displays it,
// so a driver need not store one. A field that is not known is zero.
type Account struct {
	// Role is the login on the database. On SQLite it is the system's user.
	Role string `json:"role,omitempty"`

	Program

	// Duration is how long the migration ran, over all its parts. Attempts that
	// were rolled back do not count. It is zero if the record was made without
	// running anything, as by a baseline.
	Duration time.Duration `json:"duration_ns,omitempty"`
}
