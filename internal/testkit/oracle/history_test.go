//go:build unix

package oracle

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
)

// file is a generated migration. Its statements have no final semicolon.
type file struct {
	shape      shape
	statements []string
}

// shape is how a file is divided into transactions.
type shape uint8

const (
	whole     shape = iota // nothing in it begins or ends a transaction
	wrapped                // BEGIN and COMMIT stand round all of it
	inParts                // it has its own transactions, or statements that cannot be in one
	marked                 // it has the no-transaction marker
	loneBlock              // its only statement is a block that commits
)

func (f file) text() string {
	text := strings.Join(f.statements, ";\n") + ";\n"
	if f.shape == marked {
		return "-- pawl:no-transaction\n" + text
	}
	return text
}

// withTypo returns the file with a statement that fails. What comes before that
// statement is unchanged, so that a fixed file can go on from there.
func (f file) withTypo(random *rand.Rand) file {
	f.statements = slices.Clone(f.statements)
	at := random.IntN(len(f.statements))
	// A block names the journal last, so it then fails after its commits.
	statement := f.statements[at]
	isBlock := strings.HasPrefix(statement, "DO $$") || strings.HasPrefix(statement, "BEGIN NOT ATOMIC")
	if isBlock && strings.Contains(statement, "INTO journal") {
		f.statements[at] = strings.Replace(statement, "INTO journal", "INTO misspelt", 1)
		return f
	}
	if f.shape == wrapped {
		at = max(at, 1)
	}
	f.statements = slices.Insert(f.statements, at, "DELETE FROM misspelt")
	return f
}

func fileName(index int) string { return fmt.Sprintf("%04d_step.sql", index+1) }

// position is a prefix of a history: some whole files, and some statements of the next.
type position struct{ files, statements int }

func (p position) String() string {
	return fmt.Sprintf("%d files and %d statements", p.files, p.statements)
}

// fragment is a few statements that belong together.
type fragment struct {
	// sql has a statement on each line. Every # becomes a number that no other
	// fragment of the history has.
	sql string

	// needs must have been given by an earlier fragment of the file, and unless
	// must not have been. gives is a list of words, and spoils takes one back.
	needs, unless, gives, spoils string
}

// grammar is what a backend's files are made of. Its work is never idempotent,
// and often records the session, so a repeat, a skip or a leak shows in the rows.
type grammar struct {
	// observe writes what the session holds into the journal.
	observe string

	// work and session can stand anywhere.
	work, session []fragment

	inTransaction, outsideTransaction []fragment

	// committing are blocks and calls that commit, and need the marker.
	// loneBlocks are those that can do without it, as a file's only statement.
	committing, loneBlocks []fragment

	// unmarked can stand only at the top level of a file with no marker.
	unmarked []fragment

	// wholeFileIsTransaction is set if inTransaction suits a file of shape whole.
	wholeFileIsTransaction bool
}

// author writes one history.
type author struct {
	grammar
	random *rand.Rand
	atomic bool
	number int

	statements []string
	given      map[string]bool
}

// generate returns a history. With atomic set, no file commits in parts,
// and the word "atomic" is given from the start of each.
func (g grammar) generate(random *rand.Rand, atomic bool) []file {
	shapes := []shape{whole, whole, whole, wrapped}
	if !atomic {
		shapes = append(shapes, inParts, inParts, inParts, marked, marked)
		if len(g.loneBlocks) > 0 {
			shapes = append(shapes, loneBlock)
		}
	}
	a := author{grammar: g, random: random, atomic: atomic}
	files := make([]file, 2+random.IntN(3))
	for i := range files {
		files[i] = a.file(pick(random, shapes))
	}
	return files
}

func (a *author) file(shape shape) file {
	a.statements, a.given = nil, map[string]bool{"atomic": a.atomic}
	switch shape {
	case whole:
		kinds := [][]fragment{a.work, a.work, a.session, a.session, a.unmarked}
		if a.wholeFileIsTransaction {
			kinds = append(kinds, a.inTransaction)
		}
		a.writeSome(5, kinds...)
		a.write(fragment{sql: a.observe})
	case wrapped:
		a.writeTransaction()
	case inParts, marked:
		a.writeParts(shape)
	case loneBlock:
		a.write(pick(a.random, a.loneBlocks))
	}
	return file{shape, a.statements}
}

func (a *author) writeParts(shape shape) {
	special := a.unmarked
	if shape == marked {
		special = a.committing
	}
	for range 1 + a.random.IntN(2) {
		a.writeSome(2, a.work, a.work, a.session, a.session, special)
		switch {
		case shape == marked && len(a.committing) > 0 && chance(a.random, 50):
			a.write(pick(a.random, a.committing))
		case chance(a.random, 40):
			a.writeTransaction()
		default:
			a.write(pick(a.random, a.outsideTransaction))
		}
	}
	a.writeSome(2, a.work)
	a.write(fragment{sql: a.observe})
}

func (a *author) writeTransaction() {
	a.write(fragment{sql: "BEGIN"})
	a.writeSome(3, a.work, a.work, a.session, a.inTransaction)
	a.write(fragment{sql: "COMMIT"})
}

// writeSome writes between one and most fragments, and observes the session after some.
func (a *author) writeSome(most int, kinds ...[]fragment) {
	for left := 1 + a.random.IntN(most); left > 0; {
		usable := slices.DeleteFunc(slices.Clone(pick(a.random, kinds)), func(f fragment) bool {
			return f.needs != "" && !a.given[f.needs] || f.unless != "" && a.given[f.unless]
		})
		if len(usable) == 0 {
			continue
		}
		// What uses an earlier fragment would otherwise be rare.
		chosen := pick(a.random, usable)
		if users := slices.DeleteFunc(usable, func(f fragment) bool { return f.needs == "" }); len(users) > 0 {
			chosen = pick(a.random, append(users, chosen))
		}
		a.write(chosen)
		if chance(a.random, 25) {
			a.write(fragment{sql: a.observe})
		}
		left--
	}
}

func (a *author) write(f fragment) {
	a.number++
	delete(a.given, f.spoils)
	for fact := range strings.FieldsSeq(f.gives) {
		a.given[fact] = true
	}
	for line := range strings.Lines(strings.ReplaceAll(f.sql, "#", strconv.Itoa(a.number))) {
		a.statements = append(a.statements, strings.TrimSpace(line))
	}
}
