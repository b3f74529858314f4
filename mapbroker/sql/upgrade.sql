-- Runs one of the template's statements ahead of its turn, under the template's settings. A table that this makes
-- gets its indexes, partitions and seed rows. Its triggers are there for the seeds that follow them, and no longer.
CREATE PROCEDURE pawl_run_make(wanted integer, making integer[]) LANGUAGE plpgsql AS $$
DECLARE
  entry pawl_run_template := (SELECT t FROM pawl_run_template t WHERE place = wanted);
  part pawl_run_template;
  known oid[] := ARRAY(SELECT oid FROM pg_catalog.pg_class WHERE relname = ANY ((entry.makes || entry.serves)::name[]));
  made text[];
  saved text[] := pawl_run_settings(NULL);
BEGIN
  FOR part IN SELECT * FROM pawl_run_template WHERE kind = 'setting' AND place < wanted ORDER BY place LOOP
    EXECUTE part.statement;
  END LOOP;
  CALL pawl_run_insist(0, making, entry.statement);
  made := ARRAY(SELECT relname FROM pg_catalog.pg_class WHERE relname = ANY (entry.makes::name[]) AND oid <> ALL (known)
    AND relkind IN ('r', 'p', 'm'));
  INSERT INTO pawl_run_marks SELECT 'made early', unnest(made) ON CONFLICT DO NOTHING;

  FOR part IN SELECT * FROM pawl_run_template t WHERE serves && made AND place <> ALL (making)
      AND (kind <> 'trigger'
        OR place < ANY (SELECT place FROM pawl_run_template WHERE kind = 'rows' AND serves && made))
      ORDER BY place LOOP
    IF part.kind IN ('index', 'alter') THEN
      -- If this cannot be done yet, the template will do it.
      PERFORM pawl_run_try(part.statement);
    ELSE
      CALL pawl_run_make(part.place, making || part.place);
    END IF;
  END LOOP;
  FOR part IN SELECT * FROM pawl_run_template WHERE kind = 'trigger' AND serves && made LOOP
    CALL pawl_run_set_aside(part.place);
  END LOOP;
  PERFORM pawl_run_settings(saved);
END $$;

-- A guarded rename does nothing once its new name is taken, and the rows would stay behind.
CREATE PROCEDURE pawl_run_expect_renamed(schema_name text, old_name text, new_name text) LANGUAGE plpgsql AS $$
BEGIN
  IF pawl_run_marked('made early', new_name) AND pawl_run_relation(schema_name, old_name) IS NOT NULL THEN
    RAISE EXCEPTION '% was not renamed, since % had to be made from the template first', old_name, new_name
      USING ERRCODE = 'duplicate_table', HINT = 'Upgrade to the release before this migration, and then to this one.';
  END IF;
END $$;

-- The other installs are those with a version table here, and the given ones. The longest prefix owns a name.
-- Each name comes with an underscore before it.
CREATE PROCEDURE pawl_run_expect_own_names(version_table text, own text[], others text[], names text[])
  LANGUAGE plpgsql AS $$
DECLARE
  stray record;
BEGIN
  others := others || ARRAY(SELECT left(relname, -length(version_table)) FROM pg_catalog.pg_class
    WHERE right(relname, length(version_table)) = version_table AND relnamespace = pawl_run_namespace(''));
  SELECT name, prefix INTO stray FROM unnest(names) marked, substr(marked, 2) name, LATERAL (
      SELECT prefix FROM unnest(own || others) prefix
      WHERE prefix <> '' AND (starts_with(name, prefix) OR strpos(name, '_' || prefix) > 0
        AND to_regclass(quote_ident(name)) IS NOT NULL) ORDER BY length(prefix) DESC LIMIT 1) owner
    WHERE prefix <> ALL (own) LIMIT 1;
  IF FOUND THEN
    RAISE EXCEPTION 'the migration names %, and % is the prefix of another install', stray.name, stray.prefix
      USING ERRCODE = 'invalid_name', HINT = 'Write __PREFIX__, and use WithTemplatedMigrations '
        '(--templated-migrations). If the name is meant, put "-- pawl:allow both-prefixes" and a reason above it.';
  END IF;
END $$;
