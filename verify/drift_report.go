package verify

import (
	"fmt"
	"io"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// DriftReport is the outcome of [Drift].
type DriftReport struct {
	// Version is the version that the live database records.
	Version     int64        `json:"version"`
	Differences []Difference `json:"differences"`

	// Notes describe anything that may make the comparison misleading.
	Notes []string `json:"notes,omitempty"`
}

// Difference is an object that differs between the live database and the schema that the
// files build.
type Difference struct {
	// State is "missing" (from the database), "extra" or "changed".
	State string      `json:"state"`
	Kind  schema.Kind `json:"kind"`
	Name  string      `json:"name"`

	// Files is the object's definition as the files build it, and Database is its definition
	// in the live database.
	Files    string `json:"files,omitempty"`
	Database string `json:"database,omitempty"`
}

func newDriftReport(version int64, differences []schema.Difference) *DriftReport {
	report := &DriftReport{Version: version, Differences: []Difference{}}
	for _, d := range differences {
		difference := Difference{State: "changed", Kind: d.Object().Kind, Name: d.Object().Name}
		difference.Files, difference.Database = sidesOf(d)
		if d.Left == nil {
			difference.State = "extra"
		} else if d.Right == nil {
			difference.State = "missing"
		}
		report.Differences = append(report.Differences, difference)
	}
	return report
}

// sidesOf returns the two definitions with their passwords hidden. A function's body may
// hold one, for example.
func sidesOf(d schema.Difference) (left, right string) {
	left, right = d.Sides()
	return sqltext.Statement{}.Redact(left), sqltext.Statement{}.Redact(right)
}

// OK reports whether there are no differences.
func (r *DriftReport) OK() bool { return len(r.Differences) == 0 }

// WriteText writes the differences for a person.
func (r *DriftReport) WriteText(w io.Writer) error {
	var text strings.Builder
	for _, d := range r.Differences {
		fmt.Fprintf(&text, "%s %s %s\n", d.State, d.Kind, d.Name)
		if d.State == "changed" && strings.Contains(d.Files+d.Database, "\n") {
			fmt.Fprintf(&text, "  between the files (-) and the database (+):\n    %s\n",
				indented(lineDiff(d.Files, d.Database)))
			continue
		}
		for _, side := range [][2]string{{"files:   ", d.Files}, {"database:", d.Database}} {
			if side[1] != "" || d.State == "changed" {
				text.WriteString(strings.TrimRight("  "+side[0]+" "+indented(side[1]), " ") + "\n")
			}
		}
	}
	for _, note := range r.Notes {
		text.WriteString(note + "\n")
	}
	howMany := strings.TrimSuffix(counted(len(r.Differences), "difference"), ".")
	fmt.Fprintf(&text, "%s from what the files build at version %d.\n", howMany, r.Version)
	_, err := io.WriteString(w, text.String())
	return err
}

// WriteJSON writes the report as one JSON object.
func (r *DriftReport) WriteJSON(w io.Writer) error { return writeJSON(w, *r) }
