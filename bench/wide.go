package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/mapbroker"
)

// stretch is how many times larger the large input is than the small one, and
// slack is how much more than that its time may grow and still count as linear.
const (
	stretch = 5
	slack   = 1.5
)

const (
	mainClient = "pgxpool"
	theCommand = "the command"
)

// user is a policy, and what runs it: a client, or the command.
type user struct{ policy, via string }

func (u user) String() string { return u.policy + ", " + u.via }

func (u user) migrate(changes bool) step {
	if u.via == theCommand {
		return command(u.policy, "up --json", fmt.Sprintf(`"changed": ?%t`, changes))
	}
	s := step{program: clientProgram, args: []string{"--policy", u.policy, "--client", u.via}, says: "^current "}
	if changes {
		s.says = "^changed "
	}
	return s
}

func (u user) apply() step { return u.migrate(true).called("apply") }

func (u user) restart() step { return u.migrate(false).called("start when current").repeated() }

func (u user) gate() step {
	if u.via == theCommand {
		return command(u.policy, "check", "").called("the gate").repeated()
	}
	s := u.migrate(false).called("the gate").repeated()
	s.args, s.says = append(s.args, "--gate"), "^admitted "
	return s
}

var (
	queueUser    = user{"sqlqueue", mainClient}
	stepwiseUser = user{"stepwise", mainClient}
	brokerUser   = user{"mapbroker", mainClient}
)

func wideSuite(ctx context.Context, l *lab) []*table {
	var courses []course
	add := func(name string, b *backend, size int, steps func(int) []step) {
		courses = append(courses, course{name, b, [2]int{size / stretch, size}, steps})
	}
	files := func(input string, b *backend, size int, migrations func(int) []migration, users ...user) {
		for _, u := range users {
			add(fmt.Sprintf("%s: %s", input, u), b, size, func(n int) []step {
				all := migrations(n)
				return []step{u.apply().on(layout(plainLayout).files(all)).proved(leaves(shop, all)), u.restart(), u.gate()}
			})
		}
	}
	data := func(count int, oneStatement bool) func(int) []migration {
		return func(rows int) (all []migration) {
			perStatement := 1
			if oneStatement {
				perStatement = rows
			}
			for i := range count {
				all = append(all, dataFile(tableName(shop, i+1), rows, perStatement))
			}
			return all
		}
	}
	const rowsPerMegabyte = megabyte / rowSize
	queueVia := func(via string) user { return user{queueUser.policy, via} }
	stepwiseCommand := user{stepwiseUser.policy, theCommand}

	files("5,000 files", onPostgres, 5000, func(n int) []migration { return history(shop, n) },
		queueUser, stepwiseUser,
		queueVia("pgx.Conn"), queueVia("pgx/stdlib"), queueVia("lib/pq"), queueVia("sqlx"), stepwiseCommand)
	oneFile := func(n int) []migration { return []migration{shortRows(n)} }
	files("50 MB in 1,000,000 statements", onPostgres, 1_000_000, oneFile, queueUser)
	files("50 MB in 250,000 statements", onPostgres, 50*rowsPerMegabyte, data(1, false), stepwiseUser, queueVia("lib/pq"))
	files("50 MB in one statement", onPostgres, 50*rowsPerMegabyte, data(1, true),
		queueUser, stepwiseUser, queueVia("pgx/stdlib"), queueVia("lib/pq"), stepwiseCommand)
	files("50 files of 1 MB", onPostgres, rowsPerMegabyte, data(50, true), queueUser, stepwiseCommand)
	files("Five files of 20 MB", onPostgres, 20*rowsPerMegabyte, data(5, true), queueUser, stepwiseUser)
	files("50 MB in 250,000 statements on SQLite", onSQLite, 50*rowsPerMegabyte, data(1, false), stepwiseCommand)
	add("A template of 2,000 statements: "+brokerUser.String(), onPostgres, 2000, templateSteps)
	add("900 files: "+brokerUser.String(), onPostgres, 900, brokerHistorySteps)
	add("50 MB in two statements: "+brokerUser.String(), onPostgres, 25*rowsPerMegabyte, brokerDataSteps)
	add("A catalog of 20,000 tables", onPostgres, 20000, catalogSteps)
	return []*table{growth(l.takeAll(ctx, courses))}
}

// brokerLeaves returns a check that every variant has the tables, and this release's functions.
func brokerLeaves(tables []migration, release int) func(context.Context, *database) error {
	return func(ctx context.Context, db *database) error {
		for _, variant := range mapbroker.DefaultVariants() {
			expanded := slices.Clone(tables)
			for i := range expanded {
				expanded[i].table = variant.Expand(expanded[i].table)
			}
			if err := db.holds(ctx, variant.Expand(templatePrefix), expanded); err != nil {
				return err
			}
			call := fmt.Sprintf("SELECT %s_debit(0, 0)", expanded[len(expanded)-1].table)
			if err := db.expect(ctx, call, release); err != nil {
				return err
			}
		}
		return nil
	}
}

