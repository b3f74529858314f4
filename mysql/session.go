package mysql

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/sqltext"
)

// The protocol can reset a session, but database/sql cannot ask for that, and it
// would release the lock. So what a file does is noted, and undone at its end.

// fileState is what the current file has done to the session.
type fileState struct {
	// open is set between the parts of a file.
	open bool

	// variables are the system variables as they were before the file could
	// change any, or nil.
	variables driver.Rows

	// undo holds statements that remove its user variables and temporary tables.
	undo map[string]bool

	// recordsApart is set while its LOCK TABLES leaves the version tables out.
	lockedTables, recordsApart bool

	preparesCalls bool
}

// restless are the variables that change with no SET, or that pawl sets itself.
var restless = []string{
	"autocommit", "character_set_database", "collation_database", "gtid_next", "gtid_seq_no", "identity", "innodb_lock_wait_timeout",
	"insert_id", "last_insert_id", "lock_wait_timeout", "rand_seed1", "rand_seed2", "timestamp", "wait_timeout",
}

// remember notes what it will take to undo a statement that is about to run.
func (c *conn) remember(ctx context.Context, statement sqltext.Statement, head []sqltext.Token) (err error) {
	effect := effectOf(head)
	if effect.maySet() && c.file.variables == nil {
		if c.file.variables, err = sqlledger.Query(ctx, c.sql, "SHOW SESSION VARIABLES"); err != nil {
			return err
		}
	}
	if effect == changesSession && mentionsCall(statement) {
		c.file.preparesCalls = true
	}
	undos := userVariableResets(statement.SQL)
	if database, table := temporaryTable(head); table != "" {
		if database == "" {
			if database, err = sqlledger.Value(ctx, c.sql, "SELECT DATABASE()"); err != nil {
				return err
			}
		}
		undos = append(undos, "DROP TEMPORARY TABLE IF EXISTS "+dialect.QuoteName(database)+"."+dialect.QuoteName(table))
	}
	for _, undo := range undos {
		if c.file.undo == nil {
			c.file.undo = map[string]bool{}
		}
		c.file.undo[undo] = true
	}
	return nil
}

func mentionsCall(statement sqltext.Statement) bool {
	return slices.Contains(strings.FieldsFunc(strings.ToLower(statement.SQL), func(r rune) bool { return r < 'a' || r > 'z' }), "call")
}

func userVariableResets(text string) (resets []string) {
	const longestName = 64
	if !strings.Contains(text, "@") {
		return nil
	}
	var previous sqltext.Token
	for token := range dialect.Tokens(text) {
		switch {
		case token.Kind == sqltext.CodeComment:
			resets = append(resets, userVariableResets(token.Value())...)
		case previous.Is("@") && token.Kind != sqltext.Symbol && !strings.HasSuffix(text[:previous.Offset], "@"):
			// An account's host looks the same, and may not be a legal name.
			if name := token.Value(); name != "" && len(name) <= longestName {
				resets = append(resets, "SET @"+dialect.QuoteName(name)+" = NULL")
			}
		}
		previous = token
	}
	return resets
}

// temporaryTable names the one that a statement creates, if it does.
func temporaryTable(head []sqltext.Token) (database, table string) {
	at := slices.IndexFunc(head, func(t sqltext.Token) bool { return t.Is("table") })
	if !head[0].Is("create") || at < 1 || at > 4 || !head[at-1].Is("temporary") {
		return "", ""
	}
	name := head[at+1:]
	if name[0].Is("if") {
		name = name[3:]
	}
	if name[1].Is(".") {
		return name[0].Value(), name[2].Value()
	}
	return "", name[0].Value()
}

func locksTables(head []sqltext.Token) bool {
	return head[0].Is("lock") && sqlledger.IsAny(head[1], "table", "tables")
}

// withVersionTables adds those that exist to a LOCK TABLES, as in a dump. Until
// UNLOCK TABLES the session can write to no others, and progress must be recorded.
func withVersionTables(statement sqltext.Statement, tables []sqlledger.Table, exist []bool) string {
	head := sqlledger.Head(dialect, statement, 3)
	if !locksTables(head) {
		return statement.SQL
	}
	var added strings.Builder
	for i, table := range tables {
		if exist[i] {
			added.WriteString(table.Name + " WRITE, ")
		}
	}
	return statement.SQL[:head[2].Offset] + added.String() + statement.SQL[head[2].Offset:]
}

func (c *conn) endFile(ctx context.Context) error {
	file := c.file
	c.file = fileState{}
	var statements []string
	if file.lockedTables {
		statements = append(statements, "UNLOCK TABLES")
	}
	for undo := range file.undo {
		statements = append(statements, undo)
	}
	if file.variables != nil {
		statements = append(statements, "USE "+dialect.QuoteName(c.schema), "SET timestamp = DEFAULT, sql_select_limit = DEFAULT")
	}
	for _, statement := range statements {
		if err := c.exec(ctx, statement); err != nil {
			return err
		}
	}
	if file.variables == nil {
		return nil
	}
	return c.restoreVariables(ctx, file.variables)
}

func (c *conn) restoreVariables(ctx context.Context, before driver.Rows) error {
	after, err := sqlledger.Query(ctx, c.sql, "SHOW SESSION VARIABLES")
	if err != nil {
		return err
	}
	current := make(map[string]string, len(after))
	for _, variable := range after {
		current[variable[0]] = variable[1]
	}
	for _, variable := range before {
		name, value := variable[0], variable[1]
		if current[name] == value || slices.Contains(restless, name) {
			continue
		}
		if !regexp.MustCompile(`^-?\d+(\.\d+)?$`).MatchString(value) {
			value = dialect.QuoteText(value)
		}
		if value == "''" && name == "character_set_results" {
			value = "NULL"
		}
		// The list also has counters and the server's own variables, which no file set here.
		restore := fmt.Sprintf("SET SESSION %s = %s", dialect.QuoteName(name), value)
		switch err := c.exec(ctx, restore); {
		case connectionFailed(err):
			return err
		case err != nil && !slices.Contains([]uint16{globalVariable, readOnlyVariable, readOnlyInSession}, number(err)):
			c.postponed = append(c.postponed, restore)
		}
	}
	return nil
}

// restorePostponed follows a unit's transaction, inside which variables such as
// sql_log_bin cannot be set.
func (c *conn) restorePostponed(ctx context.Context) error {
	for ; len(c.postponed) > 0; c.postponed = c.postponed[1:] {
		if err := c.exec(ctx, c.postponed[0]); err != nil {
			return fmt.Errorf("put the session back: %w", err)
		}
	}
	return nil
}
