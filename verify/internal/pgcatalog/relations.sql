-- Each part is a lateral subquery on one relation, so that the cost follows the
-- number of relations asked for and not the size of the catalog. OFFSET 0 keeps
-- the planner, which sees a catalog that is still small, from turning that round.
{{define "each relation"}}SELECT part.object
FROM unnest({{.}}) wanted(oid)
CROSS JOIN LATERAL (SELECT * FROM pg_class WHERE oid = wanted.oid OFFSET 0) c
CROSS JOIN LATERAL (SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace OFFSET 0) n
CROSS JOIN LATERAL (SELECT format('%I.%I', n.nspname, c.relname) AS name, c.oid::int8 AS root) r
CROSS JOIN LATERAL ({{end -}}
{{define "of ours"}}) part(object)
WHERE c.relkind IN ('r', 'p', 'f', 'v', 'm', 'S', 'c') AND c.relpersistence <> 't' AND {{ours "pg_class" "c.oid"}}
	AND (c.relkind <> 'c' OR {{ours "pg_type" "c.reltype"}}){{end -}}
{{define "storage"}}CASE {{.}} WHEN 'p' THEN 'PLAIN' WHEN 'e' THEN 'EXTERNAL' WHEN 'm' THEN 'MAIN'
	ELSE 'EXTENDED' END{{end -}}

