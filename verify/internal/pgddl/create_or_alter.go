package pgddl

import "github.com/pawlmigrate/pawl/verify/schema"

// do schedules a step for an object of the new schema.
func (p *planner) do(phase phase, now *schema.Object) *step {
	s := p.step(phase, now)
	s.before, s.after = p.old(now), now
	root := now
	if now.Sequence != nil && p.to.owner(now) != nil {
		root = p.to.owner(now)
	}
	for p.to.parents[root] != nil {
		root = p.to.parents[root]
	}
	s.leader = p.step(made, root)
	if phase > made {
		s.follow(p.step(made, now))
	}
	p.scheduled = append(p.scheduled, s)
	return s
}

// make schedules the steps that create an object of the new schema, or alter the old
// one into it.
func (p *planner) make(now *schema.Object) {
	if now.DefaultPrivileges != nil {
		return
	}
	s, old, parent := p.do(made, now), p.old(now), p.to.parents[now]
	if now.Column != nil {
		p.makeColumn(s, old, now)
		p.dress(old, now)
		return
	}
	if predecessor := p.from.counterpart(now); predecessor != nil && p.fates[now.Key()] == setAside {
		s.follow(p.step(renamedAside, predecessor))
	}
	s.follow(p.step(made, parent))
	// Rows are copied before the triggers exist, so that none fires, but after the
	// constraints that a partition needs in order to be attached.
	if !now.Derived && !now.Constraint.Is(schema.Check) || now.Constraint != nil && now.Constraint.NotValid {
		s.follow(p.step(copied, parent))
	}
	for _, needed := range p.to.needs(now) {
		s.follow(p.step(made, needed))
	}
	p.followOlderTwins(s, now)
	if p.leavesRoomForRows && p.comesAfterRows(now) {
		s.round = afterRows
	}

	switch {
	case now.Table != nil:
		p.makeTable(s, old, now)
	case now.Sequence != nil:
		p.makeSequence(s, old, now)
	case now.DataType != nil:
		p.makeType(s, old, now)
	case now.Domain != nil:
		p.makeDomain(s, old, now)
	case now.Constraint != nil:
		p.makeConstraint(s, old, now)
	case now.Index != nil:
		p.makeIndex(s, old, now)
	case now.View != nil:
		p.makeView(s, old, now)
	case now.Function != nil:
		p.makeFunction(s, old, now)
	default:
		p.makeAttachment(s, old, now)
	}
	p.dress(old, now)
}

// followColumnNeeds makes the statement that creates a relation wait for the objects that
// its columns need.
func (p *planner) followColumnNeeds(s *step, relation *schema.Object) {
	for _, column := range p.to.columns(relation) {
		for _, needed := range p.to.needs(column) {
			if needed.Parent != relation.Name {
				s.follow(p.step(made, needed))
			}
		}
	}
}

// offer lets the statement that creates a table or a domain do a step's work, if the
// objects that the step needs can be created first.
func (p *planner) offer(s *step, host *schema.Object, needs []*schema.Object) {
	s.host = p.step(made, host)
	for _, needed := range needs {
		if needed.Parent != host.Name {
			s.host.prefer(p.step(made, needed))
		}
	}
}

// dress schedules an object's settings, owner, comment and privileges.
func (p *planner) dress(old, now *schema.Object) {
	s := p.do(dressed, now)
	switch {
	case now.Table != nil:
		p.dressTable(s, old, now)
	case now.Column != nil:
		p.dressColumn(s, old, now)
	case now.Index != nil:
		p.dressIndex(s, p.to.parents[now], old, now)
	case hasIndex(now):
		p.dressConstraint(s, old, now)
	case now.Sequence != nil:
		s.follow(p.step(linked, now))
	}
	if now.Sequence == nil || now.Sequence.OwnedBy == "" {
		p.changeOwner(s, old, now)
	}
	p.changeComment(s, old, now)
	p.changePrivileges(s, old, now)
}

func (p *planner) changeOwner(s *step, old, now *schema.Object) {
	if p.Owners && (old == nil && now.Owner != "" || old != nil && old.Owner != now.Owner) {
		s.add(Alters, "ALTER", target(now), "OWNER TO", roleOf(now))
	}
}

func (p *planner) changeComment(s *step, old, now *schema.Object) {
	if commentOf(old) == commentOf(now) {
		return
	}
	text, on := "NULL", target(now)
	if commentOf(now) != "" {
		text = literal(commentOf(now))
	}
	if parent := p.to.parents[now]; now.Constraint != nil && parent.Domain != nil {
		on = join("CONSTRAINT", localName(now), "ON DOMAIN", parent.Name)
	}
	s.add(Alters, "COMMENT ON", on, "IS", text)
}

func commentOf(o *schema.Object) string {
	switch {
	case o == nil:
		return ""
	case o.Comment == "" && o.Namespace != nil && len(o.Namespace.Initial) > 0 && !o.Namespace.Uncommented:
		return "standard public schema"
	}
	return o.Comment
}
