// Package terntemplate lets stepwise run tern's files that are Go templates.
// It is a package of its own so that other programs do not link its library.
package terntemplate

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"
	"text/template"

	"github.com/Masterminds/sprig/v3"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/stepwise/internal/layout"
)

// Option fills in templates as tern does: with Sprig's functions, the SQL files in
// subfolders as shared templates, and install_snapshot. Both {{ .name }} and
// {{ env "name" }} give a value from [engine.WithVars], pasted in as it is, with no
// quoting. A name with no value is an error, in a condition too.
func Option() engine.Option { return engine.WithExpander(layout.TernTemplates, expand) }

var missingKey = regexp.MustCompile(`map has no entry for key "(.*)"$`)

func expand(t engine.Template) (string, error) {
	text, err := render(t, ".")
	if err == nil {
		return text, nil
	}
	reason := strings.TrimPrefix(err.Error(), "template: ")
	if key := missingKey.FindStringSubmatch(reason); key != nil {
		_, err = t.Vars.Value(key[1])
		return "", fmt.Errorf("%s%w", strings.TrimSuffix(reason, key[0]), err)
	}
	if cause, found := strings.CutPrefix(reason, t.Path); found {
		return "", errors.New(t.Path + t.Vars.Hide(cause))
	}
	return "", fmt.Errorf("%s: %s", t.Path, t.Vars.Hide(reason))
}

// render fills in a text, which can include the SQL files beneath a folder.
func render(t engine.Template, folder string) (string, error) {
	root := template.New(t.Path).Option("missingkey=error").Funcs(sprig.TxtFuncMap()).Funcs(template.FuncMap{
		"env": t.Vars.Value,
		"expandenv": func(string) (string, error) {
			return "", errors.New("pawl does not read the environment: use env, which gives a variable")
		},
		"install_snapshot": func(name string) (string, error) { return installSnapshot(t, name) },
	})
	names, shared, err := source.ListTree(t.Source, folder)
	if err != nil {
		return "", err
	}
	if folder != "." {
		shared = append(shared, names...)
	}
	for _, name := range shared {
		if path.Ext(name) != ".sql" {
			continue
		}
		text, err := t.Read(path.Join(folder, name))
		if err == nil {
			_, err = root.New(name).Parse(text)
		}
		if err != nil {
			return "", err
		}
	}
	if _, err := root.Parse(t.Text); err != nil {
		return "", err
	}
	var sql strings.Builder
	err = root.Execute(&sql, map[string]string(t.Vars))
	return sql.String(), err
}

func installSnapshot(t engine.Template, name string) (_ string, err error) {
	folder := path.Join("snapshots", name)
	t.Path = t.Source.Path(folder + "/install.sql")
	if t.Text, err = t.Read(folder + "/install.sql"); err != nil {
		return "", err
	}
	return render(t, folder)
}
