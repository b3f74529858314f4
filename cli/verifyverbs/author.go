package verifyverbs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/pawlmigrate/pawl/cli"
	"github.com/pawlmigrate/pawl/cli/internal/screen"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/verify/author"
)

var authorPolicies = map[string]func(...engine.Option) author.Policy{
	cli.SQLQueue().Name():  author.SQLQueue,
	cli.MapBroker().Name(): author.MapBroker,
	cli.Stepwise().Name():  author.Stepwise,
}

// configureAuthor gathers what diff and squash need.
func configureAuthor(
	ctx context.Context, verb string, call *cli.Call, writes bool,
) (cli.Project, author.Config, error) {
	project, common, err := configure(ctx, call)
	if err != nil {
		return project, author.Config{}, err
	}
	if writes && project.Dir == "" {
		return project, author.Config{}, fmt.Errorf("this program has its migrations built in, and cannot write to them: "+
			"run pawl %s in its source: %w", verb, errors.ErrUnsupported)
	}
	config := author.Config{
		Policy: authorPolicies[project.Policy.Name()](project.Options...), Source: project.Source, Setup: common.Setup,
	}
	config.ScratchURL, err = scratchURL(verb, call, project)
	return project, config, err
}

// draftReport is a draft that has been written.
type draftReport struct {
	Written []string `json:"written"`
	draftFields
}

// draftFields gives verify's report the JSON that the verb verify prints.
type draftFields struct {
	*author.Draft
	Verified *verdictReport `json:"verified,omitempty"`
}

func fieldsOf(draft *author.Draft) draftFields {
	if draft.Verified == nil {
		return draftFields{Draft: draft}
	}
	return draftFields{draft, &verdictReport{verdict: draft.Verified}}
}

func write(draft *author.Draft, project cli.Project) (cli.Report, error) {
	if err := draft.Write(project.Dir); err != nil {
		return nil, err
	}
	report := &draftReport{Written: []string{}, draftFields: fieldsOf(draft)}
	for _, file := range draft.Files {
		report.Written = append(report.Written, project.Source.Path(file.Name))
	}
	return report, nil
}

func (r *draftReport) WriteText(w io.Writer) error {
	var text strings.Builder
	if r.SQL == "" && len(r.Removed) == 0 {
		text.WriteString(whyNoMigration(r.Draft) + "\n")
	}
	for _, path := range r.Written {
		fmt.Fprintln(&text, "Wrote", screen.Printable(path))
	}
	if len(r.Removed) > 0 {
		fmt.Fprintf(&text, "Removed the %d files that it replaces\n", len(r.Removed))
	}
	_, err := io.WriteString(w, text.String()+remarksOn(r.Draft))
	return err
}

func whyNoMigration(draft *author.Draft) string {
	if len(draft.OtherRows) > 0 {
		return "The schema needs no migration, but an upgrade leaves other rows in " +
			screen.Printable(strings.Join(draft.OtherRows, ", ")) + "."
	}
	return "No migration is needed."
}

// remarksOn returns the notes and what verify finds, with an empty line before each.
func remarksOn(draft *author.Draft) string {
	var text strings.Builder
	for _, note := range draft.Notes {
		text.WriteString("\n" + note + "\n")
	}
	if report := draft.Verified; report != nil && report.OK() {
		text.WriteString("\nProved on a scratch database. verify has no findings.\n")
	} else if report != nil {
		text.WriteString("\nProved on a scratch database. verify finds:\n")
		for _, finding := range report.Findings {
			fmt.Fprintf(&text, "\n%v\n", finding)
		}
	}
	lines := strings.Split(text.String(), "\n")
	for i, line := range lines {
		lines[i] = screen.Printable(line)
	}
	return strings.Join(lines, "\n")
}
