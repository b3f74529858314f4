package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/pawlmigrate/pawl/mapbroker"
)

var verbSizes = [2]int{10, 500}

func verbsSuite(ctx context.Context, l *lab) []*table {
	courses := []course{{"No database", onSQLite, verbSizes, fileVerbs}}
	for _, b := range []*backend{onPostgres, onSQLite, onMySQL} {
		courses = append(courses, course{b.name, b, verbSizes, func(n int) []step { return databaseVerbs(b, n) }})
	}
	t := &table{
		caption: "The whole command, from its start to its exit.",
		header: []string{
			"Backend", "Verb", count(verbSizes[0]) + " migrations", count(verbSizes[1]) + " migrations", "Command's CPU", "Peak",
		},
	}
	for _, o := range l.takeAll(ctx, courses) {
		t.rows = append(t.rows, []string{
			o.course.name, o.step, duration(o.small.elapsed), duration(o.large.elapsed),
			duration(o.large.processor), megabytes(o.large.peak),
		})
	}
	return []*table{t}
}

func verb(line, says string) step { return command(withStepwise.name, line, says) }

func generate() step { return command(brokerUser.policy, "generate", mapbroker.GeneratedFile) }

func fileVerbs(n int) []step {
	text, _ := template(n, 1)
	return []step{
		verb("init", "pawl.toml").on(directory{}),
		verb("new add_orders", fmt.Sprintf("%04d_add_orders", n+1)).called("`new`").
			on(layout(reversibleLayout).files(history(shop, n))),
		generate().called("`generate`, as many statements").on(directory{mapbroker.TemplateFile: text}),
	}
}

// databaseVerbs uses stepwise, the one policy that has every verb on every backend.
func databaseVerbs(b *backend, n int) []step {
	all := history(shop, n)
	files := layout(reversibleLayout).files(all)
	last := fmt.Sprintf(`extra_%d\b`, n)
	const changed = `"changed": ?true`
	recorded := func(ctx context.Context, db *database) error {
		return lane{contender: withStepwise, db: db}.at(ctx, all)
	}
	forget := func(ctx context.Context, db *database) error { return db.exec(ctx, "DROP TABLE "+withStepwise.table) }

	edited := slices.Clone(all)
	edited[0].up += "SELECT 1;\n"
	// goose records a history for the schema that is already there.
	leaveToGoose := func(ctx context.Context, db *database) error {
		if err := forget(ctx, db); err != nil {
			return err
		}
		return withGoose.apply(ctx, db, withGoose.layout.files(slices.Repeat([]migration{{up: "SELECT 1;\n"}}, n)))
	}

	steps := []step{
		verb("plan", last).on(files).repeated(),
		verb("up --json", changed).called("`up`, all pending").proved(recorded),
		verb("up --json", `"changed": ?false`).called("`up`, none pending").repeated(),
		verb("check", "").repeated(),
		verb("status --exit-code", fmt.Sprintf(`\b0*%d\b`, n)).called("`status`").repeated(),
		verb("down --yes --json", changed).called("`down`, one step").proved(leaves(shop, all[:n-1])),
		verb("up --json", changed).called("`up`, one pending").proved(recorded),
		verb("verify --json", `"findings"`).called("`verify`"),
	}
	if b == onPostgres {
		steps = append(steps, verb("drift", ""), verb("dump", last))
	}
	return append(steps,
		verb(fmt.Sprintf("baseline %d --yes --json", n), changed).called("`baseline`").after(forget).proved(recorded),
		verb("adopt --yes --json", changed).called("`adopt`").after(leaveToGoose).proved(recorded),
		verb("repair --yes --json", changed).called("`repair`").on(layout(reversibleLayout).files(edited)),
	)
}
