package cli

import (
	"context"
	"io"

	"github.com/spf13/pflag"

	"github.com/pawlmigrate/pawl/mapbroker"
)

type generator interface {
	Migrator
	Generate(w io.Writer) error
}

var generateVerb = Verb{
	Use:         "generate",
	Group:       Writing,
	Short:       "Write schema_all.sql from the template (mapbroker)",
	Long:        "It needs no database. If it fails, the old file stays as it was.",
	Settings:    []string{"num-shards"},
	Define:      func(*pflag.FlagSet) Action { return runGenerate },
	suits:       has[generator],
	writesFiles: true,
}

func runGenerate(ctx context.Context, c *Call) (Report, error) {
	s, err := c.loadSettings()
	if err != nil {
		return nil, err
	}
	// The file is committed, so what one developer's environment names must not matter.
	s.URL = ""
	m, err := bind[generator](ctx, c, "generate", Offline)
	if err != nil {
		return nil, err
	}
	project, err := c.Project()
	if err != nil {
		return nil, err
	}
	path := project.Source.Path(mapbroker.GeneratedFile)
	if err := replace(path, m.Generate); err != nil {
		return nil, err
	}
	return &filesReport{Written: []string{path}}, nil
}
