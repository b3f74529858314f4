package postgres

import (
	"context"
	"slices"
)

// anyRoutineSQL gives a row if the database has a routine of its own. As a subquery, the bound is quicker to plan.
func anyRoutineSQL() string {
	return "SELECT 1 FROM pg_proc WHERE oid >= (SELECT " + firstUserOID + "::oid) ORDER BY oid LIMIT 1"
}

// storedCodeSQL asks for the stored routines, whether each is shared, and whether any constraint can be deferred.
// Each argument is a condition for one of those. Tenants have copies of the same routines,
// which are sent once. The query leaves out Citus's own functions, and those that verify puts in a
// scratch database, since they hide no error and leave nothing in the session. A routine's
// SET clauses follow its body, since a call leaves such a custom setting empty.
func storedCodeSQL(routines, shared, constraints string) []string {
	return []string{
		`SELECT lanname IN ('sql', 'plpgsql'), coalesce(pg_get_function_sqlbody(p.oid), prosrc)
  || array_to_string(ARRAY(SELECT format(E'\nALTER SET %s =', split_part(c, '=', 1)) FROM unnest(proconfig) c), ''),
  ` + shared + `
FROM pg_proc p JOIN pg_language l ON l.oid = prolang WHERE ` + routines + ` AND lanname NOT IN ('c', 'internal')
  AND pronamespace <> ALL (ARRAY(
    SELECT oid FROM pg_namespace WHERE nspname IN ('pawl_verify', 'pg_catalog', 'citus_internal'))) GROUP BY 1, 2`,
		"SELECT EXISTS (SELECT FROM pg_constraint WHERE condeferrable AND " + constraints + ")",
	}
}

// sharedRoutineSQL holds for a routine that several schemas may call, each with its own search path: one
// that is on the path, or that has no copy in another schema. An extension means its own types.
func (c *conn) sharedRoutineSQL(ctx context.Context) (string, error) {
	own := confinement(c.tables.ledger.Schema)
	switch isNeighbour, err := c.isTenantsNeighbour(ctx); {
	case err != nil:
		return "", err
	case isNeighbour:
		own = "" // The other tenants call this schema's routines too.
	case own == "":
		return "false", nil
	}
	return `(bool_or(pronamespace = ANY (` + own.otherSchemas() + `)) OR min(pronamespace) = max(pronamespace))
  AND bool_or(coalesce(proconfig::text, '') NOT LIKE '%search_path%') AND NOT EXISTS (
    SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = max(p.oid) AND deptype = 'e')`, nil
}

// statefulExpressionSQL asks whether a view, a rule, a default, a check, a policy or a trigger's condition
// calls set_config or takes an advisory lock for the session. Those functions have fixed OIDs.
const statefulExpressionSQL = `EXISTS (SELECT FROM (
  SELECT oid, ev_action FROM pg_rewrite UNION ALL SELECT oid, adbin FROM pg_attrdef
  UNION ALL SELECT oid, typdefaultbin FROM pg_type UNION ALL SELECT oid, conbin FROM pg_constraint
  UNION ALL SELECT oid, polqual FROM pg_policy UNION ALL SELECT oid, polwithcheck FROM pg_policy
  UNION ALL SELECT oid, tgqual FROM pg_trigger UNION ALL SELECT oid, proargdefaults FROM pg_proc
) stored (oid, tree) WHERE oid >= ` + firstUserOID + ` AND tree ~ ':funcid (2078|288[0-36-9]) ')`

const probing = "looking at the defaults and checks"

// probe comes before an INSERT where there has been no survey, which would cost a round trip. It
// fails if a stored expression could change the session, and the attempt is then made again with one.
func (a *application) probe() {
	fleet := a.conn.fleetShare
	if a.probed || fleet != nil && fleet.probed.Load() {
		return
	}
	a.call(probing, "1 / (NOT "+statefulExpressionSQL+")::int")
	if a.probed = true; fleet != nil {
		a.then(false, func() { fleet.probed.Store(true) })
	}
}

// survey takes the session's baseline, and finds out what the database's stored code can do.
//
// That means reading every tenant's routines. So the runs of a fleet share one reading, and
// each adds those of its own schema, which an earlier migration may have created since.
func (c *conn) survey(ctx context.Context) error {
	var stored code
	var questions []string
	if c.fleetShare != nil && c.fleetShare.stored.Load() != nil {
		stored.add(*c.fleetShare.stored.Load())
		own := schemaNamed(c.tables.schema)
		questions = append(storedCodeSQL("p.oid = ANY ("+membersOf(own, "pg_proc")+")", "false",
			"conrelid = ANY ("+membersOf(own, "pg_class")+")"), "SELECT false")
	} else {
		shared, err := c.sharedRoutineSQL(ctx)
		if err != nil {
			return err
		}
		questions = append(storedCodeSQL("p.oid >= "+firstUserOID, shared, "true"), "SELECT "+statefulExpressionSQL)
	}
	answers, err := c.rows(ctx, slices.Concat(questions, []string{"SELECT " + baselineSQL + "::text"})...)
	if err != nil {
		return err
	}
	for _, routine := range answers[0] {
		body := codeIn(routine[1])
		if routine[2] != "t" {
			body.abilities &^= sharesTypes
		}
		stored.add(body)
		stored.gain(goCode.abilities|catchesCancel, routine[0] != "t") // pawl cannot read other languages either.
	}
	stored.gain(defers, answers[1][0][0] == "t")
	stored.gain(keepsState|computesNames, answers[2][0][0] == "t")
	if c.fleetShare != nil && c.fleetShare.stored.CompareAndSwap(nil, &stored) {
		// In a large fleet, a probe would take longer than a shortcut may.
		c.fleetShare.probed.Store(answers[2][0][0] != "t")
	}
	c.session.code.add(stored)
	c.session.kept |= stored.abilities
	return c.session.takeBaseline(answers[3][0][0])
}
