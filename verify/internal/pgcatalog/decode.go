package pgcatalog

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/verify/schema"
)

// row is an object as the catalog queries give it.
type row struct {
	schema.Object
	At         address
	Privileges []schema.Privilege

	// linked is set once the object's dependencies are filled in.
	linked bool
}

// Separator comes before each row in the result of [AsText]. JSON never has it unescaped.
const Separator = "\x1e"

// Decoder decodes the rows of [Queries]. A table is described again whenever any part of it changes,
// so most rows have been seen before, and the decoder gives the same objects for those.
type Decoder map[[sha256.Size]byte][]*schema.Object

// Decode returns the objects in one row. They have no dependencies, which only [Read] finds.
func (d Decoder) Decode(data []byte) ([]*schema.Object, error) {
	key := sha256.Sum256(data)
	if d[key] == nil {
		var r row
		if err := json.Unmarshal(data, &r); err != nil {
			return nil, fmt.Errorf("decode the catalog: %w", err)
		}
		d[key] = r.complete().objects()
	}
	return d[key], nil
}

// actions spells out the catalog's letters for what a foreign key does.
var actions = map[string]string{"r": "RESTRICT", "c": "CASCADE", "n": "SET NULL", "d": "SET DEFAULT"}

// complete does what the queries leave to the client.
func (r *row) complete() *row {
	if r.Constraint.Is(schema.ForeignKey) {
		key := r.Constraint.References
		key.OnUpdate, key.OnDelete = actions[key.OnUpdate], actions[key.OnDelete]
	}
	if d := r.DefaultPrivileges; d != nil {
		d.Privileges, d.BuiltIn = inOrder(d.Privileges), inOrder(d.BuiltIn)
	}
	return r
}

func (r *row) addTo(snapshot schema.Snapshot) {
	for _, object := range r.objects() {
		snapshot[object.Key()] = object
	}
}

// objects returns the row's object, and a grant for each grantee.
func (r *row) objects() []*schema.Object {
	objects := []*schema.Object{&r.Object}
	var grant *schema.Object
	for _, privilege := range inOrder(r.Privileges) {
		if grant == nil || grant.Local != privilege.Grantee {
			grant = &schema.Object{
				Kind: schema.Grant, Name: r.Name + " to " + privilege.Grantee, Parent: r.Name,
				Schema: r.Schema, Local: privilege.Grantee, Root: r.Root, Grant: &schema.GrantDef{},
			}
			objects = append(objects, grant)
		}
		grant.Grant.Privileges = append(grant.Grant.Privileges, privilege)
	}
	return objects
}

// inOrder sorts privileges. If several roles have granted the same privilege, it keeps
// the strongest grant.
func inOrder(privileges []schema.Privilege) []schema.Privilege {
	order := func(a, b schema.Privilege) int {
		return cmp.Or(strings.Compare(a.Grantee, b.Grantee), strings.Compare(a.Name, b.Name))
	}
	slices.SortFunc(privileges, order)
	var merged []schema.Privilege
	for _, privilege := range privileges {
		if last := len(merged) - 1; last >= 0 && order(merged[last], privilege) == 0 {
			merged[last].Grantable = merged[last].Grantable || privilege.Grantable
		} else {
			merged = append(merged, privilege)
		}
	}
	return merged
}
