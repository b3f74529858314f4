package pgddl_test

import (
	"testing"

	"github.com/pawlmigrate/pawl/internal/testkit/runexamples"
)

func TestMain(m *testing.M) { runexamples.Main(m) }
