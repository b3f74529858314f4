package scratch

import (
	"cmp"
	"slices"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
	"github.com/pawlmigrate/pawl/verify/rehearsal"
)

// instrument puts a probe after each statement, and a trial after each migration that is to have one.
func (db *Database) instrument(parts []part) []part {
	r := db.recorder
	if r.each {
		parts = apart(parts, everyMigration)
	} else if db.CommitsForWork {
		parts = apart(parts, beforeNeedOfWork)
	}
	var watched []part
	for _, p := range parts {
		r.transactions++
		r.collect(p)
		if p.bare && !canRunInTransaction(p) {
			watched = append(watched, r.instrumentBare(p)...)
		} else {
			p.bare = false
			watched = append(watched, r.instrumentTransaction(p))
		}
		if trial, ok := db.trialOf(p); ok {
			watched = append(watched, trial)
		}
	}
	return watched
}

// endsUpgrade reports whether the part is the last of a migration that is to
// count as a release.
func (r *recorder) endsUpgrade(p part) bool {
	return r.each && slices.ContainsFunc(p.steps, func(s step) bool { return s.Name != "" && !s.Continued })
}

// canRunInTransaction reports whether a part that is meant to run outside a transaction
// would do the same inside one, where its locks can be seen.
func canRunInTransaction(p part) bool {
	for _, s := range p.steps {
		for _, statement := range s.statements {
			words := sqlwords.Of(statement)
			if statement.Kind == sqltext.NonTransactional || words.StartsWith("call", "reindex", "cluster") ||
				words.StartsWith("do") && words.Has("commit", "rollback", "call") {
				return false
			}
		}
	}
	return true
}

func (r *recorder) instrumentTransaction(p part) part {
	// A probe is added only when the next statement comes, since the last probe must also
	// close the transaction. In an empty database, that last probe is enough.
	var steps []step
	var pending *probe
	var unprobed []*rehearsal.Statement
	expect := func(pr probe) sqltext.Statement {
		pr.earlier, unprobed = unprobed, nil
		return r.expect(pr)
	}
	first := true
	for _, s := range p.steps {
		if pending != nil && !r.empty && s.isCode() {
			steps, pending = withLast(steps, expect(*pending)), nil
		}
		if s.isCode() {
			pending = &probe{after: r.statement(s, sqltext.Statement{}), locks: true, sweep: true, grants: true,
				renames: true}
		}
		original := s.statements
		s.statements = nil
		for i, statement := range original {
			if statement.Kind == sqltext.Setting {
				s.statements = append(s.statements, statement)
				continue
			}
			words := sqlwords.Of(statement)
			frees := freesName(words)
			switch {
			case pending == nil:
			case r.empty || i > 0 && !frees &&
				(sameSeed(original[i-1], statement) || !r.freed && standsAlone(original[i-1])):
				unprobed = append(unprobed, pending.after)
			default:
				if frees {
					pending.ahead = namesIn(words)
				}
				s.statements = append(s.statements, expect(*pending))
			}
			s.statements = append(s.statements, plannedAsOnRows(statement, words)...)
			pending = new(probeAfter(r.statement(s, statement), words))
			r.freed = r.freed || freesTableName(words)
			pending.locks, pending.replaces, first = pending.locks || first, r.freed, false
		}
		steps = append(steps, s)
	}

	if restart := r.endsUpgrade(p); pending != nil || restart {
		last := *cmp.Or(pending, &probe{})
		last.closing, last.restart, last.everything = true, restart, last.everything || r.empty
		steps = withLast(steps, expect(last))
		r.empty, r.freed = r.empty && pending == nil, r.freed && !restart
	}
	p.steps = steps
	return p
}

// afterFile appends a settlement, whose failure is the last file's, and the statements that have to follow it.
func afterFile(steps []step, settlement string, statements ...sqltext.Statement) []step {
	settle := sqltext.Statement{File: "checking deferred constraints", SQL: settlement}
	if last := len(steps) - 1; last >= 0 {
		settle.File = cmp.Or(steps[last].Name, settle.File)
	}
	return withLast(steps, append([]sqltext.Statement{settle}, statements...)...)
}

const runDeferred = "INSERT INTO pawl_verify.settlements DEFAULT VALUES"

