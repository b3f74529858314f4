package pgddl

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/verify/schema"
)

// alterColumnType changes the type of a column in place, and returns the column's
// definition after that change.
func (p *planner) alterColumnType(s *step, old, now, source *schema.Object) schema.ColumnDef {
	table, has := p.to.parents[now], *old.Column
	has.Default = defaultOf(old)
	if source != nil {
		s.follow(p.step(made, source))
		return has
	}
	if old.Column.IsGenerated() && !now.Column.IsGenerated() {
		s.add(Alters, alterColumn(p.to, now), "DROP EXPRESSION")
	}
	if old.Column.IsIdentity() && now.Column.IsIdentity() && old.Column.Generation != now.Column.Generation {
		s.add(Alters, alterColumn(p.to, now), "SET GENERATED", string(now.Column.Generation))
	}
	if !p.retyped[old.Key()] {
		return has
	}
	newType := join("TYPE", typeSQL(now), with("COLLATE", now.Column.Collation))
	switch {
	case isComposite(table):
		s.add(Alters, "ALTER TYPE", table.Name, "ALTER ATTRIBUTE", localName(now), newType)
		return has
	case isForeign(table):
		s.add(Alters, alterColumn(p.to, now), newType)
		return has
	case serialTypes[now.Type] == "":
		s.follow(p.step(dropped, p.from.identitySequence(old)))
	}
	conversion := p.conversion(old, now)
	c := s.add(Alters, alterColumn(p.to, now), newType, with("USING", conversion.Using))
	c.Retype, c.Loses = &conversion, p.lossOfConversion(old, now)
	c.Uses = when(p.converts(old, now), p.use(now, table))
	if conversion.Rewrites {
		c.Blocks = p.rewrites(table)
	} else if slices.ContainsFunc(p.from.users[old], func(user *schema.Object) bool {
		return !p.goesFirst(user) && (user.IsPartial() ||
			(user.Index != nil || hasIndex(user)) && old.Column.Collation != now.Column.Collation)
	}) {
		c.Blocks = "builds the indexes on " + p.names.shorten(now.Name) + " again"
	}
	return has
}

// dataType is a type with its domains and its modifiers taken apart.
type dataType struct {
	name    string
	limits  []int
	isArray bool

	// object is set for a user-defined type. It is a table or a view for the type of their rows.
	object *schema.Object
}

func (t dataType) isRow() bool {
	return t.object != nil && (t.object.DataType == nil || isComposite(t.object))
}

func (s *side) dataType(text string) dataType {
	element, isArray := strings.CutSuffix(text, "[]")
	if domain := s.find(schema.Domain, element); domain != nil {
		base := s.dataType(domain.Type)
		base.isArray = base.isArray || isArray
		return base
	}
	t := dataType{name: baseName(element), isArray: isArray, object: s.Relation(element)}
	if t.object == nil {
		for limit := range strings.SplitSeq(strings.Trim(typeModifier.FindString(element), "()"), ",") {
			if number, err := strconv.Atoi(limit); err == nil {
				t.limits = append(t.limits, number)
			}
		}
	}
	return t
}

func (t dataType) limit(i int) int {
	if i < len(t.limits) {
		return t.limits[i]
	}
	return math.MaxInt32
}

// baseName returns a type's name without its length or precision.
func baseName(text string) string {
	if strings.Contains(text, `"`) {
		return text
	}
	return typeModifier.ReplaceAllString(text, "")
}

func isText(text string) bool {
	return slices.Contains([]string{"text", "character varying", "character"}, baseName(text))
}

// assignable holds groups of types that the server converts between on assignment.
var assignable = [][]string{
	{"smallint", "integer", "bigint", "numeric", "real", "double precision"},
	{"date", "timestamp without time zone", "timestamp with time zone"},
	{"time without time zone", "time with time zone"},
	{"json", "jsonb"},
	{"inet", "cidr"},
	{"bit", "bit varying"},
}

