//go:build unix

package oracle

// The trigger on child shows whether a key's action ran, and how often.
const sqliteStart = `
CREATE TABLE journal (tag int, seen text);
CREATE TABLE counter (id integer PRIMARY KEY, n int);
CREATE TABLE items (id integer PRIMARY KEY);
CREATE TABLE batch (id int);
CREATE TABLE watched (tag int);
CREATE TABLE parent (id integer PRIMARY KEY, name text);
CREATE TABLE child (parent int REFERENCES parent ON DELETE CASCADE ON UPDATE CASCADE, tag int);
CREATE TABLE pet (parent int REFERENCES parent ON DELETE SET NULL ON UPDATE CASCADE, tag int);
CREATE TABLE late (item int REFERENCES items DEFERRABLE INITIALLY DEFERRED);
CREATE TRIGGER orphaned AFTER DELETE ON child BEGIN INSERT INTO journal VALUES (old.tag, 'child deleted'); END;
CREATE TRIGGER echo AFTER INSERT ON watched WHEN new.tag < 300 BEGIN
	INSERT INTO watched VALUES (new.tag + 100);
END;
INSERT INTO counter VALUES (1, 1), (2, 2), (3, 3);
INSERT INTO items VALUES (1);
INSERT INTO batch VALUES (-1);
INSERT INTO parent VALUES (1, 'a'), (2, 'b'), (3, 'c'), (4, 'd');
INSERT INTO child SELECT id, -id FROM parent;
INSERT INTO pet SELECT id, -id FROM parent;`

const sqliteSession = `json_array('a' LIKE 'A', (SELECT * FROM pragma_recursive_triggers), ` +
	`(SELECT * FROM pragma_cache_size), ` +
	`(SELECT count(*) FROM sqlite_temp_master WHERE name IN ('batch', 'scratch', 'spy')))`

const sqliteRebuild = `CREATE TABLE next (id integer PRIMARY KEY, name text DEFAULT 'rebuilt by #')
	INSERT INTO next SELECT id, name || '#' FROM parent
	DROP TABLE parent
	ALTER TABLE next RENAME TO parent`

var sqliteGrammar = grammar{
	observe: `INSERT INTO journal VALUES (#, ` + sqliteSession + `)`,
	work: []fragment{
		{sql: `UPDATE counter SET n = (n * 31 + #) % 1000003`},
		{sql: `INSERT INTO items (id) SELECT max(id) + # FROM items`, gives: "rowid"},
		{sql: `ALTER TABLE items ADD c# int DEFAULT #`},
		{sql: `CREATE TABLE made# AS SELECT sum(n) AS n FROM counter`},
		{sql: `INSERT INTO watched VALUES (#)`},
		{sql: `UPDATE counter SET n = n + # WHERE id > 1
			INSERT INTO journal VALUES (#, changes())`},
		{sql: `INSERT INTO parent (name) VALUES ('#')
			INSERT INTO child VALUES (last_insert_rowid(), #)`, gives: "rowid"},
		{sql: `DELETE FROM parent WHERE id = (SELECT min(id) FROM parent)`, unless: "rebuild", gives: "action"},
		{sql: `UPDATE parent SET id = id + # WHERE id = (SELECT max(id) FROM parent)`,
			unless: "rebuild", gives: "action"},
		{sql: `INSERT OR REPLACE INTO parent SELECT max(id), 'replaced by #' FROM parent`,
			unless: "rebuild", gives: "action"},
		{sql: `CREATE TABLE junk# (x)
			DROP TABLE junk#`},
		{sql: `INSERT INTO journal VALUES (#, last_insert_rowid())`, needs: "rowid"},
		{sql: `INSERT INTO journal SELECT #, id FROM batch`, needs: "temporary"},
	},
	session: []fragment{
		{sql: `PRAGMA recursive_triggers = ON`},
		{sql: `PRAGMA case_sensitive_like = ON`},
		{sql: `PRAGMA cache_size = 10#`},
		{sql: `CREATE TEMP TABLE IF NOT EXISTS batch AS SELECT n + # AS id FROM counter`, gives: "temporary"},
		{sql: `CREATE TABLE temp.scratch (id)`, unless: "scratch", gives: "scratch"},
		{sql: `CREATE TEMP TRIGGER IF NOT EXISTS spy AFTER UPDATE ON counter ` +
			`BEGIN INSERT INTO journal VALUES (#, new.n); END`},
	},
	inTransaction: []fragment{
		{sql: `INSERT INTO late SELECT max(id) + # FROM items
			INSERT INTO items (id) SELECT max(id) + # FROM items`},
		{sql: `SAVEPOINT s#
			UPDATE counter SET n = #
			ROLLBACK TO s#`, unless: "atomic"},
	},
	outsideTransaction: []fragment{
		{sql: `VACUUM`, spoils: "rowid"},
		{sql: `BEGIN IMMEDIATE
			UPDATE counter SET n = (n * 31 + #) % 1000003
			COMMIT`},
		{sql: `PRAGMA foreign_keys = OFF
			BEGIN
			` + sqliteRebuild + `
			COMMIT
			PRAGMA foreign_keys = ON`},
	},
	// pawl may refuse a rebuild beside a key's action, so most rebuilds keep clear of one.
	unmarked: []fragment{
		{sql: sqliteRebuild, unless: "action", gives: "rebuild"},
		{sql: sqliteRebuild, unless: "action", gives: "rebuild"},
		{sql: sqliteRebuild, unless: "action"},
		{sql: `UPDATE counter SET n = n + #`},
		{sql: `DELETE FROM parent WHERE id = -#`},
		{sql: `DROP TABLE watched
			CREATE TABLE watched (tag int)`},
	},
}
