package pgddl

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/verify/schema"
)

// roleOf returns the owner of an object, as SQL.
func roleOf(o *schema.Object) string { return cmp.Or(o.Owner, "CURRENT_USER") }

// privilegeClass returns the word by which default privileges cover an object, or "".
func privilegeClass(o *schema.Object) string {
	switch {
	case o.Table != nil, o.View != nil:
		return "TABLES"
	case o.Sequence != nil:
		return "SEQUENCES"
	case o.Function != nil:
		return "FUNCTIONS"
	case o.DataType != nil, o.Domain != nil:
		return "TYPES"
	}
	return when(o.Kind == schema.Schema, "SCHEMAS")
}

// privileges returns the privileges that other roles have on an object, and those that
// its owner lacks.
func (s *side) privileges(o *schema.Object) (privileges []schema.Privilege) {
	for _, grant := range s.partsOf(o, schema.Grant) {
		privileges = append(privileges, grant.Grant.Privileges...)
	}
	return privileges
}

// initialPrivileges is like [side.privileges], for an object that has just been made. The
// default privileges in force are the old ones, since those are changed last.
func (p *planner) initialPrivileges(now *schema.Object) (privileges []schema.Privilege) {
	class := privilegeClass(now)
	if name := map[string]string{"FUNCTIONS": "EXECUTE", "TYPES": "USAGE"}[class]; name != "" {
		privileges = []schema.Privilege{{Grantee: "PUBLIC", Name: name}}
	}
	name := "on " + strings.ToLower(class)
	var lacked []schema.Privilege
	if everywhere := p.from.find(schema.DefaultPrivileges, name); everywhere != nil {
		privileges = everywhere.DefaultPrivileges.Privileges
		lacked = everywhere.DefaultPrivileges.BuiltIn
	}
	if home := p.from.schemas[now.Schema]; home != nil {
		if here := p.from.find(schema.DefaultPrivileges, name+" in "+home.Name); here != nil {
			privileges = slices.Concat(privileges, here.DefaultPrivileges.Privileges)
		}
	}
	isOwners := func(privilege schema.Privilege) bool { return privilege.Grantee == schema.Owner }
	lacked = slices.DeleteFunc(slices.Clone(lacked), func(privilege schema.Privilege) bool {
		return !isOwners(privilege) || holds(privileges, privilege)
	})
	return append(slices.DeleteFunc(slices.Clone(privileges), isOwners), lacked...)
}

// holds reports whether a list has a privilege, with or without the grant option.
func holds(privileges []schema.Privilege, wanted schema.Privilege) bool {
	return slices.ContainsFunc(privileges, func(p schema.Privilege) bool {
		return p.Grantee == wanted.Grantee && p.Name == wanted.Name
	})
}

// presentPrivileges returns the privileges that an object has just before [planner.dress]
// changes them.
func (p *planner) presentPrivileges(old, now *schema.Object) []schema.Privilege {
	has := p.from.privileges(old)
	if old == nil {
		has = p.initialPrivileges(now)
	}
	// Grants to the new owner are merged into its privileges as the owner.
	owner := cmp.Or(p.to.parents[now], now).Owner
	return slices.DeleteFunc(has, func(privilege schema.Privilege) bool {
		return p.Owners && privilege.Grantee == owner
	})
}

func (p *planner) changePrivileges(s *step, old, now *schema.Object) {
	if now.Column == nil && privilegeClass(now) == "" {
		return
	}
	has, wants := p.presentPrivileges(old, now), p.to.privileges(now)
	object, columns := now, ""
	if now.Column != nil {
		object, columns = p.to.parents[now], " ("+localName(now)+")"
		// A REVOKE on the table takes the privilege from its columns too.
		if len(has)+len(wants) > 0 {
			s.prefer(p.step(dressed, object))
			had, keeps := p.presentPrivileges(p.old(object), object), p.to.privileges(object)
			has = slices.DeleteFunc(has, func(privilege schema.Privilege) bool {
				return holds(had, privilege) && !holds(keeps, privilege)
			})
		}
	}
	if len(has)+len(wants) == 0 {
		return
	}
	// The owner's entries list what it lacks, so for those, giving and taking are reversed.
	var gives, takes []schema.Privilege
	for _, privilege := range has {
		gives, takes = appendBySide(gives, takes, privilege)
	}
	for _, privilege := range wants {
		takes, gives = appendBySide(takes, gives, privilege)
	}
	on := target(object)
	switch {
	case privilegeClass(object) == "TABLES":
		on = object.Name
	case object.Function != nil && object.Function.Form == schema.Aggregate:
		on = "FUNCTION " + object.Name
	}
	owner := cmp.Or(when(p.Owners, object.Owner), "CURRENT_USER")
	for _, sql := range grantsSQL(takes, gives, columns, on, owner) {
		s.add(Alters, sql)
	}
}

