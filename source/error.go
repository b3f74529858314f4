package source

import (
	"fmt"
	"strconv"
)

// FileError is a fault in a file, or in how the files of a directory fit together. It lets a tool point at the file.
type FileError struct {
	// Paths are as [Source.Path] gives them. There is more than one if either file could be the one to change.
	Paths []string

	// Line counts from 1. It is 0 for a fault in no line.
	Line int

	// Unreadable is set if the file is there, and its content cannot be had as text.
	Unreadable bool

	// Err says what is wrong, and then the next step.
	Err error

	// place goes before Err, unless that names the files itself.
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
