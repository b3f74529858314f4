//go:build unix

package oracle

// postgresStart gives everything to pg_database_owner, so that a file can take
// that role and go on working. The role has no right to pawl's own table.
//
// A custom setting that has been reset reads as an empty string for the rest of
// the connection's life, so session does not tell that from one never set.
const postgresStart = `
CREATE SCHEMA public AUTHORIZATION pg_database_owner;
CREATE SCHEMA other AUTHORIZATION pg_database_owner;
SET ROLE pg_database_owner;
CREATE TABLE journal (tag int, seen varchar(1000));
CREATE TABLE other.journal (tag int, seen varchar(1000));
CREATE TABLE counter AS SELECT id, id AS n FROM generate_series(1, 3) id;
CREATE TABLE items AS SELECT 1 AS id;
CREATE TABLE batch AS SELECT -1 AS id;
CREATE TABLE watched (tag int);

CREATE FUNCTION session() RETURNS text LANGUAGE sql AS $$
	SELECT concat_ws(' ', current_user, session_user, current_schema, current_setting('timezone'),
		current_setting('work_mem'), current_setting('session_replication_role'),
		nullif(current_setting('app.tag', true), ''), nullif(current_setting('app.hidden', true), ''),
		array(SELECT relname FROM pg_class
			WHERE relnamespace = pg_my_temp_schema() AND relname IN ('batch', 'scratch', 'brief') ORDER BY 1),
		array(SELECT proname FROM pg_proc WHERE proname = 'helper' AND pronamespace = pg_my_temp_schema()),
		array(SELECT name FROM pg_prepared_statements WHERE name = 'note'),
		array(SELECT name FROM pg_cursors WHERE name = 'kept'),
		array(SELECT objid FROM pg_locks
			WHERE locktype = 'advisory' AND pid = pg_backend_pid() AND classid = 0 AND objid = 42))
$$;
CREATE FUNCTION hide(tag int) RETURNS text LANGUAGE sql AS $$
	SELECT set_config('app.hidden', tag::text, false)
$$;
CREATE FUNCTION bump(tag int) RETURNS int LANGUAGE plpgsql AS $$
BEGIN
	UPDATE public.counter SET n = (n * 31 + tag) % 1000003;
	RETURN tag;
EXCEPTION WHEN OTHERS THEN
	RETURN NULL;
END $$;
CREATE FUNCTION via(tag int) RETURNS int LANGUAGE plpgsql AS $$ BEGIN RETURN public.bump(tag); END $$;
CREATE FUNCTION fire() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	INSERT INTO journal VALUES (public.bump(NEW.tag), TG_NAME || ' ' || public.session());
	RETURN NEW;
END $$;
CREATE TRIGGER at_once AFTER INSERT ON watched FOR EACH ROW WHEN (NEW.tag > 0) EXECUTE FUNCTION fire();
CREATE CONSTRAINT TRIGGER deferred AFTER INSERT ON watched INITIALLY DEFERRED
	FOR EACH ROW WHEN (NEW.tag < 0) EXECUTE FUNCTION fire();
CREATE PROCEDURE in_batches(tag int) LANGUAGE plpgsql AS $$
BEGIN
	FOR i IN 1..3 LOOP
		UPDATE public.counter SET n = (n * 31 + tag) % 1000003 WHERE id = i;
		INSERT INTO journal VALUES (tag, 'batch ' || i);
		COMMIT;
	END LOOP;
END $$;
RESET ROLE`

const postgresLoop = `DO $$ BEGIN FOR i IN 1..3 LOOP ` +
	`UPDATE public.counter SET n = (n * 31 + #) % 1000003 WHERE id = i; COMMIT; END LOOP; ` +
	`INSERT INTO journal VALUES (#, public.session()); END $$`

