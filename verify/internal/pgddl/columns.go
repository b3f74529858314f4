package pgddl

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/verify/schema"
)

func canAlterColumn(old, now *schema.Object) bool {
	was, is := old.Column, now.Column
	if is.IsGenerated() {
		return was.Generation == is.Generation && sameSQL(was.Default, is.Default) && old.Type == now.Type
	}
	return true
}

// defaultOf returns the ordinary default of a column or a domain.
func defaultOf(o *schema.Object) string {
	switch {
	case o == nil:
	case o.Domain != nil:
		return o.Domain.Default
	case o.Column != nil && !o.Column.IsGenerated():
		return o.Column.Default
	}
	return ""
}

func alterColumn(on *side, column *schema.Object) string {
	return join("ALTER", target(on.parents[column]), "ALTER COLUMN", localName(column))
}

func (p *planner) alterDefault(on *side, o *schema.Object) string {
	if o.Domain != nil {
		return "ALTER DOMAIN " + o.Name
	}
	return alterColumn(on, o)
}

// columnSQL returns a column's definition, as CREATE TABLE takes it.
func (p *planner) columnSQL(now *schema.Object, withDefault, isKey bool) string {
	c := now.Column
	dataType, filler := typeSQL(now), ""
	// NOT NULL is spelled out for serial and identity, since sqlc does not know that they imply it.
	declares := c.NotNull && !c.NotNullInvalid && (c.NotNullOwn || c.NotNullName == "" || p.source(now) == nil)
	notNull := declares && !isKey
	switch {
	case c.IsGenerated() && p.old(p.to.parents[now]) == nil && p.source(now) != nil && !p.overridesExpression(now) &&
		!p.isLate(now):
		// It inherits the expression, and before PostgreSQL 16 may not repeat it.
	case c.IsGenerated():
		filler = join("GENERATED ALWAYS AS", tidy("("+c.Default+")", inBrackets), string(c.Generation))
	case c.IsIdentity():
		filler = p.identitySQL(now)
	case p.serialOf(now) != nil:
		dataType = serialTypes[now.Type]
	case withDefault:
		filler = with("DEFAULT", defaultSQL(now))
	}
	name := ""
	if key := [2]string{now.Schema, c.NotNullName}; declares && c.NotNullName != "" &&
		(c.NotNullName != p.usualNotNullName(now) || p.from.notNulls[key]+p.to.notNulls[key] > 1) {
		name, notNull = "CONSTRAINT "+quoteIfNeeded(c.NotNullName), true
	}
	return join(localName(now), dataType, bracketed("OPTIONS", serverOptions(nil, c.ServerOptions)...),
		with("COLLATE", c.Collation), name, when(notNull, join("NOT NULL", now.Extra)), filler)
}

func (p *planner) usualNotNullName(column *schema.Object) string {
	return chosenName(p.to.parents[column].Local, column.Local, "not_null")
}

var (
	typeModifier = regexp.MustCompile(`\(\d+(,-?\d+)?\)`)
	zonedType    = regexp.MustCompile(`^(timestamp)(\(\d\))? with time zone`)
	castLiteral  = regexp.MustCompile(`^('(?:[^']|'')*')::(.*)$`)
	usualNames   = strings.NewReplacer("character varying", "varchar", " without time zone", "")
)

// typeSQL returns the type of a column or a domain, by the name that people use for it.
func typeSQL(o *schema.Object) string {
	if strings.Contains(o.Type, `"`) {
		return o.Type
	}
	return zonedType.ReplaceAllString(usualNames.Replace(o.Type), "${1}tz$2")
}

// defaultSQL returns a default, without the cast that the server has added to a literal.
func defaultSQL(o *schema.Object) string {
	value := defaultOf(o)
	if match := castLiteral.FindStringSubmatch(value); match != nil && match[2] == baseName(o.Type) &&
		!strings.HasPrefix(o.Type, "interval") {
		if number, err := strconv.ParseInt(strings.Trim(match[1], "'"), 10, 32); err == nil && o.Type == "integer" {
			return strconv.FormatInt(number, 10)
		}
		return match[1]
	}
	if sequence, found := strings.CutSuffix(value, "'::regclass)"); found && strings.HasPrefix(value, "nextval('") {
		return sequence + "')"
	}
	return tidy(value, asValue)
}

