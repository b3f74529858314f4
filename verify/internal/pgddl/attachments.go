package pgddl

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/verify/schema"
)

// canAlterAttachment is [planner.canAlter] for the kinds of object that hold no data, and
// have no parts but grants.
func canAlterAttachment(old, now *schema.Object) bool {
	switch {
	case old.Function != nil:
		was, is := old.Function, now.Function
		return was.Form == is.Form && old.Type == now.Type && was.Parameters == is.Parameters &&
			was.Optional <= is.Optional
	case old.Trigger != nil:
		return sameSQL(old.Trigger.SQL, now.Trigger.SQL) ||
			!strings.HasPrefix(old.Trigger.SQL, "CREATE CONSTRAINT") &&
				!strings.HasPrefix(now.Trigger.SQL, "CREATE CONSTRAINT")
	case old.Policy != nil:
		was, is := old.Policy, now.Policy
		return was.Command == is.Command && was.Restrictive == is.Restrictive &&
			(was.Using == "" || is.Using != "") && (was.WithCheck == "" || is.WithCheck != "")
	case old.Statistics != nil:
		return sameSQL(old.Statistics.SQL, now.Statistics.SQL)
	case old.Extension != nil:
		return old.Extension.Relocatable || old.Extension.Schema == now.Extension.Schema
	case old.Publication != nil:
		return old.Publication.AllTables == now.Publication.AllTables
	case old.EventTrigger != nil:
		return createSQL(old) == createSQL(now)
	case old.Published != nil:
		return old.SameDefinition(now)
	case old.Other != nil:
		return old.SameDefinition(now) && old.Other.Options == now.Other.Options
	}
	return true
}

func (p *planner) makeAttachment(s *step, old, now *schema.Object) {
	switch {
	case now.Trigger != nil:
		p.makeTrigger(s, old, now)
	case now.Other != nil && old == nil:
		if len(now.Other.Create) == 0 {
			p.cannotWrite(now)
		}
		for i, sql := range now.Other.Create {
			s.add(Creates, sql+when(i == 0, now.Other.Options))
		}
	case old == nil:
		s.add(Creates, createSQL(now))
	case old.SameDefinition(now):
	case now.Policy != nil:
		s.add(Alters, "ALTER", target(now), when(!slices.Equal(old.Policy.Roles, now.Policy.Roles),
			"TO "+strings.Join(now.Policy.Roles, ", "))+policyConditions(now.Policy))
	case now.Extension != nil:
		s.add(Alters, "ALTER EXTENSION", now.Name, "SET SCHEMA", now.Extension.Schema)
	case now.Publication != nil:
		options := now.Publication.Options
		for _, option := range publicationDefaults {
			if name, _, _ := strings.Cut(option, "="); options.Get(name) == "" &&
				old.Publication.Options.Get(name) != "" {
				options = append(slices.Clip(options), option)
			}
		}
		s.add(Alters, "ALTER PUBLICATION", now.Name, bracketed("SET", optionsSQL(options)...))
	}

	switch {
	case now.Statistics != nil:
		if target := statisticsTarget(now.Statistics.Target); old == nil && now.Statistics.Target != nil ||
			old != nil && statisticsTarget(old.Statistics.Target) != target {
			s.add(Alters, "ALTER STATISTICS", now.Name, "SET STATISTICS", target)
		}
	case now.EventTrigger != nil:
		if firing := now.EventTrigger.Firing; old == nil && firing != "" ||
			old != nil && old.EventTrigger.Firing != firing {
			s.add(Alters, "ALTER", target(now), firingSQL[firing])
		}
	}
}

var publicationDefaults = schema.Options{
	"publish=insert, update, delete, truncate", "publish_generated_columns=none", "publish_via_partition_root=false",
}

var firingSQL = map[schema.Firing]string{
	"": "ENABLE", schema.Disabled: "DISABLE", schema.OnReplica: "ENABLE REPLICA", schema.Always: "ENABLE ALWAYS",
}

