package postgres

import (
	"slices"

	"github.com/pawlmigrate/pawl/sqltext"
)

// lockMode is a table lock, as pg_locks names it less the "Lock".
type lockMode string

const (
	rowExclusive         lockMode = "RowExclusive"
	shareUpdateExclusive lockMode = "ShareUpdateExclusive"
	share                lockMode = "Share"
	shareRowExclusive    lockMode = "ShareRowExclusive"
	accessExclusive      lockMode = "AccessExclusive"
)

// conflicts lists, as an array literal, the locks that keep each one waiting.
var conflicts = map[lockMode]string{
	rowExclusive:         "{ShareLock,ShareRowExclusiveLock,ExclusiveLock,AccessExclusiveLock}",
	shareUpdateExclusive: "{ShareUpdateExclusiveLock,ShareLock,ShareRowExclusiveLock,ExclusiveLock,AccessExclusiveLock}",
	share:                "{RowExclusiveLock,ShareUpdateExclusiveLock,ShareRowExclusiveLock,ExclusiveLock,AccessExclusiveLock}",
	shareRowExclusive:    "{RowExclusiveLock,ShareUpdateExclusiveLock,ShareLock,ShareRowExclusiveLock,ExclusiveLock,AccessExclusiveLock}",
	accessExclusive:      "{AccessShareLock,RowShareLock,RowExclusiveLock,ShareUpdateExclusiveLock,ShareLock,ShareRowExclusiveLock,ExclusiveLock,AccessExclusiveLock}",
}

// tableLock is a lock that a statement asks for. The table is as it was written.
type tableLock struct {
	table string
	mode  lockMode
	reach reach
}

// reach is which relations a lock falls on.
type reach uint8

const (
	withPartitions   reach = iota // the table and all below it, or an index's table
	tableOnly                     // just the one named
	defaultPartition              // the table's default partition, if it has one
)

// footprint is what a statement's text shows of the locks that it will take.
// The server names no table when a wait times out, so this is all there is.
type footprint struct {
	locks []tableLock

	// creates is a table that surely did not exist before.
	creates   string
	temporary bool

	// prepares is the name in a PREPARE.
	prepares string

	// runsCode is set unless the statement is plain DDL.
	runsCode bool

	// opaque is set if the statement may run DDL that does not show.
	opaque bool

	// viaKeys is set if it may also lock the tables at the other end of foreign keys.
	viaKeys bool
}

func (f *footprint) blocksOthers() bool {
	return f.opaque || slices.ContainsFunc(f.locks, func(lock tableLock) bool { return lock.mode != rowExclusive })
}

func footprintOf(sql string) footprint {
	// A data file's statement can be megabytes long, and its start says it all.
	const enoughForData = 8

	w := make(words, 0, enoughForData)
	isDDL := false
	for token := range (sqltext.Statement{SQL: sql}).Tokens(dialect) {
		if len(w) == 0 {
			isDDL = slices.ContainsFunc([]string{"create", "alter", "drop", "comment", "grant", "revoke", "lock", "truncate"}, token.Is)
		}
		if w = append(w, token); !isDDL && len(w) == enoughForData {
			break
		}
	}

	f := footprint{runsCode: !isDDL, opaque: w.at("do") || w.at("call")}
	switch {
	case w.skip("prepare") && len(w) > 0:
		f.prepares = w[0].Name()
	case w.skip("create"):
		f.create(w)
	case w.skip("alter", "table"):
		f.alterTable(w)
	case w.skip("alter", "view"), w.skip("alter", "materialized", "view"), w.skip("refresh", "materialized", "view"):
		f.want(&w, accessExclusive)
	case w.skip("drop", "table"), w.skip("drop", "view"), w.skip("drop", "materialized", "view"), w.skip("drop", "index"), w.skip("truncate"):
		f.viaKeys = true
		f.wantList(&w, accessExclusive)
	case w.at("drop", "trigger"), w.at("drop", "policy"), w.at("drop", "rule"), w.at("alter", "policy"), w.at("alter", "trigger"):
		f.wantAfter(w, accessExclusive, "on")
	case w.skip("lock"):
		f.wantList(&w, w.lockMode())
	case w.skip("insert", "into"), w.skip("update"), w.skip("delete", "from"), w.skip("merge", "into"):
		f.want(&w, rowExclusive)
	}
	return f
}

