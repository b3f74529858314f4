package postgres

// Files that share a transaction must each behave as if they had committed, so a file's
// deferred checks and triggers run when it ends. SET CONSTRAINTS ALL cannot be undone, and
// also covers constraints yet to be made, so these statements name each constraint instead.
var (
	// runDeferred runs what is pending, and gives each constraint the mode that it was declared with.
	runDeferred = setConstraints("('IMMEDIATE'), ("+declaredMode+")", "condeferrable")

	// runOwnDeferred is enough unless a file has set the modes. It leaves out other tenants' constraints, which can
	// be many, and can be dropped at any time. Nothing is pending on a table that the transaction has not locked.
	runOwnDeferred = setConstraints("('IMMEDIATE'), ("+declaredMode+")", `oid = ANY (ARRAY(
      SELECT tgconstraint FROM pg_trigger WHERE tgdeferrable AND tgrelid = ANY (
        ARRAY(SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'relation')
        || `+membersOf(schemasOnPath, "pg_class")+")))")

	// declareModes undoes an earlier file's SET CONSTRAINTS ALL for a constraint that has just been made.
	declareModes = setConstraints("("+declaredMode+")", "condeferrable")
)

const declaredMode = "CASE WHEN condeferred THEN 'DEFERRED' ELSE 'IMMEDIATE' END"

func setConstraints(modes, which string) string {
	return block(`
DECLARE wanted text; BEGIN
  FOR wanted IN SELECT format('SET CONSTRAINTS %s.%I %s', connamespace::regnamespace, conname, mode)
    FROM pg_constraint, LATERAL (VALUES ` + modes + `) modes (mode)
    WHERE ` + which + ` AND has_schema_privilege(connamespace, 'USAGE') AND NOT pg_is_other_temp_schema(connamespace)
    ORDER BY mode DESC, oid
  LOOP
    IF wanted LIKE '%IMMEDIATE' THEN EXECUTE wanted; CONTINUE; END IF;
    -- Another table's constraint may have the same name, and not be deferrable.
    BEGIN EXECUTE wanted; EXCEPTION WHEN wrong_object_type THEN NULL; END;
  END LOOP;
END;
`)
}