func (p *planner) makeColumn(s *step, old, now *schema.Object) {
	relation, source := p.to.parents[now], p.source(now)
	s.follow(p.step(made, relation))
	isNewRelation := p.old(relation) == nil && !p.isLate(now)
	if !isNewRelation && relation.View == nil {
		for _, needed := range p.to.needs(now) {
			s.follow(p.step(made, needed))
		}
	}

	// has is the column as it will be once this step and those of its source have run.
	has := schema.ColumnDef{}
	switch {
	case relation.View != nil:
		has.Default = defaultOf(old)
	case isNewRelation && (source == nil || now.Column.Redeclared):
		has.NotNull = now.Column.NotNull && !now.Column.NotNullInvalid || source != nil && source.Column.NotNull
	case old == nil && source != nil && !now.Column.Redeclared:
		s.follow(p.step(made, source))
		has.Default, has.NotNull = defaultOf(source), source.Column.NotNull
		if now.Column.NotNullOwn && !now.Column.NotNullInvalid {
			has.NotNull = isNewRelation
		}
	case old == nil:
		has = p.addColumn(s, now)
		if source != nil {
			p.step(made, source).follow(s)
		}
	default:
		has = p.alterColumnType(s, old, now, source)
	}
	if len(s.changes) > 0 {
		p.awaitDroppedChildren(s, relation)
	}
	if old != nil && p.undefaulted[old.Key()] {
		has.Default = ""
	}
	if before := p.old(source); source != nil && old != nil {
		if before == nil || defaultOf(before) != defaultOf(source) || p.undefaulted[before.Key()] {
			has.Default = cmp.Or(defaultOf(source), when(before == nil, has.Default))
		}
		if before != nil && before.Column.NotNull != source.Column.NotNull {
			has.NotNull = source.Column.NotNull
		}
	}
	p.changeDefault(has.Default, now, source)
	p.changeNullness(has, old, now, source)
}

// awaitDroppedChildren makes a change of a table wait until the children that it loses are gone. The change
// would reach them too, and they may not be able to take it.
func (p *planner) awaitDroppedChildren(s *step, table *schema.Object) {
	for _, child := range p.from.children[table.Name] {
		if p.to.counterpart(child) == nil {
			s.prefer(p.step(dropped, child))
		}
		p.awaitDroppedChildren(s, child)
	}
}

// addColumn adds a column to a table that may have rows. If each row needs its own value,
// the values are filled in later, since giving them now would rewrite the table.
func (p *planner) addColumn(s *step, now *schema.Object) (has schema.ColumnDef) {
	table, c := p.to.parents[now], now.Column
	// Columns are added in their order.
	columns := p.to.columns(table)
	if i := slices.Index(columns, now); i > 0 && !columns[i-1].Column.IsGenerated() {
		s.prefer(p.step(made, columns[i-1]))
	}
	if isComposite(table) {
		s.add(Creates, "ALTER TYPE", table.Name, "ADD ATTRIBUTE", p.columnSQL(now, false, false))
		return has
	}

	value := p.Values[now.Name]
	isConstant := constant.MatchString(value)
	isFilledLater := value != "" && !isConstant || c.Volatile && p.canBackfill(table) && p.updatesPlainly(table)
	if isFilledLater && !c.IsGenerated() && !c.IsIdentity() {
		definition := join(localName(now), typeSQL(now), with("COLLATE", c.Collation))
		s.add(Creates, alterTable(table), "ADD COLUMN", definition).Blocks = when(p.isCheckedDomain(now),
			p.rewrites(table))
		return has
	}

	definition := p.columnSQL(now, value == "", false)
	has.Default, has.NotNull = defaultOf(now), c.NotNull && !c.NotNullInvalid
	if value != "" && !c.IsGenerated() && !c.IsIdentity() {
		definition, has.Default = join(definition, "DEFAULT", value), value
	} else {
		for _, needed := range p.to.defaultNeeds(now) {
			if needed != p.serialOf(now) {
				s.follow(p.step(made, needed))
			}
		}
	}
	change := s.add(Creates, alterTable(table), "ADD COLUMN", definition)
	change.Uses = when(!c.IsGenerated() && !c.IsIdentity(), p.use(now, table))
	if !isForeign(table) && p.old(table) != nil {
		change.NeedsValue = c.RefusesNull() && !c.NotNullInvalid && !c.IsFilled() && value == ""
		change.Blocks = when(c.Volatile || c.IsIdentity() || c.Generation == schema.Stored || p.isCheckedDomain(now),
			p.rewrites(table))
	}
	return has
}

