package verify

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/pawlmigrate/pawl/verify/internal/scratch"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// DriftChecker runs [Drift] on many schemas or databases that share the same files. It
// keeps one scratch server, and builds each version once. The zero value is ready for
// use, and is safe for concurrent use.
type DriftChecker struct {
	mu sync.Mutex

	// server is the scratch server, if the checker has opened one.
	server *scratch.Server

	// lent is Config.ScratchDriver's database, once it has been found empty and has been built in.
	lent *scratch.Lent

	// references holds the schemas built so far, keyed by what a live database has recorded
	// and how it is set up.
	references map[string]reference
}

// reference is the schema that the files built in a scratch database, which live
// databases are compared with.
type reference struct {
	built schema.Snapshot
	home  string

	// earlier is set on MySQL, if the files make events.
	earlier earlierBuild
}

// Close stops the scratch server, if the checker has started one.
func (c *DriftChecker) Close(ctx context.Context) error {
	if c.server == nil {
		return nil
	}
	return c.server.Close(ctx)
}

// scratchMajor returns the major version of the scratch server, or 0 if there is none.
func (c *DriftChecker) scratchMajor() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.server != nil {
		return c.server.Major()
	}
	return 0
}

// reference returns the schema that the files build for a live database. Unless exact is
// set, it may return one that was built for another tenant.
func (c *DriftChecker) reference(ctx context.Context, r *run, live liveDatabase, exact bool) (reference, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := live.buildKey(r.isTenant(live))
	if known, found := c.references[key]; found && (!exact || known.home == live.status.Schema) {
		return known, nil
	}

	r.server, r.lent = c.server, c.lent
	made, err := r.buildLike(ctx, live)
	if c.server = r.server; err != nil {
		return reference{}, err
	}
	if c.lent = r.lent; c.references == nil {
		c.references = map[string]reference{}
	}
	if _, found := c.references[key]; !found {
		c.references[key] = made
	}
	return made, nil
}

// buildKey returns a key that two databases share if the same files would be run for
// both, in the same way.
func (live liveDatabase) buildKey(isTenant bool) string {
	var key strings.Builder
	fmt.Fprintln(&key, live.status.Version, isTenant, renamer(live.status.Schema, "$home")(live.searchPath))
	for _, m := range live.status.Migrations {
		fmt.Fprintln(&key, m.Version, m.Name, m.State)
	}
	for _, statement := range live.setup {
		fmt.Fprintln(&key, statement.SQL)
	}
	return key.String()
}

// in returns the reference as it would be if its version table were in the schema home.
// It replaces the schema's name in the text, so it can cause a false difference if that
// name is also used for something else.
func (ref reference) in(home string) schema.Snapshot {
	if home == ref.home {
		return ref.built
	}
	rename, moved := renamer(ref.home, home), schema.Snapshot{}
	for _, object := range ref.built {
		renamed := object.Rewrite(rename)
		if object.Schema == ref.home {
			renamed.Schema = home
		}
		moved[renamed.Key()] = renamed
	}
	return moved
}

// renamer returns a function that replaces a schema's name in SQL that the server has printed.
func renamer(from, to string) func(string) string {
	pattern := regexp.QuoteMeta(quoteName(from))
	if plainName.MatchString(from) {
		pattern = `\b` + pattern + `\b`
	}
	name := regexp.MustCompile(pattern)
	return func(text string) string { return name.ReplaceAllLiteralString(text, quoteName(to)) }
}

// schemasOf returns the version table's schema, and those in which the files make something.
func schemasOf(built schema.Snapshot, home string) []string {
	used := map[string]bool{home: true}
	for _, object := range built {
		if object.Root != 0 || object.Kind == schema.Extension {
			used[object.Schema] = true
		}
	}
	return slices.Sorted(maps.Keys(used))
}
