-- Does a job of rows for a script. Each batch takes about 50 ms, and commits with its cursor.
DECLARE
  job record;
  columns text;
  as_text text;
  as_key text;
  after_key text[];
  until_key text[];
  end_key text[];
  condition text;
  statement text;
  batch_size int8 := 100;
  began timestamptz;
BEGIN
  SELECT * INTO job FROM PAWL_WORK WHERE id = current_setting('pawl.id')::int8;
  -- A key whose text would read back as another value becomes NULL.
  SELECT string_agg(name, ', '),
      string_agg(format(CASE WHEN given->'exact' ? (k->>'type') THEN 'concat(%s)'
        ELSE 'CASE WHEN concat(%1$s)::%2$s = %1$s THEN concat(%1$s) END' END, name, k->>'type'), ', '),
      string_agg('%L::' || replace(k->>'type', '%', '%%'), ', ')
    INTO columns, as_text, as_key
    FROM jsonb_array_elements(job.key) k, concat(given->>'qualifier', quote_ident(k->>'name')) name;
  LOOP
    began := clock_timestamp();
    PERFORM set_config('role', current_setting('pawl.job_role'), true), set_config('lock_timeout', '0', true),
      set_config('DateStyle', 'ISO', true), set_config('extra_float_digits', '3', true);
    IF end_key IS NULL THEN
      EXECUTE format('SELECT ARRAY[%s] FROM %s ORDER BY %s LIMIT 1', as_text, given->>'source',
        (SELECT string_agg(quote_ident(k->>'name') || ' DESC', ', ') FROM jsonb_array_elements(job.key) k))
        INTO end_key;
      EXIT WHEN end_key IS NULL;
    END IF;
    condition := CASE WHEN after_key IS NULL THEN 'true'
      ELSE format('(%s) > (%s)', columns, format(as_key, VARIADIC after_key)) END;
    EXECUTE format('SELECT ARRAY[%s] FROM %s WHERE %s AND (%s) <= (%s) ORDER BY %4$s LIMIT 1 OFFSET %6$s',
      as_text, given->>'source', condition, columns, format(as_key, VARIADIC end_key), batch_size - 1) INTO until_key;
    after_key := coalesce(until_key, end_key);
    IF array_position(after_key || end_key, NULL) IS NOT NULL THEN
      RAISE 'a key would read back as another value, so the batches cannot go by it';
    END IF;
    PERFORM set_config(name, job.settings->>name, true) FROM unnest('{DateStyle, extra_float_digits}'::text[]) name;
    condition := format('%s AND (%s) <= (%s)', condition, columns, format(as_key, VARIADIC after_key));
    statement := concat(given->>'before', condition, given->>'after');
    IF given->>'verb' = 'update' THEN
      INCLUDE keep_keys.sql
    ELSE
      EXECUTE statement;
    END IF;

    PERFORM set_config('role', current_setting('pawl.role'), true);
    UPDATE PAWL_WORK SET cursor = jsonb_build_object('after', after_key, 'end', end_key),
        rows_done = rows_done + batch_size, seen_at = clock_timestamp(), lease_until = clock_timestamp() + '1 min'
      WHERE id = job.id AND worker = job.worker;
    IF NOT FOUND THEN
      RAISE 'another process has taken this work: let it finish, and write the plan again';
    END IF;
    EXIT WHEN after_key = end_key;
    COMMIT;
    batch_size := greatest(1, least(20000, 2 * batch_size,
      batch_size * 0.045 / extract(epoch FROM clock_timestamp() - began)));
  END LOOP;
END;
