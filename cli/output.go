package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/spf13/cobra"

	"github.com/pawlmigrate/pawl/cli/internal/screen"
)

const (
	exitNo     = 1
	exitFailed = 2
)

// exitError is an error that has been printed.
type exitError struct {
	code int
	err  error
}

func (e *exitError) Error() string { return e.err.Error() }
func (e *exitError) Unwrap() error { return e.err }

// refusal is an error that is the answer no, and not a failure.
type refusal struct{ error }

func (e refusal) Unwrap() []error { return []error{e.error, ErrNo} }

// output is where a verb's outcome goes.
type output struct {
	stdout io.Writer
	stderr screen.Screen
	json   bool

	// command is what the user types before the verb, such as "pawl".
	command string

	// writing keeps a second interrupt from printing a second JSON document.
	writing sync.Mutex
}

func outputOf(cmd *cobra.Command) *output {
	asJSON, _ := cmd.Flags().GetBool("json")
	return &output{
		stdout: cmd.OutOrStdout(), stderr: screen.New(cmd.ErrOrStderr()), json: asJSON, command: cmd.Root().Name(),
	}
}

// finish prints an outcome, and returns what [ExitCode] needs.
func (o *output) finish(report Report, err error) error {
	o.writing.Lock()
	if writeErr := o.write(report, err); writeErr != nil {
		writeErr = fmt.Errorf("write the result: %w", writeErr)
		describe(writeErr, o.command).writeText(o.stderr)
		return &exitError{exitFailed, writeErr}
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ErrNo):
		return &exitError{exitNo, err}
	}
	return &exitError{exitFailed, err}
}

// abandon says that the process is about to exit, unless the outcome is already on its way.
func (o *output) abandon() {
	if o.writing.TryLock() {
		_ = o.write(nil, errAbandoned)
	}
}

func (o *output) write(report Report, err error) error {
	var failed *failure
	if _, explained := errors.AsType[refusal](err); explained || (err != nil && !errors.Is(err, ErrNo)) {
		failed = describe(err, o.command)
	}
	if o.json {
		return writeJSON(o.stdout, report, failed)
	}
	if report != nil {
		if err := report.WriteText(o.stdout); err != nil {
			return err
		}
	}
	if failed != nil {
		failed.writeText(o.stderr)
	}
	return nil
}

// writeJSON writes one object: the report's fields, and then the error.
func writeJSON(w io.Writer, report Report, failed *failure) error {
	var members [][]byte
	if report != nil {
		object, err := json.Marshal(report)
		if err != nil {
			return err
		}
		if len(object) > len("{}") {
			members = append(members, object[1:len(object)-1])
		}
	}
	if failed != nil {
		object, err := json.Marshal(failed)
		if err != nil {
			return err
		}
		members = append(members, append([]byte(`"error":`), object...))
	}
	var document bytes.Buffer
	if err := json.Indent(&document, fmt.Appendf(nil, "{%s}\n", bytes.Join(members, []byte(","))), "", "  "); err != nil {
		return err
	}
	_, err := document.WriteTo(w)
	return err
}