var postgresGrammar = grammar{
	observe:                `INSERT INTO journal VALUES (#, public.session())`,
	wholeFileIsTransaction: true,
	work: []fragment{
		{sql: `UPDATE public.counter SET n = (n * 31 + #) % 1000003`},
		{sql: `INSERT INTO public.items (id) SELECT max(id) + # FROM public.items`},
		{sql: `ALTER TABLE public.items ADD c# int DEFAULT #`},
		{sql: `CREATE TABLE made# AS SELECT sum(n) AS n, public.session() AS seen FROM public.counter`},
		{sql: `SELECT public.via(#)`},
		{sql: `INSERT INTO journal VALUES (public.bump(#), 'bumped')`},
		{sql: `INSERT INTO public.watched VALUES (#)`},
		{sql: `INSERT INTO public.watched VALUES (-#)`},
		{sql: `DO $$ BEGIN ALTER TABLE public.items ADD c# int; PERFORM public.bump(#); ` +
			`EXCEPTION WHEN OTHERS THEN NULL; END $$`},
		{sql: `DO $$ BEGIN CASE 'others' WHEN 'books' THEN NULL; ` +
			`WHEN 'others' THEN PERFORM public.via(#); END CASE; END $$`},
		{sql: `INSERT INTO journal VALUES (#, rtrim(left(current_query(), 100), ';'))`},
		{sql: `INSERT INTO journal SELECT #, id FROM batch`, needs: "temporary"},
		{sql: `EXECUTE note(#)`, needs: "prepared"},
		{sql: `INSERT INTO journal VALUES (#, pg_advisory_unlock(42))`, needs: "lock"},
	},
	// A role cannot use the temporary objects that were made before it was taken.
	session: []fragment{
		{sql: `SET search_path = other, public`},
		{sql: `DO $$ BEGIN EXECUTE format('SET search_path = %I, public', 'other'); END $$`},
		{sql: `SET TIME ZONE 'Asia/Tokyo'`},
		{sql: `SET work_mem = '#MB'`},
		{sql: `SELECT set_config('work_mem', '#MB', false)`},
		{sql: `UPDATE pg_settings SET setting = '#MB' WHERE name = 'work_mem'`},
		{sql: `SET app.tag = '#'`},
		{sql: `SELECT set_config('app.tag', (SELECT sum(n)::text FROM public.counter), false)`},
		{sql: `SELECT public.hide(#)`},
		{sql: `SELECT set_config('app.' || 'hidden', '#', false)`},
		{sql: `RESET ALL`},
		{sql: `SET lock_timeout = 0`},
		{sql: `SET ROLE pg_database_owner`, unless: "owned"},
		{sql: `SET SESSION AUTHORIZATION pg_database_owner`, unless: "owned"},
		{sql: `CREATE TEMP TABLE IF NOT EXISTS batch AS SELECT n + # AS id FROM public.counter`,
			gives: "temporary owned"},
		{sql: `SELECT # AS id INTO TEMP scratch`, unless: "scratch", gives: "scratch"},
		{sql: `CREATE FUNCTION pg_temp.helper() RETURNS int RETURN #`, unless: "helper", gives: "helper"},
		{sql: `PREPARE note(int) AS INSERT INTO journal VALUES ($1, 'prepared by #')`,
			unless: "prepared", gives: "prepared"},
		{sql: `DECLARE kept CURSOR WITH HOLD FOR SELECT #`, unless: "cursor", gives: "cursor"},
		{sql: `SELECT pg_advisory_lock(42)`, gives: "lock"},
	},
	inTransaction: []fragment{
		{sql: `SET LOCAL search_path = other, public`},
		{sql: `SELECT set_config('app.tag', 'local #', true)`},
		{sql: `SET LOCAL ROLE pg_database_owner`, unless: "owned"},
		{sql: `SET CONSTRAINTS ALL IMMEDIATE`},
		{sql: `LOCK public.items`},
		{sql: `CREATE TEMP TABLE IF NOT EXISTS brief ON COMMIT DROP AS SELECT # AS id`},
		{sql: `SAVEPOINT s#
			SELECT public.hide(public.bump(#))
			ROLLBACK TO s#`, unless: "atomic"},
	},
	outsideTransaction: []fragment{
		{sql: `CREATE INDEX CONCURRENTLY i# ON public.items (id)`},
		{sql: `CREATE INDEX CONCURRENTLY ON public.items (id)`},
		{sql: `CREATE INDEX CONCURRENTLY IF NOT EXISTS i# ON journal (tag)`},
		{sql: `CREATE INDEX i# ON public.items (id)
			DROP INDEX CONCURRENTLY public.i#`},
		{sql: `CREATE INDEX i# ON public.items (id)
			REINDEX INDEX CONCURRENTLY public.i#`},
		{sql: `VACUUM public.items`},
	},
	committing: []fragment{
		{sql: postgresLoop},
		{sql: `CALL public.in_batches(#)`},
		{sql: `DO $$ BEGIN CALL public.in_batches(#); END $$`},
		{sql: `DO $$ BEGIN PERFORM public.hide(#); COMMIT; PERFORM public.via(#); END $$`},
	},
	loneBlocks: []fragment{{sql: postgresLoop}},
}
