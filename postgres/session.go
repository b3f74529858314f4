package postgres

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/pawlmigrate/pawl/internal/pgdefaults"
)

// Each file has a session of its own, as it would under psql. The connection is
// the same throughout, so pawl notes what the session holds before any code runs,
// and has the server remove everything else as each file ends.

// baseline is what a session holds when a file begins.
type baseline struct {
	Settings values `json:"settings"`

	// Objects has the statement that would remove each of the caller's cursors,
	// prepared statements and temporary objects.
	Objects []string `json:"objects"`

	// Locks has each advisory lock, pawl's too, as the end of a function's name and its arguments.
	Locks    []string `json:"locks"`
	Channels []string `json:"channels"`
}

const (
	objectsSQL = `SELECT format('CLOSE %I', name) FROM pg_cursors WHERE name <> ''
    UNION ALL SELECT format('DEALLOCATE %I', name) FROM pg_prepared_statements WHERE from_sql
    UNION ALL (SELECT format('DROP %s IF EXISTS %s CASCADE', type, identity)
      FROM pg_depend, pg_identify_object(classid, objid, 0)
      WHERE refclassid = 'pg_namespace'::regclass AND refobjid = pg_my_temp_schema() ORDER BY type <> 'table')`

	locksSQL = `SELECT DISTINCT format('%s(%s)', CASE mode WHEN 'ShareLock' THEN '_shared' END, CASE objsubid
      WHEN 1 THEN (classid::int8 << 32 | objid::int8)::text ELSE classid::int4 || ', ' || objid::int4 END)
    FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()`

	// The transaction's own mode is listed among the settings, and is not the session's.
	sessionSettings = `pg_settings WHERE source = 'session'
      AND name NOT IN ('transaction_isolation', 'transaction_read_only', 'transaction_deferrable')`

	// retakeDefaultsSQL follows a RESET, which knows only the defaults that the connection began with.
	retakeDefaultsSQL = pgdefaults.Take + `
    AND coalesce((SELECT source <> 'session' FROM pg_settings s WHERE s.name = defaults.name),
      current_setting(name, true) = '')`

	// baselineSQL gives a [baseline] as JSON.
	baselineSQL = `jsonb_build_object(
  'settings', (SELECT jsonb_object_agg(name, current_setting(name::text)) FROM (
    SELECT name FROM ` + sessionSettings + ` UNION VALUES ('role'), ('session_authorization')) named),
  'objects', ARRAY(` + objectsSQL + `),
  'locks', ARRAY(` + locksSQL + `),
  'channels', ARRAY(SELECT pg_listening_channels()))`
)

// ending says how to end a file's session.
type ending struct {
	// baseline is a literal that holds a [baseline] as JSON.
	baseline string

	// custom are the custom settings that may have been written.
	custom []string

	// resetAll also clears custom settings that nobody can name, the caller's among them.
	resetAll bool

	// takeDefaults applies what ALTER DATABASE and ALTER ROLE have set, as a new session would.
	takeDefaults bool
}

