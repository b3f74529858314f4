// Package verify checks a directory of migrations before it is released.
package verify

import (
	"context"
	"errors"
	"io"
	"testing"

	"github.com/pawlmigrate/pawl/engine"
)

// Policy is a style of migrating, with the rules that go with it.
type Policy struct{ Rules []Rule }

// Rule is one check.
type Rule struct{ Name string }

// SQLQueue is the policy of package sqlqueue.
func SQLQueue(...engine.Option) Policy { return Policy{} }

// MapBroker is the policy of package mapbroker.
func MapBroker(...engine.Option) Policy { return Policy{} }

// Stepwise is the policy of package stepwise.
func Stepwise(...engine.Option) Policy { return Policy{} }

// Run runs the rules. A fault in the files is a finding; an error means that
// the rules could not be run.
func Run(context.Context, Config) (*Report, error) { return nil, errors.ErrUnsupported }

// Test is Run for go test: each finding fails the test.
func Test(t testing.TB, _ Config) { t.Fatal(errors.ErrUnsupported) }

// Drift compares the live database at a URL, which it only reads, with what
// the files build at the version that it has recorded. It leaves out objects
// that match an ignore pattern. For a database that is not PostgreSQL (by the
// URL, or by Config.ScratchDriver) the error says so.
func Drift(ctx context.Context, config Config, liveURL string, ignore ...string) (*DriftReport, error) {
	return nil, errors.ErrUnsupported
}

// DriftReport is the outcome of [Drift].
type DriftReport struct {
	Version int64 `json:"version"`
}

// OK reports whether there are no differences.
func (r *DriftReport) OK() bool { return false }

// WriteText writes the differences for a person.
func (r *DriftReport) WriteText(io.Writer) error { return errors.ErrUnsupported }

// WriteJSON writes the report as one object.
func (r *DriftReport) WriteJSON(w io.Writer) error { return writeJSON(w, *r) }

// Dump writes the schema that the files build, in a stable order.
func Dump(ctx context.Context, w io.Writer, config Config, ignore ...string) error {
	return errors.ErrUnsupported
}

// DumpLive is Dump for the live database at a URL, which it only reads. It
// needs no scratch server.
func DumpLive(ctx context.Context, w io.Writer, config Config, liveURL string, ignore ...string) error {
	return errors.ErrUnsupported
}
