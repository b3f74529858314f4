package main

import "fmt"

// style is how to run one of the example programs, and how to call it.
type style struct {
	program, about string

	// processes gives the arguments of each process of a node, in the order in
	// which they start. The last one serves.
	processes [][]string

	// row returns the nth row to write.
	row func(n int) row

	// stored is a query for the id and value of every row, and backlog is one that counts
	// the rows not yet there. Both bypass the program, and read its tables directly.
	stored, backlog string
}

// row is something to write, and the result that is expected.
type row struct {
	id                  string
	writePath, readPath string
	body, want          string
}

var styles = []style{brokerStyle, queueStyle}

var brokerStyle = style{
	program:   "mapbroker",
	about:     "every node migrates as it starts (pgx)",
	processes: [][]string{{"-listen", "127.0.0.1:0"}},
	row: func(n int) row {
		variant, value := "json", fmt.Sprintf(`{"n": %d}`, n)
		if n%2 == 1 {
			variant, value = "binary", fmt.Sprintf("\x01%d", n)
		}
		path := fmt.Sprintf("/%s/channel%d/key%d", variant, n%50, n)
		return row{id: path, writePath: path, readPath: path, body: value, want: value}
	},
	stored: `SELECT concat_ws('/', '/json', channel, key), data::text FROM cf_map_state
		UNION ALL SELECT concat_ws('/', '/binary', channel, key), convert_from(data, 'UTF8') FROM cf_binary_map_state`,
	backlog: `SELECT 0`,
}

var queueStyle = style{
	program:   "sqlqueue",
	about:     "a node is a processor, which migrates (sqlx), and a gated producer (lib/pq)",
	processes: [][]string{{"processor"}, {"-listen", "127.0.0.1:0", "producer"}},
	row: func(n int) row {
		id := fmt.Sprint(n)
		return row{id: id, writePath: "/requests/" + id, readPath: "/results/" + id, body: "job " + id, want: "JOB " + id}
	},
	stored:  `SELECT id, body FROM async_results`,
	backlog: `SELECT count(*) FROM async_requests`,
}