// appendBySide adds a privilege to owners if its grantee is the owner, and otherwise to others.
func appendBySide(owners, others []schema.Privilege, privilege schema.Privilege) (_, _ []schema.Privilege) {
	if privilege.Grantee == schema.Owner {
		return append(owners, privilege), others
	}
	return owners, append(others, privilege)
}

var privilegeOrder = []string{"SELECT", "INSERT", "UPDATE", "DELETE", "TRUNCATE", "REFERENCES", "TRIGGER", "MAINTAIN"}

// grantsSQL returns the statements that turn one list of privileges into another.
func grantsSQL(has, wants []schema.Privilege, columns, on, owner string) (statements []string) {
	write := func(privileges []schema.Privilege, verb, preposition, end string, selects func(schema.Privilege) bool) {
		names := map[string][]string{}
		var grantees []string
		for _, privilege := range privileges {
			if selects(privilege) && !slices.Contains(names[privilege.Grantee], privilege.Name) {
				names[privilege.Grantee] = append(names[privilege.Grantee], privilege.Name)
				grantees = append(grantees, privilege.Grantee)
			}
		}
		slices.Sort(grantees)
		for _, grantee := range slices.Compact(grantees) {
			slices.SortStableFunc(names[grantee], func(a, b string) int {
				return cmp.Compare(slices.Index(privilegeOrder, a), slices.Index(privilegeOrder, b))
			})
			statements = append(statements, join(verb, list(names[grantee], func(name string) string {
				return name + columns
			}),
				"ON", on, preposition, cmp.Or(when(grantee == schema.Owner, owner), grantee), end))
		}
	}
	write(has, "REVOKE", "FROM", "", func(p schema.Privilege) bool { return !holds(wants, p) })
	write(has, "REVOKE GRANT OPTION FOR", "FROM", "", func(p schema.Privilege) bool {
		return p.Grantable && holds(wants, p) && !slices.Contains(wants, p)
	})
	write(wants, "GRANT", "TO", "", func(p schema.Privilege) bool { return !p.Grantable && !holds(has, p) })
	write(wants, "GRANT", "TO", "WITH GRANT OPTION", func(p schema.Privilege) bool {
		return p.Grantable && !slices.Contains(has, p)
	})
	return statements
}

// changeDefaultPrivileges comes after every new object, so that it affects none of them.
func (p *planner) changeDefaultPrivileges() {
	var creations []*step
	for _, now := range p.to.objects {
		if privilegeClass(now) != "" && p.old(now) == nil {
			creations = append(creations, p.step(made, now))
		}
	}
	change := func(s *step, old, now *schema.Object) {
		d := cmp.Or(now, old).DefaultPrivileges
		has, wants := d.BuiltIn, d.BuiltIn
		if old != nil {
			has = old.DefaultPrivileges.Privileges
		}
		if now != nil {
			wants = d.Privileges
		}
		for _, sql := range grantsSQL(has, wants, "", d.On, cmp.Or(d.Role, "CURRENT_USER")) {
			s.add(Alters, "ALTER DEFAULT PRIVILEGES", with("FOR ROLE", d.Role), with("IN SCHEMA", d.Schema), sql)
			s.follows = creations
		}
	}
	for _, old := range p.from.objects {
		if old.DefaultPrivileges != nil && p.goes(old) && !p.goes(p.from.schemas[old.Schema]) {
			change(p.undo(dressed, old), old, nil)
		}
	}
	for _, now := range p.to.objects {
		if now.DefaultPrivileges != nil {
			s := p.do(dressed, now)
			s.leader = nil
			change(s, p.old(now), now)
		}
	}
}