// conversion says how a column's values get their new type. It casts only where it has
// to, and never to a length: an assignment refuses a value that is too long, and a cast
// would cut it short.
func (p *planner) conversion(old, now *schema.Object) Retype {
	if p.converts(old, now) {
		return Retype{Using: p.Values[now.Name], Rewrites: true}
	}
	using := p.convert(localName(now), old.Type, now.Type)
	was, is := p.from.dataType(old.Type), p.to.dataType(now.Type)
	widens := is.limit(0) >= was.limit(0)
	var keepsBytes bool
	switch {
	case using != "", p.isCheckedDomain(now) && (old.Type != now.Type || p.goes(p.from.find(schema.Domain, old.Type))):
	case was.isArray || is.isArray:
		keepsBytes = old.Type == now.Type
	case isText(was.name) && isText(is.name) && was.name != "character" && is.name != "character":
		keepsBytes = widens
	case was.name == "numeric" && is.name == "numeric":
		keepsBytes = len(is.limits) == 0 || widens && was.limit(1) == is.limit(1)
	case was.name == "character" || was.name == "bit":
		keepsBytes = was.name == is.name && was.limit(0) == is.limit(0)
	default:
		keepsBytes = was.name == is.name && widens || was.name == "cidr" && is.name == "inet"
	}
	return Retype{Using: using, Rewrites: !keepsBytes}
}

// convert returns an expression that converts a value so that it can be assigned to
// another type, or "" if it can be assigned as it is.
func (p *planner) convert(value, from, to string) string {
	was, is := p.from.dataType(from), p.to.dataType(to)
	array := when(is.isArray, "[]")
	switch {
	case is.isArray && !was.isArray && !isText(was.name):
		element := p.convert(value, from, is.name)
		return "CASE WHEN " + value + " IS NOT NULL THEN ARRAY[" + cmp.Or(element, value) + "] END"
	case was.isArray != is.isArray && isText(is.name) && !is.isArray:
		return ""
	case was.isArray != is.isArray:
	case was.name == is.name && !p.goes(was.object), isText(is.name),
		slices.ContainsFunc(assignable, func(group []string) bool {
			return slices.Contains(group, was.name) && slices.Contains(group, is.name)
		}):
		if p.goes(p.from.find(schema.Domain, strings.TrimSuffix(from, "[]"))) && is.isArray {
			return value + "::" + unlimited(is.name) + array
		}
		return ""
	// The server has no casts for the next three.
	case !is.isArray && strings.HasPrefix(was.name, "time ") && strings.HasPrefix(is.name, "timestamp "):
		return "current_date + " + value
	case !is.isArray && !isText(was.name) && (is.name == "json" || is.name == "jsonb"):
		return "to_" + is.name + "(" + value + ")"
	case was.name == "boolean" && is.name != "integer" && slices.Contains(assignable[0], is.name),
		is.name == "boolean" && (was.name == "smallint" || was.name == "bigint"):
		value += "::integer" + array
	case was.isRow() && is.isRow() && !was.isArray:
		return p.convertRow(value, was, is)
	case (was.object != nil || is.object != nil) && !isText(was.name):
		if was.object != nil && is.object != nil && p.from.layout(was) != p.to.layout(is) {
			p.refuse(is.object, "gets other attributes within an array or a range, where they are known only by position")
		}
		value += "::text" + array
	}
	return value + "::" + unlimited(is.name) + array
}

// unlimited returns the name of a type with no limit on its length. Omitting the length
// is not always enough: plain bit means bit(1).
func unlimited(name string) string {
	return cmp.Or(map[string]string{"bit": "bit varying", "character": "text"}[name], name)
}

// layout names the attributes in the order in which a value's text has them, at any depth.
func (s *side) layout(t dataType) string {
	switch {
	case t.isRow():
		return "(" + list(s.columns(t.object), func(attribute *schema.Object) string {
			return localName(attribute) + s.layout(s.dataType(attribute.Type))
		}) + ")"
	case t.object != nil && t.object.DataType.Subtype != "":
		return s.layout(s.dataType(t.object.DataType.Subtype))
	}
	return ""
}

// convertRow matches the attributes of two composite types by name.
func (p *planner) convertRow(value string, was, is dataType) string {
	fields := list(p.to.columns(is.object), func(attribute *schema.Object) string {
		before := p.from.column(was.object, attribute.Local)
		if before == nil {
			return "NULL"
		}
		field := "(" + value + ")." + localName(attribute)
		return cmp.Or(p.convert(field, before.Type, attribute.Type), field)
	})
	return "CASE WHEN num_nonnulls(" + value + ") = 1 THEN ROW(" + fields + ")::" + is.name + " END"
}

