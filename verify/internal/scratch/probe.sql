-- The probe is parsed when it first runs, and is long enough that once will do.
SET LOCAL check_function_bodies = off;

-- The server's counters run on from one transaction to the next, and drop to zero
-- whenever it publishes them. Each probe scans this table once, so a count that
-- has not gone up shows that they have dropped.
CREATE UNLOGGED TABLE pawl_verify.clock ();

-- A probe is an INSERT here, which a trigger carries out. A call of a function would look to the
-- driver like the file's own code, after which it has to clean the session at some cost. The rows
-- are never updated: that would leave a chain of versions that grows as long as the transaction lasts.
CREATE UNLOGGED TABLE pawl_verify.probes (
	serial int,
	names name[],       -- the words of the statement before this probe
	ahead name[],       -- those of the one after it, if that may take a name away
	locks boolean,      -- it may have changed any table that is locked, and not only those that it names
	sweep boolean,      -- it ran code, and may have changed functions and types that it does not name
	grants boolean,     -- and privileges, which take no lock
	renames boolean,    -- it may have changed the text of whatever refers to those objects
	unstamped boolean,  -- it may have changed a table in a way that the table's stamp does not show
	replaces boolean,   -- a new table may have taken an old one's name, so describe it at once
	everything boolean, -- describe the whole schema
	recount boolean,    -- give the scans of every table
	closing boolean,    -- the transaction is over: describe what it has created
	restart boolean,    -- the upgrade is over: all that there is now counts as existing
	known boolean,      -- the client has the descriptions already
	sparing boolean,    -- of everything, put off what the names show no sign of changing

	-- The trigger fills in the rest, for the next probe. Objects up to the first OID were there
	-- before the upgrade, and those up to the second have been described.
	turn int PRIMARY KEY, existing oid, described oid,
	carried oid[], command int8, counts int8[],

	-- These were put off, and the second list has those that are still undescribed. 0 stands for what has no root.
	spared oid[], owed oid[]
);
INSERT INTO pawl_verify.probes (turn, existing, described, command) VALUES (0, 0, 0, -1);

-- A table's stamp is a hash of where its rows lie in the catalogs, so it changes when one of them does.
-- Most tables that a statement names or locks stay as they are, and a stamp costs far less than a description.
CREATE UNLOGGED TABLE pawl_verify.stamps (id oid PRIMARY KEY, stamp int8);

-- This has each sequence as the last transaction that used it has left it.
CREATE UNLOGGED TABLE pawl_verify.sequences (id oid PRIMARY KEY, value int8, called boolean);
CREATE UNLOGGED TABLE pawl_verify.rewinds (everything boolean);

-- A row here fails the transaction.
CREATE UNLOGGED TABLE pawl_verify.refusals (CHECK (false));

-- An INSERT here runs the deferred checks and triggers, with the file's own role and settings.
-- On a shared server it can run the role check too, which comes second by its name. A trigger that
-- returns null keeps the row from the later ones.
CREATE UNLOGGED TABLE pawl_verify.settlements (checks_roles boolean);
CREATE FUNCTION pawl_verify.settle() RETURNS trigger LANGUAGE plpgsql
AS 'BEGIN SET CONSTRAINTS ALL IMMEDIATE; IF NEW.checks_roles THEN RETURN NEW; END IF; RETURN NULL; END';

CREATE FUNCTION pawl_verify.rewind() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $rewind$
DECLARE
	used oid[] := CASE WHEN NEW.everything THEN ARRAY(SELECT id FROM pawl_verify.sequences)
		ELSE ARRAY(SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND relation >= 16384) END;
BEGIN
	PERFORM setval(id, value, called) FROM pawl_verify.sequences
	WHERE id = ANY (used) AND has_sequence_privilege(id, 'UPDATE');
	RETURN NULL;
END
$rewind$;

CREATE FUNCTION pawl_verify.observe() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER $SETTINGS AS $probe$
#variable_conflict use_column
DECLARE
	names name[] := NEW.names;
	sweep boolean := NEW.sweep;
	everything boolean := NEW.everything;
	closing boolean := NEW.closing;

	existing oid; described oid;
	carried oid[];
	command int8;
	earlier int8[];
	counts int8[];
	locked oid[]; modes int[]; altered oid[]; objects oid[];
	doubted oid[] := '{}'; -- These are described whatever their stamps say.
	relations oid[]; functions oid[]; types oid[]; more oid[]; unchanged oid[];
	late oid[];
	rest boolean; unforeseen boolean;
	parts text := '';
	sequence regclass;
