package mysql

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/sqltext"
)

// fileState is what the current file has done to the session.
type fileState struct {
	// open is set between the parts of a file.
	open bool

	// touched is set once it has sent anything but plain DDL, which leaves nothing in a session.
	touched bool

	// keepsState and temporary are as in a [task], for any of its statements so far.
	keepsState, temporary bool

	// lockedTables is set while the file's LOCK TABLES is in force. recordsApart is set if that leaves
	// out the version tables, so that the spare connection records the progress.
	lockedTables, recordsApart bool

	// recentSettings holds the settings that were sent since the last EXECUTE. The text of the next
	// prepared statement is likely to be among them.
	recentSettings string
	preparesCalls  bool

	// settled counts the settings that open a contended unit, and are not to be sent again.
	settled int

	// original are the system variables as the file found them, if it has several parts. evaluated is
	// set once they may have been changed by a statement that cannot be sent again.
	original  map[string]string
	evaluated bool

	// sent counts the statements that could change the session. description is snapshot, encoded.
	sent        int
	snapshot    snapshot
	description string
}

func canChangeSession(statement sqltext.Statement) bool { return effectOf(statement).runsCode() }

// noteRun takes account of a statement that has run.
func (c *conn) noteRun(t task) {
	f, head := &c.file, firstWords(t.Statement)
	f.keepsState, f.temporary = f.keepsState || t.keepsState, f.temporary || t.temporary
	f.evaluated = f.evaluated || t.stored || t.hidden || t.effect == changesSession && !evaluatesNothing(t.Statement)
	if t.effect.runsCode() {
		f.sent++
	}
	switch {
	case locksTables(t.Statement):
		f.lockedTables, f.touched = true, true
	case head.At("unlock"):
		f.lockedTables, f.recordsApart = false, false
	case head.At("use"):
		c.catalog = nil
	case head.At("flush"), head.At("lock"):
		f.touched = true
	case t.effect == runsPrepared:
		f.recentSettings, f.evaluated = "", true
	case t.keepsState && (t.effect == changesSession || head.At("select")) || head.At("prepare"):
		const most = 64 << 10
		if len(f.recentSettings) > most {
			f.recentSettings = ""
		}
		f.recentSettings += t.SQL + ";"
		f.preparesCalls = f.preparesCalls || mentionsProgram(t.SQL)
	}
}

// mentionsProgram reports whether a text has the word CALL or ATOMIC, even inside a string.
func mentionsProgram(text string) bool {
	words := strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return r != '_' && (r < 'a' || r > 'z') })
	return slices.Contains(words, "call") || slices.Contains(words, "atomic")
}

// endFile puts back what pawl's own statements depend on. The rest ends with the connection.
func (c *conn) endFile(ctx context.Context) error {
	file, own := c.file, c.lock.own
	if c.file = (fileState{}); !file.touched {
		return nil
	}
	c.used, c.elsewhere, c.catalog = true, true, nil
	if file.lockedTables {
		if err := c.exec(ctx, "UNLOCK TABLES"); err != nil {
			return err
		}
	}
	err := c.exec(ctx, fmt.Sprintf("SET NAMES %s COLLATE %s, timestamp = DEFAULT, sql_select_limit = DEFAULT",
		dialect.QuoteText(own.charset), dialect.QuoteText(own.collation)))
	return cmp.Or(err, c.enterSchema(ctx))
}

// sessionSQL stands for a file's description, which the driver puts in its place. A script records none.
const sessionSQL = "/* session */ ''"

// snapshot is what the server says that a file has left in its session. It is a
// stored format, as JSON in base 64.
type snapshot struct {
	// Sent is how many of the file's statements that could change the session had run.
	Sent int `json:"sent"`

	InsertID string `json:"id,omitempty"`
	Database string `json:"db,omitempty"`

	// Settings are the system variables that have changed. They are left out if
	// sending the file's own settings again is sure to bring them back.
	Settings *map[string]string `json:"set,omitempty"`

	// Variables has a checksum of each user variable, since a value may be large
	// or secret. It is empty if the server will not list them.
	Variables map[string]string `json:"vars,omitempty"`
}

func (s snapshot) encode() (string, error) {
	text, err := json.Marshal(s)
	return base64.RawURLEncoding.EncodeToString(text), err
}

func decodeSnapshot(description string) (s snapshot, err error) {
	text, err := base64.RawURLEncoding.DecodeString(description)
	if err != nil || description == "" {
		return s, err
	}
	return s, json.Unmarshal(text, &s)
}

// describeSession takes a snapshot of the session, before the commit of a part that is not the
// file's last.
func (c *conn) describeSession(ctx context.Context) error {
	f := &c.file
	if !f.open || f.sent == f.snapshot.Sent {
		return nil
	}
	rows, err := sqlledger.Query(ctx, c.sql, "SELECT LAST_INSERT_ID(), CAST(DATABASE() AS BINARY)"+noLimit)
	if err != nil {
		return err
	}
	now := snapshot{Sent: f.sent, InsertID: rows[0][0]}
	if rows[0][1] != c.schema {
		now.Database = rows[0][1]
	}
	if f.keepsState || f.evaluated {
		if now.Variables, err = c.userVariables(ctx); err != nil {
			return err
		}
	}
	if f.evaluated {
		settings, err := c.settings(ctx)
		if err != nil {
			return err
		}
		for name, value := range settings {
			if f.original[name] == value {
				delete(settings, name)
			}
		}
		now.Settings = &settings
	}
	f.snapshot = now
	f.description, err = now.encode()
	return err
}

func (c *conn) restoreInsertID(ctx context.Context) error {
	id := dialect.QuoteText(cmp.Or(c.file.snapshot.InsertID, "0"))
	return c.exec(ctx, "DO LAST_INSERT_ID(CAST("+id+" AS UNSIGNED))")
}

// userVariables returns a checksum of each user variable. It returns none if the role may not list
// them, as on MySQL by default.
func (c *conn) userVariables(ctx context.Context) (map[string]string, error) {
	source := "information_schema.USER_VARIABLES WHERE TRUE"
	if !c.lock.mariaDB {
		source = "performance_schema.user_variables_by_thread WHERE THREAD_ID = PS_CURRENT_THREAD_ID()"
	}
	rows, err := sqlledger.Query(ctx, c.sql, "SELECT LOWER(VARIABLE_NAME), CRC32(VARIABLE_VALUE) FROM "+source+
		" AND VARIABLE_VALUE IS NOT NULL"+noLimit)
	if connectionFailed(err) {
		return nil, err
	}
	variables := map[string]string{}
	for _, row := range rows {
		variables[row[0]] = row[1]
	}
	return variables, nil
}

// restless are the system variables that change with no SET, or that pawl sets itself.
var restless = strings.Fields(`autocommit character_set_database collation_database error_count identity in_transaction
	insert_id last_insert_id rand_seed1 rand_seed2 statement_id timestamp wait_timeout warning_count`)

func (c *conn) settings(ctx context.Context) (map[string]string, error) {
	rows, err := sqlledger.Query(ctx, c.sql, "SHOW SESSION VARIABLES")
	settings := make(map[string]string, len(rows))
	for _, row := range rows {
		if name := row[0]; !slices.Contains(restless, name) && !strings.Contains(name, "gtid") {
			settings[name] = row[1]
		}
	}
	return settings, err
}

// keepSettings saves the system variables before a file can change any.
func (c *conn) keepSettings(ctx context.Context) (err error) {
	if c.file.original == nil {
		c.file.original, err = c.settings(ctx)
	}
	return err
}
