package author

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/pawlmigrate/pawl/verify/internal/pgcatalog"
	"github.com/pawlmigrate/pawl/verify/schema"
)

func (d *diffing) writeIncremental(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	var reading sync.WaitGroup
	defer reading.Wait()
	defer cancel()
	// The work goes on as soon as the wanted schema is read, while its database is dropped.
	var wanted schema.Snapshot
	var wantedErr error
	isRead := make(chan struct{})
	reading.Go(func() {
		if wantedErr = d.readWanted(ctx, func(s schema.Snapshot) { wanted = s; close(isRead) }); wanted == nil {
			close(isRead)
		}
	})
	if d.mayMakeRoles(d.statements) {
		reading.Wait()
	}
	d.sql.Owners = d.To.url == ""
	err := d.attempts(func() error {
		return d.useBench(ctx, func(b *bench) error {
			b.Catalog = &pgcatalog.Rereader{}
			if err := d.install(ctx, b); err != nil {
				return err
			}
			current, err := d.snapshot(ctx, b)
			if err != nil {
				return err
			}
			if <-isRead; wanted == nil {
				return wantedErr
			}
			to, foreign := wanted, schema.NewPattern(b.policy.Foreign...)
			if d.To.url != "" {
				to = wanted.Without(func(o *schema.Object) bool {
					return o.Parent == "" && current[o.Key()] == nil && foreign.Matches(o)
				})
			}
			if err = d.writeOn(ctx, b, current, to); err == nil {
				d.builtExtras, err = b.Extras(ctx, b.home)
			}
			return err
		})
	})
	if err != nil {
		return err
	}
	reading.Wait()
	return wantedErr
}

func (d *diffing) install(ctx context.Context, b *bench) error {
	if d.isEmpty() {
		return b.makeHome(ctx)
	}
	if err := b.migrate(ctx, d.Source); err != nil {
		return fmt.Errorf("the migrations do not build on a scratch database: %w", err)
	}
	return nil
}

// readWanted calls found once, unless it fails first.
func (d *diffing) readWanted(ctx context.Context, found func(schema.Snapshot)) error {
	read := func(roles []role) error {
		return d.useBench(ctx, func(b *bench) error {
			wanted, err := d.wantedOn(ctx, b, roles)
			if err == nil {
				found(wanted)
			}
			return err
		})
	}
	err := read(nil)
	if !lacksObject(err) || !d.mayMakeRoles(nil) {
		return err
	}
	// The wanted schema may grant to a role that only the migrations create.
	var roles []role
	err = d.useBench(ctx, func(b *bench) (err error) {
		roles, err = b.rolesMadeBy(ctx, func() error { return d.install(ctx, b) })
		return err
	})
	if err == nil {
		err = read(roles)
	}
	return err
}

func (d *diffing) wantedOn(ctx context.Context, b *bench, roles []role) (wanted schema.Snapshot, err error) {
	if d.To.url != "" {
		wanted, d.wantedExtras, err = readDatabase(ctx, d.To.url)
		return wanted.Without(func(o *schema.Object) bool { return b.Ignores(o) || d.ignored.Matches(o) }), err
	}
	d.wantedRoles, err = b.rolesMadeBy(ctx, func() error { return b.loadWanted(ctx, roles, d.statements) })
	if err != nil {
		return nil, err
	}
	d.passedOver = passedOver(d.statements, b.LeftOut)
	if d.wantedExtras, err = b.Extras(ctx, b.home); err != nil {
		return nil, err
	}
	return d.snapshot(ctx, b)
}

// writeOn plans, writes and proves on a database that has the directory's migrations.
func (d *diffing) writeOn(ctx context.Context, b *bench, current, wanted schema.Snapshot) error {
	p, err := d.plan(ctx, b, current, wanted)
	if err != nil || len(p.steps) == 0 {
		return cmp.Or(err, d.compare(current, wanted))
	}
	if err := d.arrange(p.steps); err != nil {
		return err
	}
	if d.migrations[0].hasDown() {
		if err := d.addDowns(ctx, b, p, current, wanted); err != nil {
			return err
		}
	}
	// verify can upgrade this database, which saves running the whole history on another.
	// That is not possible if its roles would clash with those of verify's other databases.
	if !d.isEmpty() && !d.mayMakeRoles(nil) {
		if err := d.verify(ctx, b.Database); err != nil {
			return err
		}
	}
	if err := b.migrate(ctx, d.resultSource()); err != nil {
		return d.failed(err)
	}
	got, err := d.snapshot(ctx, b)
	return cmp.Or(err, d.compare(got, wanted))
}