{{template "each relation" .}}
	SELECT json_build_object('root', r.root, 'id', r.root, 'name', r.name, 'schema', n.nspname, 'local', c.relname,
		'at', CASE c.relkind WHEN 'c' THEN {{at "pg_type" "c.reltype" "0"}} ELSE {{at "pg_class" "c.oid" "0"}} END,
		'kind', CASE c.relkind WHEN 'v' THEN 'view' WHEN 'm' THEN 'materialized view' WHEN 'S' THEN 'sequence'
			WHEN 'c' THEN 'type' ELSE 'table' END,
		'comment', CASE c.relkind WHEN 'c' THEN {{comment "pg_type" "c.reltype" "0"}}
			ELSE {{comment "pg_class" "c.oid" "0"}} END,
		'owner', {{role "c.relowner"}}, 'shadowed', c.relkind = 'c' AND {{builtInType "c.relname"}},
		'type', s.seqtypid::regtype::text, 'derived', s.owned_by IS NOT NULL,
		CASE c.relkind WHEN 'v' THEN 'view' WHEN 'm' THEN 'view' WHEN 'S' THEN 'sequence' WHEN 'c' THEN 'datatype'
			ELSE 'table' END,
		CASE WHEN c.relkind = 'c' THEN json_build_object('form', 'composite')
		WHEN c.relkind = 'S' THEN json_build_object('start', s.seqstart, 'increment', s.seqincrement, 'min', s.seqmin,
			'max', s.seqmax, 'cache', s.seqcache, 'cycle', s.seqcycle, 'unlogged', c.relpersistence = 'u',
			'ownedby', s.owned_by, 'identity', s.deptype = 'i')
		WHEN c.relkind IN ('v', 'm') THEN json_build_object(
			'method', t.method, 'options', t.options, 'tablespace', t.tablespace,
			'query', rtrim(pg_get_viewdef(c.oid), ';'), 'unpopulated', NOT c.relispopulated)
		ELSE json_build_object('method', t.method, 'options', t.options, 'tablespace', t.tablespace,
			'unlogged', c.relpersistence = 'u', 'oftype', format_type(nullif(c.reloftype, 0), NULL),
			'inherits', (SELECT array_agg(inhparent::regclass::text ORDER BY inhseqno)
				FROM pg_inherits WHERE inhrelid = c.oid),
			'bound', pg_get_expr(c.relpartbound, c.oid),
			'boundcheck', CASE WHEN c.relispartition THEN pg_get_partition_constraintdef(c.oid) END,
			'partitionby', CASE WHEN c.relkind = 'p' THEN pg_get_partkeydef(c.oid) END,
			'replicaidentity', CASE WHEN c.relkind <> 'f' THEN
				CASE c.relreplident WHEN 'n' THEN 'NOTHING' WHEN 'f' THEN 'FULL' WHEN 'i' THEN 'USING INDEX' END END,
			'rowsecurity', c.relrowsecurity, 'forcerowsecurity', c.relforcerowsecurity,
			'server', f.name, 'serveroptions', f.options) END,
		'privileges', {{privileges "t.acl" "t.acl_kind" "c.relowner"}})
	FROM (SELECT
		(SELECT quote_ident(amname) FROM pg_am WHERE oid = c.relam AND amname <> 'heap') AS method,
		c.reloptions ||
			ARRAY(SELECT 'toast.' || unnest(reloptions) FROM pg_class WHERE oid = c.reltoastrelid) AS options,
		(SELECT quote_ident(spcname) FROM pg_tablespace WHERE oid = c.reltablespace) AS tablespace,
		CASE c.relkind WHEN 'c' THEN (SELECT typacl FROM pg_type WHERE oid = c.reltype) ELSE c.relacl END AS acl,
		CASE c.relkind WHEN 'c' THEN 'T' WHEN 'S' THEN 's' ELSE 'r' END::"char" AS acl_kind
		OFFSET 0) t
	LEFT JOIN LATERAL (SELECT q.*, o.* FROM pg_sequence q LEFT JOIN LATERAL (
			SELECT format('%s.%I', attrelid::regclass, attname) AS owned_by, deptype
			FROM pg_depend JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
			WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype IN ('a', 'i') OFFSET 0) o ON true
		WHERE c.relkind = 'S' AND q.seqrelid = c.oid OFFSET 0) s ON true
	LEFT JOIN LATERAL (SELECT (SELECT quote_ident(srvname) FROM pg_foreign_server WHERE oid = ftserver) AS name,
			ARRAY(SELECT unnest(ftoptions) ORDER BY 1) AS options
		FROM pg_foreign_table WHERE c.relkind = 'f' AND ftrelid = c.oid OFFSET 0) f ON true

	UNION ALL
	SELECT json_build_object('root', r.root, 'id', a.attnum, 'kind', 'column', 'parent', r.name,
		'at', {{at "pg_class" "c.oid" "a.attnum"}},
		'name', format('%s.%I', r.name, a.attname), 'schema', n.nspname, 'local', a.attname,
		'comment', {{comment "pg_class" "c.oid" "a.attnum"}},
		'position', a.attnum, 'type', format_type(a.atttypid, a.atttypmod), 'derived', a.attinhcount > 0,
		'extra', CASE WHEN k.connoinherit THEN 'NO INHERIT' END,
		'column', json_strip_nulls(json_build_object('typeid', a.atttypid::int8,
			'collation', CASE WHEN a.attcollation <> y.typcollation THEN a.attcollation::regcollation::text END,
			'notnull', a.attnotnull, 'notnullname', k.conname, 'notnullown', k.conislocal,
			'notnullinvalid', NOT k.convalidated,
			'default', d.expression, 'volatile', d.volatile,
			'generation', CASE a.attgenerated::text || a.attidentity::text
				WHEN 's' THEN 'STORED' WHEN 'v' THEN 'VIRTUAL' WHEN 'a' THEN 'ALWAYS' WHEN 'd' THEN 'BY DEFAULT' END,
			'typenotnull', nullif(y.typnotnull, false), 'typedefault', y.typdefault,
			'redeclared', nullif(a.attislocal AND a.attinhcount > 0, false),
			'storage', {{template "storage" "a.attstorage"}}, 'typestorage', {{template "storage" "y.typstorage"}},
			'compression', CASE a.attcompression WHEN 'p' THEN 'pglz' WHEN 'l' THEN 'lz4' END,
			'statistics', nullif(a.attstattarget, -1),
			-- Some builds give every column a pg_attver, which is new each time. pg_dump leaves it out too.
			'options', CASE WHEN a.attoptions IS NOT NULL THEN (SELECT array_agg(option)
				FROM unnest(a.attoptions) option WHERE NOT starts_with(option, 'pg_attver=')) END,
			'serveroptions', CASE WHEN a.attfdwoptions IS NOT NULL THEN
				ARRAY(SELECT unnest(a.attfdwoptions) ORDER BY 1) END)),
		'privileges', CASE WHEN a.attacl IS NOT NULL THEN {{privileges "a.attacl" "'c'" "c.relowner"}} END)
	FROM pg_attribute a
	CROSS JOIN LATERAL (
		SELECT typcollation, typstorage, typnotnull, typdefault FROM pg_type WHERE oid = a.atttypid OFFSET 0) y
	-- pg_depend leaves out built-in functions, so the stored expression is searched for them.
	LEFT JOIN LATERAL (SELECT pg_get_expr(adbin, adrelid) AS expression, EXISTS (
			SELECT FROM regexp_matches(adbin::text, ':(?:op)?funcid (\d+)', 'g') called
			WHERE (SELECT provolatile FROM pg_proc WHERE oid = called[1]::oid) = 'v') AS volatile
		FROM pg_attrdef WHERE a.atthasdef AND adrelid = c.oid AND adnum = a.attnum OFFSET 0) d ON true
	LEFT JOIN LATERAL (SELECT conname, conislocal, connoinherit, convalidated FROM pg_constraint
		WHERE a.attnotnull AND current_setting('server_version_num')::int >= 180000
			AND conrelid = c.oid AND contype = 'n' AND conkey[1] = a.attnum OFFSET 0) k ON true
	WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped AND c.relkind <> 'S'

	-- NOT NULL is part of its column, though PostgreSQL 18 also lists it here. The
	-- copies of a foreign key for each partition have names that depend on history.
	UNION ALL
	SELECT json_build_object('root', r.root, 'id', k.oid::int8, 'kind', 'constraint', 'parent', r.name,
		'at', {{at "pg_constraint" "k.oid" "0"}},
		'name', format('%s.%I', r.name, k.conname), 'schema', n.nspname, 'local', k.conname,
		'comment', {{comment "pg_constraint" "k.oid" "0"}}, 'derived', k.coninhcount > 0,
		'constraint', json_build_object(
			'form', CASE k.contype WHEN 'p' THEN 'PRIMARY KEY' WHEN 'u' THEN 'UNIQUE' WHEN 'c' THEN 'CHECK'
				WHEN 'f' THEN 'FOREIGN KEY' ELSE 'EXCLUDE' END,
			'clause', regexp_replace(written, ' NOT VALID$', ''), 'notvalid', written LIKE '% NOT VALID',
			'columns', {{columns "c.oid" "k.conkey"}}, 'deferrable', k.condeferrable, 'deferred', k.condeferred,
			'nullsnotdistinct', starts_with(written, 'UNIQUE NULLS NOT DISTINCT'),
			'expression', pg_get_expr(k.conbin, c.oid),
			'redeclared', k.conislocal AND k.coninhcount > 0 AND NOT c.relispartition,
			'copies', CASE WHEN c.relkind = 'p' THEN (WITH RECURSIVE copies AS (SELECT k.oid, k.conrelid, k.conname
					UNION ALL SELECT p.oid, p.conrelid, p.conname FROM copies
					JOIN pg_constraint p ON p.conparentid = copies.oid AND p.confrelid = k.confrelid)
				SELECT json_agg(json_build_object('name', format('%s.%I', conrelid::regclass, conname), 'local', conname)
					ORDER BY conrelid::regclass::text) FROM copies WHERE oid <> k.oid) END,
			'references', CASE WHEN k.contype = 'f' THEN json_build_object('table', k.confrelid::regclass::text,
				'columns', {{columns "k.confrelid" "k.confkey"}}, 'matchfull', k.confmatchtype = 'f',
				'onupdate', k.confupdtype, 'ondelete', k.confdeltype) END))
	FROM pg_constraint k CROSS JOIN LATERAL pg_get_constraintdef(k.oid) written
	WHERE k.conrelid = c.oid AND k.contype NOT IN ('n', 't') AND (k.contype <> 'f' OR k.conparentid = 0)

	-- A constraint's index is listed only if it has something to add.
	UNION ALL
	SELECT json_build_object('root', r.root, 'id', x.oid::int8, 'kind', 'index', 'parent', r.name,
		'at', {{at "pg_class" "x.oid" "0"}},
		'name', format('%I.%I', n.nspname, x.relname), 'schema', n.nspname, 'local', x.relname,
		'comment', d.comment, 'derived', d.backs OR x.relispartition,
		'index', json_build_object('unique', i.indisunique,
			'clause', substr(written, strpos(written, r.name || ' USING ') + length(r.name) + 1),
			'columns', {{columns "c.oid" "i.indkey[0:i.indnkeyatts - 1]"}}, 'options', x.reloptions,
			'partial', i.indpred IS NOT NULL OR i.indexprs IS NOT NULL,
			'nullsnotdistinct', strpos(written, ') NULLS NOT DISTINCT') > 0,
			'tablespace', (SELECT quote_ident(spcname) FROM pg_tablespace WHERE oid = x.reltablespace),
			'invalid', NOT i.indisvalid, 'clustered', i.indisclustered, 'replicaidentity', i.indisreplident,
			'statistics', CASE WHEN i.indexprs IS NOT NULL THEN ARRAY(SELECT attnum || '=' || attstattarget
				FROM pg_attribute WHERE attrelid = x.oid AND attstattarget >= 0 ORDER BY attnum) END,
			'ofconstraint', d.backs,
			'partitionof', CASE WHEN x.relispartition THEN
				(SELECT inhparent::regclass::text FROM pg_inherits WHERE inhrelid = x.oid) END,
			'unnamed', x.relispartition AND x.relname::text = (
				SELECT format('%s_%s_idx', c.relname, string_agg(attname, '_' ORDER BY attnum))
				FROM pg_attribute WHERE attrelid = x.oid)))
	FROM pg_index i
	CROSS JOIN LATERAL (
		SELECT oid, relname, reltablespace, reloptions, relispartition
		FROM pg_class WHERE oid = i.indexrelid OFFSET 0) x
	CROSS JOIN LATERAL (SELECT {{comment "pg_class" "x.oid" "0"}} AS comment, EXISTS (
		SELECT FROM pg_constraint WHERE conrelid = c.oid AND conindid = x.oid AND contype IN ('p', 'u', 'x')) AS backs
		OFFSET 0) d
	CROSS JOIN LATERAL (SELECT pg_get_indexdef(x.oid) AS written
		WHERE NOT d.backs OR NOT i.indisvalid OR i.indisclustered OR i.indisreplident OR x.reltablespace <> 0
			OR d.comment IS NOT NULL OR x.reloptions IS NOT NULL OFFSET 0) w
	WHERE i.indrelid = c.oid
{{template "of ours"}}
