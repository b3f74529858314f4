package config

import (
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
)

var errVar = errors.New("expected NAME=VALUE, or the NAME of an environment variable that is set")

// Vars is the table [vars], and a repeatable flag that adds to it.
type Vars map[string]Text

// Text is a value of [vars]. A number or a boolean counts as it is written.
type Text struct{ Value string }

// UnmarshalText reads the value from TOML.
func (t *Text) UnmarshalText(text []byte) error {
	t.Value = string(text)
	return nil
}

// Values returns each variable's value by its name.
func (v Vars) Values() map[string]string {
	values := make(map[string]string, len(v))
	for name, text := range v {
		values[name] = text.Value
	}
	return values
}

// Set implements [pflag.Value]. A name alone takes its value from the environment,
// which keeps a secret off the command line.
func (v *Vars) Set(text string) error {
	name, value, found := strings.Cut(text, "=")
	if !found {
		value, found = os.LookupEnv(name)
	}
	if !found || name == "" || strings.ContainsAny(name, " \t\r\n") {
		return errVar
	}
	if *v == nil {
		*v = Vars{}
	}
	(*v)[name] = Text{value}
	return nil
}

// Append implements [pflag.SliceValue].
func (v *Vars) Append(text string) error { return v.Set(text) }

// Replace implements [pflag.SliceValue]. It keeps the variables that are not named.
func (v *Vars) Replace(texts []string) error {
	for _, text := range texts {
		if err := v.Set(text); err != nil {
			return err
		}
	}
	return nil
}

// GetSlice implements [pflag.SliceValue].
func (v *Vars) GetSlice() (texts []string) {
	for name, text := range *v {
		texts = append(texts, name+"="+text.Value)
	}
	return texts
}

// Type implements [pflag.Value].
func (v *Vars) Type() string { return "vars" }

// String lists the variables' names, and leaves out their values.
func (v *Vars) String() string { return strings.Join(slices.Sorted(maps.Keys(*v)), ",") }
