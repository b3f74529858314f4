package sqlwork

import (
	"fmt"

	"github.com/pawlmigrate/pawl/internal/sqlledger"
)

// A release of pawl from before background work would run its migrations ahead of that work. So while a
// migration's work is unfinished, its record's checksums have a sign that such a release does not know.
// It then refuses to migrate if it has that file, and is not affected if it has only earlier ones.

func (s Site) versions() string {
	return s.Dialect.QuoteName(s.Schema) + "." + s.Dialect.QuoteName(s.Ledger.Tables[0].Name)
}

// Sign returns the statement that puts the sign there. It follows each write to the version table,
// in the same transaction, while the table of jobs exists.
func (s Site) Sign() string {
	signed := fmt.Sprintf(s.Join, "'"+sqlledger.WorkSign+"'", "REPLACE(checksum, ' ', ' "+sqlledger.WorkSign+"')")
	return fmt.Sprintf("UPDATE %s SET checksum = %s WHERE version >= 0 AND checksum NOT LIKE '%s%%' "+
		"AND version IN (SELECT version FROM %s)", s.versions(), signed, sqlledger.WorkSign, s.Table())
}

func (s Site) unsign() string {
	return fmt.Sprintf("UPDATE %s SET checksum = REPLACE(checksum, '%s', '') "+
		"WHERE version >= 0 AND checksum LIKE '%[2]s%%'", s.versions(), sqlledger.WorkSign)
}
