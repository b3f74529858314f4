// Package schema reads a PostgreSQL schema from the catalog, compares two, and
// prints one. It works on PostgreSQL 14 to 18.
//
// It covers what pg_dump --schema-only --no-owner does, except that operators,
// casts, collations, event triggers, publications, foreign servers and text
// search objects are compared by name alone.
package schema

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Kind is the sort of an object, in the words that messages use.
type Kind string

// The kinds of object. Procedures and aggregates count as functions.
const (
	Schema           Kind = "schema"
	Extension        Kind = "extension"
	Table            Kind = "table"
	View             Kind = "view"
	MaterializedView Kind = "materialized view"
	Sequence         Kind = "sequence"
	Type             Kind = "type"
	Domain           Kind = "domain"
	Function         Kind = "function"
	Column           Kind = "column"
	EnumValue        Kind = "enum value"
	Constraint       Kind = "constraint"
	Index            Kind = "index"
	Trigger          Kind = "trigger"
	RowPolicy        Kind = "row policy"
	RewriteRule      Kind = "rewrite rule"
	Statistics       Kind = "statistics"
	Grant            Kind = "grant"
	Other            Kind = "object"
)

// Object is one thing in a schema. Two of one kind and name are the same if
// their definitions and comments are.
type Object struct {
	Kind Kind

	// Name is qualified, and quoted where SQL needs it: public.jobs,
	// public.jobs.state, public.claim(integer), public.jobs to reader.
	Name string

	// Parent is the name of the table, type or function that this is part of.
	Parent string

	// Schema and Local are the names of its schema and of itself, unquoted.
	Schema, Local string

	Definition string
	Comment    string

	// Root is the OID of the outermost object that this is part of, or 0 for
	// schemas, extensions and others that stand alone. ID is the object's own
	// OID, or a column's number. Both survive a rename, and mean nothing in
	// another database.
	Root, ID uint32

	Facts
}

// Facts are parts of a definition, for rules that reason about it. Those that
// do not apply to a kind are zero.
type Facts struct {
	// Position orders columns and enum values.
	Position float64

	// Type is a column's or domain's, or a function's result. TypeID is the OID
	// of a column's.
	Type   string
	TypeID uint32

	NotNull bool

	// Default is the expression that fills a column, "identity" included.
	Default string

	// Computed is set for a column that refuses a written value.
	Computed bool

	// Derived is set for what follows from another object: an inherited column,
	// a column's own sequence, the index of a constraint.
	Derived bool

	// Demand is what a constraint or a unique index asks of rows, whatever its
	// name or validity, and Columns are the plain columns that it is about.
	Demand  string
	Columns []string

	// Unique is set for a primary key, a unique constraint and a unique index.
	// Partial is set for one with a WHERE clause or on expressions.
	Unique, Partial bool

	// Deferred is set for a constraint that is checked at commit.
	Deferred bool

	// Enabled is set for a trigger that fires, and for a table with row security.
	Enabled bool

	// Restrictive is set for a row policy that narrows what others allow.
	Restrictive bool

	// Inherits names the tables that a table is a partition or child of.
	Inherits []string

	// Behaviour holds the options that callers can notice: a table's replica
	// identity, a view's check option, a function's strictness.
	Behaviour string

	// Arguments are the types of a function's input parameters, of which the
	// last Optional have defaults. ArgumentNames has "" for one with no name.
	Arguments, ArgumentNames []string
	Optional                 int

	// Body is a function's text, and RowsOf the table whose rows it returns.
	Body, RowsOf string
}

// Key identifies an object within a snapshot.
type Key struct {
	Kind Kind
	Name string
}

func (k Key) String() string { return string(k.Kind) + " " + k.Name }

// Key returns the object's.
func (o *Object) Key() Key { return Key{o.Kind, o.Name} }

func (o *Object) String() string { return o.Key().String() }

// Same reports whether two objects have the same definition and comment.
func (o *Object) Same(other *Object) bool {
	return o.Definition == other.Definition && o.Comment == other.Comment
}

// Snapshot is a schema at one moment, or a part of one.
type Snapshot map[Key]*Object

// Relation returns the table, view or composite type of that name, or nil.
func (s Snapshot) Relation(name string) *Object {
	for _, kind := range []Kind{Table, View, MaterializedView, Type} {
		if object := s[Key{kind, name}]; object != nil {
			return object
		}
	}
	return nil
}

// Parts groups the objects by the name of their parent, each group in order.
// Those with no parent are under "".
func (s Snapshot) Parts() map[string][]*Object {
	parts := map[string][]*Object{}
	for _, object := range slices.SortedFunc(maps.Values(s), compare) {
		parts[object.Parent] = append(parts[object.Parent], object)
	}
	return parts
}

// row is an object as the catalog queries give it.
type row struct {
	Object

	// Grants maps each grantee but the owner to its privileges. Withheld lists
	// those that the owner has given up.
	Grants   map[string]string
	Withheld string
}

// Decode returns the objects in a JSON array of rows from [Queries].
func Decode(data []byte) ([]*Object, error) {
	var rows []row
	if err := json.Unmarshal(data, &rows); err != nil {
		return nil, fmt.Errorf("decode the catalog: %w", err)
	}
	var objects []*Object
	for _, r := range rows {
		if r.Kind != Function {
			r.Definition, r.Demand = asFirstWritten(r.Definition), asFirstWritten(r.Demand)
		}
		objects = append(objects, &r.Object)
		for grantee, privileges := range r.Grants {
			objects = append(objects, r.grant(grantee, privileges))
		}
		if r.Withheld != "" {
			objects = append(objects, r.grant(Owner, "all but "+r.Withheld))
		}
	}
	return objects, nil
}

const varcharAsText = `\(('(?:[^']|'')*'::character varying)\)::text`

var (
	restoredList  = regexp.MustCompile(`ARRAY\[` + varcharAsText + `(?:, ` + varcharAsText + `)*\]`)
	restoredValue = regexp.MustCompile(varcharAsText)
)

// asFirstWritten undoes what a dump and restore does to an IN on a varchar: the
// cast of the list moves to its values.
func asFirstWritten(definition string) string {
	if !strings.Contains(definition, "varying)::text") {
		return definition
	}
	return restoredList.ReplaceAllStringFunc(definition, func(list string) string {
		return "(" + restoredValue.ReplaceAllString(list, "$1") + ")::text[]"
	})
}

// Owner is the Local name of the grant that lists what an owner has given up.
const Owner = "its owner"

func (r *row) grant(grantee, privileges string) *Object {
	return &Object{Kind: Grant, Name: r.Name + " to " + grantee, Parent: r.Name, Schema: r.Schema, Local: grantee, Definition: privileges, Root: r.Root}
}
