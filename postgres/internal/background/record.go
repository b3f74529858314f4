package background

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/jobs"
	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
)

// Recording is a marked statement, or a step's Batches, on its way to becoming a job.
type Recording struct {
	Step      driver.Step
	Statement sqltext.Statement

	// Caller is the role that pawl's own tables are written as. If it is empty, that is
	// the one in the setting pawl.role, or else the current one.
	Caller string

	// Custom are the custom settings that may be in force, which the server does not list.
	Custom []string

	// Confined, if it is set, is the only schema whose tables may be changed through a name that has no schema.
	Confined string

	// Otherwise, if it is set, is what the server runs when it does not record the statement.
	Otherwise string
}

// indexScope starts the scope of a job that builds one of a template's indexes. Each has a scope
// of its own, so that it waits for no other table's, and so that the next run can find it.
const indexScope = "index "

// scope returns the job's scope.
func (r Recording) scope(m marked) string {
	if r.Step.Declares {
		return indexScope + m.Name + " on " + m.Relation
	}
	return r.Step.Scope
}

func (r Recording) marked() (marked, error) {
	if r.Step.Batches != nil {
		return marked{Kind: callFunc, Relation: r.Step.Batches.Table}, nil
	}
	return parse(r.Statement)
}

// OutcomeSQL follows [Table.RecordSQL], and gives the text for [Recording.Outcome].
// DeferredSQL is an expression that holds if the statement became a job.
const (
	OutcomeSQL  = "SELECT current_setting('pawl.job')"
	DeferredSQL = "(current_setting('pawl.job')::jsonb->'deferred')::bool"
)

// KeepsOrderSQL lets a transaction record versions while there is unfinished work. See sql/keep_order.sql.
const KeepsOrderSQL = "SET LOCAL pawl.keeps_order = 'on'"

// RecordSQL returns a statement that checks the marked one, and records it unless it is to run in place.
func (t Table) RecordSQL(r Recording) (string, error) {
	m, err := r.marked()
	if err != nil {
		return "", err
	}
	s := r.Statement
	m.Optional = m.Optional || r.Step.Declares
	written, confined := m.Relation, r.Confined
	if m.Verb == "insert" {
		written = m.Other
	}
	if sqlparse.Head(sqltext.Statement{SQL: written}, dialect, 2).Has(".") {
		confined = ""
	}
	return t.block("record.sql", struct {
		Marked    marked   `json:"marked"`
		Version   int64    `json:"version"`
		Scope     string   `json:"scope"`
		File      string   `json:"file"`
		Line      int32    `json:"line"`
		Column    int32    `json:"column"`
		Mark      uint16   `json:"mark"`
		Versions  string   `json:"versions"`
		Caller    string   `json:"caller,omitempty"`
		Custom    []string `json:"custom,omitempty"`
		Small     int      `json:"small"`
		Always    bool     `json:"always"`
		InPlace   bool     `json:"in_place"`
		Template  bool     `json:"template"`
		Otherwise string   `json:"otherwise,omitempty"`
		Confined  string   `json:"confined,omitempty"`
		Variables string   `json:"variables,omitempty"`
	}{
		m, r.Step.Version, r.scope(m), s.File, s.Line, s.Column, s.Mark, t.versions, r.Caller, r.Custom,
		driver.SmallTable, r.Step.Mends, r.Step.InPlace, r.Step.Declares, r.Otherwise, confined, jobs.Variables(s),
	}, append(m.parts(), "keep_order.sql")...), nil
}

// Outcome returns the job as far as a run needs to know it, and whether it was recorded.
func (r Recording) Outcome(text string) (job driver.Job, deferred bool) {
	var outcome struct {
		Deferred bool     `json:"deferred"`
		Tables   []string `json:"tables"`
		Opaque   bool     `json:"opaque"`
	}
	_ = json.Unmarshal([]byte(text), &outcome) // The server has just written it.
	m, _ := r.marked()
	job = driver.Job{Version: r.Step.Version, Scope: r.scope(m), Statement: r.Statement, State: driver.JobWaiting}
	job.Tables, job.Opaque, job.Detail = outcome.Tables, outcome.Opaque, text
	return job, outcome.Deferred
}

