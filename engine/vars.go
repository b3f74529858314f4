package engine

import (
	"errors"
	"iter"
	"maps"

	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqltext"
)

// WithVars gives values to the variables in the files, for what differs between
// environments. They are written as in psql: :'name' is a string, and :"name" is
// an identifier. It can be given more than once, and the last value counts.
//
// A variable with no value is an error before anything runs. Values are no part of
// a checksum, and errors leave them out.
func WithVars(vars map[string]string) Option {
	vars = maps.Clone(vars)
	return Option{common: func(c *Config) {
		if c.vars == nil {
			c.vars = sqltext.Vars{}
		}
		maps.Copy(c.vars, vars)
	}}
}

// Template is all or part of a file's text, with placeholders in another tool's syntax.
type Template struct {
	// Path is how messages name the file.
	Path string
	Text string
	Vars sqltext.Vars

	// Source holds the files that the text may include, and Read returns the text of one.
	Source source.Source
	Read   func(name string) (string, error)
}

// Expander fills in a template.
type Expander func(Template) (string, error)

// WithExpander lets a policy read files in a syntax that needs a library. An application does not
// call it, but passes the Option of stepwise/envsub or stepwise/terntemplate. Only a program that
// imports such a package then links its library.
func WithExpander(syntax string, expand Expander) Option {
	return Option{common: func(c *Config) {
		if c.expanders == nil {
			c.expanders = map[string]Expander{}
		}
		c.expanders[syntax] = expand
	}}
}

// Vars returns the values from [WithVars].
func (f *Files) Vars() sqltext.Vars { return f.vars }

// Expand fills in the placeholders in all or part of a file's text. It returns
// [errors.ErrUnsupported] if the syntax has no [Expander].
func (f *Files) Expand(syntax, name, text string) (string, error) {
	expand := f.expanders[syntax]
	if expand == nil {
		return "", errors.ErrUnsupported
	}
	f.NotePasted(name)
	return expand(Template{Path: f.src.Path(name), Text: text, Vars: f.vars, Source: f.src, Read: f.Text})
}

// NotePasted records that values have been pasted into a file's text, so that the errors of its
// statements hide them there too. Expand calls it, and so must a policy that fills in placeholders itself.
func (f *Files) NotePasted(name string) { f.pasted.Store(f.src.Path(name), true) }

// Parse is like [sqltext.Dialect.Parse], and also gives the variables their values.
func (f *Files) Parse(path, text string) (*sqltext.Script, error) {
	script, err := f.dialect.Parse(path, text)
	if fault, ok := errors.AsType[*sqltext.Error](err); ok {
		fault.Text = f.vars.Hide(fault.Text)
	}
	if err != nil {
		return nil, err
	}
	for i, statement := range script.Statements {
		if script.Statements[i], err = f.Bind(statement); err != nil {
			return nil, err
		}
	}
	return script, nil
}

// Bind calls [sqltext.Dialect.Bind] with the values from [WithVars]. It is for a
// statement that a policy has changed since Parse.
func (f *Files) Bind(s sqltext.Statement) (sqltext.Statement, error) {
	s, err := f.dialect.Bind(s, f.vars)
	if _, pasted := f.pasted.Load(s.File); pasted {
		s = s.WithPastedValues()
	}
	return s, err
}

// statements is like Parse, but yields one statement at a time.
func (f *Files) statements(path, text string) iter.Seq2[sqltext.Statement, error] {
	return func(yield func(sqltext.Statement, error) bool) {
		for statement, err := range f.dialect.Statements(path, text) {
			if err == nil {
				statement, err = f.Bind(statement)
			}
			if !yield(statement, err) {
				return
			}
		}
	}
}
