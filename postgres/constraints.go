package postgres

import (
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
)

// declaredModes gives each deferrable constraint the mode that it was declared with.
const declaredModes = `DO $pawl$ DECLARE wanted text; BEGIN
  FOR wanted IN SELECT DISTINCT format('SET CONSTRAINTS %s.%I %s', connamespace::regnamespace, conname, CASE WHEN condeferred THEN 'DEFERRED' ELSE 'IMMEDIATE' END)
    FROM pg_constraint WHERE condeferrable AND has_schema_privilege(connamespace, 'USAGE') AND NOT pg_is_other_temp_schema(connamespace)
  LOOP
    BEGIN EXECUTE wanted; EXCEPTION WHEN wrong_object_type THEN NULL; END;
  END LOOP;
END $pawl$`

// confineConstraintModes keeps a SET CONSTRAINTS from later files. Nothing undoes
// its ALL, which covers constraints yet to be made, so those are set one by one.
func (w *stepWriter) confineConstraintModes(statement sqltext.Statement) {
	switch statement = statement.Written(); {
	case statement.HasPrefix(dialect, "set", "constraints"):
		if w.constraintsDue && statement.File != w.constraintsSetBy {
			w.out.own(statement.File, declaredModes)
		}
		w.constraintsSetBy, w.constraintsDue = statement.File, true
	case w.constraintsSetBy != "" && statement.File != w.constraintsSetBy:
		if w.constraintsDue {
			w.out.own(statement.File, declaredModes)
		}
		w.constraintsDue = strings.Contains(strings.ToLower(statement.SQL), "deferr")
	}
}