func templateSteps(statements int) []step {
	first, tables := template(statements, 1)
	second, _ := template(statements, 2)
	return []step{
		brokerUser.apply().on(directory{mapbroker.TemplateFile: first}).proved(brokerLeaves(tables, 1)),
		brokerUser.restart(),
		brokerUser.gate(),
		brokerUser.apply().called("replace every function").on(directory{mapbroker.TemplateFile: second}).
			proved(brokerLeaves(tables, 2)),
		generate().called("`pawl generate`"),
	}
}

// brokerUpgrade installs a small template, and then applies migrations to its table.
func brokerUpgrade(migrations func(table *migration) []string) []step {
	text, tables := template(1, 1)
	next := directory{mapbroker.TemplateFile: text}
	for i, sql := range migrations(&tables[0]) {
		next[fmt.Sprintf("%s/%03d.sql", mapbroker.MigrationsDir, i+2)] = everyVariant(sql)
	}
	return []step{
		brokerUser.apply().called("").on(directory{mapbroker.TemplateFile: text}),
		brokerUser.apply().on(next).proved(brokerLeaves(tables, 1)),
		brokerUser.restart(),
	}
}

func brokerHistorySteps(n int) []step {
	return brokerUpgrade(func(table *migration) (all []string) {
		for i := range n {
			seed := fmt.Sprintf("INSERT INTO %s (id, owner) VALUES (%d, 'seed') ON CONFLICT DO NOTHING;\n", table.table, i)
			all = append(all, seed)
		}
		table.rows = n
		return all
	})
}

func brokerDataSteps(rows int) []step {
	return brokerUpgrade(func(table *migration) []string {
		table.rows = rows
		return []string{inserts(table.table, rows, rows)}
	})
}

// catalogSteps runs each policy in a database with many tables that are not its own.
func catalogSteps(tables int) (steps []step) {
	for _, u := range []user{stepwiseUser, queueUser, brokerUser} {
		apply := u.apply()
		if prefix := u.policy + "_"; u == brokerUser {
			text, made := template(20, 1)
			apply = apply.on(directory{mapbroker.TemplateFile: text}).proved(brokerLeaves(made, 1))
		} else {
			all := history(prefix, 20)
			apply = apply.on(layout(plainLayout).files(all)).proved(leaves(prefix, all))
		}
		for _, s := range []step{apply, u.restart(), u.gate()} {
			steps = append(steps, s.called(u.policy+", "+s.name))
		}
	}
	steps[0].before = func(ctx context.Context, db *database) error {
		// One transaction for them all would overflow the server's lock table.
		const batch = 1000
		for from := 1; from <= tables; from += batch {
			if err := db.exec(ctx, fmt.Sprintf(`DO $$ BEGIN FOR i IN %d..%d LOOP
				EXECUTE format('CREATE TABLE other_%%s (id BIGINT, amount BIGINT)', i); END LOOP; END $$`,
				from, min(tables, from+batch-1))); err != nil {
				return err
			}
		}
		return db.exec(ctx, "VACUUM ANALYZE pg_class, pg_attribute, pg_type, pg_depend", "CHECKPOINT")
	}
	dump := command(brokerUser.policy, "dump --live", fmt.Sprintf(`other_%d\b`, tables))
	return append(steps, dump.called("`pawl dump --live`"))
}

func memoryLimit(u usage) int { return 3*u.largestFile + 50*megabyte }

func growth(outcomes []outcome) *table {
	t := &table{
		caption: fmt.Sprintf("Each input at 1/%d of its size, and at full size.", stretch),
		header: []string{
			"Input", "Step", "Small", "Large", "Growth", "Linear", "Client's CPU", "Peak, small", "Peak, large", "Memory limit",
		},
	}
	for _, o := range outcomes {
		grew := float64(o.large.elapsed) / float64(o.small.elapsed)
		within := o.small.peak <= memoryLimit(o.small) && o.large.peak <= memoryLimit(o.large)
		t.rows = append(t.rows, []string{
			strings.TrimSuffix(o.course.name, ", "+mainClient), o.step, duration(o.small.elapsed),
			duration(o.large.elapsed), ratio(grew),
			verdict(grew <= stretch*slack), duration(o.large.processor), megabytes(o.small.peak), megabytes(o.large.peak),
			megabytes(memoryLimit(o.large)) + ", " + verdict(within),
		})
	}
	return t
}
