package mapbroker

import (
	"slices"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/sqltext"
)

// Migrations returns the migrations in order of version, for tools that inspect a directory.
func (b *Broker) Migrations() []*engine.Migration { return slices.Clone(b.policy.migrations) }

// Templates returns the template as it is for each of [Broker.Variants].
func (b *Broker) Templates() ([]*sqltext.Script, error) {
	p := b.policy
	scripts := make([]*sqltext.Script, len(p.variants))
	for i, variant := range p.variants {
		var err error
		if scripts[i], err = p.files.Parse(p.template.statements[0].File, variant.Expand(p.template.text)); err != nil {
			return nil, err
		}
	}
	return scripts, nil
}
