package scratch

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/pgcatalog"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
	"github.com/pawlmigrate/pawl/verify/rehearsal"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// observation is the start of a probe's answer. The rows that describe objects follow it.
type observation struct {
	Serial     int
	Clock      int64
	Everything bool

	// Roots are the OIDs that the probe looked at. The rows describe those of them that still exist.
	Roots []uint32

	// Unchanged are further OIDs that the probe looked at, and found to be as they were last
	// described.
	Unchanged []uint32

	// Late are those of the Roots that the first probe put off. They are described as they were then.
	Late []uint32

	// Unforeseen is set if something that the first probe put off may have changed.
	Unforeseen bool

	Tables []tableState
}

type tableState struct {
	ID    uint32
	Lock  rehearsal.LockMode
	File  uint32
	Scans int64
}

// place is where a statement stands in its file.
type place struct {
	file string
	line int32
}

// recorder keeps a copy of the schema up to date from observations, and turns
// what changes in it into upgrades.
type recorder struct {
	ignores func(*schema.Object) bool

	// each is set if every migration counts as an upgrade of its own. empty is set while the
	// database has nothing that a migration could harm.
	each, empty  bool
	transactions int

	// freed is set once a statement of the upgrade may have freed a table's name.
	freed bool

	// sent counts the probes. awaited holds those that have not answered yet, by their serial numbers.
	sent    int
	awaited map[int]probe
	err     error
	decoder pgcatalog.Decoder

	// running holds the statements of the latest migration, through all its commits, for its trial.
	running   []sqltext.Statement
	reversals map[int64]Reversal

	// marks holds the marks of the statements so far. A template's index gets its mark on an
	// earlier statement than the one that builds it.
	marks map[place]uint16

	// roots has each outermost object, followed by its parts.
	roots  map[uint32][]*schema.Object
	tables map[uint32]tableState
	clock  int64

	// held holds the locks of the current transaction.
	held        map[uint32]rehearsal.TableUse
	transaction int

	draft    draft
	upgrades []rehearsal.Upgrade
}

func newRecorder(ignores func(*schema.Object) bool, reversals map[int64]Reversal) *recorder {
	return &recorder{
		ignores: ignores, reversals: reversals, awaited: map[int]probe{}, marks: map[place]uint16{}, draft: newDraft(),
		roots: map[uint32][]*schema.Object{}, tables: map[uint32]tableState{}, decoder: pgcatalog.Decoder{},
	}
}

func (r *recorder) begin(each bool) {
	r.each, r.empty, r.freed, r.draft, r.upgrades = each, true, false, newDraft(), nil
	for root := range r.roots {
		if root != 0 {
			r.empty = false
			break
		}
	}
}

func (r *recorder) finish() ([]rehearsal.Upgrade, error) {
	if r.err == nil && len(r.awaited) > 0 {
		r.err = errors.New("the server's notices did not all arrive")
	}
	if r.err != nil {
		return nil, fmt.Errorf("observe the scratch database: %w", r.err)
	}
	if !r.each || len(r.draft.statements) > 0 {
		r.endUpgrade()
	}
	return r.upgrades, nil
}

func (r *recorder) expect(p probe) sqltext.Statement {
	r.awaited[r.sent] = p
	r.sent++
	return p.statement(r.sent - 1)
}

func (r *recorder) receive(message []byte) {
	if r.err == nil {
		r.err = r.record(message)
	}
}

func (r *recorder) record(message []byte) error {
	var seen observation
	rows := bytes.Split(message, []byte(pgcatalog.Separator))
	if err := json.Unmarshal(rows[0], &seen); err != nil {
		return err
	}
	p, ok := r.awaited[seen.Serial]
	if !ok {
		return fmt.Errorf("observation %d was not expected", seen.Serial)
	}
	delete(r.awaited, seen.Serial)
	if seen.Unforeseen {
		return ErrUnforeseen
	}

	found := map[uint32][]*schema.Object{}
	for _, row := range rows[1:] {
		objects, err := r.decoder.Decode(row)
		if err != nil {
			return err
		}
		for _, object := range objects {
			if object.Schema != ownSchema {
				found[object.Root] = append(found[object.Root], object)
			}
		}
	}
	for root, objects := range p.known {
		found[root] = slices.DeleteFunc(objects, func(o *schema.Object) bool { return o.Schema == ownSchema })
	}
	for _, root := range seen.Late {
		r.roots[root] = found[root]
	}
	seen.Roots = slices.DeleteFunc(seen.Roots, func(root uint32) bool { return slices.Contains(seen.Late, root) })
	for _, root := range seen.Unchanged {
		seen.Roots, found[root] = append(seen.Roots, root), r.roots[root]
	}
	if seen.Everything {
		seen.Roots = slices.AppendSeq(seen.Roots, maps.Keys(r.roots))
	}
	r.setClock(seen.Clock)
	if p.trial != nil {
		r.recordTrial(p.trial, seen, found)
		return nil
	}
	changed := map[uint32]bool{}
	for _, root := range seen.Roots {
		was, now := r.visible(r.roots[root]), r.visible(found[root])
		if p.after != nil && r.draft.edit(root, was, now, p.after) {
			changed[root] = true
		}
		if r.roots[root] = found[root]; found[root] == nil {
			delete(r.roots, root)
		}
	}
	r.recordTables(p, seen, changed)

	if p.after != nil {
		r.draft.statements = append(append(r.draft.statements, p.earlier...), p.after)
	}
	if p.restart {
		r.endUpgrade()
	}
	return nil
}