// lossOfConversion says what a change of type rounds away without an error, if anything. A value's
// result is assigned to the new type too, so that must be able to hold it.
func (p *planner) lossOfConversion(old, now *schema.Object) string {
	from := old.Type
	if p.converts(old, now) {
		if !p.readsItself(now) {
			return "the values of " + p.names.shorten(now.Name) + ", which its new value does not use"
		}
		reading := p.Readings[now.Name]
		if reading.Type == now.Type {
			return ""
		}
		from = cmp.Or(reading.Type, from)
	}
	if !p.isLossy(from, now.Type) {
		return ""
	}
	return "what " + typeSQL(now) + " cannot hold of the values of " + p.names.shorten(now.Name)
}

// isLossy is false only where each value is known to be kept or refused.
func (p *planner) isLossy(from, to string) bool {
	was, is := p.from.dataType(from), p.to.dataType(to)
	among := func(name string, names ...string) bool { return slices.Contains(names, name) }
	isTime := func(name string) bool { return strings.HasPrefix(name, "time") || strings.HasPrefix(name, "interval") }
	scale := func(t dataType) int {
		if serialTypes[t.name] != "" {
			return 0
		}
		return t.limit(1)
	}
	switch {
	case was.isRow() && is.object != nil:
		return (was.name != is.name || p.goes(was.object)) &&
			slices.ContainsFunc(p.from.columns(was.object), func(attribute *schema.Object) bool {
				after := p.to.column(is.object, attribute.Local)
				return after == nil || p.isLossy(attribute.Type, after.Type)
			})
	case was.object != nil && was.name == is.name && is.object != nil && !is.isRow() && is.object.DataType.Subtype != "":
		return p.isLossy(cmp.Or(was.object.DataType.Subtype, "text"), is.object.DataType.Subtype)
	case was.name == is.name && slices.Equal(was.limits, is.limits), is.name == "json":
		return false
	case isText(is.name): // spaces at the end are cut off to fit a length, and character cannot tell them from padding
		endsInNoSpace := slices.Contains(assignable[0], was.name) || isTime(was.name) ||
			among(was.name, "character", "boolean", "date", "uuid", "inet", "cidr", "jsonb")
		return !endsInNoSpace && (is.name == "character" ||
			is.limit(0) < cmp.Or(when(isText(was.name), was.limit(0)), math.MaxInt32))
	case is.name == "jsonb": // it keeps only the last of an object's duplicate keys
		return was.name == "json" || isText(was.name) || was.isRow() &&
			slices.ContainsFunc(p.from.columns(was.object), func(o *schema.Object) bool {
				return !isText(o.Type) && p.isLossy(o.Type, "jsonb")
			})
	case is.name == `"char"`:
		return true
	case among(is.name, "name", "real", "money", "date"):
		return was.name != "smallint"
	case is.isRow():
		return slices.ContainsFunc(p.to.columns(is.object), func(o *schema.Object) bool { return p.isLossy("text", o.Type) })
	case is.object != nil:
		return is.object.DataType.Form != schema.Enum &&
			p.isLossy("text", cmp.Or(is.object.DataType.Subtype, "unknown"))
	case isText(was.name), was.object != nil: // text is parsed, and what has no place is passed over
		return len(is.limits) > 0 && !strings.HasPrefix(is.name, "bit") || !among(is.name,
			"smallint", "integer", "bigint", "numeric", "boolean", "uuid", "bytea", "xml", "inet", "cidr", "macaddr",
			"macaddr8", "bit", "bit varying", "public.citext")
	case is.name == "double precision":
		return !among(was.name, "smallint", "integer", "real", "boolean")
	case among(was.name, "real", "double precision"): // even numeric gets fewer digits than these have
		return true
	case among(was.name, "smallint", "integer", "bigint", "numeric", "money", "jsonb") &&
		slices.Contains(assignable[0], is.name):
		return scale(is) < scale(was)
	case isTime(was.name) && isTime(is.name):
		hasDays := func(name string) bool { return !strings.HasPrefix(name, "time ") }
		return min(is.limit(0), 6) < min(was.limit(0), 6) || hasDays(was.name) && !hasDays(is.name) ||
			strings.HasSuffix(was.name, "with time zone") && !strings.HasSuffix(is.name, "with time zone") ||
			strings.HasPrefix(is.name, "interval ") && is.name != was.name
	case was.name == "date":
		return !strings.HasPrefix(is.name, "timestamp")
	case was.name == is.name, was.name == "boolean", is.name == "uuid":
		return false
	}
	return !slices.Contains([][2]string{
		{"cidr", "inet"}, {"bit", "bit varying"}, {"bit varying", "bit"}, {"macaddr", "macaddr8"},
	}, [2]string{was.name, is.name})
}
