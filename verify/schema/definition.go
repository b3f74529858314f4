package schema

import "strings"

// In the definitions, names of other objects and expressions are SQL as the server
// prints it, with every name qualified. Lists of columns hold unquoted names.

// Options are storage parameters, each as name=value. Their order is not compared.
type Options []string

// Get returns the value of an option, or "" if it is not set.
func (o Options) Get(name string) string {
	for _, option := range o {
		if value, found := strings.CutPrefix(option, name+"="); found {
			return value
		}
	}
	return ""
}

// IsOn reports whether an option is set to true, in any of the server's spellings.
func (o Options) IsOn(name string) bool {
	value := strings.ToLower(o.Get(name))
	return value == "on" || value != "" && strings.ContainsAny(value[:1], "ty1")
}

// NamespaceDef defines a schema, in the sense of CREATE SCHEMA.
type NamespaceDef struct {
	// Initial is set for a schema that every new database has. It holds the privileges that
	// roles other than the owner have on it in a new database. It is not compared.
	Initial []Privilege

	// Uncommented is set if the schema public has lost the comment that every new database gives it.
	// While it has that comment, [Object].Comment is empty.
	Uncommented bool
}

// ExtensionDef defines an extension. Its version is left out, since it depends on
// what each server has installed.
type ExtensionDef struct {
	// Schema is the quoted name of the schema that holds the extension's objects.
	Schema      string
	Relocatable bool

	// HoldsRows is set if the extension has tables whose rows belong to the user.
	HoldsRows bool
}

// Storage says how a table or a materialized view is kept.
type Storage struct {
	// Method and Tablespace are empty for the default.
	Method, Tablespace string
	Options            Options
}

// TableDef defines a table, apart from its columns and other parts.
type TableDef struct {
	Storage
	Unlogged bool

	// OfType is the composite type that a typed table takes its columns from.
	OfType string

	// Inherits names the table's parents. If Bound is set, as in FOR VALUES IN (1), the
	// table is a partition of its only parent, and BoundCheck is the condition that its rows
	// meet.
	Inherits          []string
	Bound, BoundCheck string

	// PartitionBy is the key of a partitioned table, as in RANGE (at).
	PartitionBy string

	// ReplicaIdentity is NOTHING, FULL, USING INDEX, or empty for the default.
	ReplicaIdentity               string
	RowSecurity, ForceRowSecurity bool

	// Server is set for a foreign table.
	Server        string
	ServerOptions Options
}

// ViewDef defines a view or a materialized view.
type ViewDef struct {
	Storage
	Query string

	// Unpopulated is set for a materialized view that cannot be read until it is
	// refreshed. That is a state of its data, and is not compared.
	Unpopulated bool
}

// SequenceDef defines a sequence. It does not include the sequence's current value.
type SequenceDef struct {
	Start, Increment, Min, Max, Cache int64
	Cycle, Unlogged                   bool

	// OwnedBy names the column that owns the sequence, and with which it is dropped.
	// Identity is set if that is an identity column.
	OwnedBy  string
	Identity bool
}

// TypeForm says what sort of user-defined type a type is.
type TypeForm string

// The values of an enum and the columns of a composite type are its parts.
const (
	Enum      TypeForm = "enum"
	Composite TypeForm = "composite"
	Range     TypeForm = "range"
	Base      TypeForm = "base"
)

// TypeDef defines a type other than a domain.
type TypeDef struct {
	Form TypeForm

	// These describe a range. The last four are empty for the default.
	Subtype, Multirange                              string
	Collation, OperatorClass, SubtypeDiff, Canonical string

	// Input and Output are the functions of a base type.
	Input, Output string
}

// DomainDef defines a domain, whose base type is [Object].Type. Its checks are its parts.
type DomainDef struct {
	Collation, Default string
	NotNull            bool
}

// Generation says how the server fills a column by itself.
type Generation string

// An ordinary column has none of these.
const (
	IdentityAlways    Generation = "ALWAYS"
	IdentityByDefault Generation = "BY DEFAULT"
	Stored            Generation = "STORED"
	Virtual           Generation = "VIRTUAL"
)

