package postgres

import (
	"slices"
	"strings"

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
}

// footprint is what a statement's text shows of the locks that it will take.
// The server names no table when a wait times out, so this is all there is.
type footprint struct {
	locks []tableLock

	// creates is a table that surely did not exist before.
	creates string

	// runsCode is set unless the statement is plain DDL.
	runsCode bool

	// opaque is set if the statement may run DDL that does not show.
	opaque bool
}

// words is a statement, less its comments, from some token on.
type words []sqltext.Token

func footprintOf(sql string) footprint {
	// A data file's statement can be megabytes long, and its start says it all.
	const enoughForData = 12

	var w words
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
	case w.skip("create"):
		f.create(w)
	case w.skip("alter", "table"):
		f.alterTable(w)
	case w.skip("alter", "view"), w.skip("alter", "materialized", "view"), w.skip("refresh", "materialized", "view"):
		f.want(&w, accessExclusive)
	case w.skip("drop", "table"), w.skip("drop", "view"), w.skip("drop", "materialized", "view"), w.skip("drop", "index"), w.skip("truncate"):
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
	w.skipEach("unique", "unlogged", "constraint", "temp", "temporary")
	switch {
	case w.skip("table"):
		if !w.at("if", "not", "exists") {
			f.creates = w.name()
		}
		f.wantAfter(w, accessExclusive, "partition", "of")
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
	f.wantAfter(w, shareRowExclusive, "references")
	f.wantAfter(w, accessExclusive, "attach", "partition")
	f.wantAfter(w, accessExclusive, "detach", "partition")
}

// want takes the table that comes next.
func (f *footprint) want(w *words, mode lockMode) bool {
	w.skipEach("table", "concurrently")
	w.skip("if", "exists")
	w.skip("only")
	table := w.name()
	if table != "" {
		f.locks = append(f.locks, tableLock{table, mode})
	}
	return table != ""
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

func (w words) at(phrase ...string) bool {
	return len(w) >= len(phrase) && slices.EqualFunc(w[:len(phrase)], phrase, sqltext.Token.Is)
}

func (w *words) skip(phrase ...string) bool {
	found := w.at(phrase...)
	if found {
		*w = (*w)[len(phrase):]
	}
	return found
}

func (w *words) skipEach(optional ...string) {
	for _, word := range optional {
		w.skip(word)
	}
}

func (w *words) skipPast(phrase ...string) bool {
	for ; len(*w) > 0; *w = (*w)[1:] {
		if w.skip(phrase...) {
			return true
		}
	}
	return false
}

// name takes a name that may be qualified, and returns "" if none comes next.
func (w *words) name() string {
	var parts []string
	for len(*w) > 0 && ((*w)[0].Kind == sqltext.Word || (*w)[0].Kind == sqltext.QuotedName) {
		part := (*w)[0].Text
		if (*w)[0].Kind == sqltext.Word {
			part = (*w)[0].Name()
		}
		parts, *w = append(parts, part), (*w)[1:]
		if !w.skip(".") {
			break
		}
	}
	return strings.Join(parts, ".")
}

func (w words) hasSeveralActions() bool {
	depth := 0
	return slices.ContainsFunc(w, func(token sqltext.Token) bool {
		if token.Is("(") {
			depth++
		} else if token.Is(")") {
			depth--
		}
		return depth == 0 && token.Is(",")
	})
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
