-- A check or a foreign key is added as NOT VALID, and then validated.
DECLARE
  existing name[] := ARRAY(SELECT conname FROM pg_constraint WHERE conrelid = target);
  new_name name;
  leaf record;
BEGIN
  IF kind = 'add check' OR NOT partitioned THEN
    BEGIN
      -- This is undone, and only finds the name that the server gives it.
      EXECUTE last || ' NOT VALID';
      SELECT conname INTO new_name FROM pg_constraint
        WHERE conrelid = target AND conname <> ALL (existing) AND conparentid = 0;
      RAISE SQLSTATE 'PW999';
    EXCEPTION WHEN SQLSTATE 'PW999' THEN
      NULL;
    END;
    -- There is none if it has merged with a check that the table inherits.
    IF new_name IS NOT NULL THEN
      steps := steps || jsonb_build_object(
        'sql', format('%s ADD CONSTRAINT %I %s NOT VALID', altered, new_name, m->>'after'),
        'undo', format('%s DROP CONSTRAINT IF EXISTS %I', altered, new_name));
      last := format('%s VALIDATE CONSTRAINT %I', altered, new_name);
    END IF;
  ELSE
    -- A partitioned table takes no foreign key that is not valid, so each partition gets one first.
    FOR leaf IN SELECT (pg_identify_object('pg_class'::regclass, relid, 0)).identity
      FROM pg_partition_tree(target) WHERE isleaf
    LOOP
      steps := steps || jsonb_build_object('partition', leaf.identity,
        'sql', format('ALTER TABLE %s ADD CONSTRAINT %I %s NOT VALID', leaf.identity, helper, m->>'after'),
        'undo', format('ALTER TABLE IF EXISTS %s DROP CONSTRAINT IF EXISTS %I', leaf.identity, helper)
      ) || jsonb_build_object('partition', leaf.identity,
        'sql', format('ALTER TABLE %s VALIDATE CONSTRAINT %I', leaf.identity, helper));
    END LOOP;
    -- Each then takes its parent's name. One that was not needed goes.
    last := last || format(E'\n; DO %L', format($do$ DECLARE step text; BEGIN
      FOR step IN SELECT format('ALTER TABLE %%s %%s', k.conrelid::regclass,
          coalesce('RENAME CONSTRAINT %1$I TO ' || quote_ident(parent.conname), 'DROP CONSTRAINT %1$I'))
        FROM pg_constraint k LEFT JOIN pg_constraint parent ON parent.oid = k.conparentid
        WHERE k.conname = %1$L AND k.conrelid IN (SELECT relid FROM pg_partition_tree(%2$L))
      LOOP EXECUTE step; END LOOP; END $do$, helper, identity));
  END IF;
END;
