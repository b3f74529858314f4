CREATE TABLE pawl_migrations_work (
  id BIGINT PRIMARY KEY, format INTEGER NOT NULL, migration BIGINT NOT NULL, scope TEXT NOT NULL,
  file TEXT NOT NULL, line INTEGER NOT NULL, col INTEGER NOT NULL, mark INTEGER NOT NULL, statement TEXT NOT NULL,
  tables REGCLASS[] NOT NULL, key JSONB NOT NULL, settings JSONB NOT NULL, steps JSONB,
  cursor TEXT NOT NULL DEFAULT '', rows_done BIGINT NOT NULL DEFAULT 0, rows_total BIGINT NOT NULL DEFAULT 0,
  elapsed_ms BIGINT NOT NULL DEFAULT 0, paused BOOLEAN NOT NULL DEFAULT false, failure TEXT,
  worker TEXT, pid INTEGER, seen_at TIMESTAMPTZ, lease_until TIMESTAMPTZ,
  variables TEXT, opaque BOOLEAN NOT NULL DEFAULT false);

-- An UPDATE that is part of the way through the third of seven passes over a range.
UPDATE orders SET n = 1 WHERE id <= 500 OR id <= 2600 AND id % 7 < 2 OR id <= 1003 AND id % 7 = 2;
INSERT INTO pawl_migrations_work VALUES (
  1798890000000000, 1, 2, '', '0002_step.sql', 2, 1, 1, 'UPDATE orders SET n = n + 1', '{orders}',
  '[{"name": "id", "type": "bigint"}]', '{"TimeZone": "UTC", "DateStyle": "ISO, MDY", "search_path": "public"}', NULL,
  '{"after":["500"],"end":["3000"],"passes":[1,1,1,1,1,1,1],"range":{"until":["2600"],"pass":2,"at":["1003"],"rows":2100,"before":500}}',
  1172, 3000, 85, false, NULL, 'FZ4OQ6T5MLYVSWBCG2XJ7HNDAE', 1, '2020-01-01Z', '2020-01-01 00:00:10Z');

-- A primary key whose index is built, and whose check is yet to be validated.
CREATE UNIQUE INDEX bare_pkey ON bare (id);
ALTER TABLE bare ADD CONSTRAINT pawl_job_1798890000001000 CHECK (id IS DISTINCT FROM NULL) NOT VALID;
INSERT INTO pawl_migrations_work VALUES (
  1798890000001000, 1, 3, '', '0003_step.sql', 2, 1, 1, 'ALTER TABLE bare ADD PRIMARY KEY (id)', '{bare}',
  '[]', '{"search_path": "public"}', '[
    {"sql": "CREATE UNIQUE INDEX CONCURRENTLY bare_pkey ON public.bare USING btree (id)", "bare": true,
      "index": "public.bare_pkey", "undo": "DROP INDEX IF EXISTS public.bare_pkey"},
    {"sql": "ALTER TABLE public.bare ADD CONSTRAINT pawl_job_1798890000001000 CHECK (id IS DISTINCT FROM NULL) NOT VALID",
      "undo": "ALTER TABLE public.bare DROP CONSTRAINT IF EXISTS pawl_job_1798890000001000"},
    {"sql": "ALTER TABLE public.bare VALIDATE CONSTRAINT pawl_job_1798890000001000", "required": ["id"]},
    {"sql": "ALTER TABLE IF EXISTS public.bare ADD CONSTRAINT bare_pkey PRIMARY KEY USING INDEX bare_pkey; ALTER TABLE public.bare DROP CONSTRAINT pawl_job_1798890000001000"}
  ]',
  '2', 0, 0, 40, false, NULL, NULL, NULL, '2020-01-01Z', NULL);
