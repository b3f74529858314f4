package mysql

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	client "github.com/go-sql-driver/mysql"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// The server's error numbers.
const (
	noDatabaseSelected = 1046
	unknownDatabase    = 1049
	shuttingDown       = 1053
	unknownColumn      = 1054
	commandDenied      = 1142
	noSuchTable        = 1146
	lockWaitTimeout    = 1205
	deadlock           = 1213
	notRolledBack      = 1196
	globalVariable     = 1229
	wrongValue         = 1231
	readOnlyVariable   = 1238
	readOnlyInSession  = 1621
	mixesEngines       = 1785
	connectionKilled   = 1927
	ranTooLong         = 1969
	wouldWait          = 3572
	idleTooLong        = 4031
)

// number returns the server's error number, or 0 if the error is not the server's.
func number(err error) uint16 {
	if server, ok := errors.AsType[*client.MySQLError](err); ok {
		return server.Number
	}
	return 0
}

func gaveUpOnLock(err error) bool { return number(err) == lockWaitTimeout || number(err) == deadlock }

// connectionFailed reports whether the connection broke, so that nobody knows what the statement did.
func connectionFailed(err error) bool {
	n := number(err)
	return err != nil && (n == 0 || n == shuttingDown || n == connectionKilled || n == idleTooLong)
}

// refusal turns a statement's failure into a [*driver.StatementError]. It returns err unchanged if
// that is one already, or if the context or the connection was the cause.
func refusal(ctx context.Context, statement sqltext.Statement, err error) error {
	_, described := errors.AsType[*driver.StatementError](err)
	if described || err == nil || ctx.Err() != nil || connectionFailed(err) {
		return err
	}
	return describeRefusal(statement, err)
}

func describeRefusal(statement sqltext.Statement, err error) *driver.StatementError {
	refused := &driver.StatementError{Statement: statement, Message: err.Error(), Err: err}
	server, ok := errors.AsType[*client.MySQLError](err)
	if !ok {
		return refused
	}
	refused.Code = strings.Trim(string(server.SQLState[:]), "\x00")
	if server.Number == mixesEngines {
		refused.Advice = "put COMMIT before a statement that changes a table with no transactions, " +
			"since pawl runs neighbouring changes in one"
	}
	if statement.SQL != "" {
		refused.Message = fmt.Sprintf("error %d: %s", server.Number, server.Message)
		refused.Position = position(statement.SQL, server.Message)
	}
	return refused
}

// refuse describes a statement that pawl will not send.
func refuse(statement sqltext.Statement, cause error, message, advice string) error {
	return &driver.StatementError{Statement: statement, Message: message, Advice: advice, Err: cause}
}

// position finds the text that a syntax error quotes.
func position(statement, message string) (character int) {
	near := regexp.MustCompile(`(?s) near '(.*?)(?:\.\.\.)?' at line (\d+)$`).FindStringSubmatch(message)
	if near == nil {
		return 0
	}
	// The quote runs to the end of the statement, unless it was cut off.
	start := len(statement) - len(near[1])
	if !strings.HasSuffix(statement, near[1]) {
		line, _ := strconv.Atoi(near[2])
		lines := strings.SplitAfterN(statement, "\n", max(line, 1))
		rest := lines[len(lines)-1]
		found := strings.Index(rest, near[1])
		start = len(statement) - len(rest) + max(found, 0)
	}
	return utf8.RuneCountInString(statement[:start]) + 1
}
