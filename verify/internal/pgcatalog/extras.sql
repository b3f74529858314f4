-- Each row is an Extra. $1 is the schema in which names are written unqualified. $2 names pawl's own tables.
WITH holders(class, id, kind, name, acl, acl_kind, owner, own_table) AS (
	SELECT tableoid, oid, 'ROUTINE', oid::regprocedure::text, proacl, 'f', proowner, ''
	FROM pg_proc WHERE oid < 16384 AND proacl IS NOT NULL AND pronamespace = 'pg_catalog'::regnamespace
	UNION ALL
	SELECT tableoid, oid, 'LANGUAGE', quote_ident(lanname), lanacl, 'l', lanowner, ''
	FROM pg_language WHERE lanacl IS NOT NULL
	UNION ALL
	SELECT c.tableoid, c.oid, 'TABLE', concat(quote_ident(nullif(nspname, $1)) || '.', quote_ident(relname)),
		relacl, 'r', relowner, CASE WHEN c.oid < 16384 THEN '' ELSE format('%I.%I', nspname, relname) END
	FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
	WHERE relacl IS NOT NULL AND (nspname = 'pg_catalog' OR relname = ANY ($2))
), privileges AS (
	SELECT own_table, format(CASE WHEN is_held THEN 'GRANT %s ON %s %s TO %s%s' ELSE 'REVOKE %s ON %s %s FROM %s' END,
		string_agg(privilege_type, ', ' ORDER BY privilege_type), kind, name,
		CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
		CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END) AS sql
	FROM holders CROSS JOIN LATERAL (
		SELECT grantee, privilege_type, bool_or(is_grantable) AS is_grantable, bool_and(is_held) AS is_held FROM (
			SELECT *, true AS is_held FROM aclexplode(acl)
			UNION ALL
			SELECT *, false FROM aclexplode(coalesce(
				(SELECT initprivs FROM pg_init_privs WHERE (objoid, classoid, objsubid) = (id, class, 0)),
				acldefault(acl_kind::"char", owner)))) now_and_at_first
		WHERE grantee <> owner GROUP BY 1, 2 HAVING bool_and(is_held) = bool_or(is_held)) changed
	GROUP BY own_table, kind, name, grantee, is_grantable, is_held
)
SELECT sql, sql, own_table, '' FROM privileges

UNION ALL
SELECT '', '', format('%s.%I', relnamespace::regnamespace, relname), '' FROM pg_class WHERE relname = ANY ($2)

UNION ALL
SELECT '', '', '', extname || ' ' || extversion FROM pg_extension

-- Only some versions of the server list an array type or a row type as a member.
UNION ALL
SELECT format('%s %s, as a member of the extension %I', type, identity, extname), '', '', extname || ' ' || extversion
FROM pg_extension e JOIN pg_depend d ON (refclassid, refobjid, deptype) = (e.tableoid, e.oid, 'e')
CROSS JOIN LATERAL pg_identify_object(classid, objid, objsubid)
WHERE NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (d.classid, d.objid, 'i') OFFSET 0)

UNION ALL
SELECT format('the user mapping for %I on %I', usename, srvname),
	format('CREATE USER MAPPING FOR %s SERVER %I',
		CASE usename WHEN 'public' THEN 'PUBLIC' WHEN current_user THEN 'CURRENT_USER' ELSE quote_ident(usename) END,
		srvname) ||
	coalesce(' OPTIONS (' || (SELECT string_agg(format('%I %L', option_name, option_value), ', ')
		FROM pg_options_to_table(umoptions)) || ')', ''), '', ''
FROM pg_user_mappings

UNION ALL
SELECT format('the comment on the extension %I', name),
	format('COMMENT ON EXTENSION %I IS %L', name, obj_description(oid, 'pg_extension')), '', ''
FROM pg_extension JOIN pg_available_extensions ON name = extname
WHERE obj_description(oid, 'pg_extension') IS DISTINCT FROM comment

UNION ALL
SELECT format('version %s of the extension %I', installed_version, name), '', '', ''
FROM pg_available_extensions WHERE installed_version <> default_version

UNION ALL
SELECT format('the security label on %s %s', type, identity),
	format('SECURITY LABEL FOR %I ON %s %s IS %L', provider, upper(replace(type, 'table column', 'column')), identity,
		label), '', ''
FROM pg_seclabel CROSS JOIN LATERAL pg_identify_object(classoid, objoid, objsubid)

UNION ALL
SELECT sql, sql, '', '' FROM (
	SELECT format('ALTER %s %s DEPENDS ON EXTENSION %I', upper(type), identity, extname)
	FROM pg_depend JOIN pg_extension e ON (refclassid, refobjid, deptype) = (e.tableoid, e.oid, 'x')
	CROSS JOIN LATERAL pg_identify_object(classid, objid, objsubid)) dependencies(sql)

UNION ALL
SELECT format('the subscription %I', subname), '', '', '' FROM pg_subscription JOIN pg_database d ON d.oid = subdbid
WHERE datname = current_database()

UNION ALL
SELECT 'the comment on the database', '', '', '' FROM pg_database
WHERE datname = current_database() AND oid >= 16384 AND shobj_description(oid, 'pg_database') IS NOT NULL

ORDER BY 1, 2