BEGIN
	SELECT p.turn + 1, p.existing, p.described, p.carried, p.command, p.counts, p.spared, p.owed
	INTO NEW.turn, existing, described, carried, command, earlier, NEW.spared, NEW.owed
		FROM pawl_verify.probes p ORDER BY p.turn DESC LIMIT 1;
	PERFORM FROM pawl_verify.clock;
	counts := ARRAY[
		pg_stat_get_xact_numscans('pawl_verify.clock'::regclass),
		pg_stat_get_xact_tuples_updated('pg_namespace'::regclass),
		(SELECT sum(pg_stat_get_xact_tuples_inserted(id) + pg_stat_get_xact_tuples_updated(id) + pg_stat_get_xact_tuples_deleted(id))::int8
			FROM unnest('{pg_namespace, pg_extension, pg_default_acl, pg_operator, pg_opclass, pg_cast, pg_collation, pg_event_trigger,
				pg_foreign_server, pg_publication, pg_publication_rel, pg_ts_config, pg_ts_dict}'::regclass[]) id),
		pg_stat_get_xact_tuples_inserted('pg_proc'::regclass) + pg_stat_get_xact_tuples_updated('pg_proc'::regclass),
		pg_stat_get_xact_tuples_updated('pg_type'::regclass),
		pg_stat_get_xact_tuples_inserted('pg_enum'::regclass) + pg_stat_get_xact_tuples_updated('pg_enum'::regclass),
		pg_stat_get_xact_tuples_inserted('pg_constraint'::regclass) + pg_stat_get_xact_tuples_deleted('pg_constraint'::regclass),
		pg_stat_get_xact_tuples_updated('pg_class'::regclass) + pg_stat_get_xact_tuples_updated('pg_attribute'::regclass)];
	IF counts[1] = 0 THEN
		RAISE 'the scratch server has track_counts off, so scans cannot be seen: switch it on';
	ELSIF earlier IS NULL OR counts[1] <= earlier[1] THEN
		earlier := '{0,0,0,0,0,0,0,0}';
	END IF;
	-- Renaming a schema renames all that is in it.
	everything := everything OR counts[2] <> earlier[2];

	SELECT array_agg(relation) FILTER (WHERE relation IS NOT NULL), array_agg(strength) FILTER (WHERE relation IS NOT NULL),
		array_agg(relation) FILTER (WHERE relation IS NOT NULL AND strength >= 4), array_agg(objid) FILTER (WHERE relation IS NULL AND strength >= 4),
		everything OR counts[3] <> earlier[3] OR bool_or(classid = 'pg_namespace'::regclass AND strength >= 4) IS TRUE
	INTO locked, modes, altered, objects, rest
	FROM (SELECT relation, classid, objid, array_position('{AccessShareLock, RowShareLock, RowExclusiveLock, ShareUpdateExclusiveLock,
			ShareLock, ShareRowExclusiveLock, ExclusiveLock, AccessExclusiveLock}'::text[], mode) AS strength
		FROM pg_locks WHERE pid = pg_backend_pid() AND locktype IN ('relation', 'object')
			AND (relation >= 16384 OR relation IS NULL) AND (closing OR coalesce(relation, objid) <= existing)) held;

	-- An OID is compared as int8 wherever its index must not be the one chosen.
	IF everything THEN
		SELECT ARRAY(SELECT oid FROM pg_class WHERE oid >= 16384 AND relnamespace::int8 <> own),
			ARRAY(SELECT oid FROM pg_proc WHERE oid >= 16384 AND pronamespace::int8 <> own),
			ARRAY(SELECT oid FROM pg_type WHERE oid >= 16384 AND typrelid = 0)
		INTO relations, functions, types FROM CAST('pawl_verify'::regnamespace AS int8) own;
	ELSE
		SELECT ARRAY(SELECT oid FROM pg_class WHERE relname = ANY (names) AND oid::int8 >= 16384
			AND (closing OR NEW.replaces OR oid::int8 <= existing::int8)),
			ARRAY(SELECT oid FROM pg_proc WHERE proname = ANY (names) AND oid::int8 >= 16384),
			ARRAY(SELECT oid FROM pg_type WHERE typname = ANY (names) AND oid::int8 >= 16384 AND typrelid = 0)
		INTO relations, functions, types;
		relations := relations || carried;
		IF closing OR NEW.locks OR EXISTS (SELECT FROM pg_class WHERE oid = ANY (relations) AND relhassubclass) THEN
			relations := relations || altered;
		END IF;
		IF closing THEN
			SELECT relations || ARRAY(SELECT oid FROM pg_class WHERE oid > described),
				functions || ARRAY(SELECT oid FROM pg_proc WHERE oid > described),
				types || ARRAY(SELECT oid FROM pg_type WHERE oid > described AND typtype IN ('e', 'd', 'r'))
			INTO relations, functions, types;
		END IF;

		-- Code can change what it neither names nor locks. A catalog is searched for
		-- this transaction's rows only if its counter shows that it has some.
		IF sweep AND counts[4] <> earlier[4] THEN
			SELECT array_agg(oid), coalesce(max(cmin::text::int8), command) INTO more, command
			FROM pg_proc WHERE oid >= 16384 AND age(xmin) <= 0 AND cmin::text::int8 > command;
			functions := functions || more;
		END IF;
		IF sweep AND counts[5] <> earlier[5] THEN
			types := types || ARRAY(SELECT oid FROM pg_type WHERE oid >= 16384 AND age(xmin) <= 0);
		END IF;
		IF sweep AND counts[6] <> earlier[6] THEN
			types := types || ARRAY(SELECT enumtypid FROM pg_enum WHERE age(xmin) <= 0);
		END IF;
		IF sweep AND counts[7] <> earlier[7] THEN
			types := types || ARRAY(SELECT contypid FROM pg_constraint WHERE contypid >= 16384 AND age(xmin) <= 0);
		END IF;
		IF NEW.grants AND counts[8] <> earlier[8] THEN
			relations := relations || ARRAY(SELECT oid FROM pg_class WHERE oid >= 16384 AND relacl IS NOT NULL AND age(xmin) <= 0
				UNION ALL SELECT attrelid FROM pg_attribute WHERE attrelid >= 16384 AND age(xmin) <= 0);
		END IF;

		-- A new name or a comment takes a lock, so the stamp is enough for a table that is only named.
		IF NEW.renames OR NEW.unstamped THEN
			doubted := ARRAY(SELECT id FROM unnest(relations) id WHERE id = ANY (locked) OR id > existing AND NOT closing);
		END IF;
		-- A statement about a statistics object neither names nor locks its table.
		IF NEW.unstamped THEN
			doubted := doubted || ARRAY(SELECT stxrelid FROM pg_statistic_ext WHERE stxname = ANY (names));
		END IF;

		-- A new name changes the text of a view, a default or a foreign key, and takes no lock on it.
		IF NEW.renames THEN
			WITH renamed(catalog, id) AS (
				SELECT 'pg_class'::regclass::oid, unnest(doubted)
				UNION ALL SELECT 'pg_proc'::regclass::oid, unnest(functions)
				UNION ALL SELECT 'pg_type'::regclass::oid, unnest(ARRAY[oid, typarray]) FROM pg_type
				WHERE oid = ANY (types || ARRAY(SELECT reltype FROM pg_class WHERE oid = ANY (doubted)))
			), dependents(catalog, id) AS (
				SELECT DISTINCT d.classid, d.objid FROM renamed r CROSS JOIN LATERAL
					(SELECT classid, objid FROM pg_depend WHERE refclassid = r.catalog AND refobjid = r.id OFFSET 0) d
			)
			SELECT array_remove(array_agg(CASE catalog
					WHEN 'pg_class'::regclass THEN id
					WHEN 'pg_constraint'::regclass THEN (SELECT nullif(conrelid, 0) FROM pg_constraint WHERE oid = id)
					WHEN 'pg_rewrite'::regclass THEN (SELECT ev_class FROM pg_rewrite WHERE oid = id)
					WHEN 'pg_attrdef'::regclass THEN (SELECT adrelid FROM pg_attrdef WHERE oid = id)
					WHEN 'pg_trigger'::regclass THEN (SELECT tgrelid FROM pg_trigger WHERE oid = id)
					WHEN 'pg_policy'::regclass THEN (SELECT polrelid FROM pg_policy WHERE oid = id)
					WHEN 'pg_statistic_ext'::regclass THEN (SELECT stxrelid FROM pg_statistic_ext WHERE oid = id)
				END), NULL) || doubted,
				array_agg(id) FILTER (WHERE catalog = 'pg_proc'::regclass) || functions,
				array_remove(array_agg(CASE catalog WHEN 'pg_type'::regclass THEN id
					WHEN 'pg_constraint'::regclass THEN (SELECT nullif(contypid, 0) FROM pg_constraint WHERE oid = id)
				END), NULL) || types,
				rest OR count(*) FILTER (
					WHERE catalog = ANY ('{pg_publication_rel, pg_operator, pg_cast, pg_event_trigger}'::regclass[])) > 0
			INTO doubted, functions, types, rest FROM dependents;
		END IF;

		-- An index stands for its table. A function brings its overloads, and a table
		-- the functions that return its rows.
		relations := ARRAY(SELECT DISTINCT coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = id), id)
			FROM unnest(relations || doubted) id);
		functions := ARRAY(SELECT unnest(objects)
			UNION SELECT other.oid FROM unnest(functions || objects) id
				CROSS JOIN LATERAL (SELECT oid FROM pg_proc WHERE proname = (SELECT proname FROM pg_proc WHERE oid = id) AND oid::int8 >= 16384 OFFSET 0) other
			UNION SELECT d.objid FROM unnest(relations) id
				CROSS JOIN LATERAL (SELECT objid FROM pg_depend WHERE refclassid = 'pg_type'::regclass AND refobjid = (SELECT reltype FROM pg_class WHERE oid = id)
					AND classid::int8 = 'pg_proc'::regclass::int8 OFFSET 0) d);
		IF types <> '{}' OR objects IS NOT NULL THEN
			types := ARRAY(SELECT DISTINCT unnest(types || objects));
		END IF;
	END IF;

	IF relations <> '{}' AND NOT NEW.known THEN
		WITH now(id, stamp) AS (
			SELECT c.oid, (SELECT sum(hashtidextended(place, writer::text::int8) >> 16) FROM (
				SELECT c.ctid, c.xmin
				UNION ALL SELECT ctid, xmin FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0
				UNION ALL SELECT ctid, xmin FROM pg_constraint WHERE conrelid = c.oid
				UNION ALL SELECT ctid, xmin FROM pg_index WHERE indrelid = c.oid
				UNION ALL SELECT ctid, xmin FROM pg_class
					WHERE oid = ANY (ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = c.oid))
				UNION ALL SELECT ctid, xmin FROM pg_trigger WHERE tgrelid = c.oid
					AND (NOT tgisinternal OR c.relispartition OR tgenabled <> 'O')
				UNION ALL SELECT ctid, xmin FROM pg_rewrite WHERE ev_class = c.oid
				UNION ALL SELECT ctid, xmin FROM pg_policy WHERE polrelid = c.oid) rows(place, writer))
			FROM pg_class c WHERE c.oid = ANY (relations) AND c.relkind IN ('r', 'p', 'v', 'm')
		), changed AS (
			INSERT INTO pawl_verify.stamps AS earlier SELECT * FROM now
			ON CONFLICT (id) DO UPDATE SET stamp = excluded.stamp WHERE earlier.stamp <> excluded.stamp RETURNING id
		)
		SELECT ARRAY(SELECT id FROM now WHERE NOT everything EXCEPT SELECT id FROM changed
			EXCEPT SELECT coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = id), id) FROM unnest(doubted) id)
		INTO unchanged;
		IF unchanged <> '{}' THEN
			relations := ARRAY(SELECT unnest(relations) EXCEPT SELECT unnest(unchanged));
		END IF;
	END IF;

	-- What has not changed can be described later, when a statement comes to lock it.
	IF NEW.sparing THEN
		more := ARRAY(SELECT coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = c.oid), oid)
			FROM pg_class c WHERE relname = ANY (names));
		unchanged := ARRAY(SELECT oid FROM pg_class c WHERE oid = ANY (relations) AND relkind IN ('r', 'v', 'm')
			AND oid <> ALL (more) AND NOT relhassubclass AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid OFFSET 0)
			-- A new type for a column makes the foreign keys to it again.
			AND NOT ('type' = ANY (names) AND EXISTS (
				SELECT FROM pg_constraint WHERE conrelid = c.oid AND confrelid = ANY (more) OFFSET 0)));
		relations := ARRAY(SELECT unnest(relations) EXCEPT SELECT unnest(unchanged));
		rest := names && '{schema, extension, privileges, operator, cast, collation, event, server, publication, search,
			temp, temporary}';
		NEW.owed := unchanged;
		NEW.spared := unchanged || CASE WHEN NOT rest THEN '{0}'::oid[] END;
	ELSIF NEW.spared <> '{}' THEN
		unforeseen := everything OR NEW.spared && (relations || CASE WHEN rest THEN '{0}'::oid[] END);
		IF NEW.owed && (locked || unchanged) THEN
			SELECT array_agg(id) FILTER (WHERE id = ANY (locked || unchanged)),
				array_agg(id) FILTER (WHERE id <> ALL (locked || unchanged))
			INTO late, NEW.owed FROM unnest(NEW.owed) id;
			relations := relations || late;
		END IF;
	END IF;

	-- Describing takes locks of its own, which the exception gives back.
	BEGIN
		IF NEW.known THEN RAISE SQLSTATE '$CODE'; END IF;
		IF relations <> '{}' AND EXISTS (SELECT FROM pg_class WHERE oid = ANY (relations) AND relkind <> 't') THEN
			parts := parts || $RELATIONS;
			IF EXISTS (SELECT FROM pg_trigger WHERE tgrelid = ANY (relations)
					AND (NOT tgisinternal OR tgparentid <> 0 OR tgenabled <> 'O'))
				OR EXISTS (SELECT FROM pg_rewrite WHERE ev_class = ANY (relations) AND rulename <> '_RETURN')
				OR EXISTS (SELECT FROM pg_policy WHERE polrelid = ANY (relations))
				OR EXISTS (SELECT FROM pg_statistic_ext WHERE stxrelid = ANY (relations)) THEN
				parts := parts || $ATTACHMENTS;
			END IF;
		END IF;
		IF functions <> '{}' AND EXISTS (SELECT FROM pg_proc p WHERE oid = ANY (functions) AND NOT EXISTS (
			SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e' OFFSET 0)) THEN
			parts := parts || $FUNCTIONS;
		END IF;
		IF types <> '{}' AND EXISTS (SELECT FROM pg_type WHERE oid = ANY (types) AND typrelid = 0
			AND typarray <> 0) THEN
			parts := parts || $TYPES;
		END IF;
		IF rest THEN parts := parts || $REST; END IF;
		RAISE SQLSTATE '$CODE';
	EXCEPTION WHEN SQLSTATE '$CODE' THEN
	END;
	IF NEW.recount THEN
		locked := ARRAY(SELECT oid FROM pg_class WHERE oid >= 16384 AND pg_stat_get_xact_numscans(oid) > 0);
	END IF;
	RAISE INFO USING ERRCODE = '$CODE', MESSAGE = json_build_object(
		'serial', NEW.serial, 'clock', counts[1], 'everything', everything, 'unchanged', unchanged::int8[],
		'late', late::int8[], 'unforeseen', unforeseen,
		'roots', (relations || functions || types || CASE WHEN rest THEN '{0}'::oid[] END)::int8[],
		'tables', (SELECT json_agg(json_build_object('id', id::int8, 'lock', strength, 'file', pg_relation_filenode(id)::int8, 'scans', pg_stat_get_xact_numscans(id)))
			FROM (SELECT id, max(strength) FROM unnest(locked || relations || unchanged, modes) l(id, strength)
				GROUP BY id) l(id, strength)))::text || parts;

	IF closing THEN
		described := greatest((SELECT max(oid) FROM pg_class), (SELECT max(oid) FROM pg_proc), (SELECT max(oid) FROM pg_type));
		command := -1;
		IF NEW.restart THEN
			existing := described;
		END IF;
		FOR sequence IN SELECT seqrelid FROM pg_sequence JOIN pg_class c ON c.oid = seqrelid
			WHERE seqrelid = ANY (locked || relations) AND relpersistence <> 't'
				AND has_sequence_privilege(seqrelid, 'SELECT')
		LOOP
			EXECUTE format('INSERT INTO pawl_verify.sequences SELECT $1, last_value, is_called FROM %s
				ON CONFLICT (id) DO UPDATE SET value = excluded.value, called = excluded.called', sequence)
					USING sequence;
		END LOOP;
	END IF;
	IF NEW.ahead <> '{}' THEN
		NEW.carried := ARRAY(SELECT coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = c.oid), c.oid)
			FROM pg_class c WHERE relname = ANY (NEW.ahead) AND oid::int8 >= 16384);
	END IF;
	NEW.names := NULL; NEW.ahead := NULL;
	NEW.existing := existing; NEW.described := described; NEW.command := command; NEW.counts := counts;
	RETURN NEW;
END
$probe$;

CREATE TRIGGER observe BEFORE INSERT ON pawl_verify.probes FOR EACH ROW EXECUTE FUNCTION pawl_verify.observe();
CREATE TRIGGER rewind BEFORE INSERT ON pawl_verify.rewinds FOR EACH ROW EXECUTE FUNCTION pawl_verify.rewind();
CREATE TRIGGER settle BEFORE INSERT ON pawl_verify.settlements FOR EACH ROW EXECUTE FUNCTION pawl_verify.settle();
ALTER TABLE pawl_verify.settlements ENABLE ALWAYS TRIGGER settle;
ALTER TABLE pawl_verify.probes ENABLE ALWAYS TRIGGER observe;
ALTER TABLE pawl_verify.rewinds ENABLE ALWAYS TRIGGER rewind;
GRANT INSERT ON pawl_verify.probes, pawl_verify.rewinds, pawl_verify.refusals, pawl_verify.settlements TO PUBLIC;
