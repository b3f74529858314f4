package sqlledger

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pawlmigrate/pawl/driver"
)

// Content is a version table as it was read.
type Content struct {
	driver.TableState

	// Wide is set if the table is known to have all of its columns.
	Wide bool

	// Fact is the value of the expression that was asked for, if there is a record.
	Fact string
}

// Request says what a read is to find out, beyond what every decision needs.
type Request struct {
	// Detailed is [driver.Ledger].Detailed. Width asks whether the table has all of its columns.
	Detailed, Width bool

	// Fact is an expression about the session, or empty.
	Fact string
}

// Read reads the version table. That takes one query if the table has the columns that the request needs.
func (t Table) Read(ctx context.Context, conn *sql.Conn, request Request) (Content, error) {
	wanted, all := added, request.Detailed || request.Width
	if all {
		wanted = t.nullable()
	}
	content, err := t.read(ctx, conn, wanted, request)
	content.Wide = all && err == nil
	if t.flavor.NoColumn(err) {
		var present []string
		if present, err = t.columns(ctx, conn); err == nil {
			content, err = t.read(ctx, conn, present, request)
		}
	}
	switch {
	case t.flavor.NoTable(err):
		return Content{}, nil
	case t.flavor.NoColumn(err):
		return Content{}, fmt.Errorf("%s is not a version table of this policy, so choose another name for that: %w",
			t.Name, err)
	}
	return content, err
}

func (t Table) read(ctx context.Context, conn *sql.Conn, present []string, request Request) (Content, error) {
	var (
		version, minBuild               sql.NullInt64
		checksum, note, name, appliedAt sql.NullString
		known                           sql.RawBytes
		content                         Content
	)
	list, targets, filter := []string{"version"}, []any{&version}, ""
	if t.layout == driver.SingleRow {
		list[0], filter = "schema_version", " WHERE id = 1"
	} else if request.Detailed {
		// As text, whatever the client would make of a time.
		list, targets = append(list, "name", "CAST(applied_at AS CHAR)"), append(targets, &name, &appliedAt)
	}
	for i, target := range []any{&checksum, &minBuild, &note} {
		if slices.Contains(present, added[i]) {
			list, targets = append(list, added[i]), append(targets, target)
		}
	}
	var account storedAccount
	switch lacks := func(column string) bool { return !slices.Contains(present, column) }; {
	case slices.ContainsFunc(t.accountColumns(), lacks):
	case request.Detailed:
		list = append(list, t.AccountIsCurrent(), "applied_by", "applied_host", "applied_build", "duration_us")
		targets = append(targets, &account.current, &account.role, &account.host, &account.build, &account.microseconds)
	default:
		// The server checks that the columns are there, and sends nothing of them.
		list = append(list, strings.Join(t.accountColumns(), " IS NULL AND ")+" IS NULL")
		targets = append(targets, new(sql.RawBytes))
	}
	if fact := request.Fact; fact != "" {
		// Repeating it in every row costs the server less than a UNION with a row of its own.
		list, targets = append(list, fact), append(targets, &known)
	}
	query := "SELECT " + strings.Join(list, ", ") + " FROM " + t.Name + filter

	rows, err := conn.QueryContext(ctx, query)
	if err != nil {
		return Content{}, err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return Content{}, fmt.Errorf("%s: %w", t.Name, err)
		}
		if !version.Valid {
			continue
		}
		if content.Records == nil {
			content.Fact = string(known)
		}
		record := driver.Record{
			Version: version.Int64, Name: name.String, MinBuild: minBuild.Int64, Note: note.String,
			Checksum: strings.ReplaceAll(checksum.String, WorkSign, ""),
		}
		if appliedAt.Valid {
			// The time is only shown, so one that was written in another form is left out.
			record.AppliedAt, _ = time.Parse(time.DateTime, appliedAt.String)
		}
		account.addTo(&record)
		content.Records = append(content.Records, record)
	}
	slices.SortFunc(content.Records, func(a, b driver.Record) int { return cmp.Compare(a.Version, b.Version) })
	content.Exists = true
	return content, rows.Err()
}

// storedAccount is a row's account as it is scanned.
type storedAccount struct {
	current           sql.NullBool
	role, host, build sql.NullString
	microseconds      sql.NullInt64
}

func (s *storedAccount) addTo(record *driver.Record) {
	if s.current.Bool {
		record.Account = &driver.Account{
			Role: s.role.String, Program: driver.Program{Host: s.host.String, Build: s.build.String},
			Duration: time.Duration(s.microseconds.Int64) * time.Microsecond,
		}
	}
}

func (t Table) columns(ctx context.Context, conn *sql.Conn) ([]string, error) {
	rows, err := conn.QueryContext(ctx, "SELECT * FROM "+t.Name+" LIMIT 0")
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	names, err := rows.Columns()
	for i := range names {
		names[i] = strings.ToLower(names[i])
	}
	return names, cmp.Or(err, rows.Err())
}

// Lacking returns the statements that create the table, or add the columns
// that it lacks.
func (t Table) Lacking(ctx context.Context, conn *sql.Conn) ([]string, error) {
	present, err := t.columns(ctx, conn)
	if t.flavor.NoTable(err) {
		return []string{t.Create()}, nil
	} else if err != nil {
		return nil, err
	}
	return t.widen(present), nil
}

// Probe answers a ledger's probes, as [driver.State] describes them.
func (f *Flavor) Probe(
	ctx context.Context, querier driver.Querier, ledger driver.Ledger, tables []driver.TableState,
) ([]driver.Rows, error) {
	if len(ledger.Probes) == 0 || slices.ContainsFunc(tables, func(t driver.TableState) bool { return !t.Exists }) {
		return nil, nil
	}
	answers, err := querier.Query(ctx, ledger.Probes...)
	if f.NoTable(err) || f.NoColumn(err) {
		return nil, nil
	}
	return answers, err
}

// Queries runs each query in turn.
func Queries(ctx context.Context, conn *sql.Conn, queries []string) ([]driver.Rows, error) {
	answers := make([]driver.Rows, len(queries))
	for i, query := range queries {
		var err error
		if answers[i], err = Query(ctx, conn, query); err != nil {
			return nil, err
		}
	}
	return answers, nil
}

// Query returns a result as text.
func Query(ctx context.Context, conn Querier, query string) (driver.Rows, error) {
	rows, err := conn.QueryContext(ctx, query)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	if err != nil {
		return nil, err
	}
	values, targets := make([]sql.NullString, len(columns)), make([]any, len(columns))
	for i := range values {
		targets[i] = &values[i]
	}
	var result driver.Rows
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return nil, err
		}
		row := make([]string, len(values))
		for i := range values {
			row[i] = values[i].String
		}
		result = append(result, row)
	}
	return result, rows.Err()
}

// Value returns the first value of a result, or "" if there is none.
func Value(ctx context.Context, conn *sql.Conn, query string) (string, error) {
	rows, err := Query(ctx, conn, query)
	if err != nil || len(rows) == 0 {
		return "", err
	}
	return rows[0][0], nil
}

// Querier is a *sql.Conn or a *sql.Tx.
type Querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// WorkSign stands before each checksum of a migration whose background work is unfinished. It is a stored format.
const WorkSign = "~"
