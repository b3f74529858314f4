//go:build unix

package oracle

// The server may skip values of AUTO_INCREMENT, so that column is invisible.
const mysqlTables = `
CREATE TABLE journal (tag int, seen varchar(500));
CREATE TABLE counter (id int PRIMARY KEY, n int);
CREATE TABLE items (serial int AUTO_INCREMENT INVISIBLE PRIMARY KEY, id int);
CREATE TABLE plain (n int) ENGINE = MyISAM;
CREATE TABLE batch (id int) ENGINE = MEMORY;
CREATE TABLE watched (tag int);
CREATE TRIGGER spill AFTER INSERT ON watched FOR EACH ROW UPDATE plain SET n = (n * 31 + NEW.tag) % 1000003;
INSERT INTO counter VALUES (1, 1), (2, 2), (3, 3);
INSERT INTO items VALUES (1);
INSERT INTO plain VALUES (1);
INSERT INTO batch VALUES (-1)`

const mysqlRoutines = `
CREATE FUNCTION hidden() RETURNS int NO SQL RETURN @hidden;
CREATE PROCEDURE hide(tag int) SET @hidden = tag;
CREATE PROCEDURE bump(tag int) BEGIN
	DECLARE CONTINUE HANDLER FOR SQLEXCEPTION BEGIN END;
	UPDATE counter SET n = (n * 31 + tag) % 1000003;
	INSERT INTO journal VALUES (tag, 'bumped');
END;
CREATE FUNCTION bumped(tag int) RETURNS int DETERMINISTIC BEGIN
	DECLARE CONTINUE HANDLER FOR SQLEXCEPTION BEGIN END;
	UPDATE counter SET n = (n * 31 + tag) % 1000003;
	RETURN tag;
END;
CREATE PROCEDURE in_batches(tag int) BEGIN
	DECLARE i int DEFAULT 1;
	WHILE i <= 3 DO
		UPDATE counter SET n = (n * 31 + tag) % 1000003 WHERE id = i;
		INSERT INTO journal VALUES (tag, concat('batch ', i));
		COMMIT;
		SET i = i + 1;
	END WHILE;
END`

const mysqlSession = `concat_ws(' ', @tag, hidden(), @@time_zone, @@div_precision_increment, @@foreign_key_checks, ` +
	`CURRENT_ROLE(), (SELECT max(id) FROM batch), coalesce(IS_USED_LOCK(DATABASE()) = CONNECTION_ID(), 0))`

func mysqlGrammar(mariaDB bool) grammar {
	g := grammar{
		observe: `INSERT INTO journal VALUES (#, ` + mysqlSession + `)`,
		work: []fragment{
			{sql: `UPDATE counter SET n = (n * 31 + #) % 1000003`},
			{sql: `INSERT INTO items (id) SELECT max(id) + # FROM items`, gives: "serial"},
			{sql: `INSERT INTO journal VALUES (bumped(#), 'by a function')`},
			{sql: `CALL bump(#)`},
			{sql: `UPDATE counter SET n = n + # WHERE id > 1
				INSERT INTO journal VALUES (#, ROW_COUNT())`},
			{sql: `UPDATE plain SET n = (n * 31 + #) % 1000003`},
			{sql: `INSERT INTO watched VALUES (#)`},
			{sql: `INSERT INTO journal SELECT #, id FROM items WHERE serial = LAST_INSERT_ID()`, needs: "serial"},
			{sql: `EXECUTE note`, needs: "prepared"},
		},
		session: []fragment{
			{sql: `SET @tag = #`},
			{sql: `SET @tag = coalesce(@tag, 0) + (SELECT sum(n) FROM counter)`},
			{sql: `SELECT sum(n) INTO @tag FROM counter`},
			{sql: `CALL hide(#)`},
			{sql: `SET time_zone = '+09:00'`},
			{sql: `SET SESSION div_precision_increment = @@div_precision_increment + 1`},
			{sql: `/*!40014 SET foreign_key_checks = 0 */`},
			{sql: `SET ROLE helper`},
			{sql: `CREATE TEMPORARY TABLE batch SELECT n + # AS id FROM counter`, unless: "batch", gives: "batch"},
			{sql: `PREPARE note FROM 'INSERT INTO journal VALUES (#, ''prepared'')'`, gives: "prepared"},
			{sql: `DO GET_LOCK(DATABASE(), 30)`},
		},
		inTransaction: []fragment{
			{sql: `SAVEPOINT s#
				UPDATE counter SET n = #
				ROLLBACK TO s#`},
		},
		outsideTransaction: []fragment{
			{sql: `ALTER TABLE items ADD c# int DEFAULT #`},
			{sql: `CREATE INDEX i# ON items (id)`},
			{sql: `CREATE TABLE made# SELECT sum(n) AS n FROM counter`},
			{sql: `TRUNCATE watched`},
			{sql: `ANALYZE TABLE items`},
			{sql: `SET autocommit = 1`},
			{sql: `CALL in_batches(#)`},
			{sql: `PREPARE widen FROM 'ALTER TABLE items ADD c# int'
				EXECUTE widen`},
			{sql: `LOCK TABLES counter WRITE
				UPDATE counter SET n = (n * 31 + #) % 1000003
				UNLOCK TABLES`},
		},
	}
	if mariaDB {
		g.work = append(g.work,
			fragment{sql: `SET STATEMENT max_statement_time = 0 FOR UPDATE counter SET n = (n * 31 + #) % 1000003`})
		g.outsideTransaction = append(g.outsideTransaction,
			fragment{sql: `BEGIN NOT ATOMIC UPDATE plain SET n = n + #; CALL in_batches(#); ` +
				`INSERT INTO journal VALUES (#, 'in a block'); END`})
	}
	return g
}