// makeTrigger adds the statements for a trigger or a rewrite rule.
func (p *planner) makeTrigger(s *step, old, now *schema.Object) {
	var firing schema.Firing
	table := p.to.parents[now]
	switch {
	case now.Derived:
		s.follow(p.step(made, p.to.original(now)))
		s.follow(p.step(linked, table))
		// A change to the original also changes its copies.
		original := p.to.original(now)
		if firing = "unknown"; old != nil && p.old(original) != nil && p.old(original).SameDefinition(original) {
			firing = old.Trigger.Firing
		}
	case old == nil:
		s.add(Creates, createSQL(now))
	case !sameSQL(old.Trigger.SQL, now.Trigger.SQL):
		s.add(Alters, replaceSQL(now))
		firing = when(now.Kind == schema.RewriteRule, old.Trigger.Firing)
	default:
		firing = old.Trigger.Firing
	}
	if firing != now.Trigger.Firing {
		s.add(Alters, "ALTER TABLE", table.Name, firingSQL[now.Trigger.Firing], keyword(now), localName(now))
	}
}

func policyConditions(policy *schema.PolicyDef) string {
	condition := func(word, sql string) string {
		return when(sql != "", "\n"+indent+word+" "+tidy("("+sql+")", inBrackets))
	}
	return condition("USING", policy.Using) + condition("WITH CHECK", policy.WithCheck)
}

func publishedTarget(member *schema.PublishedDef) string {
	return cmp.Or(with("TABLES IN SCHEMA", member.Schema), "TABLE ONLY "+member.Table)
}

func replaceSQL(o *schema.Object) string {
	return "CREATE OR REPLACE" + strings.TrimPrefix(createSQL(o), "CREATE")
}

// createSQL returns the statement that creates an object, if one statement is enough, and
// otherwise "".
func createSQL(o *schema.Object) string {
	switch {
	case o.Kind == schema.Schema:
		return "CREATE SCHEMA " + o.Name
	case o.Extension != nil:
		return join("CREATE EXTENSION IF NOT EXISTS", o.Name, "SCHEMA", o.Extension.Schema)
	case o.Index != nil:
		return join("CREATE", when(o.Index.Unique, "UNIQUE"), "INDEX", localName(o), "ON", o.Parent,
			tidy(strings.TrimPrefix(o.Index.Clause, "USING btree "), asIndex))
	case o.Constraint != nil:
		return join("ALTER TABLE", o.Parent, "ADD CONSTRAINT", localName(o), constraintClause(o),
			when(o.Constraint.NotValid, "NOT VALID"))
	case o.View != nil:
		return join("CREATE", target(o), storageSQL(o.View.Storage), "AS") + "\n" +
			tidy(strings.TrimSpace(o.View.Query), asView) + when(o.View.Unpopulated, "\nWITH NO DATA")
	case o.Function != nil:
		sql := "CREATE " + strings.TrimPrefix(o.Function.SQL, "CREATE OR REPLACE ")
		if head, found := strings.CutSuffix(sql, o.Function.Body); found && o.Function.Parsed {
			return head + tidy(o.Function.Body, asQuery)
		}
		return sql
	case o.Kind == schema.RewriteRule:
		return tidy(strings.TrimSuffix(o.Trigger.SQL, ";"), asQuery)
	case o.Trigger != nil:
		return tidy(o.Trigger.SQL, asClause)
	case o.Statistics != nil:
		return o.Statistics.SQL
	case o.Policy != nil:
		roles := strings.Join(o.Policy.Roles, ", ")
		return join("CREATE", target(o), when(o.Policy.Restrictive, "AS RESTRICTIVE"),
			when(o.Policy.Command != "ALL", "FOR "+o.Policy.Command), when(roles != "PUBLIC", "TO "+roles)) +
			policyConditions(o.Policy)
	case o.Publication != nil:
		return join("CREATE", target(o), when(o.Publication.AllTables, "FOR ALL TABLES"),
			bracketed("WITH", optionsSQL(o.Publication.Options)...))
	case o.Published != nil:
		return join("ALTER PUBLICATION", o.Published.Publication, "ADD", publishedTarget(o.Published),
			bracketed("", o.Published.Columns...), when(o.Published.Where != "",
				"WHERE "+tidy("("+o.Published.Where+")", inBrackets)))
	case o.EventTrigger != nil:
		return join("CREATE", target(o), "ON", o.EventTrigger.Event,
			bracketed("WHEN TAG IN", list(o.EventTrigger.Tags, literal)),
			"EXECUTE FUNCTION", o.EventTrigger.Function+"()")
	}
	return ""
}
