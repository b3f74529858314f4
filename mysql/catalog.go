package mysql

import (
	"context"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/sqltext"
)

// catalog is what the server says of the current database, and of the others
// that statements have named. Keys are names in lower case, with no database.
//
// It decides how careful pawl is with a statement, and never what is sent.
type catalog struct {
	// unread holds the other databases, which have not been read yet.
	unread map[string]string

	// tables gives the quoted and qualified names of the tables of each name. lasting marks the tables
	// that have no transactions, so that a write to one lasts even after a rollback.
	tables  map[string][]string
	lasting map[string]bool

	// code gives the stored code that a name can set off: a routine, a view, or a table's triggers. A
	// definition that the role may not see is empty.
	code map[string][]string

	// hidesTriggers is set if the role may not see the triggers of some database.
	hidesTriggers bool
}

// catalogQuery reads the database that is put in place of @@schema. The casts keep the answer from
// depending on a character set that a file has chosen.
const catalogQuery = `SELECT 'database', CAST(SCHEMA_NAME AS BINARY), CAST(SCHEMA_NAME <=> @@schema AS BINARY)
	FROM information_schema.SCHEMATA WHERE SCHEMA_NAME NOT IN ('information_schema', 'performance_schema', 'sys')
UNION ALL SELECT CASE WHEN e.TRANSACTIONS = 'YES' THEN 'table' ELSE 'lasting' END,
		CAST(TABLE_NAME AS BINARY), CAST(TABLE_SCHEMA AS BINARY)
	FROM information_schema.TABLES AS t LEFT JOIN information_schema.ENGINES AS e ON e.ENGINE = t.ENGINE
	WHERE TABLE_SCHEMA = @@schema AND TABLE_TYPE IN ('BASE TABLE', 'SYSTEM VERSIONED')
UNION ALL SELECT 'code', CAST(ROUTINE_NAME AS BINARY), CAST(ROUTINE_DEFINITION AS BINARY)
	FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = @@schema
UNION ALL SELECT 'code', CAST(EVENT_OBJECT_TABLE AS BINARY), CAST(ACTION_STATEMENT AS BINARY)
	FROM information_schema.TRIGGERS WHERE EVENT_OBJECT_SCHEMA = @@schema
UNION ALL SELECT 'code', CAST(TABLE_NAME AS BINARY), CAST(VIEW_DEFINITION AS BINARY)
	FROM information_schema.VIEWS WHERE TABLE_SCHEMA = @@schema
UNION ALL SELECT 'privilege', CAST(PRIVILEGE_TYPE AS BINARY), '' FROM information_schema.USER_PRIVILEGES
	WHERE PRIVILEGE_TYPE IN ('TRIGGER', 'PROCESS') AND ` + isGrantee + `
UNION ALL SELECT 'privilege', 'TRIGGER', '' FROM information_schema.SCHEMA_PRIVILEGES
	WHERE PRIVILEGE_TYPE = 'TRIGGER' AND CAST(@@schema AS BINARY) LIKE CAST(TABLE_SCHEMA AS BINARY) AND ` + isGrantee

const isGrantee = `CAST(REPLACE(GRANTEE, '''', '') AS BINARY) = CAST(CURRENT_USER() AS BINARY)`

// readCatalog adds a database to the catalog. The database is given as an SQL expression.
func (c *conn) readCatalog(ctx context.Context, database string) error {
	rows, err := sqlledger.Query(ctx, c.sql, strings.ReplaceAll(catalogQuery, "@@schema", database)+noLimit)
	if err != nil {
		return err
	}
	first := c.catalog == nil
	if first {
		c.catalog = &catalog{
			unread: map[string]string{}, tables: map[string][]string{},
			lasting: map[string]bool{}, code: map[string][]string{},
		}
	}
	k, seesTriggers := c.catalog, false
	for _, row := range rows {
		switch kind, name, detail := row[0], strings.ToLower(row[1]), row[2]; kind {
		case "database":
			if first && detail != "1" {
				k.unread[name] = row[1]
			}
		case "lasting":
			k.lasting[name] = true
			fallthrough
		case "table":
			k.tables[name] = append(k.tables[name], dialect.QuoteName(detail)+"."+dialect.QuoteName(row[1]))
		case "code":
			k.code[name] = append(k.code[name], detail)
		case "privilege":
			seesTriggers, c.seesRowWaits = seesTriggers || name == "trigger", c.seesRowWaits || name == "process"
		}
	}
	k.hidesTriggers = k.hidesTriggers || !seesTriggers
	return nil
}

// follow returns a text, and after it all the stored code that it can set off.
// Where any of that prepares statements, its strings count as code too.
func (c *conn) follow(ctx context.Context, text string) ([]string, error) {
	if c.catalog == nil {
		if err := c.readCatalog(ctx, "DATABASE()"); err != nil {
			return nil, err
		}
	}
	for withStrings := false; ; {
		texts, database, prepares := c.catalog.follow(text, withStrings)
		switch {
		case database != "":
			delete(c.catalog.unread, strings.ToLower(database))
			if err := c.readCatalog(ctx, dialect.QuoteText(database)); err != nil {
				return nil, err
			}
		case prepares && !withStrings:
			withStrings = true
		default:
			return texts, nil
		}
	}
}

// follow is one pass of [conn.follow]. If it meets the name of a database that has not been read,
// it stops and returns that name.
func (k *catalog) follow(text string, withStrings bool) (texts []string, database string, prepares bool) {
	var seen []string
	texts = []string{text}
	for i := 0; i < len(texts); i++ {
		var previous sqltext.Token
		for token := range codeTokens(texts[i]) {
			if withStrings && isString(token) && token.Value() != "" {
				texts = append(texts, token.Value())
			}
			name := nameOf(token)
			if token.Is(".") {
				database = k.unread[nameOf(previous)]
			} else if previous.Is("use") {
				database = k.unread[name]
			}
			if previous = token; database != "" {
				return nil, database, false
			}
			if code := k.code[name]; code != nil && !slices.Contains(seen, name) {
				texts, seen = append(texts, code...), append(seen, name)
			}
			prepares = prepares || token.IsAny("prepare", "execute")
		}
	}
	return texts, "", prepares
}
