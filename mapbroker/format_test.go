package mapbroker_test

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pawlmigrate/pawl/mapbroker"
)

func sha(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:8])
}

func TestLockKeysArePinned(t *testing.T) {
	const component, first, second = "(9053003406240277482)", "(-2372631360426908186)", "(2920497099419217082)"
	for want, broker := range map[string]*mapbroker.Broker{
		"_shared" + component + " " + first + " " + second: v1.offline(t),
		component + " " + first + " " + second:             v1.plus("CREATE SCHEMA IF NOT EXISTS shared;").offline(t),
		"_shared(9061128977940669956) (-8311554935575375910)": v1.offline(t,
			prefixed("Cf_"), mapbroker.WithVersionTable("controller_schema_version"),
			mapbroker.WithLockName("pgschema/migration:postgres-controller")),
	} {
		var locks []string
		lockCall := regexp.MustCompile(`pg_try_advisory_xact_lock(\w*\(-?\d+\))`)
		for _, call := range lockCall.FindAllStringSubmatch(generate(t, broker), -1) {
			if !slices.Contains(locks, call[1]) {
				locks = append(locks, call[1])
			}
		}
		assert.Equal(t, want, strings.Join(locks, " "))
	}
}

func TestVersionRowIsPinned(t *testing.T) {
	t.Parallel()
	r := release{
		"CREATE VIEW __PREFIX__v AS SELECT 1 AS n; " +
			"CREATE FUNCTION __PREFIX__f(a INTEGER DEFAULT 0) RETURNS TEXT LANGUAGE sql AS 'SELECT 1';",
		"-- pawl:min-build 2",
	}
	db := newDatabase(t)
	db.start(r)

	assert.Equal(t, "id integer NO, schema_version integer NO, checksum text YES, min_build bigint YES, note text YES, "+
		"applied_by text YES, applied_host text YES, applied_build text YES, finished_at timestamp with time zone YES, "+
		"duration_us bigint YES, applied_version bigint YES", db.text(`
		SELECT string_agg(concat_ws(' ', column_name, data_type, is_nullable), ', ' ORDER BY ordinal_position)
		FROM information_schema.columns WHERE table_name = 'cf_binary_map_schema_version'`))

	const fingerprint = "205662f061b60e03"
	canonical := func(prefix string) string {
		return "CREATE VIEW " + prefix + "v AS SELECT 1 AS n ;CREATE FUNCTION " + prefix +
			"f ( a INTEGER DEFAULT 0 ) RETURNS TEXT LANGUAGE sql AS 'SELECT 1' ;"
	}
	assert.Equal(t, fingerprint, sha(sha(canonical("cf_map_"))+" "+sha(canonical("cf_binary_map_"))))

	const definition = "{text,int4} f {a} 1 f v u f f f 100 0 SELECT 1"
	assert.Regexp(t, `^1 2 `+fingerprint+` 2 by=`+fingerprint+` build=2 functions=`+sha(definition+"\n"+definition)+
		` parsed=[0-9a-f]{16} catalog=\d\d/\d+ exact=t at=\d{16} replaced= definitions=[0-9a-f]{16},[0-9a-f]{16}$`,
		db.text("SELECT concat_ws(' ', id, schema_version, checksum, min_build, note) FROM cf_map_schema_version"))

	db.start(r.with("a INTEGER", "b INTEGER"))
	assert.Contains(t, db.text("SELECT note FROM cf_map_schema_version"), " replaced="+fingerprint+" ")
	assert.Regexp(t, `^pawl_retired_\d{10}_\d+_cf_map_f$`,
		db.text("SELECT proname FROM pg_proc WHERE proname LIKE '%\\_cf\\_map\\_f'"))
}

func TestRowOfTheFirstReleaseStillOpens(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.start(v1.plus(viewsAndTriggers))
	// That release had the keys in another order, and no list of replaced templates.
	db.exec(both(`UPDATE __PREFIX__schema_version
		SET note = regexp_replace(note, '( functions=.*) exact=t( at=\d+) replaced=', ' exact=f\1\2');`))
	assert.NotContains(t, db.text("SELECT note FROM cf_map_schema_version"), "replaced")
	assert.False(t, db.start(v1.plus(viewsAndTriggers)).Changed)

	defer db.hold("UPDATE cf_map_all SET a = 1")()
	db.start(withTTL.plus(viewsAndTriggers), impatient)
	db.start(v1.plus(viewsAndTriggers), impatient)
	assert.Equal(t, "(text, integer)", db.signatures("cf_map_publish"))
}
