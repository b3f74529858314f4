-- Finds the key that the batches go by and every table that the statement uses, or the reason for a refusal.
-- The migration may hold its table locks meanwhile, so a long query is not even planned if it can find nothing.
DECLARE
  assigned name[] := ARRAY(SELECT jsonb_array_elements_text(m->'assigned'));
  inserts bool := m->>'verb' IS NOT DISTINCT FROM 'insert';
  changes_key bool;
  plan jsonb;
  scans regclass[];
  aggregates bool;
  may_meet_twice bool;
  hidden_operators regnamespace;
  code text;
  directly bool;
  views text[];
  subquery text;
  once regproc;
  reader regproc;
  functions oid[];
  bodies text;
  triggers oid[];
  repeated name;
  onlooker regproc;
  dynamic bool;
  runs_query CONSTANT text := '(query_to_xml|dblink)\w*\s*\(';
  runs_text CONSTANT text := '\mexecute\M|\m' || runs_query;

  -- These are the tables that it changes, with their children and parents,
  -- and those that its functions and its triggers name.
  family oid[];
  parents oid[];
  cascaded oid[];
  called regclass[];
  triggered regclass[];
  overtaken regclass;
  fired text[];
  further text;
BEGIN
  target := (m->>'relation')::regclass;
  -- A domain gives way to its base type, since the keys that are there may break a check that is not valid.
  SELECT jsonb_agg(jsonb_build_object('name', attname, 'type', (
        WITH RECURSIVE bases (id, modifier) AS (SELECT atttypid, atttypmod
          UNION ALL SELECT typbasetype, typtypmod FROM pg_type, bases WHERE oid = id AND typtype = 'd')
        SELECT format_type(id, modifier) FROM bases JOIN pg_type ON oid = id AND typtype <> 'd')) ORDER BY n),
      bool_or(attname = ANY (assigned) OR attgenerated <> '' AND m->>'verb' = 'update'),
      -- Without its type's own operators, a key such as citext would be compared in another order than it is sorted.
      min((SELECT min(oprnamespace) FROM pg_opclass c JOIN pg_amop ON amopfamily = opcfamily
        JOIN pg_operator o ON o.oid = amopopr
        WHERE c.oid = indclass[n - 1] AND oprname = '<' AND NOT pg_operator_is_visible(o.oid)))
    INTO key, changes_key, hidden_operators
    FROM pg_index, unnest(indkey) WITH ORDINALITY k (number, n)
      LEFT JOIN pg_attribute ON (attrelid, attnum) = (target, number)
    WHERE indrelid = target AND indisunique AND indisvalid AND indpred IS NULL AND n <= indnkeyatts
    GROUP BY indexrelid, indisprimary, indnkeyatts
    -- No range of keys includes a null, which a child may allow, and so does a NOT NULL that is not valid.
    HAVING bool_and(attname IS NOT NULL AND NOT EXISTS (
      WITH RECURSIVE descent (member) AS (SELECT target::oid
        UNION SELECT inhrelid FROM pg_inherits, descent WHERE inhparent = member AND NOT (m->'only')::bool)
      SELECT FROM descent JOIN pg_attribute a ON a.attrelid = member AND a.attname = pg_attribute.attname
      WHERE NOT a.attnotnull OR EXISTS (SELECT FROM pg_constraint
        WHERE conrelid = member AND contype = 'n' AND conkey[1] = a.attnum AND NOT convalidated)))
    ORDER BY indisprimary DESC, 2, indnkeyatts, indexrelid LIMIT 1;

  IF kind = 'rows' THEN
    BEGIN
      EXECUTE 'EXPLAIN (VERBOSE, FORMAT JSON) ' || (m->>'sql') INTO plan;
    EXCEPTION WHEN invalid_column_reference OR undefined_object THEN
      IF NOT inserts OR m->>'sql' !~* '\mon\s+conflict\M' THEN
        RAISE;
      END IF;
      RAISE USING MESSAGE = SQLERRM, ERRCODE = SQLSTATE,
        HINT = 'If a marked statement makes the key that ON CONFLICT needs, put that in an earlier migration.';
    END;
    -- Citus shows the plan for one shard, whose name is the table's with a number added.
    scans := ARRAY(SELECT coalesce(
        CASE WHEN plan @? 'strict $.** ? (exists (@."Remote Plan"))' THEN
          to_regclass(format('%I.%I', node->>'Schema', regexp_replace(node->>'Relation Name', '_\d+$', ''))) END,
        to_regclass(format('%I.%I', node->>'Schema', node->>'Relation Name'))) FROM
      jsonb_path_query(plan, 'strict $.** ? (exists (@."Relation Name") && @."Node Type" like_regex "Scan")') node);
    -- An INSERT into a view writes the table behind it.
    SELECT to_regclass(format('%I.%I', plan#>>'{0,Plan,Schema}', plan#>>'{0,Plan,Relation Name}')) INTO item
      FROM pg_class WHERE oid = written AND relkind = 'v' AND plan#>'{0,Plan}' ? 'Schema';
    written := coalesce(item::regclass, written);
    family := ARRAY(WITH RECURSIVE descent (member) AS (
      SELECT written::oid UNION SELECT inhrelid FROM pg_inherits, descent WHERE inhparent = member) TABLE descent);
    parents := ARRAY(WITH RECURSIVE ascent (member) AS (
      SELECT written::oid UNION SELECT inhparent FROM pg_inherits, ascent WHERE inhrelid = member) TABLE ascent);
    cascaded := ARRAY(WITH RECURSIVE descent (id) AS (
      SELECT written::oid UNION SELECT conrelid FROM pg_constraint, descent WHERE confrelid = id AND NOT inserts
        AND CASE m->>'verb' WHEN 'delete' THEN confdeltype ELSE confupdtype END IN ('c', 'n', 'd')) TABLE descent);

    -- An upsert fails if it meets a row twice. It cannot, if a unique key of the source fills the arbiter's columns.
    may_meet_twice := plan#>>'{0,Plan,Conflict Resolution}' = 'UPDATE' AND NOT EXISTS (
      SELECT FROM pg_index source, pg_index arbiter JOIN pg_class ON oid = arbiter.indexrelid,
        jsonb_path_query_first(plan, 'lax $.Plan.Plans ? (@."Parent Relationship" == "Outer").**.Output') outputs
      WHERE source.indrelid = target AND source.indisunique AND source.indisvalid AND source.indpred IS NULL
        AND arbiter.indrelid = written AND plan#>'{0,Plan,Conflict Arbiter Indexes}' ? relname
        AND ARRAY(SELECT quote_ident(attname) FROM unnest(source.indkey[:source.indnkeyatts - 1]) number
          LEFT JOIN pg_attribute ON (attrelid, attnum) = (target, number))
        <@ ARRAY(SELECT regexp_replace(outputs->>(number - 1), '^("([^"]|"")+"|\w+)\.', '')
          FROM unnest(arbiter.indkey[:arbiter.indnkeyatts - 1]) number WHERE number > 0));

    -- A plan does not show the views that it has gone through, but they are locked.
    SELECT m->>'sql', true, array_agg(relation) INTO code, directly, called FROM pg_lock_status()
      WHERE pid = pg_backend_pid() AND relation >= '16384' AND (SELECT relkind = 'v' FROM pg_class WHERE oid = relation);
    IF called IS NOT NULL THEN
      SELECT array_agg(id), array_agg(rtrim(body, ';')) INTO called, views FROM (
        INCLUDE reach.sql
      ) found WHERE NOT is_function AND id = ANY (called);
    END IF;
    directly := false;
    SELECT concat_ws(' ', m->>'sql', string_agg(text #>> '{}', ' ')) INTO code
      FROM jsonb_path_query(plan, 'strict $.** ? (@.type() == "string" && @ like_regex "[(]")') text;
    tables := tables || called || written || cascaded::regclass[]
      || ARRAY(SELECT coalesce(pg_partition_root(scan), scan) FROM unnest(scans) scan)
      || ARRAY(SELECT to_regclass(replace(name[1], $q$''$q$, $q$'$q$))
        FROM regexp_matches(code, $re$nextval\('((?:[^']|'')+)'::regclass$re$, 'g') name);
    -- The plan does not name the sequence of an identity column as it does others.
    tables := tables || ARRAY(SELECT pg_get_serial_sequence(written::text, attname)::regclass
      FROM pg_attribute WHERE attrelid = written AND attidentity <> '' AND NOT attisdropped
        AND (inserts OR attname = ANY (assigned)));
    -- A column's default may look for a value that is free, which is the same in batches.
    code := CASE WHEN inserts THEN concat(m->>'sql', ' ', array_to_string(views, ' ')) ELSE code END;
    SELECT array_agg(id) FILTER (WHERE NOT is_function), min(through) FILTER (WHERE id = ANY (family || parents)),
        array_agg(id) FILTER (WHERE is_function), string_agg(body, ' ') INTO called, reader, functions, bodies FROM (
      INCLUDE reach.sql
    ) found;

    dynamic := m->>'sql' ~* ('\m' || runs_query) OR EXISTS (
      SELECT FROM pg_proc WHERE oid = ANY (functions) AND prolang IN (
        SELECT oid FROM pg_language WHERE lanname IN ('sql', 'plpgsql')) AND prosrc ~* runs_text);

    -- The server's own triggers are known by their functions, since PostgreSQL 14 also calls a partition's internal.
    SELECT string_agg(tgfoid::regproc || '()', ' '), min(tgname) FILTER (WHERE tgtype & 1 = 0 AND tgrelid = written
        AND tgoldtable IS NULL AND tgnewtable IS NULL AND prosrc ~* '\m(insert\s+into|update\s+\S+\s+set)\M'),
        array_agg(pg_trigger.oid)
      INTO code, repeated, triggers FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
      WHERE tgrelid = ANY (family || CASE m->>'verb' WHEN 'delete' THEN cascaded END) AND tgfoid >= '16384'
        AND tgenabled IN ('A', CASE current_setting('session_replication_role') WHEN 'replica' THEN 'R' ELSE 'O' END)
        AND (tgtype & CASE m->>'verb' WHEN 'insert' THEN 4 WHEN 'delete' THEN 8 ELSE 16 END) <> 0
        AND (m->>'verb' <> 'update' OR tgattr = '' OR EXISTS (SELECT FROM pg_attribute
          WHERE attrelid = tgrelid AND attnum = ANY (tgattr) AND attname = ANY (assigned)));
    SELECT concat_ws(' ', code, string_agg(pg_get_expr(adbin, adrelid), ' ')) INTO code
      FROM pg_attrdef WHERE adrelid = written AND inserts;
    fired := ARRAY[code];

    -- What those triggers and the functions write sets off further triggers.
    LOOP
      code := array_to_string(fired, ' ');
      IF code <> '' THEN
        SELECT triggered || array_agg(id) FILTER (WHERE NOT is_function)::regclass[], string_agg(body, ' '),
            functions || array_agg(id) FILTER (WHERE is_function) INTO triggered, code, functions FROM (
          INCLUDE reach.sql
        ) found;
      END IF;
      SELECT string_agg(DISTINCT tgfoid::regproc || '()', ' ') INTO further FROM (
        INCLUDE writes.sql
      ) found JOIN pg_trigger ON tgrelid = id AND tgtype & events <> 0 AND tgfoid >= '16384'
      WHERE tgenabled IN ('A', CASE current_setting('session_replication_role') WHEN 'replica' THEN 'R' ELSE 'O' END)
        AND (tgtype & events <> 16 OR tgattr = '' OR EXISTS (SELECT FROM pg_attribute
          WHERE attrelid = id AND attnum = ANY (tgattr) AND coalesce(attname = ANY (columns),
            strpos(lower(concat(m->>'sql', bodies, code)), lower(attname)) > 0)));
      EXIT WHEN further IS NULL OR further = ANY (fired);
      fired := fired || further;
    END LOOP;
    tables := ARRAY(SELECT t FROM unnest(tables || called || triggered) WITH ORDINALITY listed (t, n)
      WHERE t IS NOT NULL GROUP BY t ORDER BY min(n));

    -- A function, a trigger or a foreign key may change a table that the statement reads, or the rows of a later batch.
    WITH RECURSIVE reads (member, root, is_scanned) AS (
      SELECT t::oid, t, t = ANY (scans || target) FROM unnest(scans || target || called) t
      UNION SELECT inhrelid, root, is_scanned FROM pg_inherits, reads WHERE inhparent = member)
    SELECT root INTO overtaken FROM reads JOIN (
      INCLUDE writes.sql
    ) found ON id = member WHERE CASE
      WHEN cause = 'statement' THEN false
      -- A DELETE ends the same if some of its rows go early. A foreign key to its own table has a refusal of its own.
      WHEN id = ANY (family) AND m->>'verb' = 'delete' THEN cause <> 'key' AND events <> 8
      -- In a table that is joined by that very key, each row reads only what is its own.
      WHEN cause = 'key' THEN id = ANY (family) OR NOT coalesce(m->'joined' ?& columns::text[], false)
      WHEN cause = 'function' THEN is_scanned
      ELSE is_scanned OR id <> ALL (family) END;

    -- A trigger that runs after the plain statement finds all of its rows changed, and after a batch only some.
    SELECT string_agg(tgfoid::regproc || '()', ' ') INTO code FROM pg_trigger
      WHERE oid = ANY (triggers) AND tgtype & 2 = 0;
    IF code IS NOT NULL THEN
      onlooker := (
        INCLUDE onlooker.sql
      );
    END IF;

    -- A subquery, a view or a function in FROM that can stand alone is evaluated once for a statement.
    FOR subquery IN SELECT jsonb_array_elements_text(m->'subqueries') UNION ALL SELECT unnest(views)
      UNION ALL SELECT 'SELECT ' || (f #>> '{}') FROM jsonb_path_query(plan, 'lax $.**."Function Call"') f
    LOOP
      SELECT p.oid INTO once FROM regexp_matches(lower(subquery), '(\w+)"?\s*\(', 'g') name
        JOIN pg_proc p ON proname = name[1]::name AND provolatile = 'v' AND proname <> 'clock_timestamp'
          AND (pg_function_is_visible(p.oid) OR strpos(subquery, pronamespace::regnamespace::text) > 0);
      CONTINUE WHEN once IS NULL;
      BEGIN
        EXECUTE 'EXPLAIN ' || subquery;
        EXIT;
      EXCEPTION WHEN syntax_error_or_access_rule_violation THEN
        once := NULL;
      END;
    END LOOP;

    -- The tables that functions and triggers lead to have triggers and foreign keys of their own.
    triggered := triggered || called || cascaded::regclass[];
    WHILE NOT triggered <@ ARRAY[written] LOOP
      SELECT string_agg(tgfoid::regproc || '()', ' ') INTO code FROM pg_trigger
        WHERE tgrelid = ANY (triggered) AND tgrelid <> ALL (family) AND tgfoid >= '16384';
      SELECT array_agg(id) FILTER (WHERE NOT is_function AND id <> ALL (tables)),
          functions || array_agg(id) FILTER (WHERE is_function) INTO triggered, functions FROM (
        SELECT id, is_function FROM (
          INCLUDE reach.sql
        ) found UNION SELECT conrelid, false FROM pg_constraint WHERE confrelid = ANY (triggered)
          AND confrelid <> ALL (cascaded) AND ARRAY[confdeltype, confupdtype] && '{c,n,d}') beyond;
      tables := tables || triggered;
    END LOOP;
    -- Code that puts SQL together can use tables that it does not name.
    opaque := EXISTS (SELECT FROM pg_proc p JOIN pg_language l ON l.oid = prolang WHERE p.oid = ANY (functions)
      AND lanname NOT IN ('c', 'internal') AND (lanname NOT IN ('sql', 'plpgsql') OR prosrc ~* runs_text));
  END IF;
  IF inserts THEN
    BEGIN
      EXECUTE 'EXPLAIN ' || (m->>'ordered');
    EXCEPTION WHEN grouping_error THEN
      aggregates := true;
    WHEN undefined_column THEN
      NULL; -- It is a view, and so has no key.
    END;
  END IF;

  refusal := CASE
    WHEN key IS NULL THEN format('%s has no key to go by: give it a primary key, '
      'or a unique index on columns that are NOT NULL, in an earlier migration '
      '(a NOT NULL must be valid, and hold for tables that inherit from it)', target)
    WHEN changes_key THEN format('it changes the key of %s, by which the batches go', target)
    WHEN NOT current_setting('array_nulls')::bool THEN 'with array_nulls off, a key may not read back as it was written'
    WHEN hidden_operators IS NOT NULL
      THEN format('the operators that compare the key of %s are in the schema %s: add that to the search_path',
        target, hidden_operators)
    WHEN aggregates THEN 'its aggregate would see only the rows of one batch'
    WHEN may_meet_twice THEN format('its DO UPDATE may meet a row again in a later batch, where the plain statement '
      'would fail: fill the columns of ON CONFLICT with a unique key of %s, or write DO NOTHING', target)
    -- An UPDATE or a DELETE scans its table, and each partition or child, once.
    WHEN inserts AND written = target OR EXISTS (
        SELECT FROM unnest(scans) scan WHERE scan = ANY (family) GROUP BY scan HAVING count(*) > (NOT inserts)::int)
      THEN format('it reads other rows of %s, which earlier batches would have changed: '
        'copy what it needs to another table first', written)
    WHEN reader IS NOT NULL THEN format('%s may read other rows of %s, which earlier batches would have changed: '
      'pass it the values that it needs', reader, written)
    WHEN repeated IS NOT NULL THEN format('the trigger %I writes once for each statement, and so would for each '
      'batch: give it a transition table, or disable it until the work is done', repeated)
    WHEN dynamic THEN format('it calls code that runs text as SQL, and so may read rows of %s that earlier batches '
      'would have changed: write the query out, or fill a table with its result first', written)
    WHEN overtaken IS NOT NULL
      THEN format('it reads %s, which earlier batches would have changed through a function, a trigger '
        'or a foreign key: copy what it needs to another table first', overtaken)
    WHEN onlooker IS NOT NULL THEN format('the trigger function %s reads other rows of %s and inserts rows, and would '
      'find only some of them changed: disable its trigger until the work is done', onlooker, written)
    WHEN once IS NOT NULL THEN format('a subquery calls %s once for the whole statement, and would call it again for '
      'each batch: fill a table with its result first, or declare the function STABLE if it is', once)
    WHEN m->>'verb' <> 'update' AND EXISTS (SELECT FROM pg_constraint
        WHERE conrelid = written AND confrelid = ANY (cascaded) AND (inserts OR confdeltype <> 'c'))
      THEN format('rows of %s refer to each other, and may fall into different batches', written)
    WHEN kind = 'rows' AND EXISTS (SELECT FROM pg_rewrite WHERE ev_class = written AND rulename <> '_RETURN')
      THEN format('%s has rules, which would run again for each batch', written)
    WHEN row_security_active(target)
      THEN format('row security may hide keys of %s from this role: migrate as one that bypasses it', target)
  END;
END;
