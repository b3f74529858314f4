package pgddl

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/verify/schema"
)

func (p *planner) canAlterType(old, now *schema.Object) bool {
	if *old.DataType != *now.DataType {
		return false
	}
	kind := cmp.Or(when(isComposite(old), schema.Column), schema.EnumValue)
	was, is := p.from.partsOf(old, kind), p.to.partsOf(now, kind)
	kept := slices.DeleteFunc(slices.Clone(was), func(o *schema.Object) bool { return p.to.counterpart(o) == nil })
	sameName := func(a, b *schema.Object) bool { return a.Name == b.Name }

	if kind == schema.EnumValue {
		known := slices.DeleteFunc(slices.Clone(is), func(o *schema.Object) bool {
			return p.from.counterpart(o) == nil
		})
		return slices.EqualFunc(was, known, sameName) && (!p.RebuildEnums || len(was) == len(is))
	}
	// New attributes can only come last, and the server cannot change an attribute's type if
	// a table stores the composite type.
	if !slices.EqualFunc(kept, is[:len(kept)], sameName) {
		return false
	}
	retypes := !slices.EqualFunc(kept, is[:len(kept)], (*schema.Object).SameDefinition)
	hasTables := slices.ContainsFunc(p.from.users[old], func(user *schema.Object) bool { return user.Table != nil })
	if hasTables && (len(was) != len(kept) || len(is) != len(kept)) {
		return false
	}
	hasColumns := slices.ContainsFunc(p.from.users[old], func(user *schema.Object) bool { return user.Column != nil })
	return !retypes || !hasColumns && !p.from.isStored(old)
}

func (p *planner) makeType(s *step, old, now *schema.Object) {
	if old != nil {
		return
	}
	switch t := now.DataType; t.Form {
	case schema.Enum:
		values := list(p.to.partsOf(now, schema.EnumValue), func(o *schema.Object) string { return literal(o.Local) })
		s.add(Creates, "CREATE TYPE", now.Name, "AS ENUM ("+values+")")
	case schema.Composite:
		p.followColumnNeeds(s, now)
		var lines []string
		for _, attribute := range p.to.columns(now) {
			lines = append(lines, p.columnSQL(attribute, false, false))
		}
		s.add(Creates, "CREATE TYPE", now.Name, "AS", block(lines))
	case schema.Range:
		usual := strings.Replace(now.Local, "range", "multirange", 1)
		if usual == now.Local {
			usual += "_multirange"
		}
		s.add(Creates, "CREATE TYPE", now.Name, "AS", bracketed("RANGE", "SUBTYPE = "+t.Subtype,
			with("SUBTYPE_OPCLASS =", t.OperatorClass), with("COLLATION =", t.Collation),
			with("CANONICAL =", t.Canonical),
			with("SUBTYPE_DIFF =", t.SubtypeDiff),
			when(t.Multirange != qualifier(now)+usual, "MULTIRANGE_TYPE_NAME = "+t.Multirange)))
	default:
		p.cannotWrite(now)
	}
}

func (p *planner) cannotWrite(now *schema.Object) {
	p.errs = append(p.errs, fmt.Errorf("%v is known by name alone, so it cannot be written as SQL: "+
		"make it in an extension or by hand, or leave it out with an ignore pattern", now))
}

// addEnumValues returns the statements that add values to existing enums. They come
// before all others, so that a commit can follow them.
func (p *planner) addEnumValues() (changes []*Change) {
	for _, enum := range p.to.objects {
		if enum.DataType == nil || p.old(enum) == nil {
			continue
		}
		values := p.to.partsOf(enum, schema.EnumValue)
		for i, value := range values {
			if p.from.counterpart(value) != nil {
				continue
			}
			sql := join("ALTER TYPE", enum.Name, "ADD VALUE", literal(value.Local))
			if next := first(values[i:], func(o *schema.Object) bool {
				return p.from.counterpart(o) != nil
			}); next != nil {
				sql = join(sql, "BEFORE", literal(next.Local))
			}
			changes = append(changes, &Change{SQL: sql, Action: Creates, After: value})
		}
	}
	return changes
}

func (p *planner) makeDomain(s *step, old, now *schema.Object) {
	is := now.Domain
	if old == nil {
		s.add(Creates)
		s.write = func() string {
			lines := []string{join("CREATE DOMAIN", now.Name, "AS", typeSQL(now), with("COLLATE", is.Collation),
				when(is.NotNull, "NOT NULL"), with("DEFAULT", defaultSQL(now)))}
			for _, check := range p.to.partsOf(now, schema.Constraint) {
				if p.step(made, check).absorbed {
					lines = append(lines, join(p.constraintName(check), constraintClause(check)))
				}
			}
			return strings.Join(lines, "\n"+indent)
		}
		return
	}
	if has := when(!p.undefaulted[old.Key()], old.Domain.Default); !sameSQL(has, is.Default) {
		s.add(Alters, "ALTER DOMAIN", now.Name, cmp.Or(with("SET DEFAULT", defaultSQL(now)), "DROP DEFAULT"))
	}
	if is.NotNull && !old.Domain.NotNull {
		s.add(Alters, "ALTER DOMAIN", now.Name, "SET NOT NULL").Blocks = p.checksDomain(now)
	} else if old.Domain.NotNull && !is.NotNull {
		s.add(Alters, "ALTER DOMAIN", now.Name, "DROP NOT NULL")
	}
}