func (e ending) sql() string {
	reset := `BEGIN
    PERFORM set_config(name, NULL, false) FROM ` + sessionSettings + `
      AND current_setting(name) IS DISTINCT FROM kept->>name;
    PERFORM set_config(name, NULL, false) FROM unnest(` + array(e.custom) + `) name
      WHERE current_setting(name, true) <> '' AND NOT kept ? name;
  EXCEPTION WHEN insufficient_privilege THEN RESET ALL; -- Only a role that the file took on may change it.
  END;`
	if e.resetAll {
		reset = "RESET ALL;"
	}
	if e.takeDefaults {
		reset += "\n  PERFORM " + pgdefaults.Take + " AND NOT kept ? name;"
	}
	return block(`
DECLARE
  baseline jsonb := ` + e.baseline + `; kept jsonb := baseline->'settings'; step text;
  locks text[] := ARRAY(SELECT jsonb_array_elements_text(baseline->'locks'));
  laps text := ` + currentValue(lapsSetting) + `;
BEGIN
  PERFORM set_config('session_authorization', kept->>'session_authorization', false), set_config('role', 'none', false);
  ` + reset + `
  IF laps <> '' THEN PERFORM set_config('` + lapsSetting + `', laps, true); END IF;
  PERFORM set_config(key, value, false) FROM jsonb_each_text(kept - 'role')
    WHERE current_setting(key, true) IS DISTINCT FROM value;
  FOREACH step IN ARRAY ARRAY(` + objectsSQL + `) LOOP
    CONTINUE WHEN baseline->'objects' ? step;
    IF step LIKE 'DROP %' AND (baseline->>'objects') NOT LIKE '%"DROP %' THEN DISCARD TEMP; ELSE EXECUTE step; END IF;
  END LOOP;
  DISCARD SEQUENCES; UNLISTEN *;
  FOR step IN SELECT jsonb_array_elements_text(baseline->'channels') LOOP EXECUTE format('LISTEN %I', step); END LOOP;
  FOREACH step IN ARRAY locks LOOP EXECUTE 'SELECT pg_advisory_xact_lock' || step; END LOOP;
  PERFORM pg_advisory_unlock_all();
  FOREACH step IN ARRAY locks LOOP EXECUTE 'SELECT pg_advisory_lock' || step; END LOOP;
  PERFORM set_config('role', kept->>'role', false);
END;
`)
}

// refuseStaleDefaults stops at a default that has been removed since the session
// began. Only a new session can tell what takes its place.
var refuseStaleDefaults = raiseIf(`EXISTS (SELECT FROM pg_settings WHERE source IN ('database', 'user', 'database user')
  AND name NOT LIKE '%\_timeout' AND name NOT IN (SELECT split_part(entry, '=', 1) `+pgdefaults.Entries+`))`,
	"an earlier file has reset a default that this connection still has: "+
		"apply that file first, and this one on a new connection", pawlRefuses)

// session is what a connection that holds the lock knows of itself.
type session struct {
	pid           string
	idleTimeout   time.Duration
	bytePositions bool

	// imposed are pawl's settings, and callers are the caller's values that they replaced.
	// timeouts are the caller's timeouts, which apply to migrations, but not while pawl waits.
	imposed, callers, timeouts values

	// onCitus is set if statements may run on other nodes too.
	onCitus bool

	// hasRoutines is set if the database has stored code, which any statement may run.
	hasRoutines bool

	// pooled is set unless the client is known to be connected directly to this server process.
	pooled bool

	// unowned is set if the caller cannot have custom settings here, so that RESET ALL takes nothing from it.
	unowned bool

	// hasInvalidIndex is nil until it has been asked.
	hasInvalidIndex *bool

	// baseline is nil until something is about to run that could change the session.
	baseline *baseline

	// asked are the custom settings whose values, if they had any, are in the baseline.
	asked []string

	// code is what all the SQL that could have run so far is able to do.
	code code

	// kept is the part of code's abilities that comes from stored routines and from committed units.
	kept abilities
}

// forgetUndone is called before each attempt. After a statement that no rollback can undo, the run cannot
// retry, and so has no lock budget. A new attempt has its budget until it reaches such a statement itself.
func (s *session) forgetUndone() {
	s.code.abilities &^= (unlocks | actsOutside) &^ s.kept
}

func (s *session) takeBaseline(answer string) error {
	s.baseline = new(baseline)
	if err := json.Unmarshal([]byte(answer), s.baseline); err != nil {
		return fmt.Errorf("read the session's state: %w", err)
	}
	maps.Copy(s.baseline.Settings, s.timeouts)
	maps.Copy(s.baseline.Settings, s.imposed)
	return nil
}

// unasked returns the custom settings of which the baseline knows nothing yet.
func (s *session) unasked() []string {
	names := union(slices.Clone(s.code.written), s.code.read...)
	return slices.DeleteFunc(names, func(name string) bool { return slices.Contains(s.asked, name) })
}

