package verifyverbs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"

	"github.com/pawlmigrate/pawl/cli"
	"github.com/pawlmigrate/pawl/cli/internal/secret"
	"github.com/pawlmigrate/pawl/mapbroker"
	"github.com/pawlmigrate/pawl/verify"
	"github.com/pawlmigrate/pawl/verify/author"
)

var diffVerb = cli.Verb{
	Use:   "diff [NAME...]",
	Group: cli.Writing,
	Short: "Write the migration that leads to a wanted schema",
	Long: "It compares what the migrations build with the wanted schema, and proves what it\n" +
		"writes on a scratch database. With no NAME it prints the SQL, and writes nothing.\n" +
		"Under mapbroker the wanted schema is the template.",
	Example: "  pawl diff add_email --to schema.sql\n  pawl diff rename_mail --to schema/ --rename users.mail=email\n" +
		"  pawl diff add_ttl --against v1.4.0",
	Settings: []string{"scratch-url", "setup", "ignore", "num-shards", "out-of-order"},
	Define: func(flags *pflag.FlagSet) cli.Action {
		var f diffFlags
		flags.StringVar(&f.to, "to", "", "the wanted `schema`: a SQL file, a folder of them, or a database's URL")
		flags.StringVar(&f.against, "against", "", "mapbroker: the last `release`, a directory or a git ref (default HEAD)")
		flags.BoolVar(&f.allowDrop, "allow-drop", false, "let the migration drop tables and columns, or lose other data")
		flags.StringArrayVar(&f.renames, "rename", nil, "keep the rows of what has a new name, as `old=new` (repeatable)")
		flags.StringArrayVar(&f.values, "value", nil, "what existing rows get, as `table.column=SQL` (repeatable)")
		return f.run
	},
}

const comparedWithHead = "The template was compared with git's HEAD. " +
	"If your edit is committed already, name the last release with --against."

type diffFlags struct {
	to, against     string
	allowDrop       bool
	renames, values []string
}

func (f *diffFlags) run(ctx context.Context, call *cli.Call) (_ cli.Report, err error) {
	options := author.DiffOptions{AllowDrop: f.allowDrop}
	writes := len(call.Args()) > 0
	if writes {
		if options.Name, err = cli.MigrationName(strings.Join(call.Args(), " ")); err != nil {
			return nil, err
		}
	}
	if options.Renames, err = pairs("rename", "old=new", f.renames); err != nil {
		return nil, err
	}
	if options.Values, err = pairs("value", "table.column=SQL", f.values); err != nil {
		return nil, err
	}
	project, config, err := configureAuthor(ctx, "diff", call, writes)
	if err != nil {
		return nil, err
	}
	hasTemplate := project.Policy.Name() == cli.MapBroker().Name()
	if hasTemplate {
		options.Against, err = f.release(ctx, project)
	} else {
		options.To, err = f.wanted(call)
	}
	if err != nil {
		return nil, err
	}
	if options.Ignore = project.Ignore; call.CanAsk() {
		options.ConfirmRename = func(from, to string) bool {
			return call.Confirm(ctx, fmt.Sprintf("Is %s renamed to %s, keeping its rows?", from, to))
		}
		options.AskValue = func(column string) string {
			return call.Ask(ctx, "Existing rows need a value for "+column+". What do they get, in SQL?")
		}
	}

	draft, err := author.Diff(ctx, config, options)
	if err != nil {
		return nil, err
	}
	if hasTemplate && f.against == "" && draft.SQL == "" {
		draft.Notes = append(draft.Notes, comparedWithHead)
	}
	if writes {
		return write(draft, project)
	}
	if draft.SQL == "" {
		call.Say(whyNoMigration(draft))
	}
	for line := range strings.Lines(strings.TrimPrefix(remarksOn(draft), "\n")) {
		call.Say(strings.TrimSuffix(line, "\n"))
	}
	return printedDraft{fieldsOf(draft)}, nil
}

func pairs(flag, form string, given []string) (map[string]string, error) {
	parsed := map[string]string{}
	for _, pair := range given {
		name, value, _ := strings.Cut(pair, "=")
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		if name == "" || value == "" || parsed[name] != "" {
			return nil, fmt.Errorf("--%s takes %s, and each name once", flag, form)
		}
		parsed[name] = value
	}
	return parsed, nil
}

func (f *diffFlags) release(ctx context.Context, project cli.Project) (verify.Release, error) {
	template := filepath.Join(project.Dir, mapbroker.TemplateFile)
	if f.to != "" && !sameFile(f.to, template) && !sameFile(f.to, project.Dir) {
		return verify.Release{}, fmt.Errorf("under mapbroker the wanted schema is %s, so leave out --to", template)
	}
	release, err := verify.FindRelease(ctx, cmp.Or(f.against, "HEAD"), project.Dir)
	if err != nil && f.against == "" {
		err = fmt.Errorf("give the last release with --against, since git's HEAD does not have it: %w", err)
	}
	return release, err
}

func sameFile(a, b string) bool {
	first, errFirst := os.Stat(a)
	second, errSecond := os.Stat(b)
	return errFirst == nil && errSecond == nil && os.SameFile(first, second)
}

func (f *diffFlags) wanted(call *cli.Call) (author.Wanted, error) {
	_, missing := os.Stat(f.to)
	switch {
	case f.against != "":
		return author.Wanted{}, errors.New("--against is for mapbroker: here the old schema is what the migrations build")
	case f.to == "":
		return author.Wanted{}, errors.New("--to is missing: give the wanted schema's file or folder, or a database's URL")
	case missing == nil || !secret.Suspect(f.to):
		return author.Files(f.to), nil
	}
	backend, err := call.Backend(f.to)
	if err != nil {
		return author.Wanted{}, err
	}
	url, err := postgresURL("diff", backend, cli.Target{URL: f.to})
	return author.Database(url), err
}

// printedDraft puts only SQL on standard output.
type printedDraft struct{ draftFields }

func (d printedDraft) WriteText(w io.Writer) error {
	_, err := io.WriteString(w, d.SQL)
	return err
}
