package schema

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Describe returns the object's definition for a person to read, without its name,
// comment or parts. It holds all that [Object.SameDefinition] compares.
func (o *Object) Describe() string {
	var d description
	switch {
	case o.Namespace != nil:
		d.when(o.Namespace.Uncommented, "COMMENT NULL")
	case o.Extension != nil:
		d.with("SCHEMA ", o.Extension.Schema)
	case o.Table != nil:
		d.table(o.Table)
	case o.View != nil:
		d.storage(o.View.Storage)
		d.with("AS\n", o.View.Query+";")
	case o.Sequence != nil:
		d.sequence(o.Type, o.Sequence)
	case o.DataType != nil:
		d.dataType(o.DataType)
	case o.Domain != nil:
		d.add(o.Type)
		d.with("COLLATE ", o.Domain.Collation)
		d.when(o.Domain.NotNull, "NOT NULL")
		d.with("DEFAULT ", o.Domain.Default)
	case o.Function != nil:
		d.add(o.Function.SQL)
	case o.Column != nil:
		d.column(o.Type, o.Column)
	case o.Constraint != nil:
		d.add(o.Constraint.Clause)
		d.when(o.Constraint.NotValid, "NOT VALID")
		d.when(o.Constraint.Redeclared, "REDECLARED")
	case o.Index != nil:
		d.index(o.Index)
	case o.Trigger != nil:
		d.add(o.Trigger.SQL)
		d.add(string(o.Trigger.Firing))
	case o.Policy != nil:
		d.when(o.Policy.Restrictive, "AS RESTRICTIVE")
		d.with("FOR ", o.Policy.Command)
		d.with("TO ", strings.Join(o.Policy.Roles, ", "))
		d.list("USING", o.Policy.Using)
		d.list("WITH CHECK", o.Policy.WithCheck)
	case o.Statistics != nil:
		d.add(o.Statistics.SQL)
		d.target(o.Statistics.Target)
	case o.Grant != nil:
		d.when(o.Local == Owner, "all but")
		d.privileges(o.Grant.Privileges, false)
	case o.DefaultPrivileges != nil:
		d.privileges(o.DefaultPrivileges.Privileges, true)
	case o.Publication != nil:
		d.when(o.Publication.AllTables, "FOR ALL TABLES")
		d.list("WITH", o.Publication.Options...)
	case o.Published != nil:
		d.list("COLUMNS", o.Published.Columns...)
		d.with("WHERE ", o.Published.Where)
	case o.EventTrigger != nil:
		d.with("ON ", o.EventTrigger.Event)
		d.list("WHEN TAG IN", o.EventTrigger.Tags...)
		d.with("EXECUTE ", o.EventTrigger.Function)
		d.add(string(o.EventTrigger.Firing))
	case o.Other != nil:
		d.add(strings.Join(o.Other.Create, "; "))
	}
	d.add(o.Extra)
	if o.hasTextBody() {
		return strings.Join(d, " ")
	}
	return asFirstWritten(strings.Join(d, " "))
}

// hasTextBody reports whether the object is a function whose body the server stores as it
// was written.
func (o *Object) hasTextBody() bool { return o.Function != nil && !o.Function.Parsed }

// description is a list of clauses. Its methods add nothing for an empty value.
type description []string

func (d *description) add(clause string) { d.when(clause != "", clause) }

func (d *description) when(holds bool, clause string) {
	if holds {
		*d = append(*d, clause)
	}
}

func (d *description) with(prefix, value string) {
	if value != "" {
		d.add(prefix + value)
	}
}

func (d *description) list(word string, values ...string) {
	if text := strings.Join(values, ", "); text != "" {
		d.add(word + " (" + text + ")")
	}
}

func (d *description) target(statistics *int) {
	if statistics != nil {
		d.add("STATISTICS " + strconv.Itoa(*statistics))
	}
}

func (d *description) storage(s Storage) {
	d.with("USING ", s.Method)
	d.list("WITH", slices.Sorted(slices.Values(s.Options))...)
	d.with("TABLESPACE ", s.Tablespace)
}

func (d *description) table(t *TableDef) {
	d.when(t.Unlogged, "UNLOGGED")
	d.with("OF ", t.OfType)
	if t.Bound != "" {
		d.add("PARTITION OF " + strings.Join(t.Inherits, ", ") + " " + t.Bound)
	} else {
		d.with("INHERITS ", strings.Join(t.Inherits, ", "))
	}
	d.with("PARTITION BY ", t.PartitionBy)
	d.storage(t.Storage)
	d.with("REPLICA IDENTITY ", t.ReplicaIdentity)
	d.when(t.RowSecurity, "ROW LEVEL SECURITY")
	d.when(t.ForceRowSecurity, "FORCE ROW LEVEL SECURITY")
	d.with("SERVER ", t.Server)
	d.list("OPTIONS", t.ServerOptions...)
}

func (d *description) sequence(dataType string, s *SequenceDef) {
	d.when(s.Unlogged, "UNLOGGED")
	d.add(fmt.Sprintf("AS %s START %d INCREMENT %d MINVALUE %d MAXVALUE %d CACHE %d",
		dataType, s.Start, s.Increment, s.Min, s.Max, s.Cache))
	d.when(s.Cycle, "CYCLE")
	d.with("OWNED BY ", s.OwnedBy)
}

func (d *description) dataType(t *TypeDef) {
	d.when(t.Form == Enum, "ENUM")
	d.with("RANGE OF ", t.Subtype)
	d.with("MULTIRANGE ", t.Multirange)
	d.with("COLLATE ", t.Collation)
	d.with("SUBTYPE_OPCLASS ", t.OperatorClass)
	d.with("SUBTYPE_DIFF ", t.SubtypeDiff)
	d.with("CANONICAL ", t.Canonical)
	d.with("INPUT ", t.Input)
	d.with("OUTPUT ", t.Output)
}

func (d *description) column(dataType string, c *ColumnDef) {
	d.add(dataType)
	d.with("COLLATE ", c.Collation)
	d.when(c.NotNull, "NOT NULL")
	d.when(c.NotNullInvalid, "NOT VALID")
	switch {
	case c.IsGenerated():
		d.add("GENERATED ALWAYS AS (" + c.Default + ") " + string(c.Generation))
	case c.IsIdentity():
		d.add("GENERATED " + string(c.Generation) + " AS IDENTITY")
	default:
		d.with("DEFAULT ", c.Default)
	}
	if c.Storage != c.TypeStorage {
		d.with("STORAGE ", c.Storage)
	}
	d.with("COMPRESSION ", c.Compression)
	d.target(c.Statistics)
	d.list("WITH", slices.Sorted(slices.Values(slices.Concat(c.Options, c.ServerOptions)))...)
	d.when(c.Redeclared, "REDECLARED")
}

func (d *description) index(i *IndexDef) {
	d.when(i.Unique, "UNIQUE")
	d.add(i.Clause)
	d.when(i.Invalid, "INVALID")
	d.when(i.Clustered, "CLUSTER")
	d.when(i.ReplicaIdentity, "REPLICA IDENTITY")
	d.with("TABLESPACE ", i.Tablespace)
	d.list("STATISTICS", i.Statistics...)
}

func (d *description) privileges(privileges []Privilege, withGrantee bool) {
	texts := make([]string, len(privileges))
	for i, privilege := range privileges {
		texts[i] = privilege.Name
		if withGrantee {
			texts[i] += " to " + privilege.Grantee
		}
		if privilege.Grantable {
			texts[i] += " WITH GRANT OPTION"
		}
	}
	d.add(strings.Join(texts, ", "))
}