// withLast appends verify's own statements. It adds them to the last step if it can,
// since ending a step has a cost.
func withLast(steps []step, statements ...sqltext.Statement) []step {
	if len(steps) == 0 || steps[len(steps)-1].isCode() {
		return append(slices.Clip(steps), step{statements: statements})
	}
	steps = slices.Clone(steps)
	last := &steps[len(steps)-1]
	last.statements = append(slices.Clip(last.statements), statements...)
	return steps
}

// instrumentBare adds probes round a statement that runs outside a transaction, and so
// leaves no locks to observe. The first probe learns which tables the statement names,
// and the second what it did.
func (r *recorder) instrumentBare(p part) []part {
	after := probe{bare: true, closing: true, restart: r.endsUpgrade(p)}
	for _, s := range p.steps {
		for _, statement := range s.statements {
			if statement.Kind != sqltext.Setting {
				words := sqlwords.Of(statement)
				after.after, after.names = r.statement(s, statement), namesIn(words)
				after.everything = !words.Has("concurrently") || words.Has("schema", "database")
			}
		}
	}
	r.empty, r.freed = false, r.freed && !after.restart
	probing := func(pr probe) part {
		return part{origin: p.origin, steps: []step{{statements: []sqltext.Statement{r.expect(pr)}}}}
	}
	return []part{probing(probe{names: after.names, ahead: after.names, replaces: true}), p, probing(after)}
}

func (r *recorder) statement(s step, statement sqltext.Statement) *rehearsal.Statement {
	mark := statement.Mark
	if statement = statement.Written(); s.isCode() {
		statement.File = s.Name
	} else if statement.Line == 0 {
		statement.File = ""
	}
	if s.Batches != nil {
		mark = 1
	}
	at := place{statement.File, statement.Line}
	if statement.Mark = max(mark, r.marks[at]); mark > 0 && s.Declares {
		r.marks[at] = mark
	}
	return &rehearsal.Statement{Statement: statement, Version: s.Version, Transaction: r.transactions}
}

// sameSeed reports whether two statements insert plain values into the same table, so
// that one probe after the second is enough.
func sameSeed(a, b sqltext.Statement) bool {
	target := func(statement sqltext.Statement) sqlwords.Words {
		if !statement.HasPrefix(sqltext.Postgres, "insert") {
			return nil
		}
		words := sqlwords.Of(statement)
		if words.Has("select") {
			return nil
		}
		return words.Split("values")[0]
	}
	first := target(a)
	return first != nil && slices.Equal(first, target(b))
}

// standsAlone reports whether a statement creates a table that has nothing to do
// with any other, and so needs no probe of its own.
func standsAlone(statement sqltext.Statement) bool {
	return statement.HasPrefix(sqltext.Postgres, "create", "table") &&
		!sqlwords.Of(statement).Has("references", "inherits", "of", "like", "as", "regclass", "nextval")
}

// plannedAsOnRows makes a simple UPDATE or DELETE use an index if there is one, as it
// would on a table with rows. On a nearly empty table the planner would choose a scan. A
// range with an open end can cover the whole table, so it counts as a scan either way.
func plannedAsOnRows(statement sqltext.Statement, words sqlwords.Words) []sqltext.Statement {
	if !words.StartsWith("update", "delete") || words[min(2, len(words)):].Has("from", "using") {
		return []sqltext.Statement{statement}
	}
	avoided := []string{"enable_seqscan"}
	if clauses := words.Split("where"); len(clauses) > 1 && isOpenRange(clauses[1]) {
		avoided = []string{"enable_indexscan", "enable_bitmapscan"}
	}
	set := func(value string) (settings []sqltext.Statement) {
		for _, name := range avoided {
			settings = append(settings, sqltext.Statement{
				SQL: "SET LOCAL " + name + " TO " + value, File: statement.File, Kind: sqltext.Setting,
			})
		}
		return settings
	}
	return slices.Concat(set("off"), []sqltext.Statement{statement}, set("DEFAULT"))
}

func isOpenRange(condition sqlwords.Words) bool {
	return condition.Has("<", "<=") != condition.Has(">", ">=") && !condition.Has("=", "in", "between", "is")
}
