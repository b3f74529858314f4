package pgddl

import (
	"cmp"
	"strings"

	"github.com/pawlmigrate/pawl/verify/schema"
)

// copiedWith returns the table whose copy includes a partition's rows, or nil.
func (p *planner) copiedWith(old *schema.Object) *schema.Object {
	if !isPartition(old) {
		return nil
	}
	parent := p.from.Relation(old.Inherits()[0])
	if parent == nil || p.fates[parent.Key()] == setAside {
		return parent
	}
	return p.copiedWith(parent)
}

// copyRows fills a recreated table from the old one.
func (p *planner) copyRows(old, now *schema.Object) {
	s := p.do(copied, now)
	p.step(dropped, old).follow(s)
	if whole := p.copiedWith(old); whole != nil {
		s.follow(p.step(copied, p.to.counterpart(whole)))
		return
	}
	var awaitPartitions func(table *schema.Object)
	awaitPartitions = func(table *schema.Object) {
		for _, child := range p.to.children[table.Name] {
			if isPartition(child) {
				s.follow(p.step(linked, child))
				awaitPartitions(child)
			}
		}
	}
	awaitPartitions(now)
	var holdOldPartitions func(table *schema.Object)
	holdOldPartitions = func(table *schema.Object) {
		for _, child := range p.from.children[table.Name] {
			p.step(dropped, child).follow(s)
			holdOldPartitions(child)
		}
	}
	holdOldPartitions(old)

	var names, values []string
	var loses string
	var uses []Use
	overrides, needsValue := false, false
	for _, column := range p.to.columns(now) {
		s.follow(p.step(defaulted, column))
		value, before := p.Values[column.Name], p.from.counterpart(column)
		if column.Column.IsGenerated() {
			continue
		} else if before == nil || p.converts(before, column) || p.fillsNulls(before, column) {
			uses = append(uses, p.use(column, p.present(old))...)
		}
		if before != nil {
			value, loses = p.copiedValue(before, column), cmp.Or(loses, p.lossOfConversion(before, column))
		}
		if value != "" {
			names, values = append(names, localName(column)), append(values, value)
			overrides = overrides || column.Column.RefusesValues()
		}
		needsValue = needsValue || value == "" && column.Column.RefusesNull() && !column.Column.IsFilled()
	}
	c := s.add(Fills, "INSERT INTO", now.Name, bracketed("", names...), when(overrides, "OVERRIDING SYSTEM VALUE"))
	c.SQL += "\n" + join("SELECT", strings.Join(values, ", "), "FROM",
		when(!isPartitioned(old) && len(p.from.children[old.Name]) > 0, "ONLY"), p.present(old).Name)
	c.Before, c.Blocks, c.Loses, c.NeedsValue = old, "copies all of "+p.names.shorten(now.Name), loses, needsValue
	c.Uses = uses
}

// copiedValue returns what a column of a recreated table gets from the old one.
func (p *planner) copiedValue(old, now *schema.Object) string {
	value, filler := cmp.Or(p.conversion(old, now).Using, localName(now)), p.Values[now.Name]
	if filler == "" || !p.fillsNulls(old, now) {
		return value
	}
	// Both sides get the new type, or the server would convert the existing values to the filler's.
	is := p.to.dataType(now.Type)
	cast := "::" + unlimited(is.name) + when(is.isArray, "[]")
	if old.Type != now.Type {
		value = "(" + value + ")" + cast
	}
	return "coalesce(" + value + ", (" + filler + ")" + cast + ")"
}
