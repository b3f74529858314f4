package source

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"
	"unsafe"

	"github.com/pawlmigrate/pawl/internal/advice"
	"github.com/pawlmigrate/pawl/sqltext"
)

// DefaultMaxSize is the size above which a file is refused, unless set otherwise.
const DefaultMaxSize = 64 << 20

// ReadText returns a file's text, without a byte-order mark. A file in which every
// line ends in CRLF was checked out that way, and is read with LF. In any other
// file a CR is data. It refuses a file that is not UTF-8, or that is larger than
// maxSize bytes.
func ReadText(src Source, name string, maxSize int64) (string, error) {
	data, err := readBytes(src, name, maxSize)
	if err != nil {
		return "", &FileError{
			Paths: []string{src.Path(name)}, Unreadable: true, Err: withoutPath(err), place: src.Path(name) + ": ",
		}
	}
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	if !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		return "", encodingFault(src.Path(name), data)
	}
	if bytes.IndexByte(data, '\r') >= 0 && bytes.Count(data, []byte("\r\n")) == bytes.Count(data, []byte("\n")) {
		data = dropCarriageReturns(data)
	}

	// Nothing else refers to data, and a copy would double a large file.
	return unsafe.String(unsafe.SliceData(data), len(data)), nil
}

func readBytes(src Source, name string, maxSize int64) ([]byte, error) {
	file, err := src.Open(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()

	info, err := file.Stat()
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, errors.New("not a regular file")
	case info.Size() > maxSize:
		return nil, fmt.Errorf("the file has %d bytes and the limit is %d: %w", info.Size(), maxSize,
			advice.Of("split it, or raise the maximum file size"))
	}
	data := make([]byte, info.Size())
	_, err = io.ReadFull(file, data)
	return data, err
}

func encodingFault(path string, data []byte) error {
	if bytes.IndexByte(data, 0) >= 0 {
		return &sqltext.Error{File: path, Reason: "the file has NUL bytes, as UTF-16 does", Advice: "save it as UTF-8"}
	}
	fault := &sqltext.Error{File: path, Line: 1, Column: 1, Advice: "save the file as UTF-8"}
	for {
		character, size := utf8.DecodeRune(data)
		if character == utf8.RuneError && size == 1 {
			fault.Reason = fmt.Sprintf("the byte 0x%02X is not UTF-8 (Latin-1 or Windows-1252, perhaps)", data[0])
			return fault
		}
		if data, fault.Column = data[size:], fault.Column+1; character == '\n' {
			fault.Line, fault.Column = fault.Line+1, 1
		}
	}
}

// dropCarriageReturns works in place, where bytes.ReplaceAll would double a
// large file.
func dropCarriageReturns(data []byte) []byte {
	kept, rest, found := bytes.Cut(data, []byte("\r\n"))
	for found {
		var line []byte
		line, rest, found = bytes.Cut(rest, []byte("\r\n"))
		kept = append(append(kept, '\n'), line...)
	}
	return kept
}