var constant = regexp.MustCompile(`(?i)^\s*(?:'(?:[^']|'')*'|-?[0-9.]+|true|false|now\(\))(?:::[\w. \[\]]+)?\s*$`)

// canBackfill reports whether a table has a key by which it can be filled in batches.
func (p *planner) canBackfill(table *schema.Object) bool {
	key := p.from.primaryKey(p.old(table))
	return key != nil && !p.goesFirst(key) && (isPartitioned(table) || len(p.to.children[table.Name]) == 0) &&
		(!p.goes(key) || p.fates[key.Key()] == swapped)
}

// updatesPlainly reports whether an UPDATE reaches every row of a table, and does nothing else.
func (p *planner) updatesPlainly(table *schema.Object) bool {
	for _, on := range []*side{p.from, p.to} {
		o := on.counterpart(table)
		if o != nil && (o.Table.ForceRowSecurity || slices.ContainsFunc(on.parts[o], func(part *schema.Object) bool {
			return part.Trigger != nil && mentions(part.Trigger.SQL, "update")
		})) {
			return false
		}
	}
	return !slices.ContainsFunc(p.to.children[table.Name], func(o *schema.Object) bool { return !p.updatesPlainly(o) })
}

// isCheckedDomain reports whether a column's type is a domain with constraints.
func (p *planner) isCheckedDomain(o *schema.Object) bool {
	domain := p.to.find(schema.Domain, o.Type)
	return domain != nil &&
		(domain.Domain.NotNull || len(p.to.partsOf(domain, schema.Constraint)) > 0 || p.isCheckedDomain(domain))
}

func (p *planner) changeDefault(has string, now, source *schema.Object) {
	s, relation := p.do(defaulted, now), p.to.parents[now]
	s.follow(p.step(defaulted, source))
	if p.serialOf(now) != nil {
		return
	}
	old := p.old(now)
	needs := p.to.defaultNeeds(now)
	// Even if the default's text is unchanged, it must be set again when its sequence was recreated.
	renewed := old != nil && slices.ContainsFunc(needs, func(o *schema.Object) bool { return p.old(o) == nil })
	switch wanted := defaultOf(now); {
	case sameSQL(has, wanted) && !renewed:
		return
	case now.Column.IsIdentity():
		s.follow(p.step(made, p.to.identitySequence(now))) // which drops the default
		return
	case wanted == "":
		s.add(Alters, alterColumn(p.to, now), "DROP DEFAULT")
		return
	}
	for _, needed := range needs {
		s.follow(p.step(made, needed))
	}
	if old != nil {
		s.follow(p.step(dropped, p.from.identitySequence(old)))
	}
	s.add(Alters, alterColumn(p.to, now), "SET DEFAULT", defaultSQL(now))
	if relation.Table != nil && p.old(relation) == nil && (source == nil || now.Column.Redeclared) {
		p.offer(s, relation, needs)
	}
}

