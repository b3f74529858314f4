// Package schema is a typed model of a database's schema, for rules of your own. It never
// contacts a database: a rule gets its models from package verify.
//
// A [Snapshot] holds an [Object] for each table, column, index and so on. An object's [Kind]
// says which of its definitions is set: a [Column] has a [ColumnDef], for example. [Diff]
// compares two snapshots, and [Snapshot.Write] prints one for people to read.
package schema

import "slices"

// Kind is the sort of an object, in the words that messages use.
type Kind string

// The kinds of object. Procedures and aggregates count as functions.
const (
	Schema            Kind = "schema"
	Extension         Kind = "extension"
	Table             Kind = "table"
	View              Kind = "view"
	MaterializedView  Kind = "materialized view"
	Sequence          Kind = "sequence"
	Type              Kind = "type"
	Domain            Kind = "domain"
	Function          Kind = "function"
	Column            Kind = "column"
	EnumValue         Kind = "enum value"
	Constraint        Kind = "constraint"
	Index             Kind = "index"
	Trigger           Kind = "trigger"
	RowPolicy         Kind = "row policy"
	RewriteRule       Kind = "rewrite rule"
	Statistics        Kind = "statistics"
	Grant             Kind = "grant"
	DefaultPrivileges Kind = "default privileges"
	Publication       Kind = "publication"
	Published         Kind = "publication member"
	EventTrigger      Kind = "event trigger"
	Other             Kind = "object"
)

// Object is one thing in a schema, such as a table, a column or a grant.
type Object struct {
	Kind Kind

	// Name is qualified, and quoted where SQL needs it: public.jobs,
	// public.jobs.state, public.claim(integer), public.jobs to reader.
	Name string

	// Parent is the name of the table, type or function that the object is part of.
	Parent string

	// Schema is the name of the object's schema, and Local is the object's own name. Neither
	// is quoted.
	Schema, Local string

	Comment string

	// Owner is the quoted name of the role that owns it, or empty for the role
	// that runs the migrations. [Diff] does not compare owners.
	Owner string

	// Root is the OID of the outermost object that this one is part of. It is 0 for schemas,
	// extensions and other objects that stand alone. ID is the object's own OID, or a
	// column's number. Both survive a rename, and mean nothing in another database.
	Root, ID uint32

	// Type is the data type of a column, a domain, a sequence or a function's result.
	Type string

	// Position orders columns and enum values.
	Position float64

	// Derived is set for an object that exists because of another one: an inherited column,
	// a column's own sequence, the index of a constraint.
	Derived bool

	// Shadowed is set for a type or function that has the name of a built-in one.
	Shadowed bool

	// Needs lists the objects, other than the parent, that the server will not drop while
	// this one exists. It is filled in only in a snapshot of a whole database.
	Needs []Key

	// Extra holds, as SQL, what the definition below has no field for, such as a
	// MySQL table's engine.
	Extra string

	// Of the definitions below, the one that matches Kind is set, and the others are nil. An
	// enum value has none.
	Namespace         *NamespaceDef
	Extension         *ExtensionDef
	Table             *TableDef
	View              *ViewDef // also of a materialized view
	Sequence          *SequenceDef
	DataType          *TypeDef
	Domain            *DomainDef
	Function          *FunctionDef
	Column            *ColumnDef
	Constraint        *ConstraintDef
	Index             *IndexDef
	Trigger           *TriggerDef // also of a rewrite rule
	Policy            *PolicyDef
	Statistics        *StatisticsDef
	Grant             *GrantDef
	DefaultPrivileges *DefaultPrivilegesDef
	Publication       *PublicationDef
	Published         *PublishedDef
	EventTrigger      *EventTriggerDef
	Other             *OtherDef
}

// Key identifies an object within a snapshot.
type Key struct {
	Kind Kind
	Name string
}

func (k Key) String() string { return string(k.Kind) + " " + k.Name }

// Key returns the kind and name that identify the object in a snapshot.
func (o *Object) Key() Key { return Key{o.Kind, o.Name} }

func (o *Object) String() string { return o.Key().String() }

// Same reports whether two objects have the same definition and comment.
func (o *Object) Same(other *Object) bool {
	return o == other || o.Comment == other.Comment && o.SameDefinition(other)
}

// SameDefinition reports whether two objects have the same definition, whether
// or not either has been through a dump and a restore.
func (o *Object) SameDefinition(other *Object) bool {
	a, b := o.Describe(), other.Describe()
	return a == b || !o.hasTextBody() && flattened(a) == flattened(b)
}

// Demand returns the condition that a constraint or a unique index puts on rows, without
// its name or validity. It returns "" for other objects.
func (o *Object) Demand() string {
	switch {
	case o.Constraint != nil:
		return asFirstWritten(o.Constraint.Clause)
	case o.Index != nil && o.Index.Unique:
		return "UNIQUE " + asFirstWritten(o.Index.Clause)
	}
	return ""
}

// IsUnique reports whether the object is a primary key, a unique constraint or a
// unique index.
func (o *Object) IsUnique() bool {
	return o.Constraint.Is(PrimaryKey) || o.Constraint.Is(Unique) || o.Index != nil && o.Index.Unique
}

// IsPartial reports whether the object is an index with a WHERE clause or on expressions.
func (o *Object) IsPartial() bool { return o.Index != nil && o.Index.Partial }

// Columns returns the unquoted names of the plain columns that a constraint or
// an index is about.
func (o *Object) Columns() []string {
	switch {
	case o.Constraint != nil:
		return o.Constraint.Columns
	case o.Index != nil:
		return o.Index.Columns
	}
	return nil
}

// Inherits returns the names of the tables that a table is a partition or child of.
func (o *Object) Inherits() []string {
	if o.Table == nil {
		return nil
	}
	return o.Table.Inherits
}

// Snapshot holds the objects of a schema at one moment, or some of them.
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
	parts := s.byParent()
	for _, group := range parts {
		slices.SortFunc(group, compare)
	}
	return parts
}

func (s Snapshot) byParent() map[string][]*Object {
	parts := map[string][]*Object{}
	for _, object := range s {
		parts[object.Parent] = append(parts[object.Parent], object)
	}
	return parts
}
