package main

import (
	"context"
	"slices"
	"time"
)

// overlapLimit is how soon a migration must get past transactions that overlap.
const overlapLimit = 5 * time.Second

type targets = map[*contender][2]float64

func both(near, far float64) targets {
	return targets{withSQLQueue: {near, far}, withStepwise: {near, far}}
}

func (l *lab) current(n int, goals targets) race {
	name := "Start when current, " + count(n) + " migrations"
	return race{name: name, applied: history(shop, l.size(n)), rounds: 31, targets: goals}
}

func (l *lab) onePending(goals targets) race {
	n := l.size(200)
	name := "One migration pending, after 200"
	return race{name: name, applied: history(shop, n), pending: newTables(n, 1), rounds: 21, targets: goals}
}

func (l *lab) empty(rounds int, goals targets) race {
	name := "200 migrations on an empty database"
	return race{name: name, pending: newTables(0, l.size(200)), rounds: rounds, targets: goals}
}

func (l *lab) seeding(goals targets) race {
	return race{name: "One file of 500 inserts", applied: history(shop, 1), rounds: 3, targets: goals,
		pending: []migration{dataFile(tableName(shop, 2), l.size(500), 1)}}
}

func (l *lab) busy(name string, rounds int, t traffic) race {
	pending := []migration{addColumn(busyTable, 2)}
	return race{name: name, applied: history(shop, 1), pending: pending, rounds: rounds, traffic: t}
}

func peersSuite(ctx context.Context, l *lab) []*table {
	second := time.Second
	if l.tiny {
		second /= 25
	}
	onDisk := l.current(200, nil)
	onDisk.name, onDisk.onDisk = onDisk.name+" on disk", true
	behindReader := l.busy("Longest client stall, ALTER behind a 5 s reader", 1, longReader(5*second))
	behindReader.targets = both(50, 50)
	past, replicas := history(shop, l.size(20)), l.size(32)

	contenders := []*contender{withSQLQueue, withStepwise, withGoose, withMigrate, withTern, withFloor}
	var heats []heat
	for _, r := range []race{
		l.current(10, both(2.5, 3)),
		l.current(200, both(2.5, 3)),
		l.current(2000, both(2.5, 3)),
		onDisk,
		l.onePending(targets{withSQLQueue: {2, 3.5}}),
		l.empty(3, targets{withSQLQueue: {1.4, 5}, withStepwise: {1.3, 4}}),
		l.seeding(nil),
		{name: "32 replicas at once, 20 pending", applied: past, pending: newTables(len(past), l.size(20)),
			replicas: replicas, rounds: 5,
			targets: targets{withSQLQueue: {2, 5}}},
		{name: "32 replicas at once, none pending", applied: past, replicas: replicas, rounds: 5, targets: both(2, 2)},
		behindReader,
	} {
		field := contenders
		if len(r.pending) > 1 {
			field = append(slices.Clip(field), withStepwiseFloor)
		}
		heats = append(heats, l.compete(ctx, onPostgres, r, field)...)
	}

	// The floor is left out, since its short wait for a lock would never get past these clients.
	field := contenders[:len(contenders)-1]
	clients := overlapping(l.size(16), second/5)
	overlap := l.compete(ctx, onPostgres, l.busy("ALTER under 16 overlapping clients", 1, clients), field)
	return []*table{
		gains(heats),
		times(heats, append(contenders, withStepwiseFloor)),
		disruptions(overlap, field),
	}
}

func backendsSuite(ctx context.Context, l *lab) []*table {
	contenders := []*contender{withSQLQueue, withStepwise, withGoose, withMigrate}
	var heats []heat
	enter := func(b *backend, field []*contender, races ...race) {
		for _, r := range races {
			for _, h := range l.compete(ctx, b, r, field) {
				h.name = b.name + ": " + h.name
				heats = append(heats, h)
			}
		}
	}
	twice, level := both(2, 2), both(1, 1)
	enter(onSQLite, contenders,
		l.current(10, twice), l.current(200, twice), l.current(2000, twice),
		l.onePending(level), l.empty(3, level), l.seeding(level))
	enter(onMySQL, contenders[1:],
		l.current(10, twice), l.current(200, twice), l.onePending(level), l.empty(1, level), l.seeding(level))
	return []*table{gains(heats), times(heats, contenders)}
}
