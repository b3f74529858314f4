-- The comment and the owner that every server gives the schema public are not the user's.
SELECT json_build_object('id', n.oid::int8, 'kind', 'schema', 'at', {{at "pg_namespace" "n.oid" "0"}},
	'name', quote_ident(n.nspname), 'schema', n.nspname, 'local', n.nspname,
	'comment', CASE WHEN (n.nspname, d.comment) <> ('public', 'standard public schema') THEN d.comment END,
	'owner', CASE WHEN n.nspname <> 'public' OR n.nspowner >= 16384 THEN {{role "n.nspowner"}} END,
	'namespace', json_build_object('uncommented', n.nspname = 'public' AND d.comment IS NULL,
		'initial', CASE WHEN n.nspname = 'public' THEN (
		SELECT json_agg(json_build_object('grantee', 'PUBLIC', 'name', name))
		FROM unnest('{CREATE, USAGE}'::text[]) name
		WHERE name = 'USAGE' OR current_setting('server_version_num')::int < 150000) END),
	'privileges', {{privileges "n.nspacl" "'n'" "n.nspowner"}})
FROM pg_namespace n CROSS JOIN LATERAL (SELECT {{comment "pg_namespace" "n.oid" "0"}}) d(comment)
WHERE n.nspname = 'public' OR n.nspname !~ '^pg_' AND {{ours "pg_namespace" "n.oid"}}

UNION ALL
SELECT json_build_object('id', e.oid::int8, 'kind', 'extension', 'at', {{at "pg_extension" "e.oid" "0"}},
	'name', quote_ident(e.extname), 'schema', n.nspname, 'local', e.extname,
	'extension', json_build_object('schema', quote_ident(n.nspname), 'relocatable', e.extrelocatable,
		'holdsrows', e.extconfig IS NOT NULL))
FROM pg_extension e JOIN pg_namespace n ON n.oid = e.extnamespace WHERE e.oid >= 16384

UNION ALL
SELECT json_build_object('id', d.oid::int8, 'kind', 'default privileges', 'schema', n.nspname,
	'name', concat_ws(' ', 'on', lower(x.objects), 'in ' || quote_ident(n.nspname), 'for ' || x.role),
	'defaultprivileges', json_build_object('role', x.role, 'on', x.objects, 'schema', quote_ident(n.nspname),
		'privileges', {{acl "d.defaclacl" "d.defaclrole"}},
		'builtin', CASE WHEN n.nspname IS NULL THEN {{acl "x.built_in" "d.defaclrole"}} END))
FROM pg_default_acl d LEFT JOIN pg_namespace n ON n.oid = d.defaclnamespace
CROSS JOIN LATERAL (SELECT {{role "d.defaclrole"}} AS role,
	acldefault(CASE d.defaclobjtype WHEN 'S' THEN 's' ELSE d.defaclobjtype END, d.defaclrole) AS built_in,
	CASE d.defaclobjtype WHEN 'r' THEN 'TABLES' WHEN 'S' THEN 'SEQUENCES' WHEN 'f' THEN 'FUNCTIONS'
		WHEN 'T' THEN 'TYPES' WHEN 'n' THEN 'SCHEMAS' ELSE 'LARGE OBJECTS' END AS objects) x

UNION ALL
SELECT json_build_object('id', e.oid::int8, 'kind', 'event trigger', 'at', {{at "pg_event_trigger" "e.oid" "0"}},
	'name', quote_ident(e.evtname), 'local', e.evtname, 'comment', {{comment "pg_event_trigger" "e.oid" "0"}},
	'owner', {{role "e.evtowner"}},
	'eventtrigger', json_build_object('event', e.evtevent, 'function', {{function "e.evtfoid"}}, 'tags', e.evttags,
		'firing', {{template "firing" "e.evtenabled"}}))
FROM pg_event_trigger e WHERE {{ours "pg_event_trigger" "e.oid"}}

UNION ALL
SELECT json_build_object('id', p.oid::int8, 'kind', 'publication', 'at', {{at "pg_publication" "p.oid" "0"}},
	'name', quote_ident(p.pubname), 'local', p.pubname, 'comment', {{comment "pg_publication" "p.oid" "0"}},
	'owner', {{role "p.pubowner"}},
	'publication', json_build_object('alltables', p.puballtables, 'options', array_remove(ARRAY[
		'publish=' || nullif(concat_ws(', ', CASE WHEN p.pubinsert THEN 'insert' END,
			CASE WHEN p.pubupdate THEN 'update' END, CASE WHEN p.pubdelete THEN 'delete' END,
			CASE WHEN p.pubtruncate THEN 'truncate' END), 'insert, update, delete, truncate'),
		CASE WHEN to_jsonb(p) ->> 'pubgencols' = 's' THEN 'publish_generated_columns=stored' END,
		CASE WHEN p.pubviaroot THEN 'publish_via_partition_root=true' END], NULL)))
FROM pg_publication p

-- PostgreSQL 14 has neither prqual nor prattrs, and there those names find the nulls of the outer query.
UNION ALL
SELECT m.object FROM (SELECT NULL::pg_node_tree AS prqual, NULL::int2vector AS prattrs) absent
CROSS JOIN LATERAL (
	SELECT json_build_object('id', r.oid::int8, 'kind', 'publication member',
		'at', {{at "pg_publication_rel" "r.oid" "0"}},
		'name', format('table %s in %I', r.prrelid::regclass, p.pubname),
		'schema', (pg_identify_object('pg_class'::regclass, r.prrelid, 0)).schema,
		'published', json_build_object('publication', quote_ident(p.pubname), 'table', r.prrelid::regclass::text,
			'where', pg_get_expr(prqual, r.prrelid),
			'columns', ARRAY(SELECT quote_ident(attname) FROM pg_attribute
				WHERE attrelid = r.prrelid AND attnum = ANY (prattrs) ORDER BY attname)))
	FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid) m(object)

-- Nor has it pg_publication_namespace, so those rows are found through what they depend on.
UNION ALL
SELECT json_build_object('id', d.objid::int8, 'kind', 'publication member',
		'at', ARRAY[d.classid::int8, d.objid::int8, 0],
	'name', format('schema %I in %I', a.object_names[1], a.object_args[1]), 'schema', a.object_names[1],
	'published', json_build_object('publication', quote_ident(a.object_args[1]),
		'schema', quote_ident(a.object_names[1])))
FROM pg_depend d CROSS JOIN LATERAL pg_identify_object_as_address(d.classid, d.objid, 0) a
WHERE d.classid = to_regclass('pg_publication_namespace') AND d.refclassid::int8 = 'pg_namespace'::regclass::int8