func (f *footprint) create(w words) {
	replaces := w.skip("or", "replace")
	w.skipEach("unique", "unlogged", "constraint", "local", "global")
	f.temporary = w.skip("temp") || w.skip("temporary")
	switch {
	case w.skip("table"):
		if !w.at("if", "not", "exists") {
			f.creates = w.name()
		}
		if f.wantAfter(w, accessExclusive, "partition", "of"); len(f.locks) > 0 {
			f.changePartitions()
		}
		f.wantAfter(w, shareRowExclusive, "references")
	case w.at("index"):
		f.wantFirstAfter(w, share, "on")
	case w.at("trigger"):
		f.wantFirstAfter(w, shareRowExclusive, "on")
	case w.at("policy"):
		f.wantFirstAfter(w, accessExclusive, "on")
	case w.at("rule"):
		f.wantFirstAfter(w, accessExclusive, "to")
	case replaces && w.skip("view"):
		f.want(&w, accessExclusive)
	}
}

func (f *footprint) alterTable(w words) {
	if !f.want(&w, accessExclusive) {
		return
	}
	action := w
	if action.skip("add") && action.skip("constraint") {
		action.name()
	}
	switch own := &f.locks[0]; {
	case w.hasSeveralActions():
	case w.at("validate"), w.at("attach"), w.at("set", "("), w.at("reset", "("):
		own.mode = shareUpdateExclusive
	case action.at("foreign", "key"), (w.at("enable") || w.at("disable")) && slices.ContainsFunc(w, func(t sqltext.Token) bool { return t.Is("trigger") }):
		own.mode = shareRowExclusive
	}
	f.viaKeys = slices.ContainsFunc(w, func(t sqltext.Token) bool { return t.Is("drop") || t.Is("type") })
	f.wantAfter(w, shareRowExclusive, "references")
	if w.skip("attach", "partition") || w.skip("detach", "partition") {
		f.changePartitions()
		f.want(&w, accessExclusive)
	}
}

// changePartitions narrows the first lock: the other partitions are left alone,
// but for the default one, whose bounds change.
func (f *footprint) changePartitions() {
	f.locks[0].reach = tableOnly
	f.locks = append(f.locks, tableLock{f.locks[0].table, accessExclusive, defaultPartition})
}

// want takes the table that comes next.
func (f *footprint) want(w *words, mode lockMode) bool {
	w.skipEach("table", "concurrently")
	w.skip("if", "exists")
	lock := tableLock{mode: mode}
	if w.skip("only") {
		lock.reach = tableOnly
	}
	if lock.table = w.name(); lock.table != "" {
		f.locks = append(f.locks, lock)
	}
	return lock.table != ""
}

func (f *footprint) wantList(w *words, mode lockMode) {
	for more := true; more; {
		more = f.want(w, mode) && w.skip(",")
	}
}

func (f *footprint) wantAfter(w words, mode lockMode, phrase ...string) {
	for w.skipPast(phrase...) {
		f.want(&w, mode)
	}
}

func (f *footprint) wantFirstAfter(w words, mode lockMode, phrase ...string) {
	if w.skipPast(phrase...) {
		f.want(&w, mode)
	}
}

// lockMode is that of a LOCK statement, or the nearest weaker one that pawl knows.
func (w words) lockMode() lockMode {
	switch {
	case !w.skipPast("in"), w.at("access", "exclusive"):
		return accessExclusive
	case w.at("share", "update"):
		return shareUpdateExclusive
	case w.at("share", "row"), w.at("exclusive"):
		return shareRowExclusive
	case w.at("share"):
		return share
	}
	return rowExclusive
}
