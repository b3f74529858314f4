package scratch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
)

// ErrSharedObject is returned when SQL changes something that the scratch server's databases
// share, in a way that its text does not show.
var ErrSharedObject = errors.New("a block or a function changes a role that the scratch server already had, " +
	"another database, a tablespace, a parameter's privileges or replication, so it was rolled back: " +
	"write that as a statement of its own, or give no scratch URL, to get a throwaway server")

const sharedRoleCode = "PV002"

// sharedRoles are the roles that a server had before a scratch database was made.
// The zero value, which is for a throwaway server, protects none.
type sharedRoles struct {
	names []string

	// check is a quoted PL/pgSQL body that fails if its transaction has changed one of the roles,
	// or anything else that outlasts the scratch database.
	check string
}

// stateOfRoles is a digest of the roles whose OIDs are in $IDS. It leaves out
// their ties to other roles, which end when those are dropped.
const stateOfRoles = `(SELECT pg_catalog.md5(pg_catalog.string_agg(fact, ',' ORDER BY fact)) FROM (
	SELECT ROW(oid, rolname, rolsuper, rolinherit, rolcreaterole, rolcreatedb, rolcanlogin,
		rolreplication, rolbypassrls, rolconnlimit,
		extract(epoch FROM rolvaliduntil), pg_catalog.shobj_description(oid, 'pg_authid'))::text
			FROM pg_catalog.pg_roles WHERE oid = ANY ($IDS)
	UNION ALL SELECT m::text FROM pg_catalog.pg_auth_members m WHERE roleid = ANY ($IDS) AND member = ANY ($IDS)
	UNION ALL SELECT s::text FROM pg_catalog.pg_db_role_setting s
		WHERE setrole = ANY ($IDS) OR setrole = 0 AND setdatabase = 0) facts(fact))`

// roleCheck compares the roles only if this session has written to their catalogs, so
// that a change by another session does not fail it. Only pg_authid shows a new password.
//
// The server's counts of written rows run on past a commit. So a check that passes adds a row
// to the clock for each, and the next check is due only when the two counts differ.
const roleCheck = `$check$ DECLARE unchecked int8 := $UNCHECKED; BEGIN
	IF unchecked = 0 THEN RETURN NULL; END IF;
	IF EXISTS (SELECT FROM pg_catalog.unnest(
		'{pg_authid, pg_auth_members, pg_db_role_setting, pg_shdescription}'::regclass[]) id WHERE
		` + rowsWritten + ` > 0) THEN
		IF $STATE <> '$DIGEST' THEN
			RAISE SQLSTATE '$CODE';
		ELSIF pg_catalog.has_table_privilege('pg_catalog.pg_authid', 'SELECT') THEN
			IF EXISTS (SELECT FROM pg_catalog.pg_authid WHERE oid = ANY ($IDS) AND age(xmin) <= 0) THEN
				RAISE SQLSTATE '$CODE';
			END IF;
		END IF;
	END IF;
	$OTHERS
	INSERT INTO pawl_verify.clock SELECT FROM generate_series(1, unchecked);
	RETURN NULL;
END $check$`

func readSharedRoles(ctx context.Context, conn *pgx.Conn) (roles sharedRoles, _ error) {
	var ids, digest string
	var catalogs []uint32
	const list = `SELECT array_agg(rolname::text), array_agg(oid)::text,
		ARRAY(SELECT oid FROM pg_class WHERE relisshared AND relkind = 'r' AND relname <> 'pg_shdepend') FROM pg_roles`
	if err := conn.QueryRow(ctx, list).Scan(&roles.names, &ids, &catalogs); err != nil {
		return roles, err
	}
	ids = fmt.Sprintf("'%s'::oid[]", ids)
	state := strings.ReplaceAll(stateOfRoles, "$IDS", ids)
	if err := conn.QueryRow(ctx, "SELECT "+state).Scan(&digest); err != nil {
		return roles, err
	}
	// Spelled out, this needs no query, and it is all that most checks evaluate.
	var counts []string
	for _, catalog := range catalogs {
		counts = append(counts, strings.ReplaceAll(rowsWritten, "(id)", fmt.Sprintf("('%d')", catalog)))
	}
	unchecked := strings.Join(counts, " + ") + " - pg_stat_get_xact_tuples_inserted('pawl_verify.clock'::regclass)"
	others, err := checkOfSharedCatalogs(ctx, conn, ids)
	filler := strings.NewReplacer("$STATE", state, "$DIGEST", digest, "$IDS", ids, "$CODE", sharedRoleCode,
		"$OTHERS", others, "$UNCHECKED", unchecked)
	roles.check = filler.Replace(roleCheck)
	return roles, err
}

