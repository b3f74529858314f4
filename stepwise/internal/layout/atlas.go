package layout

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"hash"
	"io/fs"
	"iter"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
)

const atlasSumFile = "atlas.sum"

type atlasDirective struct {
	name, argument string
	line           int
}

// atlasDirectives yields the "-- atlas:name" lines among the comments that open a file.
func atlasDirectives(text string) iter.Seq[atlasDirective] {
	return func(yield func(atlasDirective) bool) {
		number := 0
		for line := range strings.Lines(text) {
			number, line = number+1, strings.TrimSpace(line)
			if line != "" && line[0] != '#' && !strings.HasPrefix(line, "--") {
				return
			}
			directive, found := strings.CutPrefix(strings.TrimLeft(line, "-# \t"), "atlas:")
			name, argument, _ := strings.Cut(directive, " ")
			if found && !yield(atlasDirective{name, strings.TrimSpace(argument), number}) {
				return
			}
		}
	}
}

func hasAtlasDirective(text, name string) bool {
	for directive := range atlasDirectives(text) {
		if directive.name == name {
			return true
		}
	}
	return false
}

// IsCheckpoint reports whether a file builds all that the migrations before it do. It ignores a
// failure to read the file, which is reported when the file is to run.
func (d *Directory) IsCheckpoint(m *Migration) bool {
	if m.Layout != Atlas {
		return false
	}
	text, _ := d.files.Text(m.File)
	return hasAtlasDirective(text, "checkpoint")
}

// readAtlasDirectives reads them in a file of any layout, since Atlas also writes files in other
// tools' layouts.
func (f *file) readAtlasDirectives(of *Layout) {
	for directive := range atlasDirectives(f.text) {
		switch name, argument := directive.name, directive.argument; {
		case name == "txmode" && (argument == "none" || argument == "file"):
			f.noTransaction[Up] = f.noTransaction[Up] || argument == "none"
		case name == "txmode":
			f.refuse(directive.line, fmt.Sprintf("Atlas's txmode can be none or file here, and not %.40q", argument),
				"write one of those, or remove this line")
		case name == "checkpoint" && of != Atlas:
			f.refuse(directive.line, "Atlas's checkpoint counts only beside atlas.sum",
				"restore or embed that file, or remove the files before this one, and this line")
		case name == "delimiter":
			f.delimiter = strings.NewReplacer(`\n`, "\n", `\r`, "\r", `\t`, "\t").Replace(argument)
		case name == "txtar" || name == "import":
			f.refuse(directive.line, "Atlas's "+name+" is not supported",
				"keep only the migration's own SQL in this file, and move a down to a .down.sql file")
		}
	}
}

// withSemicolons ends a statement at each delimiter that is outside quotes, comments and parentheses.
func withSemicolons(sql, delimiter string, dialect sqltext.Dialect) string {
	var ended strings.Builder
	done, searched, depth := 0, 0, 0
	search := func(end int) {
		for ; searched < end; searched++ {
			if depth == 0 && strings.HasPrefix(sql[searched:], delimiter) {
				// The delimiter may start at the end of a line comment, so its line ends come first.
				ended.WriteString(sql[done:searched] + strings.Repeat("\n", strings.Count(delimiter, "\n")) + ";")
				done, searched = searched+len(delimiter), searched+len(delimiter)-1
			}
		}
	}
	for token := range dialect.Tokens(sql) {
		search(token.Offset + 1)
		switch end := token.Offset + len(token.Text); {
		case token.Is("("):
			depth++
		case token.Is(")"):
			depth--
		case token.Kind != sqltext.Word && token.Kind != sqltext.Symbol && token.Kind != sqltext.Number:
			searched = max(searched, end)
		}
	}
	search(len(sql))
	return ended.String() + sql[done:]
}

// AtlasSum returns what atlas.sum says of a file, or "".
func (d *Directory) AtlasSum(file string) string {
	sums, _ := d.atlasSums()
	return sums[file]
}

// checkAtlasSums returns each file's entry in atlas.sum, if the files are as it says.
// An entry is the SHA-256 of the names and the texts of all the files up to its own.
func (d *Directory) checkAtlasSums() (map[string]string, error) {
	if !d.has(atlasSumFile) {
		return nil, nil
	}
	sums, err := d.readAtlasSums()
	if err != nil {
		return nil, err
	}
	// Glob also finds the files that a tool has hidden from List in order to see an earlier release.
	names, _ := fs.Glob(d.src, "[^.]*.sql")
	if len(names) == 0 {
		names = d.names
	}
	running, checked := sha256.New().(hash.Cloner), 0
	for _, name := range names {
		if !strings.HasSuffix(name, ".sql") {
			continue
		}
		text, err := d.files.Text(name)
		if err != nil {
			return nil, err
		}
		if _, _ = running.Write([]byte(name)); sums[name] == "" && hasAtlasDirective(text, "sum") {
			continue
		}
		if running = d.extend(running, name, text, sums[name]); running == nil {
			return nil, d.atlasMismatch(name + " is new or edited, or a file before it is gone")
		}
		checked++
	}
	if checked < len(sums) {
		return nil, d.atlasMismatch("a file that it lists is gone")
	}
	return sums, nil
}

// extend adds a file to the hash, and returns nil unless that gives the wanted sum.
// Atlas hashes bytes, and an editor or a checkout may since have changed the line ends.
func (d *Directory) extend(running hash.Cloner, name, text, wanted string) hash.Cloner {
	forms := []func() []byte{
		func() []byte { return []byte(text) },
		func() []byte { return []byte(strings.ReplaceAll(text, "\n", "\r\n")) },
		func() []byte { return []byte(strings.TrimSpace(strings.ReplaceAll(text, "\r\n", "\n")) + "\n") },
		func() []byte { stored, _ := fs.ReadFile(d.src, name); return stored },
	}
	for _, form := range forms {
		extended, _ := running.Clone()
		if _, _ = extended.Write(form()); base64.StdEncoding.EncodeToString(extended.Sum(nil)) == wanted {
			return extended
		}
	}
	return nil
}

// readAtlasSums reads atlas.sum and checks its first line, which is the SHA-256 of all the entries.
func (d *Directory) readAtlasSums() (map[string]string, error) {
	text, err := d.files.Text(atlasSumFile)
	if err != nil {
		return nil, err
	}
	sums, total, wanted := map[string]string{}, sha256.New(), ""
	for line := range strings.Lines(text) {
		name, sum, _ := strings.Cut(line, "h1:")
		if name, sum = strings.TrimSpace(name), strings.TrimSpace(sum); name != "" {
			sums[name] = sum
			total.Write([]byte(name + sum))
		} else if sum != "" {
			wanted = sum
		}
	}
	if base64.StdEncoding.EncodeToString(total.Sum(nil)) != wanted {
		return nil, d.atlasMismatch("its first line is not the sum of the others, as after a merge")
	}
	return sums, nil
}

func (d *Directory) atlasMismatch(cause string) error {
	return &sqltext.Error{File: d.src.Path(atlasSumFile), Reason: "it does not match the files: " + cause,
		Advice: "if they are right, run atlas migrate hash, or delete atlas.sum if you no longer use Atlas"}
}
