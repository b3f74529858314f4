package mysqlcatalog

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/reading"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// readPrograms adds the routines and the events.
func (r *Reader) readPrograms(ctx context.Context, conn driver.Querier, stale Stale, roots rootMap) error {
	if r.roots != nil && !stale("function") && !stale("procedure") && !stale("event") {
		for key, objects := range r.roots {
			if key.Kind == schema.Function || key.Kind == schema.Other {
				roots[key] = objects
			}
		}
		return nil
	}
	answers, err := conn.Query(ctx,
		`SELECT routine_type, routine_name FROM information_schema.routines
		WHERE routine_schema = DATABASE() AND routine_type IN ('FUNCTION', 'PROCEDURE') ORDER BY 1`+noLimit,
		`SELECT event_name, CONCAT_WS(' ',
			IF(event_type = 'RECURRING', CONCAT('EVERY ', interval_value, ' ', interval_field), 'ONCE'),
			'ON COMPLETION', on_completion, status, 'DO'), event_definition, event_comment,
			COALESCE(CONCAT('AT ', execute_at), CONCAT('STARTS ', starts), ''), COALESCE(CONCAT('ENDS ', ends), 'NEVER ENDS')
		FROM information_schema.events WHERE event_schema = DATABASE()`+noLimit)
	if err != nil {
		return err
	}
	known := map[[2]string][]*schema.Object{}
	for key, objects := range r.roots {
		if key.Kind == schema.Function && !stale(strings.ToLower(objects[0].Local)) {
			known[[2]string{string(objects[0].Function.Form), objects[0].Local}] = objects
		}
	}
	for _, row := range answers[0] {
		objects := known[[2]string(row)]
		if objects == nil {
			routine, err := readRoutine(ctx, conn, schema.FunctionForm(row[0]), row[1])
			if err != nil {
				return fmt.Errorf("%s %s: %w", strings.ToLower(row[0]), row[1], err)
			}
			if roots[routine.Key()] != nil {
				routine.Name += " as a procedure" // A function may have the same name.
			}
			objects = []*schema.Object{routine}
		}
		roots[objects[0].Key()] = objects
	}
	for _, row := range answers[1] {
		if row[2], err = wholeBody(ctx, conn, "EVENT", row[0], row[2]); err != nil {
			return err
		}
		event := reading.Root(schema.Other, row[0])
		event.Name, event.Comment = "event "+event.Name, row[3]
		event.Other = &schema.OtherDef{Create: []string{row[1] + " " + withoutFormatting(row[2])}}
		event.Other.Options = row[4] + timesSeparator + row[5]
		roots[event.Key()] = []*schema.Object{event}
	}
	return nil
}

const timesSeparator = ", "

// Times returns when an event first runs and when it ends, in its own time zone. It returns nil for any other
// object. The times are not part of the definition, since they may come from the clock.
func Times(object *schema.Object) []string {
	if object == nil || object.Other == nil {
		return nil
	}
	return strings.Split(object.Other.Options, timesSeparator)
}

// wholeBody returns the body of a trigger or an event, given the one in information_schema. That has a
// question mark for each character of four bytes, such as an emoji.
func wholeBody(ctx context.Context, conn driver.Querier, kind, name, body string) (string, error) {
	if !strings.Contains(body, "?") {
		return body, nil
	}
	answers, err := conn.Query(ctx, "SHOW CREATE "+kind+" "+dialect.QuoteName(name))
	if err != nil {
		return "", err
	}
	column, opener := 2, "row"
	if kind == "EVENT" {
		column, opener = 3, "do"
	}
	sql := answers[0][0][column]
	c := tokensOf(sql)
	if c.SkipPast(opener); c.AcceptAny("follows", "precedes") {
		c.Next()
	}
	return c.TextIn(sql), nil
}

func readRoutine(
	ctx context.Context, conn driver.Querier, form schema.FunctionForm, name string,
) (*schema.Object, error) {
	answers, err := conn.Query(ctx, "SHOW CREATE "+string(form)+" "+dialect.QuoteName(name),
		`SELECT ordinal_position, parameter_mode, dtd_identifier, COALESCE(character_set_name, '')
		FROM information_schema.parameters WHERE specific_schema = DATABASE() AND specific_name = `+dialect.QuoteText(name)+
			" AND routine_type = '"+string(form)+"' ORDER BY 1"+noLimit)
	if err != nil {
		return nil, err
	}
	sql := answers[0][0][2]
	c := tokensOf(sql)
	if !c.SkipPast(strings.ToLower(string(form))) {
		return nil, errHidden
	}
	routine := reading.Root(schema.Function, name)
	c.Next()
	routine.Function = &schema.FunctionDef{
		Form: form, SQL: "CREATE " + string(form) + " " + routine.Name + withoutFormatting(c.TextIn(sql)),
	}
	for _, row := range answers[1] {
		routine.Function.Charsets = append(routine.Function.Charsets, row[3])
		switch place, mode, dataType := row[0], row[1], row[2]; {
		case place == "0":
			routine.Type = dataType
		case mode == "IN":
			routine.Function.Arguments = append(routine.Function.Arguments, dataType)
		default:
			routine.Function.Arguments = append(routine.Function.Arguments, mode+" "+dataType)
		}
	}
	routine.Name += "(" + strings.Join(routine.Function.Arguments, ", ") + ")"
	return routine, nil
}

var errHidden = errors.New("this account may not see its text: use its definer, or grant SHOW_ROUTINE (on MariaDB, " +
	"SELECT on mysql.proc)")

func readTriggers(table *schema.Object, rows driver.Rows) (triggers []*schema.Object) {
	for _, row := range rows {
		trigger := reading.Part(table, schema.Trigger, row[0])
		trigger.Trigger = &schema.TriggerDef{SQL: row[1] + " " + row[2] + " FOR EACH ROW " + withoutFormatting(row[3])}
		if row[4] != "1" {
			trigger.Extra = "(fires as number " + row[4] + ")"
		}
		triggers = append(triggers, trigger)
	}
	return triggers
}

// withoutFormatting removes the comments and indentation of stored code, since the mysql
// client keeps or strips those depending on its options. It puts each statement on one
// line.
func withoutFormatting(code string) string {
	var text strings.Builder
	var before sqltext.Token
	for _, token := range tokensOf(code) {
		if before.IsAny(";", "begin") {
			text.WriteString("\n")
		} else if before.Text != "" && before.Offset+len(before.Text) < token.Offset {
			text.WriteString(" ")
		}
		text.WriteString(token.Text)
		before = token
	}
	return text.String()
}
