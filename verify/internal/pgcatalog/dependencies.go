package pgcatalog

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/verify/schema"
)

// address is how pg_depend knows an object: the OID of its catalog, its own OID,
// and the number of a column.
type address [3]uint32

// The OIDs of catalogs are the same in every version.
const (
	pgAttrdef    = 2604
	pgConstraint = 2606
)

const dependenciesSQL = `SELECT classid, objid, objsubid, refclassid, refobjid, refobjsubid, deptype
	FROM pg_depend WHERE objid >= 16384 AND (refobjid >= 16384 OR refobjid = 2200) AND refobjsubid >= 0`

type dependency struct {
	from, on address
	how      byte
}

func decodeDependency(values [][]byte) (d dependency, _ error) {
	for i, field := range []*uint32{&d.from[0], &d.from[1], &d.from[2], &d.on[0], &d.on[1], &d.on[2]} {
		number, err := strconv.ParseUint(string(values[i]), 10, 32)
		if err != nil {
			return d, err
		}
		*field = uint32(number)
	}
	d.how = values[6][0]
	return d, nil
}

// assemble makes a snapshot of rows, and fills in what each object needs. The server has more objects
// than the model: an array type, a view's rule, a column's default, the members of an extension.
// Each of those stands for the object that it is part of.
func assemble(rows []*row, dependencies []dependency) schema.Snapshot {
	snapshot, objects := make(schema.Snapshot, len(rows)), make(map[address]*row, len(rows))
	for _, r := range rows {
		objects[r.At] = r
		r.addTo(snapshot)
	}
	partOf := make(map[address]address, len(dependencies)/2)
	for _, d := range dependencies {
		if d.how == 'i' || d.how == 'e' || d.how == 'a' && d.from[0] == pgAttrdef {
			partOf[d.from] = d.on
		}
	}
	find := func(at address) *row {
		for objects[at] == nil {
			whole, found := partOf[at]
			if at[2] != 0 {
				whole, found = address{at[0], at[1]}, true
			}
			if !found {
				return nil
			}
			at = whole
		}
		return objects[at]
	}
	delete(objects, address{})

	for _, d := range dependencies {
		object, needed := find(d.from), find(d.on)
		switch {
		case object == nil || object.linked || needed == nil || object == needed || needed.Name == object.Parent:
		case object.Kind == schema.Extension && objects[d.from] == nil:
		case d.from[0] == pgConstraint && objects[d.from] == nil: // a foreign key's copy for a partition
		case object.Kind == schema.Sequence && needed.Kind == schema.Column: // that is its OwnedBy
		case object.Parent == "" && needed.Parent == object.Name:
		case d.from[0] == pgAttrdef && object.Column != nil && !object.Column.IsGenerated():
			object.Column.DefaultNeeds = append(object.Column.DefaultNeeds, needed.Key())
		default:
			// An index stands for the constraint that it belongs to.
			if needed.Index != nil && needed.Index.OfConstraint {
				needed = find(partOf[d.on])
			}
			object.Needs = append(object.Needs, needed.Key())
		}
	}
	for _, r := range rows {
		if r.linked {
			continue
		}
		if r.Needs, r.linked = sortedKeys(r.Needs), true; r.Column != nil {
			r.Column.DefaultNeeds = sortedKeys(r.Column.DefaultNeeds)
		}
	}
	return snapshot
}

func sortedKeys(keys []schema.Key) []schema.Key {
	slices.SortFunc(keys, func(a, b schema.Key) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), strings.Compare(a.Name, b.Name))
	})
	return slices.Compact(keys)
}
