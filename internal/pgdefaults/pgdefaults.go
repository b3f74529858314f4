// Package pgdefaults has the SQL for the settings that a new PostgreSQL session gets from its database and its role.
package pgdefaults

const (
	// Entries is the FROM and WHERE of a query with an entry, as name=value, for each of those settings.
	Entries = `FROM pg_db_role_setting, unnest(setconfig) entry
    WHERE setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
      AND setrole IN (0, to_regrole(quote_ident(session_user))::oid)`

	// Take follows SELECT or PERFORM, and gives the session those that it lacks. More conditions
	// may follow it, on defaults.name.
	Take = `set_config(name, value, false) FROM (
    SELECT DISTINCT ON (1) split_part(entry, '=', 1) AS name, substr(entry, strpos(entry, '=') + 1) AS value
    ` + Entries + `
    ORDER BY 1, setrole DESC, setdatabase DESC) defaults
  WHERE current_setting(name, true) IS DISTINCT FROM value
    AND name NOT IN (SELECT name FROM pg_settings WHERE source = 'client' OR context NOT IN ('user', 'superuser'))`
)
