package author

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// place is what sets one run of the history apart from the others.
type place struct {
	// locale holds options for CREATE DATABASE, and first is SQL to run before the history.
	locale, first string

	// lastLocale is the locale for the last run, if the server needs two others.
	lastLocale string
}

// difference is one way in which a server may differ from the scratch server. Second is a further value to try.
type difference struct{ Name, Value, Second string }

const localeName = "locale"

// listDifferences gives another value for each setting that changes how values are read, printed or
// ordered. Its two time zones are 26 hours apart, so the date in at least one differs from the session's.
// Its locale is C, unless the scratch server sorts as C does. C.UTF-8 does, but knows more letters than C,
// so it needs C as a second value.
const listDifferences = `SELECT name, CASE WHEN current_setting(name) = one THEN other ELSE one END, '' FROM (VALUES
		('DateStyle', 'SQL, DMY', 'ISO, MDY'), ('IntervalStyle', 'sql_standard', 'postgres'),
		('extra_float_digits', '0', '1'), ('bytea_output', 'escape', 'hex'), ('xmlbinary', 'hex', 'base64'),
		('default_text_search_config', 'pg_catalog.simple', 'pg_catalog.english'),
		('timezone_abbreviations', 'Australia', 'Default')) settings(name, one, other)
	UNION ALL
	SELECT 'TimeZone', CASE WHEN (now() AT TIME ZONE 'UTC+12')::date <> current_date THEN 'UTC+12' ELSE 'UTC-14' END, ''
	UNION ALL
	SELECT 'locale', CASE
		WHEN 'a' < 'B' THEN plain
		ELSE concat((SELECT format('LOCALE %L', collctype) FROM pg_collation
				WHERE collprovider = 'c' AND collencoding = pg_char_to_encoding(getdatabaseencoding())
					AND collctype IS NOT NULL AND lower(collctype) NOT IN ('c', 'posix')
				ORDER BY starts_with(collctype, 'C.'), collname LIMIT 1),
			(SELECT ' LOCALE_PROVIDER icu ICU_LOCALE ''en''' FROM pg_collation
				WHERE has_providers AND collname = 'en-x-icu' AND getdatabaseencoding() = 'UTF8' LIMIT 1)) END,
		CASE WHEN 'a' > 'B' AND upper('é') <> 'é' THEN plain ELSE '' END
	FROM (SELECT current_setting('server_version_num')::int >= 150000) server(has_providers),
		concat('LOCALE ''C''', CASE WHEN has_providers THEN ' LOCALE_PROVIDER libc' END) plain`

func readDifferences(ctx context.Context, conn *pgx.Conn) ([]difference, error) {
	rows, _ := conn.Query(ctx, listDifferences)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[difference])
}

// otherPlace returns a place with each difference that Freeze does not name, and the names of those.
func (s *squashing) otherPlace() (other place, names string) {
	var varied []string
	for _, d := range s.differences {
		if slices.ContainsFunc(s.Freeze, func(name string) bool { return strings.EqualFold(name, d.Name) }) {
			continue
		}
		if varied = append(varied, d.Name); d.Name == localeName {
			other.locale, other.lastLocale = d.Value, d.Second
		} else {
			other.first += fmt.Sprintf("SET %s = %s;", d.Name, dialect.QuoteText(d.Value))
		}
	}
	return other, strings.Join(varied, ", ")
}

// A server may have no second language or currency to switch to, and another answer could be trimmed back
// into the first. So the database that imitates another server has these in place of the built-in functions.
// They fail if they are asked for the locale's words or signs.
var formatters = map[string]string{
	"to_char": formatter("to_char", "anyelement", "text", hasLocalWords+" OR "+hasLocalSigns+
		" AND (SELECT typcategory = 'N' FROM pg_type WHERE oid = pg_typeof($1))"),
	"to_number": formatter("to_number", "text", "numeric", hasLocalSigns),
	"to_date":   formatter("to_date", "text", "date", hasLocalWords),
	"to_timestamp": formatter("to_timestamp", "text", "timestamptz", hasLocalWords) + `;
		CREATE FUNCTION ` + otherCatalogs + `.to_timestamp(float8) RETURNS timestamptz IMMUTABLE
		RETURN pg_catalog.to_timestamp($1)`,
	"cash_words": `(anyelement) RETURNS text LANGUAGE plpgsql STRICT
		AS $$BEGIN RAISE assert_failure USING MESSAGE = 'money follows the locale'; END$$;
		CREATE FUNCTION ` + otherCatalogs + `.cash_words(text) RETURNS text RETURN ` + otherCatalogs + `.cash_words(0)`,
}

// formatter returns the definition of a stand-in. Its error is one that WHEN OTHERS does not catch.
func formatter(name, takes, returns, followsLocale string) string {
	return fmt.Sprintf(`(%s, text) RETURNS %s LANGUAGE plpgsql STRICT STABLE AS $$BEGIN
		IF %s THEN RAISE assert_failure USING MESSAGE = format('the format %%L follows the locale', $2); END IF;
		RETURN pg_catalog.%s($1, $2); END$$`, takes, returns, followsLocale, name)
}

const (
	hasLocalWords = `regexp_replace($2, '"[^"]*"', '', 'g') ~* 'TM'`
	hasLocalSigns = `regexp_replace($2, '"[^"]*"|PL|SG', '', 'gi') ~* '[LGD]'`
)
