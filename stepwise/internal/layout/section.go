package layout

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/internal/advice"
	"github.com/pawlmigrate/pawl/internal/newfile"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqltext"
)

// Section is one direction of a migration.
type Section struct {
	sqltext.Script

	// Name is the file's name within the source. Script.File is its full path.
	Name string

	// SQL is what the statements were parsed from, and Written is what the checksum covers.
	SQL, Written string

	// Blank is set if there is not even a comment.
	Blank bool

	// NoTransaction is set if the layout's own directive says so.
	NoTransaction bool
}

// UpOf returns the part of a file that its checksum covers. That is the up alone,
// so that a down can be fixed after its release.
func UpOf(text string) string { return text[:outlineOf(text).upEnd] }

// Read returns a section, or nil for a down that the migration does not have.
// fromTern is set if the database's history was tern's.
func (d *Directory) Read(m *Migration, dir Direction, fromTern bool) (*Section, error) {
	if _, err := d.atlasSums(); err != nil {
		return nil, err
	}
	f, err := d.open(m, dir)
	if err != nil || f.within == Down && !f.hasDown {
		return nil, err
	}
	s := &Section{Name: f.name, Written: f.text[:f.upEnd], Blank: f.isBlank(), NoTransaction: f.noTransaction[f.within]}
	if s.SQL, err = f.sql(fromTern); err != nil {
		return nil, err
	}
	script, err := d.files.Parse(f.path, s.SQL)
	if err != nil {
		return nil, err
	}
	s.Script = *script

	unwritten := len(s.Statements) == 0 && strings.Contains(s.SQL, newfile.Scaffold)
	switch {
	case dir == Down && (unwritten || s.Blank && f.layout.needsDown):
		return nil, nil
	case unwritten || dir == Up && s.Blank && f.layout.needsUp:
		return nil, newfile.NotFilledIn(f.path)
	case len(s.Statements) > 0 && int(s.Statements[0].Line) < f.upLine:
		return nil, source.Errorf(f.path, int(s.Statements[0].Line),
			"this statement comes before the annotation on line %d that opens the migration: %w", f.upLine,
			advice.Of("move it below"))
	case dir == Up && !f.hasDown && m.DownFile == "":
		return s, f.refuseDownWithoutAnnotation(s)
	}
	return s, nil
}

// ReadAgain returns the SQL of a section that has been read.
func (d *Directory) ReadAgain(m *Migration, dir Direction, fromTern bool) (string, error) {
	f, err := d.open(m, dir)
	if err != nil {
		return "", err
	}
	return f.sql(fromTern)
}

// file is the file that holds one direction of a migration.
type file struct {
	*Directory
	outline
	name, path, text string

	// within is the direction to read from the file. A file that holds only a down is read as an up.
	within Direction

	// delimiter is the one that an Atlas directive has chosen in place of the semicolon, if any.
	delimiter string

	hasPlaceholders bool
}

func (d *Directory) open(m *Migration, dir Direction) (f *file, err error) {
	f = &file{Directory: d, name: m.File, within: dir}
	if dir == Down && m.DownFile != "" {
		f.name, f.within = m.DownFile, Up
	}
	if f.text, err = d.files.Text(f.name); err != nil {
		return nil, err
	}
	f.path, f.outline = d.src.Path(f.name), outlineOf(f.text)
	f.readAtlasDirectives(m.Layout)
	switch {
	case f.fault != nil && strings.Contains(f.text, "\r") && !strings.Contains(f.text, "\n"):
		return nil, source.Errorf(f.path, 0, "its lines end in a lone CR: %w",
			advice.Of("save the file with LF or CRLF line ends"))
	case f.fault != nil:
		return nil, source.Errorf(f.path, f.faultLine, "%w", f.fault)
	case f.hasDown && (m.DownFile != "" || m.Kind == Repeatable):
		return nil, source.Errorf(f.path, 0,
			"this file cannot have a down section, since it is repeatable or one of a pair of files: %w",
			advice.Of("remove the section"))
	case f.layout == nil && m.DownFile == "":
		if err := refuseNamedLikeDown(d.src, m); err != nil {
			return nil, err
		}
	}
	if f.layout = cmp.Or(f.layout, m.Layout); d.isFlyway && strings.HasPrefix(m.Name, "R__") {
		f.layout = Flyway
	}
	f.hasPlaceholders = f.layout == Flyway
	return f, f.readSettings()
}

