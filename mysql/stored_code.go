package mysql

import (
	"context"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
)

// task is a statement, with what it and the stored code behind it can do.
type task struct {
	sqltext.Statement
	effect  effect
	commits bool

	// stored is set if it can set off stored code, and hidden if the role may not see all of that.
	stored, hidden bool

	// keepsState is set if it names a user variable or a lock, or says TEMPORARY. temporary is set for
	// the last of those.
	keepsState, temporary bool

	// nearLasting is set if a database that it can reach has a table with no
	// transactions, and lasting if it may well write to that table.
	nearLasting, lasting bool

	// handles is set if it could swallow a timeout: by a handler, IGNORE or DO.
	handles bool

	// writes counts the statements that change rows. directs is set if there is a loop, a nested call
	// or control of transactions, and writes is then only a lower limit.
	writes             int
	directs, rollsBack bool

	// altered are the tables whose definition it may change.
	altered []string
}

var directingWords = strings.Fields(`loop while repeat do call execute start commit rollback savepoint xa
	autocommit in_transaction transaction grant revoke flush optimize analyze repair`)

// survey returns a statement's task. If the statement can run stored code, it asks the server about
// that code.
func (c *conn) survey(ctx context.Context, statement sqltext.Statement) (task, error) {
	t := task{Statement: statement, effect: effectOf(statement)}
	if t.commits = mayCommit(statement, t.effect); t.effect == changesSchema {
		return t, nil
	}
	err := c.inspect(ctx, &t)
	return t, err
}

func (c *conn) inspect(ctx context.Context, t *task) error {
	text := t.SQL
	if t.effect == runsPrepared {
		text += ";" + c.file.recentSettings
	}
	texts, err := c.follow(ctx, text)
	if err != nil {
		return err
	}
	if !t.effect.runsCode() {
		// It sets off none of its table's triggers.
		for token := range codeTokens(text) {
			t.altered = append(t.altered, c.catalog.tables[nameOf(token)]...)
		}
		t.altered = slices.Compact(slices.Sorted(slices.Values(t.altered)))
		return nil
	}
	t.handles = firstWords(t.Statement).At("do")
	t.hidden = c.catalog.hidesTriggers || slices.Contains(texts[1:], "")
	t.stored, t.nearLasting = len(texts) > 1, len(c.catalog.lasting) > 0
	t.lasting = t.nearLasting && t.hidden
	var (
		named            []string
		alters, prepares bool
	)
	for i, text := range texts {
		inDDL := false
		for token := range codeTokens(text) {
			name := nameOf(token)
			inDDL = inDDL && !token.Is(";") || token.IsAny(schemaWords...)
			if t.commits {
				named = append(named, c.catalog.tables[name]...)
			}
			if inDDL {
				t.altered = append(t.altered, c.catalog.tables[name]...)
			}
			alters, prepares = alters || inDDL, prepares || token.Is("execute")
			t.lasting = t.lasting || c.catalog.lasting[name]
			t.handles = t.handles || token.IsAny("handler", "ignore")
			t.rollsBack = t.rollsBack || token.Is("rollback")
			t.keepsState = t.keepsState || token.IsAny("@", "temporary", "get_lock", "release_lock")
			t.temporary = t.temporary || token.Is("temporary")
			if token.IsAny("insert", "update", "delete", "replace") {
				t.writes++
			}
			ownCall := i == 0 && token.Offset == 0 && token.Is("call")
			t.directs = t.directs || inDDL || !ownCall && token.IsAny(directingWords...)
		}
	}
	if alters && prepares {
		// Such a statement is put together from pieces, and any name may be its table.
		t.altered = named
	}
	t.altered = slices.Compact(slices.Sorted(slices.Values(t.altered)))
	return nil
}

// isProgram reports whether a statement runs other statements, so that its first words do not show
// what it does.
func (t task) isProgram() bool { return t.effect == runsMany || t.effect == runsPrepared }

// onlyChangesRows reports whether a procedure or a block has no way to end a transaction.
func (t task) onlyChangesRows() bool { return t.effect == runsMany && !t.directs && !t.hidden }

func (t task) asRows() task {
	t.effect, t.commits = changesRows, false
	return t
}

func isString(token sqltext.Token) bool { return token.Kind == sqltext.String }

// nameOf returns a name in lower case, or "" for any other token.
func nameOf(token sqltext.Token) string {
	// Under ANSI_QUOTES, what the lexer takes for a string is a name.
	if !token.IsName() && (!isString(token) || token.Text[0] != '"') {
		return ""
	}
	return strings.ToLower(token.Value())
}
