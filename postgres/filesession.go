package postgres

import (
	"fmt"
	"slices"
)

// This file has the methods with which a run, as opposed to a script, keeps each file's session apart.

func (a *application) expect(file string, brought *code, runsCode bool) (code, error) {
	c, s := a.conn, &a.conn.session
	if brought == nil && !s.hasRoutines && s.baseline == nil {
		if runsCode {
			a.probe()
		}
		return code{}, nil
	}
	// What is in the outbox has not been sent, and could not have changed the answers.
	if s.baseline == nil {
		if err := c.survey(a.ctx); err != nil {
			return code{}, fmt.Errorf("look at the session: %w", err)
		}
	}
	if brought != nil {
		s.code.add(*brought)
	}
	if names := s.unasked(); len(names) > 0 {
		answers, err := c.rows(a.ctx, "SELECT name, current_setting(name, true) FROM unnest("+array(names)+") name")
		if err != nil {
			return code{}, fmt.Errorf("look at the session: %w", err)
		}
		for _, row := range answers[0] {
			if s.asked = append(s.asked, row[0]); row[1] != "" {
				s.baseline.Settings[row[0]] = row[1]
			}
		}
	}
	if s.code.has(keepsState) && a.unwatched && a.timeout != noTimeout {
		a.timeout = "" // A stored routine may have changed it.
	}
	if !a.lockRetaken && !c.watcher.holdsLock {
		// This keeps the lock if a file calls pg_advisory_unlock_all.
		a.call(file, c.tables.locks().call("pg_advisory_xact_lock"))
		a.lockRetaken = true
	}
	return s.code, nil
}

func (a *application) reimpose(file string, reset bool) {
	s := &a.conn.session
	if reset {
		a.call(file, s.reimposeSQL())
	}
	// A file can change neither how the rest of it is read, nor how long a frozen process keeps its locks.
	fixed := values{}
	for _, name := range []string{
		"client_encoding",
		"standard_conforming_strings",
		"idle_in_transaction_session_timeout",
	} {
		fixed[name] = s.imposed[name]
	}
	if a.call(file, fixed.set(sessionWide)); a.timeout != noTimeout {
		a.timeout = ""
	}
}

func (a *application) pauseFile(file string) {
	a.call(file, setting{name: summarySetting, value: a.summarySQL()}.set(local))
	if a.writer.file.dirty {
		a.call(file, noteLasting)
		a.own(file, a.conn.asCaller()...)
	}
}

// summarySQL gives the summary of the open file's session.
func (a *application) summarySQL() string {
	switch file := a.writer.file; {
	case !file.dirty:
		return quoteText(emptySummary)
	case file.computesNames:
		return quoteText(unknownSummary)
	}
	return a.conn.session.summarySQL()
}

// asCaller sets aside the open file's role and timeouts until the transaction ends.
func (c *conn) asCaller() []string {
	if c.session.baseline == nil {
		return nil
	}
	kept := c.session.baseline.Settings
	login := setting{name: "session_authorization", value: quoteText(kept["session_authorization"])}
	login.when = "session_user <> " + login.value
	role := setting{name: "role", value: quoteText(kept["role"])}
	return []string{"SELECT " + setAll(append(slices.Clip(patient), login, role), local)}
}

func (a *application) endFile(file string, another bool) {
	a.own(file, a.conn.session.endFile(another))
	a.timeout = noTimeout
}

// enterSession gives the session pawl's settings and its lock.
func (c *conn) enterSession() string {
	selection := c.session.overriding(c.session.imposed).set(sessionWide)
	if !c.watcher.holdsLock {
		selection += ", " + c.tables.locks().call("pg_advisory_lock")
	}
	return "SELECT " + selection
}

// leaveSession takes pawl's settings and its lock back from the session. The
// transaction keeps the lock until it ends.
func (c *conn) leaveSession() string {
	selection := c.session.overriding(c.session.callers).restore()
	if c.session.baseline != nil {
		selection = c.session.callers.restore()
	}
	if !c.watcher.holdsLock {
		selection += ", " + c.tables.locks().call("pg_advisory_xact_lock") +
			", " + c.tables.locks().call("pg_advisory_unlock")
	}
	return "SELECT " + selection
}

// overriding leaves out the settings that the caller already had as pawl wants them.
func (s *session) overriding(settings values) values {
	differing := values{"lock_timeout": settings["lock_timeout"]}
	for name, value := range settings {
		if s.imposed[name] != s.callers[name] {
			differing[name] = value
		}
	}
	return differing
}