// visible returns a root's objects, or none if it is ignored.
func (r *recorder) visible(objects []*schema.Object) []*schema.Object {
	if root := rootOf(objects); root != nil && r.ignores(root) {
		return nil
	}
	return objects
}

// beforeUpgrade returns a root as it was when the upgrade began, or nil if it is new or ignored.
func (r *recorder) beforeUpgrade(root uint32) *schema.Object {
	before, touched := r.draft.before[root]
	if !touched {
		before = r.visible(r.roots[root])
	}
	return rootOf(before)
}

func rootOf(objects []*schema.Object) *schema.Object {
	if i := slices.IndexFunc(objects, func(o *schema.Object) bool { return o.Parent == "" && o.Root != 0 }); i >= 0 {
		return objects[i]
	}
	return nil
}

// setClock notices when the server's counters have dropped to zero.
func (r *recorder) setClock(clock int64) {
	if clock <= r.clock {
		for id, state := range r.tables {
			state.Scans = 0
			r.tables[id] = state
		}
	}
	r.clock = clock
}

func (r *recorder) recordTables(p probe, seen observation, changed map[uint32]bool) {
	if p.after != nil && p.after.Transaction != r.transaction {
		r.transaction, r.held = p.after.Transaction, map[uint32]rehearsal.TableUse{}
	}

	for _, now := range seen.Tables {
		was := r.tables[now.ID]
		r.tables[now.ID] = now
		table := r.beforeUpgrade(now.ID)
		if p.after == nil || table == nil || table.Kind == schema.Sequence || table.Kind == schema.Type {
			continue
		}

		use := r.held[now.ID]
		use.Table, use.Scanned, use.Rewritten = table, now.Scans > was.Scans, now.File != was.File && now.File != 0
		use.Key = keyAmong(r.roots[now.ID])
		if p.bare {
			now.Lock = lockOfBare(sqlwords.Of(p.after.Statement), use, changed[now.ID])
		}
		stronger := now.Lock > use.Lock
		if stronger {
			use.Lock, use.LockedBy = now.Lock, p.after
			r.held[now.ID] = use
		}
		if use.Lock > 0 && (stronger || use.Scanned || use.Rewritten || changed[now.ID]) {
			p.after.Tables = append(p.after.Tables, use)
		}
	}
	if p.after != nil {
		slices.SortFunc(p.after.Tables, func(a, b rehearsal.TableUse) int { return cmp.Compare(a.Table.Name, b.Table.Name) })
	}
}

// keyAmong returns the columns that tell a relation's rows apart.
func keyAmong(objects []*schema.Object) (key []string) {
	isNullable := func(name string) bool {
		return slices.ContainsFunc(objects, func(o *schema.Object) bool {
			return o.Kind == schema.Column && o.Local == name && !o.Column.RefusesNull() &&
				rootOf(objects).Kind == schema.Table
		})
	}
	for _, object := range objects {
		if object.Constraint.Is(schema.PrimaryKey) {
			return object.Columns()
		} else if object.IsUnique() && !object.IsPartial() && !slices.ContainsFunc(object.Columns(), isNullable) {
			key = object.Columns()
		}
	}
	return key
}

// lockOfBare infers the lock of a statement that ran outside a transaction, and so
// released the lock before a probe could see it.
func lockOfBare(words sqlwords.Words, use rehearsal.TableUse, changed bool) rehearsal.LockMode {
	switch {
	case !use.Scanned && !use.Rewritten && !changed:
		return 0
	case use.Rewritten:
		return rehearsal.AccessExclusive
	case words.Has("concurrently") || words.StartsWith("vacuum"):
		return rehearsal.ShareUpdateExclusive
	case words.StartsWith("reindex"):
		return rehearsal.Share
	case changed:
		return rehearsal.AccessExclusive
	}
	return rehearsal.AccessShare
}

func (r *recorder) endUpgrade() {
	r.upgrades = append(r.upgrades, r.draft.upgrade(func(root uint32) []*schema.Object {
		return r.visible(r.roots[root])
	}))
	r.draft = newDraft()
}