var (
	transactionOff  = lazyPattern(`(?im)^\s*["']?(run_in_transaction|executeInTransaction)["']?\s*=\s*false\b`)
	placeholdersOff = lazyPattern(`(?im)^\s*placeholderReplacement\s*=\s*false\b`)
	condition       = lazyPattern(`(?im)^\s*shouldExecute\s*=`)
)

// readSettings reads Diesel's metadata.toml, or Flyway's .conf.
func (f *file) readSettings() error {
	if f.layout.settings == nil || !f.has(f.layout.settings(f.name)) {
		return nil
	}
	name := f.layout.settings(f.name)
	text, err := f.files.Text(name)
	if condition().MatchString(text) {
		return source.Errorf(f.src.Path(name), 0,
			"pawl runs every migration, so Flyway's shouldExecute is not supported: %w",
			advice.Of("put the condition in the SQL"))
	}
	f.noTransaction[Up] = f.noTransaction[Up] || transactionOff().MatchString(text)
	f.hasPlaceholders = f.hasPlaceholders && !placeholdersOff().MatchString(text)
	return err
}

// isBlank reports whether the direction has nothing but annotations.
func (f *file) isBlank() bool {
	return !slices.ContainsFunc(f.stretches(f.text, f.within), func(s stretch) bool {
		return strings.TrimSpace(f.text[s.from:s.to]) != ""
	})
}

// sql returns the direction's text as its tool would send it, with each statement on the line where
// the file has it.
func (f *file) sql(fromTern bool) (string, error) {
	sql, err := f.withoutAnnotations()
	switch {
	case err != nil:
		return "", err
	case f.hasPlaceholders:
		return f.fillPlaceholders(sql)
	case f.delimiter != "":
		return withSemicolons(sql, f.delimiter, f.dialect), nil
	}
	return f.fillTemplate(sql, fromTern)
}

// withoutAnnotations returns the direction's SQL. Where the dialect lets the annotations stay as
// comments, they stay, which saves copying a large file.
func (f *file) withoutAnnotations() (string, error) {
	stretches := f.stretches(f.text, f.within)
	from, to := stretches[0].from, stretches[len(stretches)-1].to
	inTheWay := func(s stretch) bool {
		for token := range f.dialect.Tokens(f.text[s.after.start:s.after.end]) {
			return s.substituted || s.after.effect == closesBlock || token.Kind != sqltext.Comment
		}
		return s.substituted
	}
	if from == 0 && !slices.ContainsFunc(stretches, inTheWay) {
		return f.text[:to], nil
	}

	var sql strings.Builder
	sql.WriteString(strings.Repeat("\n", lineOf(f.text, from)-1))
	sql.Grow(to - from)
	for _, s := range stretches {
		if !s.substituted {
			sql.WriteString(f.text[s.from:s.to])
		} else if err := f.substitute(&sql, s); err != nil {
			return "", err
		}
		if s.after.effect == closesBlock {
			// A block needs no semicolon at its end.
			sql.WriteString(";")
		}
	}
	return sql.String(), nil
}

// downHeading matches the comments that open a down in tools such as node-pg-migrate, MyBatis and Play. It
// also matches an annotation that is misspelt along with its up's, or that is not on a line of its own.
var downHeading = lazyPattern(`(?i)^[^\pL\pN]*(down|downs|down migration|migration down|undo|rollback|` +
	`(goose|\+\s*migrate|migrate\s*:)[^\pL\pN]*down(\s+(notransaction|transaction:\w+))?)[^\pL\pN;]*$`)

// refuseDownWithoutAnnotation finds statements under such a heading, which would run straight after the up.
func (f *file) refuseDownWithoutAnnotation(s *Section) error {
	heading, between, seen := -1, true, false
	for token := range f.dialect.Tokens(s.SQL) {
		switch {
		case token.Kind == sqltext.Comment:
			const longest = 100
			if between && seen && len(token.Text) < longest && downHeading().MatchString(token.Text) {
				heading = token.Offset
			}
		case heading >= 0:
			return source.Errorf(f.path, lineOf(s.SQL, heading),
				"this comment reads like the start of a down, and what follows would run as part of the up: %w",
				advice.Of("move that to a .down.sql file, or reword the comment"))
		default:
			between, seen = token.Is(";") || token.Kind == sqltext.CopyData, true
		}
	}
	return nil
}
