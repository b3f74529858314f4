package verify

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strings"
)

// Report is the outcome of [Run].
type Report struct {
	// Findings are sorted by version and line. Those in files without a version come last.
	Findings []Finding `json:"findings"`

	// Passed names the rules that checked everything and found nothing.
	Passed []string `json:"passed"`

	// NotChecked lists the rules that could check nothing, or only a part.
	NotChecked []NotChecked `json:"not_checked"`

	// Locks lists, for each new migration, the existing tables that it locks.
	Locks []Lock `json:"locks"`
}

// Finding is one place where the files break a rule.
type Finding struct {
	Rule string `json:"rule"`
	File string `json:"file"`

	// Line counts from 1. It is 1 for a finding about a whole file.
	Line int `json:"line"`

	// Message says what would go wrong in production.
	Message string `json:"message"`

	// Fix says how to make the change safely.
	Fix string `json:"fix"`

	// SQL is the part of Fix that replaces the statement, or "" if verify cannot write a
	// replacement. Statements that belong in a later migration or release follow a comment
	// that starts with "-- In ".
	SQL string `json:"sql,omitempty"`
}

func (f Finding) String() string {
	fix := indented(indented(f.Fix))
	return fmt.Sprintf("%s:%d: %s: %s\n    fix: %s", f.File, f.Line, f.Rule, indented(f.Message), fix)
}

func indented(text string) string { return strings.ReplaceAll(text, "\n", "\n    ") }

// NotChecked is a rule that had nothing to compare with, or could not run.
type NotChecked struct {
	Rule   string `json:"rule"`
	Reason string `json:"reason"`
}

// Lock is the strongest lock that a migration takes on a table that existed
// before it.
type Lock struct {
	File string `json:"file"`

	// Line is the line of the statement that takes the lock.
	Line  int    `json:"line"`
	Table string `json:"table"`

	// Mode is PostgreSQL's name for the lock, such as ACCESS EXCLUSIVE.
	Mode string `json:"mode"`
}

// OK reports whether there are no findings.
func (r *Report) OK() bool { return len(r.Findings) == 0 }

// shownAtMost is how many findings, and how many locks, a short report lists.
const shownAtMost = 20

// WriteText writes the report for a person, with the findings last. If there are many
// findings or locks, it lists the newest and counts the rest.
func (r *Report) WriteText(w io.Writer) error { return r.writeText(w, shownAtMost) }

// WriteAll is WriteText with nothing left out.
func (r *Report) WriteAll(w io.Writer) error { return r.writeText(w, math.MaxInt) }

func (r *Report) writeText(w io.Writer, most int) error {
	var text strings.Builder
	if len(r.Locks) > 0 {
		text.WriteString("Locks on existing tables:\n")
	}
	olderLocks := max(0, len(r.Locks)-most)
	if olderLocks > 0 {
		fmt.Fprintf(&text, "  (%d older, not shown)\n", olderLocks)
	}
	for _, lock := range r.Locks[olderLocks:] {
		fmt.Fprintf(&text, "  %s:%d: %s on %s\n", lock.File, lock.Line, lock.Mode, lock.Table)
	}
	if len(r.Passed) > 0 {
		fmt.Fprintf(&text, "Passed: %s\n", strings.Join(r.Passed, ", "))
	}
	for _, skipped := range r.notCheckedByReason() {
		fmt.Fprintf(&text, "Not checked: %s (%s)\n", skipped.Rule, skipped.Reason)
	}
	older := max(0, len(r.Findings)-most)
	for _, finding := range r.Findings[older:] {
		fmt.Fprintf(&text, "\n%v\n", finding)
	}
	fmt.Fprintf(&text, "\n%s\n", r.summary())
	if older > 0 {
		fmt.Fprintf(&text, "The newest %d are shown, and %d older are not: %s.\n", most, older,
			countByRule(r.Findings[:older]))
		text.WriteString("--all shows them all, and --against RELEASE checks only what is new since a release.\n")
	}
	_, err := io.WriteString(w, text.String())
	return err
}

// WriteJSON writes the report as one JSON object. An empty list is [], never null.
func (r *Report) WriteJSON(w io.Writer) error {
	return writeJSON(w, Report{orEmpty(r.Findings), orEmpty(r.Passed), orEmpty(r.NotChecked), orEmpty(r.Locks)})
}

// WriteGitHub writes workflow commands, which GitHub Actions shows beside the
// lines of a pull request. Paths should be relative to the repository's root.
func (r *Report) WriteGitHub(w io.Writer) error {
	data := strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A")
	property := strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A", ":", "%3A", ",", "%2C")

	var text strings.Builder
	for _, f := range r.Findings {
		fmt.Fprintf(&text, "::error file=%s,line=%d,title=%s::%s\n",
			property.Replace(filepath.ToSlash(f.File)), f.Line, property.Replace("pawl "+f.Rule),
			data.Replace(f.Message+"\nFix: "+f.Fix))
	}
	for _, skipped := range r.notCheckedByReason() {
		fmt.Fprintf(&text, "::notice title=pawl::%s\n", data.Replace("Not checked: "+skipped.Rule+" ("+skipped.Reason+")"))
	}
	text.WriteString(r.summary() + "\n")
	_, err := io.WriteString(w, text.String())
	return err
}

func countByRule(findings []Finding) string {
	counts := map[string]int{}
	for _, finding := range findings {
		counts[finding.Rule]++
	}
	var parts []string
	for _, rule := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%d %s", counts[rule], rule))
	}
	return strings.Join(parts, ", ")
}

func (r *Report) summary() string { return counted(len(r.Findings), "finding") }

// notCheckedByReason joins the rules that share a reason.
func (r *Report) notCheckedByReason() []NotChecked {
	var joined []NotChecked
	index := map[string]int{}
	for _, skipped := range r.NotChecked {
		if i, seen := index[skipped.Reason]; seen {
			joined[i].Rule += ", " + skipped.Rule
			continue
		}
		index[skipped.Reason] = len(joined)
		joined = append(joined, skipped)
	}
	return joined
}

func counted(n int, noun string) string {
	switch n {
	case 0:
		return "No " + noun + "s."
	case 1:
		return "1 " + noun + "."
	}
	return fmt.Sprintf("%d %ss.", n, noun)
}

func writeJSON[T Report | DriftReport](w io.Writer, report T) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(report)
}

func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