// ColumnDef defines a column of type [Object].Type.
type ColumnDef struct {
	// TypeID is the OID of the type, which survives a rename.
	TypeID uint32

	// Collation is empty if the column uses its type's collation.
	Collation string

	// Encoding is set for a column of text on MySQL, whether it is the column's own or its table's.
	// It is not compared, since Collation and the table's definition give it.
	Encoding Encoding

	// NotNullInvalid is set if existing rows have not been checked against the NOT NULL.
	NotNull, NotNullInvalid bool

	// NotNullName and NotNullOwn come from PostgreSQL 18, which names each NOT NULL and
	// records whether the column's own table declared it. Neither is compared.
	NotNullName string
	NotNullOwn  bool

	// Default is the default, or the expression of a generated column. Volatile is
	// set if it can give each row another value.
	Default    string
	Volatile   bool
	Generation Generation

	// DefaultNeeds lists the objects that an ordinary default uses.
	DefaultNeeds []Key

	// TypeNotNull and TypeDefault are what the column gets from its domain.
	TypeNotNull bool
	TypeDefault string

	// Redeclared is set for an inherited column that its own table declares too.
	Redeclared bool

	// Storage is always set. TypeStorage is the default storage of the column's type.
	Storage, TypeStorage, Compression string
	Statistics                        *int
	Options, ServerOptions            Options
}

// Encoding is a character set of MySQL, and one of its collations or "" for its default.
type Encoding struct{ Charset, Collation string }

// IsIdentity reports whether the column is an identity column.
func (c *ColumnDef) IsIdentity() bool {
	return c.Generation == IdentityAlways || c.Generation == IdentityByDefault
}

// IsGenerated reports whether the column is computed from the others.
func (c *ColumnDef) IsGenerated() bool { return c.Generation == Stored || c.Generation == Virtual }

// RefusesValues reports whether it is an error to write a value to the column.
func (c *ColumnDef) RefusesValues() bool { return c.IsGenerated() || c.Generation == IdentityAlways }

// RefusesNull reports whether the column or its domain is NOT NULL.
func (c *ColumnDef) RefusesNull() bool { return c.NotNull || c.TypeNotNull }

// IsFilled reports whether the column gets a value when an insert leaves it out.
func (c *ColumnDef) IsFilled() bool { return c.IsIdentity() || c.Default != "" || c.TypeDefault != "" }

// ConstraintForm says what sort of constraint a constraint is.
type ConstraintForm string

// The forms of constraint. NOT NULL is not among them, since it is part of its column.
const (
	PrimaryKey ConstraintForm = "PRIMARY KEY"
	Unique     ConstraintForm = "UNIQUE"
	Check      ConstraintForm = "CHECK"
	ForeignKey ConstraintForm = "FOREIGN KEY"
	Exclusion  ConstraintForm = "EXCLUDE"
)

// ConstraintDef defines a constraint of a table or a domain.
type ConstraintDef struct {
	Form ConstraintForm

	// Clause is all the SQL that follows the constraint's name, except NOT VALID. The fields
	// after NotValid hold parts of it.
	Clause   string
	NotValid bool

	Columns                                []string
	Deferrable, Deferred, NullsNotDistinct bool

	// Expression is the condition of a check.
	Expression string

	// References is set for a foreign key.
	References *Reference

	// Redeclared is set for an inherited check that its own table declares too.
	Redeclared bool

	// Copies are the constraints that stand for a partitioned table's key or foreign key in its
	// partitions. They are not compared.
	Copies []Copy
}

// Copy names a partition's constraint, as the same fields of an [Object] do.
type Copy struct {
	Name, Local string
}

// Is reports whether the constraint has a form. It returns false if c is nil.
func (c *ConstraintDef) Is(form ConstraintForm) bool { return c != nil && c.Form == form }

// Reference is what a foreign key points to.
type Reference struct {
	Table     string
	Columns   []string
	MatchFull bool

	// OnUpdate and OnDelete are RESTRICT, CASCADE, SET NULL, SET DEFAULT, or empty
	// for NO ACTION.
	OnUpdate, OnDelete string
}

// IndexDef defines an index. A constraint's index is in a snapshot only if it has a
// setting that the constraint does not show.
type IndexDef struct {
	Unique bool

	// Clause is all that follows the table's name in SQL, as in USING btree (id).
	// The next four fields give parts of it.
	Clause  string
	Columns []string
	Options Options

	// Partial is set if the index has a WHERE clause or is on expressions.
	Partial, NullsNotDistinct bool

	Tablespace                          string
	Invalid, Clustered, ReplicaIdentity bool

	// Statistics holds the statistics targets of the index's expressions, each as number=target.
	Statistics Options

	// OfConstraint is set if the index belongs to the constraint of the same name.
	OfConstraint bool

	// PartitionOf names the index of the partitioned table that this index is attached to.
	// Unnamed is set if this index has the name that the server generates for such an index.
	PartitionOf string
	Unnamed     bool
}

// FunctionForm says what sort of routine a routine is.
type FunctionForm string

