package engine

import (
	"strings"

	"github.com/pawlmigrate/pawl/internal/minbuild"
	"github.com/pawlmigrate/pawl/sqltext"
)

// Identity is what the version table keeps of a file's text.
type Identity struct {
	Checksum string
	MinBuild int64

	// fault is what is wrong with the file's min-build.
	fault error

	// asReleased returns the checksums that earlier releases of pawl gave the same file.
	asReleased func() []string

	// replaced is the checksum of the migration whose version a squashed file has taken.
	replaced string
}

// Recorded returns the checksum to record. For a squashed file it includes the checksum of the
// last migration replaced, so that builds from before the squash accept the record too.
func (i Identity) Recorded() string { return strings.TrimSpace(i.Checksum + " " + i.replaced) }

// emptyChecksum is the checksum of a file with only comments, in any dialect.
var emptyChecksum = sqltext.Postgres.Checksum("")

// Identify returns the identity of a migration's SQL. A file that pawl cannot
// parse declares no min-build: another tool may have applied it.
func (f *Files) Identify(version int64, file, sql string) Identity {
	// Stored checksums are of a text in which every CRLF has become LF.
	identity := Identity{Checksum: f.dialect.Checksum(strings.ReplaceAll(sql, "\r\n", "\n"))}
	length := len(sql)
	identity.asReleased = func() []string {
		// Earlier releases took sql-migrate's down for part of the up, and the data of a COPY for SQL.
		text, _ := f.Text(file)
		sum := func(text string) string {
			return f.dialect.ChecksumWithRowsAsSQL(strings.ReplaceAll(text, "\r\n", "\n"))
		}
		return []string{sum(text), sum(text[:min(length, len(text))])}
	}
	if mentionsMinBuild(sql) {
		if script, err := f.dialect.Parse(f.src.Path(file), sql); err == nil {
			identity.MinBuild, identity.fault = minbuild.Declared(script, version)
		}
	}
	return identity
}

// mentionsMinBuild is a quick search for "min-build", in any case. It spares nearly
// every file from being parsed in a start with nothing to do.
func mentionsMinBuild(text string) bool {
	const word, dash = "min-build", len("min")
	for start := 0; start+len(word) <= len(text); start++ {
		skipped := strings.IndexByte(text[start+dash:], '-')
		if start += skipped; skipped < 0 {
			break
		}
		if strings.EqualFold(text[start:min(start+len(word), len(text))], word) {
			return true
		}
	}
	return false
}
