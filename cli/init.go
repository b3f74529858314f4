package cli

import (
	"cmp"
	"context"
	"fmt"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"

	"github.com/pawlmigrate/pawl/cli/internal/config"
)

var initVerb = Verb{
	Use:   "init",
	Group: Writing,
	Short: "Start a directory of migrations, and pawl.toml",
	Long: "Also writes embed.go, which builds the directory into your program. The directory\n" +
		"may exist already: no file is ever overwritten.",
	Example:     "  pawl init --policy sqlqueue\n  pawl init --policy stepwise --dir db/migrations",
	Settings:    []string{"num-shards"},
	Define:      func(*pflag.FlagSet) Action { return runInit },
	writesFiles: true,
}

const embedFile = "embed.go"

// embedText has the pattern *, since *.sql would not compile until there is a migration.
const embedText = `package %[1]s

import "embed"

// Files is this directory. Give it to pawl as source.FS(%[1]s.Files, ".").
//
//go:embed *
var Files embed.FS
`

func runInit(_ context.Context, c *Call) (Report, error) {
	path, err := c.namedFile()
	if err != nil {
		return nil, err
	}
	if path = cmp.Or(path, config.FileName); exists(path) {
		return nil, usagef("%s exists, and is never overwritten: edit it, or add a migration with %s new", path, c.name())
	}
	// A pawl.toml further up belongs to another directory of migrations.
	s := config.Settings{Policy: c.cfg.Policy.name, Base: filepath.Dir(path)}
	if err := s.Override(c.flagged, c.cmd.Flags()); err != nil {
		return nil, usageError{err}
	}
	if s.Policy == "" {
		return nil, usagef("init needs --policy, with one of\n%s", policyChoices())
	}
	project, err := c.projectOf(&s)
	if err != nil {
		return nil, err
	}
	if s.Dir, err = relative(s.Base, project.Dir); err != nil {
		return nil, err
	}
	settings, err := config.Starter(s)
	if err != nil {
		return nil, err
	}

	files, kept := starterFiles(project, s.Dir)
	files[path] = string(settings)
	report, err := createAll(files)
	if err != nil {
		return nil, err
	}
	report.Kept, report.advice = kept, fmt.Sprintf("Next: %s new NAME", c.name())
	for name := range project.Policy.starter {
		report.advice = fmt.Sprintf("Next: write the schema in %s, then run %s up", project.Source.Path(name), c.name())
	}
	return report, nil
}

func relative(base, path string) (string, error) {
	base, err := filepath.Abs(base)
	if err != nil {
		return "", err
	}
	if path, err = filepath.Abs(path); err != nil {
		return "", err
	}
	return filepath.Rel(base, path)
}

// starterFiles returns what the directory lacks, and what it has already.
func starterFiles(project Project, dirFromSettings string) (files map[string]string, kept []string) {
	files = map[string]string{}
	add := func(name, text string) {
		if path := project.Source.Path(name); exists(path) {
			kept = append(kept, path)
		} else {
			files[path] = text
		}
	}
	for name, text := range project.Policy.starter {
		add(name, text)
	}
	// In a project's root, the pattern would build every file into the program, secrets included.
	isRoot := strings.Trim(filepath.ToSlash(dirFromSettings), "./") == "" || exists(project.Source.Path("go.mod"))
	switch name, embedder := goPackage(project); {
	case embedder != "":
		kept = append(kept, embedder)
	case !isRoot:
		add(embedFile, fmt.Sprintf(embedText, name))
	}
	return files, kept
}

// goPackage returns the name of the directory's Go package, and the file that
// embeds it if one does already.
func goPackage(project Project) (name, embedder string) {
	name = packageName(project.Dir)
	files, _ := project.Source.List(".") // the directory need not exist yet
	for _, file := range files {
		if !strings.HasSuffix(file, ".go") || strings.HasSuffix(file, "_test.go") {
			continue
		}
		path := project.Source.Path(file)
		text, _ := os.ReadFile(path)
		if strings.Contains(string(text), "//go:embed") {
			return "", path
		}
		parsed, err := parser.ParseFile(token.NewFileSet(), path, text, parser.PackageClauseOnly)
		if err == nil && !strings.Contains(string(text), "//go:build ignore") {
			name = parsed.Name.Name
		}
	}
	return name, ""
}

// packageName returns the directory's own name, if an importable package can have it, or else "migrations".
func packageName(dir string) string {
	name := strings.ReplaceAll(snakeCase(filepath.Base(dir)), "_", "")
	// The go command ignores the files of a package called documentation.
	if !token.IsIdentifier(name) || name == "main" || name == "init" || name == "documentation" {
		return "migrations"
	}
	return name
}
