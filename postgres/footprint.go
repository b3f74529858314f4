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

	c := make(sqltext.Cursor, 0, enoughForData)
	isDDL := false
	for token := range (sqltext.Statement{SQL: sql}).Tokens(dialect) {
		if len(c) == 0 {
			isDDL = slices.ContainsFunc([]string{"create", "alter", "drop", "comment", "grant", "revoke", "lock", "truncate"}, token.Is)
		}
		if c = append(c, token); !isDDL && len(c) == enoughForData {
			break
		}
	}

	f := footprint{runsCode: !isDDL, opaque: c.At("do") || c.At("call")}
	switch {
	case c.Accept("prepare") && len(c) > 0:
		f.prepares = c[0].Name()
	case c.Accept("create"):
		f.create(c)
	case c.Accept("alter", "table"):
		f.alterTable(c)
	case c.Accept("alter", "view"), c.Accept("alter", "materialized", "view"), c.Accept("refresh", "materialized", "view"):
		f.want(&c, accessExclusive)
	case c.Accept("drop", "table"), c.Accept("drop", "view"), c.Accept("drop", "materialized", "view"), c.Accept("drop", "index"), c.Accept("truncate"):
		f.viaKeys = true
		f.wantList(&c, accessExclusive)
	case c.At("drop", "trigger"), c.At("drop", "policy"), c.At("drop", "rule"), c.At("alter", "policy"), c.At("alter", "trigger"):
		f.wantAfter(c, accessExclusive, "on")
	case c.Accept("lock"):
		f.wantList(&c, lockModeIn(c))
	case c.Accept("insert", "into"), c.Accept("update"), c.Accept("delete", "from"), c.Accept("merge", "into"):
		f.want(&c, rowExclusive)
	}
	return f
}

func (f *footprint) create(c sqltext.Cursor) {
	replaces := c.Accept("or", "replace")
	c.AcceptAny("unique", "unlogged", "constraint", "local", "global")
	f.temporary = c.AcceptAny("temp", "temporary")
	switch {
	case c.Accept("table"):
		if !c.At("if", "not", "exists") {
			f.creates = tableName(&c)
		}
		if f.wantAfter(c, accessExclusive, "partition", "of"); len(f.locks) > 0 {
			f.changePartitions()
		}
		f.wantAfter(c, shareRowExclusive, "references")
	case c.At("index"):
		f.wantFirstAfter(c, share, "on")
	case c.At("trigger"):
		f.wantFirstAfter(c, shareRowExclusive, "on")
	case c.At("policy"):
		f.wantFirstAfter(c, accessExclusive, "on")
	case c.At("rule"):
		f.wantFirstAfter(c, accessExclusive, "to")
	case replaces && c.Accept("view"):
		f.want(&c, accessExclusive)
	}
}

func (f *footprint) alterTable(c sqltext.Cursor) {
	if !f.want(&c, accessExclusive) {
		return
	}
	action := c
	if action.Accept("add") && action.Accept("constraint") {
		action.Next()
	}
	switch own := &f.locks[0]; {
	case len(c.List()) > 1:
	case c.At("validate"), c.At("attach"), c.At("set", "("), c.At("reset", "("):
		own.mode = shareUpdateExclusive
	case action.At("foreign", "key"), (c.At("enable") || c.At("disable")) && c.Has("trigger"):
		own.mode = shareRowExclusive
	}
	f.viaKeys = c.Has("drop") || c.Has("type")
	f.wantAfter(c, shareRowExclusive, "references")
	if c.Accept("attach", "partition") || c.Accept("detach", "partition") {
		f.changePartitions()
		f.want(&c, accessExclusive)
	}
}

// changePartitions narrows the first lock: the other partitions are left alone,
// but for the default one, whose bounds change.
func (f *footprint) changePartitions() {
	f.locks[0].reach = tableOnly
	f.locks = append(f.locks, tableLock{f.locks[0].table, accessExclusive, defaultPartition})
}

// want takes the table that comes next.
func (f *footprint) want(c *sqltext.Cursor, mode lockMode) bool {
	c.AcceptAny("table", "concurrently")
	c.Accept("if", "exists")
	lock := tableLock{mode: mode}
	if c.Accept("only") {
		lock.reach = tableOnly
	}
	if lock.table = tableName(c); lock.table != "" {
		f.locks = append(f.locks, lock)
	}
	return lock.table != ""
}

func (f *footprint) wantList(c *sqltext.Cursor, mode lockMode) {
	for more := true; more; {
		more = f.want(c, mode) && c.Accept(",")
	}
}

func (f *footprint) wantAfter(c sqltext.Cursor, mode lockMode, phrase ...string) {
	for c.SkipPast(phrase...) {
		f.want(&c, mode)
	}
}

func (f *footprint) wantFirstAfter(c sqltext.Cursor, mode lockMode, phrase ...string) {
	if c.SkipPast(phrase...) {
		f.want(&c, mode)
	}
}

// tableName takes a name in a form that the server can read, or "" if none comes next.
func tableName(c *sqltext.Cursor) string {
	var parts []string
	for _, part := range c.QualifiedName() {
		if part.Kind == sqltext.Word {
			part.Text = part.Name()
		}
		parts = append(parts, part.Text)
	}
	return strings.Join(parts, ".")
}

// lockModeIn gives that of a LOCK statement, or the nearest weaker one that pawl knows.
func lockModeIn(c sqltext.Cursor) lockMode {
	switch {
	case !c.SkipPast("in"), c.At("access", "exclusive"):
		return accessExclusive
	case c.At("share", "update"):
		return shareUpdateExclusive
	case c.At("share", "row"), c.At("exclusive"):
		return shareRowExclusive
	case c.At("share"):
		return share
	}
	return rowExclusive
}
