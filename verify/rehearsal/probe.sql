-- The server's counters run on from one transaction to the next, and drop to zero
-- whenever it publishes them. Each probe scans this table once, so a count that
-- has not gone up shows that they have dropped.
CREATE UNLOGGED TABLE pawl_verify.clock ();

-- Each probe adds a row for the next. Updating one row would leave a chain of
-- versions that grows for as long as the transaction lasts.
CREATE UNLOGGED TABLE pawl_verify.handover (
	turn int PRIMARY KEY, existing oid, described oid, carried oid[], counts int8[]
);
INSERT INTO pawl_verify.handover VALUES (0, 0, 0);

CREATE FUNCTION pawl_verify.observe(
	mark int,
	names name[],       -- the words of the statement before this probe
	sweep boolean,      -- it ran code, and may have changed functions and types that it does not name
	grants boolean,     -- and privileges, which take no lock
	everything boolean, -- describe the whole schema
	carry boolean,      -- have the next probe look at these relations too
	closing boolean,    -- the transaction is over: describe what it has created
	restart boolean     -- the upgrade is over: all that there is now counts as existing
) RETURNS void LANGUAGE plpgsql SECURITY DEFINER $SETTINGS AS $probe$
#variable_conflict use_column
DECLARE
	-- With more tables locked than this, a statement has to name or sweep them.
	few CONSTANT int := 32;

	turn int;

	-- Objects up to the first OID were there before the upgrade, and those up to
	-- the second have been described.
	existing oid; described oid;
	carried oid[];
	earlier int8[];
	command int8 := coalesce(nullif(current_setting('pawl_verify.command', true), ''), '-1');
	counts int8[];
	locked oid[]; modes int[]; altered oid[]; objects oid[];
	relations oid[]; functions oid[]; types oid[]; more oid[];
	rest boolean;
	parts json[] := '{}';
	ignored text;
BEGIN
	SELECT * INTO turn, existing, described, carried, earlier FROM pawl_verify.handover h ORDER BY h.turn DESC LIMIT 1;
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
		relations := ARRAY(SELECT oid FROM pg_class WHERE oid >= 16384);
		functions := ARRAY(SELECT oid FROM pg_proc WHERE oid >= 16384);
		types := ARRAY(SELECT oid FROM pg_type WHERE oid >= 16384 AND typrelid = 0);
	ELSE
		SELECT ARRAY(SELECT oid FROM pg_class WHERE relname = ANY (names) AND oid::int8 >= 16384 AND (closing OR carry OR oid::int8 <= existing::int8)),
			ARRAY(SELECT oid FROM pg_proc WHERE proname = ANY (names) AND oid::int8 >= 16384),
			ARRAY(SELECT oid FROM pg_type WHERE typname = ANY (names) AND oid::int8 >= 16384 AND typrelid = 0)
		INTO relations, functions, types;
		IF closing OR sweep OR cardinality(altered) <= few THEN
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
			ignored := set_config('pawl_verify.command', command::text, true);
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
		IF grants AND counts[8] <> earlier[8] THEN
			relations := relations || ARRAY(SELECT oid FROM pg_class WHERE oid >= 16384 AND relacl IS NOT NULL AND age(xmin) <= 0
				UNION ALL SELECT attrelid FROM pg_attribute WHERE attrelid >= 16384 AND age(xmin) <= 0);
		END IF;

		-- An index stands for its table. A function brings its overloads, and a table
		-- the functions that return its rows.
		relations := ARRAY(SELECT DISTINCT coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = id), id) FROM unnest(relations || carried) id);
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

	-- Describing takes locks of its own, which the exception gives back.
	BEGIN
		IF relations <> '{}' THEN
			parts := parts || $RELATIONS;
			IF EXISTS (SELECT FROM pg_class WHERE oid = ANY (relations) AND (relhastriggers OR relhasrules))
				OR EXISTS (SELECT FROM pg_policy WHERE polrelid = ANY (relations))
				OR EXISTS (SELECT FROM pg_statistic_ext WHERE stxrelid = ANY (relations)) THEN
				parts := parts || $ATTACHMENTS;
			END IF;
		END IF;
		IF functions <> '{}' THEN parts := parts || $FUNCTIONS; END IF;
		IF types <> '{}' THEN parts := parts || $TYPES; END IF;
		IF rest THEN parts := parts || $REST; END IF;
		RAISE SQLSTATE '$CODE';
	EXCEPTION WHEN SQLSTATE '$CODE' THEN
	END;
	RAISE INFO USING ERRCODE = '$CODE', MESSAGE = json_build_object(
		'mark', mark, 'clock', counts[1], 'everything', everything, 'parts', parts,
		'roots', (relations || functions || types || CASE WHEN rest THEN '{0}'::oid[] END)::int8[],
		'tables', (SELECT json_agg(json_build_object('id', id::int8, 'lock', strength, 'file', pg_relation_filenode(id)::int8, 'scans', pg_stat_get_xact_numscans(id)))
			FROM (SELECT id, max(strength) FROM unnest(locked || relations, modes) l(id, strength) GROUP BY id) l(id, strength)));

	IF closing THEN
		described := greatest((SELECT max(oid) FROM pg_class), (SELECT max(oid) FROM pg_proc), (SELECT max(oid) FROM pg_type));
		IF restart THEN
			existing := described;
		END IF;
	END IF;
	INSERT INTO pawl_verify.handover VALUES (turn + 1, existing, described, CASE WHEN carry THEN relations END, counts);
END
$probe$;