// changeNullness fills a column whose values were left for later, and sets or drops NOT NULL.
func (p *planner) changeNullness(has schema.ColumnDef, old, now, source *schema.Object) {
	s, table, c := p.do(filled, now), p.to.parents[now], now.Column
	s.follow(p.step(filled, source))
	if table.Table == nil {
		return
	}
	hasRows := p.old(table) != nil && !isForeign(table)
	isRequired := c.NotNull && !c.NotNullInvalid

	value := p.Values[now.Name]
	if old == nil && c.Volatile && has.Default == "" && !c.IsGenerated() {
		value = cmp.Or(value, defaultSQL(now))
	}
	isUnfilled := old == nil && has.Default == "" && !has.NotNull ||
		old != nil && isRequired && !has.NotNull && (!p.retyped[old.Key()] || p.fillsNulls(old, now))
	if hasRows && source == nil && value != "" && isUnfilled && !c.RefusesValues() {
		s.follow(p.step(defaulted, now))
		for _, column := range p.to.columns(table) {
			if mentions(value, column.Local) {
				s.follow(p.step(made, column))
			}
		}
		update := s.add(Fills, "UPDATE", table.Name, "SET", localName(now), "=", value, "WHERE", localName(now),
			"IS NULL")
		update.Uses = p.use(now, table)
		if update.Background = p.canBackfill(table); !update.Background {
			update.Blocks = "updates all of " + p.names.shorten(table.Name)
		}
	}

	if has.NotNull && (!c.NotNull || c.NotNullInvalid && !has.NotNullInvalid) {
		s.add(Alters, alterColumn(p.to, now), "DROP NOT NULL")
		has.NotNull = false
		if old != nil {
			s.follow(p.step(dropped, p.from.identitySequence(old)))
			for _, user := range p.from.users[old] {
				if p.goes(user) && (user.Constraint.Is(schema.PrimaryKey) || p.isReplicaIdentity(user)) {
					s.follow(p.step(dropped, p.carrier(user)))
				}
			}
		}
	}
	switch {
	case c.NotNullInvalid && !has.NotNull:
		s.add(Alters, alterTable(table), "ADD CONSTRAINT", quoteIfNeeded(c.NotNullName), "NOT NULL", localName(now),
			"NOT VALID")
		if p.leavesRoomForRows {
			s.round = afterRows
		}
	case isRequired && (!has.NotNull || has.NotNullInvalid ||
		old != nil && now.Derived && !isPartition(table) && c.NotNullOwn && !has.NotNullOwn):
		s.add(Alters, alterColumn(p.to, now), "SET NOT NULL").Background = hasRows
	}

	// PostgreSQL 18 names each NOT NULL, and the name outlasts a rename of the column.
	name := cmp.Or(when(has.NotNull, has.NotNullName), when(!has.NotNull && isRequired, p.usualNotNullName(now)))
	if name != "" && c.NotNullName != "" && name != c.NotNullName && (source == nil || !source.Column.NotNull) {
		s.add(Renames, alterTable(table), "RENAME CONSTRAINT", quoteIfNeeded(name), "TO", quoteIfNeeded(c.NotNullName))
	}
}

func (p *planner) isReplicaIdentity(old *schema.Object) bool {
	if hasIndex(old) {
		old = p.from.indexOf(old)
	}
	return old != nil && old.Index != nil && old.Index.ReplicaIdentity
}

func (p *planner) dressColumn(s *step, old, now *schema.Object) {
	relation, is := p.to.parents[now], now.Column
	was := schema.ColumnDef{Storage: is.TypeStorage, ServerOptions: is.ServerOptions}
	if source := p.source(now); source != nil && p.old(relation) == nil && !p.precedes(relation, source) {
		was.Storage, was.Compression, was.ServerOptions = source.Column.Storage, source.Column.Compression, nil
	}
	if old != nil {
		if was = *old.Column; p.retyped[old.Key()] {
			was.Storage, was.Compression = is.TypeStorage, ""
		}
	}
	if relation.Table == nil && relation.Kind != schema.MaterializedView {
		return
	}
	alter := alterColumn(p.to, now)
	if len(p.to.children[relation.Name])+len(p.from.children[relation.Name]) > 0 && !isForeign(relation) {
		alter = join("ALTER TABLE ONLY", relation.Name, "ALTER COLUMN", localName(now))
	}
	if was.Storage != is.Storage {
		s.add(Alters, alter, "SET STORAGE", is.Storage)
	}
	if was.Compression != is.Compression {
		s.add(Alters, alter, "SET COMPRESSION", cmp.Or(is.Compression, "DEFAULT"))
	}
	if statisticsTarget(was.Statistics) != statisticsTarget(is.Statistics) {
		s.add(Alters, alter, "SET STATISTICS", statisticsTarget(is.Statistics))
	}
	changeOptions(s, alter, was.Options, is.Options)
	if options := serverOptions(was.ServerOptions, is.ServerOptions); len(options) > 0 {
		s.add(Alters, alter, bracketed("OPTIONS", options...))
	}
}

func statisticsTarget(target *int) string {
	if target == nil {
		return "-1"
	}
	return strconv.Itoa(*target)
}