// mayHaveChanged reports whether a custom setting may have been written or reset without its value being known.
func (s *session) mayHaveChanged() bool {
	isUnasked := func(name string) bool { return !slices.Contains(s.asked, name) }
	return !s.unowned && (s.code.has(computesNames|executesUnseen) || slices.ContainsFunc(s.code.written, isUnasked))
}

func (s *session) baselineLiteral() string {
	text, _ := json.Marshal(s.baseline) // It holds only strings.
	return quoteText(string(text))
}

func (s *session) endFile(another bool) string {
	return ending{
		baseline: s.baselineLiteral(), custom: append(slices.Clip(s.code.written), "pawl.lasting"),
		resetAll: s.unowned || s.code.has(computesNames), takeDefaults: another && s.code.has(altersDefaults),
	}.sql()
}

// A summary stands for what a file has left in its session. It is a stored format:
// emptySummary, unknownSummary, or the MD5 that summarySQL describes.
const (
	summarySetting = "pawl.session"
	emptySummary   = "none"
	unknownSummary = "unknown"
)

// summarySQL lists the settings and objects that are not the baseline's. The
// timeouts that pawl overrides are left out, since they cannot change a result.
func (s *session) summarySQL() string {
	custom := slices.DeleteFunc(slices.Clone(s.code.written), func(name string) bool {
		return strings.HasPrefix(name, "pawl.")
	})
	return `(SELECT coalesce(md5(string_agg(item, ' ' ORDER BY item COLLATE "C")), '` + emptySummary + `')
FROM (SELECT ` + s.baselineLiteral() + `::jsonb) given (baseline), LATERAL (
  SELECT name || '=' || current_setting(name) FROM (
    SELECT name FROM ` + sessionSettings + ` AND name NOT LIKE '%\_timeout'
    UNION SELECT unnest(` + array(append(custom, "role", "session_authorization")) + `)) named
  WHERE coalesce(current_setting(name, true), '') <> coalesce(baseline->'settings'->>name, '')
    OR name = 'search_path' AND current_setting(name) IS DISTINCT FROM baseline->'settings'->>name
  UNION SELECT step FROM (` + objectsSQL + `) objects (step) WHERE NOT baseline->'objects' ? step
  UNION SELECT held FROM (` + locksSQL + `) locks (held) WHERE NOT baseline->'locks' ? held) items (item))`
}

// reimposeSQL makes RESET go back to the baseline, as if the session had begun with it.
func (s *session) reimposeSQL() string {
	return `set_config(key, value, false)
FROM jsonb_each_text((` + s.baselineLiteral() + `::jsonb->'settings') - 'role' - 'session_authorization')
WHERE CASE WHEN key LIKE '%.%' THEN current_setting(key, true) = ''
  ELSE key IN (SELECT name FROM pg_settings WHERE source <> 'session') END`
}

// Prepared statements and advisory locks outlive a rollback, so a part of a file that
// is tried again would find those of its first attempt. noteLasting lists those that
// existed at a commit, and dropUnnoted removes the others.
const (
	lastingSQL  = `SELECT format('DEALLOCATE %I', name) FROM pg_prepared_statements WHERE from_sql UNION ` + locksSQL
	noteLasting = "set_config('pawl.lasting', to_jsonb(ARRAY(" + lastingSQL + "))::text, false)"
)

func (s *session) dropUnnoted() string {
	return block(`
DECLARE
  baseline jsonb := ` + s.baselineLiteral() + `; added text; released boolean;
  noted jsonb := coalesce(nullif(current_setting('pawl.lasting', true), ''), '[]');
BEGIN
  FOREACH added IN ARRAY ARRAY(` + lastingSQL + `) LOOP
    CONTINUE WHEN noted ? added OR baseline->'objects' ? added OR baseline->'locks' ? added;
    IF added LIKE 'DEALLOCATE %' THEN EXECUTE added; CONTINUE; END IF;
    LOOP -- A lock can have been taken more than once.
      EXECUTE 'SELECT pg_advisory_unlock' || added INTO released;
      EXIT WHEN NOT released OR added NOT IN (` + locksSQL + `);
    END LOOP;
  END LOOP;
END;
`)
}