// The forms of routine, in the words that SQL uses for them.
const (
	PlainFunction FunctionForm = "FUNCTION"
	Procedure     FunctionForm = "PROCEDURE"
	Aggregate     FunctionForm = "AGGREGATE"
)

// FunctionDef defines a function, a procedure or an aggregate.
type FunctionDef struct {
	Form FunctionForm

	// SQL is the CREATE OR REPLACE statement. The other fields give parts of it.
	SQL string

	// Parameters is the parameter list as SQL, with modes and without defaults.
	Parameters string

	// Arguments are the types of the input parameters, and ArgumentNames their names, with
	// "" for one that has no name. Optional counts those at the end that have defaults.
	Arguments, ArgumentNames []string
	Optional                 int

	// Charsets is set on MySQL. It has the character set of any result, and then that of each
	// parameter, with "" for what is not text. It is not compared.
	Charsets []string

	// RowsOf names the table whose rows the function returns, if any.
	RowsOf string

	// Parsed is set if the server keeps the body parsed, as for BEGIN ATOMIC. Only
	// then does [Object].Needs list what the body uses.
	Language, Body string
	Parsed         bool

	Strict, SecurityDefiner bool
}

// Firing says in which sessions a trigger or a rule fires.
type Firing string

// The zero value is the default: the trigger or rule fires in every session but a replica's.
const (
	Disabled  Firing = "DISABLED"
	OnReplica Firing = "REPLICA"
	Always    Firing = "ALWAYS"
)

// TriggerDef defines a trigger or a rewrite rule. A partition's copy of a trigger is in a
// snapshot only if its Firing differs from the original's.
type TriggerDef struct {
	// SQL is the CREATE statement.
	SQL    string
	Firing Firing
}

// Fires reports whether the trigger or rule fires in an ordinary session.
func (t *TriggerDef) Fires() bool { return t.Firing == "" || t.Firing == Always }

// PolicyDef defines a row policy.
type PolicyDef struct {
	// Restrictive is set if the policy narrows what other policies allow.
	Restrictive bool

	// Command is ALL, SELECT, INSERT, UPDATE or DELETE.
	Command          string
	Roles            []string
	Using, WithCheck string
}

// StatisticsDef defines extended statistics.
type StatisticsDef struct {
	// SQL is the CREATE statement.
	SQL    string
	Target *int
}

// Privilege is one right of one role.
type Privilege struct {
	// Grantee is a quoted role, PUBLIC or [Owner].
	Grantee   string
	Name      string
	Grantable bool
}

// Owner stands for the owner of an object as a grantee, so that databases with
// different owners compare equal.
const Owner = "its owner"

// GrantDef holds the privileges that the role in [Object].Local has on the parent object.
// [Owner] starts with every privilege, so its GrantDef holds those that it has given up.
type GrantDef struct {
	Privileges []Privilege
}

// DefaultPrivilegesDef holds the privileges that a role's new objects get.
type DefaultPrivilegesDef struct {
	// Role is empty for the role that runs the migrations.
	Role string

	// On is TABLES, SEQUENCES, FUNCTIONS, TYPES, SCHEMAS or LARGE OBJECTS.
	On string

	// If Schema, a quoted name, is set, Privileges are added to the defaults for all
	// schemas. If it is empty, they replace BuiltIn.
	Schema              string
	Privileges, BuiltIn []Privilege
}

// PublicationDef defines a publication. Each table or schema that it lists is an
// object of the kind [Published].
type PublicationDef struct {
	AllTables bool

	// Options are those that differ from the default.
	Options Options
}

// PublishedDef puts a table, or all tables of a schema, in a publication.
type PublishedDef struct {
	Publication   string
	Table, Schema string

	// Columns holds quoted names. It is empty if all columns are published.
	Columns []string
	Where   string
}

// EventTriggerDef defines an event trigger.
type EventTriggerDef struct {
	Event, Function string
	Tags            []string
	Firing          Firing
}

// OtherDef defines an object that has no parts and is only ever made or dropped
// whole, such as an operator, a cast or a collation.
type OtherDef struct {
	// Target is how DROP and COMMENT name it, as in COLLATION public.plain.
	Target string

	// Create holds the statements that create the object. It is empty for objects of which
	// only the name is read, such as a procedural language.
	Create []string

	// Options is the clause that ends the first statement of a foreign server or wrapper. It
	// is not compared, since it differs between sites and may hold secrets. For a MySQL event
	// it holds the times of the schedule, which may come from the clock.
	Options string

	// Undo is the statement that removes the object, if that is not a DROP.
	Undo string
}
