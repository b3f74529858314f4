package main

import (
	"embed"

	"github.com/pawlmigrate/pawl/source"
)

// The generated files are for the default prefix, and the count of shards is numShards.
// A test fails if a generated file is stale.
//go:generate go run ../../cmd/pawl generate --policy mapbroker --templated-migrations --num-shards 16 --dir releases/1
//go:generate go run ../../cmd/pawl generate --policy mapbroker --templated-migrations --num-shards 16 --dir releases/2
//go:generate go run ../../cmd/pawl generate --policy mapbroker --templated-migrations --num-shards 16 --dir releases/3
//go:generate go run ../../cmd/pawl generate --policy mapbroker --templated-migrations --num-shards 16 --dir releases/4
//go:generate go run ../../cmd/pawl generate --policy mapbroker --templated-migrations --num-shards 16 --dir releases/5

//go:embed releases
var files embed.FS

// release is what differs from one build to the next.
type release struct {
	schema source.Source

	// publish and read are templates, like the schema.
	publish, read string
}

const (
	publishAnonymously = `SELECT __PREFIX__publish(@shard, @channel, @key, @data)`
	publishWithAuthor  = `SELECT __PREFIX__publish(@shard, @channel, @key, @data, nullif(@author, ''))`
	read               = `SELECT data, revision FROM __PREFIX__read(@channel, @key)`
)

// The releases replace published_by with author. Each one can run beside the release before it.
var releases = map[int]release{
	1: {source.FS(files, "releases/1"), publishAnonymously, read},
	2: {source.FS(files, "releases/2"), publishWithAuthor, read}, // expand: a column and a DEFAULT parameter
	3: {source.FS(files, "releases/3"), publishWithAuthor, read}, // stop using the old column
	4: {source.FS(files, "releases/4"), publishWithAuthor, read}, // contract: drop it

	// pawl diff wrote this release's migration, after updated_at was added to its template.
	5: {source.FS(files, "releases/5"), publishWithAuthor, read},
}