// changedBy reports whether a statement's words show that it changes one of the roles.
func (r sharedRoles) changedBy(words sqlwords.Words) bool {
	if !words.StartsWith("do") {
		return r.changedAtStartOf(words)
	}
	for i := range words {
		if r.changedAtStartOf(words[i:]) {
			return true
		}
	}
	return false
}

func (r sharedRoles) changedAtStartOf(words sqlwords.Words) bool {
	if len(words) < 3 || len(r.names) == 0 {
		return false
	}
	switch first, rest := words[0], words[1:]; {
	case (first == "alter" || first == "drop") && rest.StartsWith("role", "user", "group"):
		if rest[1:].Index("if", "exists") == 0 {
			rest = rest[2:]
		}
		return rest[1:].StartsWith("all") || r.listedIn(rest[1:])
	case (first == "drop" || first == "reassign") && rest.Index("owned", "by") == 0,
		first == "comment" && rest.Index("on", "role") == 0:
		// What a role owns includes other databases.
		return r.listedIn(rest[2:])
	case first == "security" && rest.StartsWith("label"):
		sides := rest.Split(";")[0].Split("on")
		return len(sides) > 1 && sides[1].StartsWith("role") && r.listedIn(sides[1][1:])
	case first == "grant" || first == "revoke":
		if rest = rest.Split(";")[0]; rest.Index("option", "for") == 1 {
			rest = rest[3:]
		}
		sides := rest.Split("to", "from")
		return len(sides) > 1 && !sides[0].Has("on") && r.listedIn(sides[0]) && r.listedIn(sides[1])
	}
	return false
}

// listedIn reports whether the list of names that the words start with has one of the roles.
func (r sharedRoles) listedIn(words sqlwords.Words) bool {
	for ; len(words) > 0; words = words[2:] {
		if slices.Contains(r.names, words[0]) || words.StartsWith("current_user", "current_role", "session_user") {
			return true
		}
		if !words[1:].StartsWith(",") {
			break
		}
	}
	return false
}

// callRoleCheck runs the deferred checks, and then the role check.
const callRoleCheck = "INSERT INTO pawl_verify.settlements VALUES (true)"

// installRoleCheck returns the SQL that installs the role check as a trigger, or "" if there is no role check.
func (r sharedRoles) installRoleCheck() string {
	if r.check == "" {
		return ""
	}
	return "CREATE FUNCTION pawl_verify.role_check() RETURNS trigger LANGUAGE plpgsql " +
		"SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS " + r.check + `;
		CREATE TRIGGER then_check_roles BEFORE INSERT ON pawl_verify.settlements
			FOR EACH ROW EXECUTE FUNCTION pawl_verify.role_check();
		ALTER TABLE pawl_verify.settlements ENABLE ALWAYS TRIGGER then_check_roles;`
}

// withChecks ends a part with its deferred checks, so that a failure names the file, and then
// with the role check. Both need a transaction. A part that runs outside one is given one only if it runs
// code and can do so in a transaction, since some mistakes show only outside a transaction.
func (r sharedRoles) withChecks(p part) part {
	switch {
	case p.trial != nil || p.bare && (r.check == "" || !p.runsCode() || !canRunInTransaction(p)):
	case r.check == "":
		p.steps = afterFile(p.steps, runDeferred)
	default:
		p.bare, p.steps = false, afterFile(p.steps, callRoleCheck)
	}
	return p
}
