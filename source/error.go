package source

import (
	"fmt"
	"strconv"
)

// FileError is a fault in a file, or in how the files of a directory fit together. It lets a tool point at the file.
type FileError struct {
	// Paths name the files, as [Source.Path] gives them. There is more than one if any of
	// them could be the one to change.
	Paths []string

	// Line counts from 1. It is 0 if the fault is not on a particular line.
	Line int

	// Unreadable is set if the file exists, but cannot be read as text.
	Unreadable bool

	// Err says what is wrong, and then the next step.
	Err error

	// place is the "path:line: " that goes before Err's text. It is empty if Err names the files itself.
	place string
}

func (e *FileError) Error() string { return e.place + e.Err.Error() }
func (e *FileError) Unwrap() error { return e.Err }

// Errorf returns a [*FileError] whose text starts with the path, and with the line unless that is 0.
func Errorf(path string, line int, format string, args ...any) error {
	place := path + ": "
	if line > 0 {
		place = path + ":" + strconv.Itoa(line) + ": "
	}
	return &FileError{Paths: []string{path}, Line: line, Err: fmt.Errorf(format, args...), place: place}
}

// About returns a [*FileError] for an error whose text names the files already.
func About(err error, paths ...string) error { return &FileError{Paths: paths, Err: err} }
