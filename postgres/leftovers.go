package postgres

import "slices"

// leftovers are what files have made that would stay on the caller's connection.
type leftovers struct {
	tempTables []string

	// prepared statements outlive even a rollback.
	prepared []string
}

func (l *leftovers) note(f footprint) {
	if f.temporary && f.creates != "" && !slices.Contains(l.tempTables, f.creates) {
		l.tempTables = append(l.tempTables, f.creates)
	}
	if f.prepares != "" && !slices.Contains(l.prepared, f.prepares) {
		l.prepared = append(l.prepared, f.prepares)
	}
}

func (l *leftovers) add(more leftovers) {
	l.tempTables, l.prepared = append(l.tempTables, more.tempTables...), append(l.prepared, more.prepared...)
}

// remove and deallocate allow for what the files have removed themselves.
func (l *leftovers) remove() []string {
	statements := l.deallocate()
	for _, name := range l.tempTables {
		table := "to_regclass(" + quoteText(name) + ")"
		statements = append(statements, block("IF EXISTS (SELECT FROM pg_class WHERE oid = "+table+" AND relpersistence = 't' AND pg_has_role(relowner, 'USAGE')) THEN "+
			"EXECUTE format('DROP TABLE %s CASCADE', "+table+"); END IF;"))
	}
	return statements
}

func (l *leftovers) deallocate() (statements []string) {
	for _, name := range l.prepared {
		statements = append(statements, block("IF EXISTS (SELECT FROM pg_prepared_statements WHERE name = "+quoteText(name)+") THEN "+
			"EXECUTE "+quoteText("DEALLOCATE "+quoteName(name))+"; END IF;"))
	}
	return statements
}
