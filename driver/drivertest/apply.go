package drivertest

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

const broken = "INSERT INTO absent VALUES (1);"

func commitsUnitsInOrder(f *fixture) {
	units := []driver.Unit{
		{
			Steps:   []driver.Step{f.step(1, "CREATE TABLE log (entry VARCHAR(100) NOT NULL);"), f.beside(f.step(2, logs("a")))},
			Changes: []driver.Change{insert(1), insert(2)},
		},
		f.migration(3, "-- only a comment"),
		f.migration(4, "UPDATE log SET entry = 'b' WHERE entry = 'a'; SELECT * FROM log;"+logs("c")),
	}
	var events []string
	attempt := unhurried
	attempt.Started = func(unit, step int) { events = append(events, fmt.Sprintf("+%d.%d", unit, step)) }
	attempt.Finished = func(unit, step int) { events = append(events, fmt.Sprintf("-%d.%d", unit, step)) }

	committed, err := f.locked().Apply(f.ctx, units, attempt)
	f.NoError(err)
	f.Equal(3, committed)
	f.Equal([]string{"+0.0", "-0.0", "+0.1", "-0.1", "+1.0", "-1.0", "+2.0", "-2.0"}, events)
	f.Equal([]string{"b", "c"}, f.log())
	f.Equal([]int64{1, 2, 3, 4}, versions(f.read()))
}

func undoesARefusedUnit(f *fixture) {
	f.createLog()
	s := f.locked()
	second := f.migration(2, logs("2a"))
	second.Steps = append(second.Steps, f.beside(f.step(2, logs("2b")+broken+logs("2c"))))
	f.refused(s, 1, f.migration(1, logs("1")), second, f.migration(3, logs("3")))
	f.Equal([]string{"1"}, f.log())
	f.Equal([]int64{1}, versions(f.read()))
	f.requireLockTaken()

	f.apply(s, f.migration(2, logs("2")), f.migration(3, logs("3")))
	f.Equal([]string{"1", "2", "3"}, f.log())
	f.Equal([]int64{1, 2, 3}, versions(f.read()))
}

func undoesSchemaChanges(f *fixture) {
	if !f.backend.TransactionalDDL {
		f.Skip("the backend cannot roll back DDL")
	}
	s := f.locked()
	f.refused(s, 0, f.migration(1, "CREATE TABLE made (id INTEGER);"+broken))
	f.refused(s, 0, changes(insert(1), insert(1)))
	f.False(f.exists("made"))
	f.False(f.exists("versions"))
	f.apply(s, f.migration(1, "CREATE TABLE made (id INTEGER);"))
	f.True(f.exists("made"))
}

func reportsThePosition(f *fixture) {
	f.createLog()
	s := f.locked()
	refusal := f.refused(s, 0, f.migration(1, logs("é")+"\n\n-- why\n  "+broken+"\n"+logs("after")))
	f.Equal("1.sql", refusal.Statement.File)
	f.Equal("INSERT INTO absent VALUES (1)", refusal.Statement.SQL)
	line, _, _ := refusal.Where()
	f.Equal(4, line)
	f.Contains(refusal.Message, "absent")
	f.Error(refusal.Err, "the client's own error")

	refusal = f.refused(s, 0, f.migration(1, logs("é")+"\nINSERT INTO log\nVALUES ('é') mistake;"))
	if refusal.Position != 0 {
		f.Equal("1.sql:3:14", refusal.Location())
	}
}

func sendsStatementsAsWritten(f *fixture) {
	const text = "? :name $1 @x %s {{1,2}} ; -- /* é😀"
	f.createLog()
	f.run(f.migration(1, "INSERT /* ? $1 */ INTO log -- ?\nVALUES ('"+text+"') -- ; ?"))
	f.Equal([]string{text}, f.log())
}

func stopsAtAnUnreadableFile(f *fixture) {
	f.createLog()
	unreadable := errors.New("the disk has failed")
	unit := f.migration(1, logs("1"))
	failToRead := func(yield func(sqltext.Statement, error) bool) { yield(sqltext.Statement{}, unreadable) }
	unit.Steps = append(unit.Steps, f.beside(driver.Step{Name: "2.sql", Statements: failToRead}))
	s := f.locked()
	_, err := s.Apply(f.ctx, []driver.Unit{unit}, unhurried)
	f.ErrorIs(err, unreadable)
	s.close()
	f.locked()
	f.Empty(f.log())
	f.Empty(versions(f.read()))
}

func runsBareUnits(f *fixture) {
	if !f.backend.Bare {
		f.Skip("the driver runs no bare units")
	}
	f.createLog()
	bare := func(version int64, text string) driver.Unit {
		unit := f.migration(version, text)
		unit.Bare = true
		return unit
	}
	s := f.locked()
	f.refused(s, 4, f.migration(1, logs("1")), bare(2, f.phrases().bare),
		bare(3, logs("3")), f.migration(4, logs("4")), bare(5, broken))
	f.Equal([]int64{1, 2, 3, 4}, versions(f.read()))
	f.requireLockTaken()

	f.apply(s, bare(5, logs("5")))
	f.Equal([]string{"1", "3", "4", "5"}, f.log())
	f.Equal([]int64{1, 2, 3, 4, 5}, versions(f.read()))
}

// execIn runs a statement in a client's transaction, whose type is not known
// here, through its ExecContext or else its Exec.
func execIn(ctx context.Context, tx any, statement string) error {
	method := reflect.ValueOf(tx).MethodByName("ExecContext")
	if !method.IsValid() {
		method = reflect.ValueOf(tx).MethodByName("Exec")
	}
	results := method.Call([]reflect.Value{reflect.ValueOf(ctx), reflect.ValueOf(statement)})
	err, _ := results[len(results)-1].Interface().(error)
	return err
}

func runsFuncs(f *fixture) {
	if f.backend.Tx == nil {
		f.Skip("the driver runs no functions")
	}
	f.createLog()
	function := func(version int64, statement string, outcome error) driver.Unit {
		unit := f.migration(version, logs("file"))
		function := func(ctx context.Context, tx any) error {
			if !reflect.TypeOf(tx).AssignableTo(f.backend.Tx) {
				return fmt.Errorf("got a %T, not a %v", tx, f.backend.Tx)
			}
			return errors.Join(execIn(ctx, tx, statement), outcome)
		}
		unit.Steps = append(unit.Steps, f.beside(driver.Step{Name: "function", Version: version, Func: function}))
		return unit
	}
	const rename = "UPDATE log SET entry = 'seen' WHERE entry = 'file'"
	failure := errors.New("the function has failed")

	s := f.locked()
	f.ErrorIs(f.refused(s, 1, function(1, rename, nil), function(2, rename, failure)).Err, failure)
	f.refused(s, 0, function(2, broken, nil))
	f.Equal([]string{"seen"}, f.log())
	f.requireLockTaken()

	f.apply(s, function(2, rename, nil))
	f.Equal([]string{"seen", "seen"}, f.log())
	f.Equal([]int64{1, 2}, versions(f.read()))
}