// Earlier returns the jobs that earlier runs of a template have left for the same index.
func (r Recording) Earlier(list []driver.Job) []driver.Job {
	m, _ := r.marked()
	return jobs.Where(list, func(job driver.Job) bool { return job.Scope == r.scope(m) })
}

func idsOf(jobs []driver.Job) (ids []int64, list string) {
	texts := []string{"NULL"}
	for _, job := range jobs {
		ids, texts = append(ids, job.ID), append(texts, number(job.ID))
	}
	return ids, strings.Join(texts, ", ")
}

// undoSQL takes back the DDL that some jobs have half done.
func (t Table) undoSQL(jobs ...driver.Job) string {
	ids, _ := idsOf(jobs)
	return t.block("undo.sql", map[string][]int64{"ids": ids})
}

// RemoveSQL returns the statements that remove some jobs, and the DDL that they have half done.
func (t Table) RemoveSQL(jobs []driver.Job) []string {
	_, list := idsOf(jobs)
	return []string{t.undoSQL(jobs...), "DELETE FROM " + t.name + " WHERE id IN (" + list + ")"}
}

// MendSQL returns the statements to run before and after recording what is to replace a step's jobs.
// The new jobs are checked under the old ones' settings, and take their places in the order.
func (t Table) MendSQL(jobs []driver.Job) (before, after []string, err error) {
	first := jobs[0]
	d, err := detailOf(first)
	if err != nil {
		return nil, nil, err
	}
	// A worker may have moved the cursor since it was read. The error is one after which a run tries again.
	unmoved := doBlock(fmt.Sprintf("PERFORM FROM %s WHERE id = %d AND cursor = %s FOR UPDATE; "+
		"IF NOT FOUND THEN RAISE lock_not_available; END IF;", t.name, first.ID, quoteText(first.Cursor)))
	before = slices.Concat([]string{unmoved}, t.RemoveSQL(jobs), []string{rememberRole, d.adopt()})
	renumber := fmt.Sprintf(`UPDATE %[1]s w SET id = %[2]d + fresh.n, settings = %[5]s, paused = %[12]t,
  format = CASE WHEN same THEN %[13]s ELSE format END,
  cursor = CASE WHEN same THEN %[6]s ELSE '' END, rows_done = CASE WHEN same THEN %[7]d ELSE 0 END,
  elapsed_ms = CASE WHEN same THEN %[8]d ELSE 0 END, rows_total = CASE WHEN same THEN %[9]d ELSE rows_total END
FROM (SELECT id, n, n = 0 AND key <> '[]' AND key = %[10]s AND tables[1]::oid::text = %[11]s AS same
  FROM (SELECT *, row_number() OVER (ORDER BY id) - 1 AS n FROM %[1]s
    WHERE migration = %[3]d AND scope = %[4]s) own) fresh
WHERE w.id = fresh.id`,
		t.name, first.ID, first.Version, quoteText(first.Scope), quoteText(toJSON(d.Settings)), quoteText(first.Cursor),
		first.Rows, first.Elapsed.Milliseconds(), first.Total,
		quoteText(toJSON(d.Key)), quoteText(append(d.OIDs, "")[0]), first.State == driver.JobPaused,
		formatOf(first.Cursor))
	return before, []string{restoreRole, renumber}, nil
}

// DropIfEmptySQL is for a transaction that has the migration lock, so that nobody is adding a job.
func (t Table) DropIfEmptySQL() string {
	return doBlock(fmt.Sprintf("IF NOT EXISTS (SELECT FROM %s) THEN DROP TABLE IF EXISTS %[1]s, %s; END IF;",
		t.name, t.list))
}
