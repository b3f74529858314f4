-- The comment that every server gives the schema public is not the user's.
SELECT json_build_object('id', n.oid::int8, 'kind', 'schema', 'name', quote_ident(n.nspname), 'schema', n.nspname, 'local', n.nspname,
	'comment', nullif({{comment "pg_namespace" "n.oid" "0"}}, 'standard public schema'),
	{{grants "n.nspacl" "'n'" "n.nspowner"}})
FROM pg_namespace n WHERE n.nspname = 'public' OR n.nspname !~ '^pg_' AND {{ours "pg_namespace" "n.oid"}}

UNION ALL
SELECT json_build_object('id', e.oid::int8, 'kind', 'extension', 'name', quote_ident(e.extname), 'schema', n.nspname, 'local', e.extname,
	'definition', format('SCHEMA %I', n.nspname))
FROM pg_extension e JOIN pg_namespace n ON n.oid = e.extnamespace WHERE e.oid >= 16384

UNION ALL
SELECT json_build_object('kind', 'object', 'schema', n.nspname,
	'name', concat_ws(' ', 'default privileges on',
		CASE d.defaclobjtype WHEN 'r' THEN 'tables' WHEN 'S' THEN 'sequences' WHEN 'f' THEN 'functions' WHEN 'T' THEN 'types'
			WHEN 'n' THEN 'schemas' ELSE 'large objects' END, 'in ' || quote_ident(n.nspname)),
	'definition', string_agg(DISTINCT a.privilege_type || ' to ' ||
		CASE a.grantee WHEN 0 THEN 'PUBLIC' WHEN d.defaclrole THEN 'the owner' ELSE a.grantee::regrole::text END, ', '))
FROM pg_default_acl d LEFT JOIN pg_namespace n ON n.oid = d.defaclnamespace LEFT JOIN LATERAL aclexplode(d.defaclacl) a ON true
GROUP BY n.nspname, d.defaclobjtype

UNION ALL
SELECT json_build_object('id', o.oid::int8, 'kind', 'object', 'name', i.type || ' ' || i.identity, 'schema', i.schema, 'local', i.name)
FROM (
	SELECT tableoid, oid FROM pg_operator UNION ALL SELECT tableoid, oid FROM pg_opclass
	UNION ALL SELECT tableoid, oid FROM pg_cast UNION ALL SELECT tableoid, oid FROM pg_collation
	UNION ALL SELECT tableoid, oid FROM pg_event_trigger UNION ALL SELECT tableoid, oid FROM pg_foreign_server
	UNION ALL SELECT tableoid, oid FROM pg_publication UNION ALL SELECT tableoid, oid FROM pg_publication_rel
	UNION ALL SELECT tableoid, oid FROM pg_ts_config UNION ALL SELECT tableoid, oid FROM pg_ts_dict
) o(catalog, oid)
CROSS JOIN LATERAL pg_identify_object(o.catalog, o.oid, 0) i
WHERE o.oid >= 16384 AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = o.catalog AND objid = o.oid AND deptype IN ('e', 'i') OFFSET 0)
