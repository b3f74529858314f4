package config

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sort"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/spf13/pflag"

	"github.com/pawlmigrate/pawl/cli/internal/secret"
	"github.com/pawlmigrate/pawl/source"
)

// FileName is the file of settings.
const FileName = "pawl.toml"

const maxFileSize = 1 << 20

// Find returns the path of the nearest pawl.toml in the working folder or above
// it, or "" if there is none.
func Find() (string, error) {
	dir, err := os.Getwd()
	if err == nil {
		// The returned path is made of "..", which the system resolves after following links.
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return "", fmt.Errorf("look for %s: %w", FileName, err)
	}
	for path := FileName; ; path = filepath.Join("..", path) {
		if _, err := os.Lstat(path); err == nil {
			return path, nil
		}
		if dir == filepath.Dir(dir) {
			return "", nil
		}
		dir = filepath.Dir(dir)
	}
}

// Load reads a file of settings. Its paths become relative to the working folder.
func Load(path string) (Settings, error) {
	base := filepath.Dir(path)
	text, err := source.ReadText(source.Dir(base), filepath.Base(path), maxFileSize)
	if err != nil {
		return Settings{}, err
	}
	s := Settings{Base: base}
	if err := toml.NewDecoder(strings.NewReader(text)).DisallowUnknownFields().Decode(&s); err != nil {
		return Settings{}, explain(path, text, err)
	}
	s.Flags().VisitAll(func(flag *pflag.Flag) {
		if flag.DefValue != "" && CheckValues(flag.Name, Values(flag)) != nil {
			err = fmt.Errorf("%s: the value for %s looks like a database URL, which belongs in url", path, flag.Name)
		}
	})
	for _, file := range []*string{&s.Dir, &s.Verify.Setup} {
		// A file written on Windows must work in a Linux container.
		if *file = filepath.FromSlash(strings.ReplaceAll(*file, `\`, "/")); *file != "" && !filepath.IsAbs(*file) {
			*file = filepath.Join(base, *file)
		}
	}
	if s.URL != "" {
		s.URLBase = base
	}
	return s, err
}

// explain describes an error in the file. It never quotes the line or the offending character,
// which may be part of a password.
func explain(path, text string, err error) error {
	if strict, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		unknown := make([]error, len(strict.Errors))
		for i := range strict.Errors {
			line, _ := strict.Errors[i].Position()
			key := strings.Join(strict.Errors[i].Key(), ".")
			if secret.Suspect(key) {
				key = "..."
			}
			unknown[i] = fmt.Errorf("%s:%d: unknown key %q: check its spelling, and which [table] it is under", path, line, key)
		}
		return errors.Join(unknown...)
	}
	decode, ok := errors.AsType[*toml.DecodeError](err)
	if !ok {
		// An unquoted value that was refused comes with no position. It is on the last line of the shortest
		// start of the text that fails in the same way.
		lines := strings.SplitAfter(text, "\n")
		line := sort.Search(len(lines), func(count int) bool {
			return errors.Is(toml.Unmarshal([]byte(strings.Join(lines[:count], "")), new(Settings)), err)
		})
		return fmt.Errorf("%s:%d: %w", path, line, err)
	}
	line, column := decode.Position()
	reason := strings.TrimPrefix(decode.Error(), "toml: ")
	if !strings.HasPrefix(reason, "expected a ") {
		reason = `not valid here: a key appears once, text goes in "quotes", ` +
			`a backslash is doubled, a list is in [brackets], and a number or true has no quotes`
	}
	return fmt.Errorf("%s:%d:%d: %s", path, line, column, reason)
}

// Starter is the text of a new pawl.toml. It never holds the URL.
func Starter(s Settings) ([]byte, error) {
	type mapBroker struct {
		NumShards int      `toml:"num_shards,omitempty"`
		Variants  Variants `toml:"variants,omitempty"`
	}
	text, err := toml.Marshal(struct {
		Policy    string    `toml:"policy"`
		Dir       string    `toml:"dir"`
		Schema    string    `toml:"schema,omitempty"`
		Table     string    `toml:"table,omitempty"`
		MapBroker mapBroker `toml:"mapbroker,omitempty"`
	}{s.Policy, filepath.ToSlash(s.Dir), s.Schema, s.Table, mapBroker{s.MapBroker.NumShards, s.MapBroker.Variants}})
	const heading = "# Paths are relative to this file. The database is named by --url or DATABASE_URL.\n"
	return append([]byte(heading), text...), err
}
