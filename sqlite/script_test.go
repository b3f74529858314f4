package sqlite_test

import (
	"database/sql"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// applyPlan runs the plan for the files in the shell, on the database at path.
func applyPlan(t *testing.T, db *sql.DB, path string, texts ...string) error {
	t.Helper()
	var script strings.Builder
	if err := migrator(t, db, files(texts...)).Plan(t.Context(), &script); err != nil {
		return err
	}
	return shell(t, path, script.String())
}

func TestAPlanDoesWhatUpDoes(t *testing.T) {
	const (
		swap = "UPDATE parent SET id = 9 WHERE id = 1; UPDATE parent SET id = 1 WHERE id = 2; " +
			"UPDATE parent SET id = 2 WHERE id = 9;"
		aside = `ALTER TABLE parent RENAME TO old; CREATE TABLE parent (id INTEGER PRIMARY KEY, name TEXT);
			INSERT INTO parent SELECT * FROM old; DROP TABLE old;`
		content = `SELECT json_array((SELECT json_group_array(id || name) FROM parent),
			(SELECT json_group_array(id || ':' || parent_id) FROM child), (SELECT json_group_array(entry) FROM log),
			(SELECT * FROM pragma_page_size))`
	)
	first := "PRAGMA page_size = 8192;" +
		strings.Replace(family, "ON DELETE", "ON UPDATE CASCADE ON DELETE", 1) + createLog
	for name, test := range map[string]struct {
		texts []string
		stops bool
	}{
		"a rebuild, then a delete":    {texts: []string{rebuild, deleteFirst}},
		"updated keys beside a drop":  {texts: []string{swap + scrap}},
		"a replace beside a drop":     {texts: []string{scrap + "REPLACE INTO parent VALUES (1, 'c')"}},
		"a replace with the keys off": {texts: []string{keysOff + "REPLACE INTO parent VALUES (1, 'c')"}},
		"a rebuild with a marker":     {texts: []string{marker + rebuild + deleteFirst}},
		"a rebuild in two parts":      {texts: []string{strings.Replace(rebuild, "ALTER", "COMMIT; ALTER", 1)}},
		"a legacy rebuild":            {texts: []string{"PRAGMA legacy_alter_table = ON;" + aside}},
		"counters": {texts: []string{
			logCounters + "INSERT INTO parent VALUES (7, 'c'), (77, 'd'); VACUUM;" + logCounters, logCounters,
		}},
		"a session": {texts: []string{
			`PRAGMA journal_mode = memory; ATTACH ':memory:' AS other; PRAGMA case_sensitive_like = ON;
			PRAGMA cache_size = 7; CREATE TEMP TABLE log (entry); VACUUM; INSERT INTO log VALUES ('temporary')`,
			`ATTACH ':memory:' AS other;
			INSERT INTO log VALUES ('a' LIKE 'A'), ((SELECT * FROM pragma_cache_size))`,
		}},
		"a lossy rebuild":               {texts: []string{lossyRebuild}, stops: true},
		"a rebuild that strands a key":  {texts: []string{"DELETE FROM child;" + aside}, stops: true},
		"a lossy rebuild with a marker": {texts: []string{marker + lossyRebuild}, stops: true},
	} {
		for _, keys := range []int{0, 1} {
			t.Run(fmt.Sprint(name, "/keys ", keys), func(t *testing.T) {
				pragma, path := fmt.Sprintf("foreign_keys(%d)", keys), newPath(t)
				direct, planned := single(t, pragma), open(t, dsn(path, pragma))
				texts := append([]string{first}, test.texts...)
				outcomes := []error{up(t.Context(), direct, files(texts...)), applyPlan(t, planned, path, texts...)}
				for _, err := range outcomes {
					require.Equal(t, test.stops && keys == 1, err != nil, "%v", err)
				}
				require.Equal(t, value(t, direct, content), value(t, planned, content))
				if !test.stops {
					require.NoError(t, migrator(t, planned, files(texts...)).Check(t.Context()))
				}
			})
		}
	}
}

func TestAPlanFromAVersionTakesThePoolsKeys(t *testing.T) {
	path := newPath(t)
	db := open(t, dsn(path))
	var script strings.Builder
	require.NoError(t, migrator(t, db, files(family, deleteFirst)).PlanFrom(t.Context(), &script, 0))
	require.NoError(t, shell(t, path, script.String()))
	require.Equal(t, "10,20", value(t, db, children))
}

func TestAPlanLeavesTheEarlierViolationsOfARenamedTableToUp(t *testing.T) {
	path := newPath(t)
	run(t, open(t, dsn(path)), family+"INSERT INTO child VALUES (30, 3);")
	db := open(t, dsn(path, "foreign_keys(1)"))
	const rename = scrap + "ALTER TABLE child RENAME TO kid;"
	require.ErrorContains(t, applyPlan(t, db, path, rename), "if they had none before, use pawl up")
	require.NoError(t, up(t.Context(), db, files(rename)))
}
