// Package faults has only tests. They hold pawl to docs/guarantees.md, with real
// processes, servers and poolers.
//
// By default they are quick enough for CI. PAWL_SOAK=n injects at least n random
// faults, and tries every combination of which the quick run takes a sample.
// PAWL_SEED repeats the choices of an earlier run.
package faults
