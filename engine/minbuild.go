package engine

import (
	"errors"
	"io"
	"sync"
	"unsafe"
)

// MinBuild returns the file's "-- pawl:min-build", or 0. It is for a policy that needs no checksum:
// a file that does not mention the directive is only searched, and is never held in memory.
func (m *Migration) MinBuild() (int64, error) {
	if !m.mayDeclareMinBuild() {
		return 0, nil
	}
	identity, err := m.Identity()
	return identity.MinBuild, err
}

type searchBuffer [128 << 10]byte

var searchBuffers = sync.Pool{New: func() any { return new(searchBuffer) }}

// mayDeclareMinBuild is also true of a file that cannot be read, so that Identity says why.
func (m *Migration) mayDeclareMinBuild() bool {
	file, err := m.files.src.Open(m.File)
	if err != nil {
		return true
	}
	defer func() { _ = file.Close() }()
	buffer := searchBuffers.Get().(*searchBuffer)
	defer searchBuffers.Put(buffer)

	// The end of each piece starts the next, since the word may lie across the two.
	for kept := 0; ; kept = copy(buffer[:], buffer[len(buffer)-len("min-build"):]) {
		n, err := io.ReadFull(file, buffer[kept:])
		if mentionsMinBuild(unsafe.String(&buffer[0], kept+n)) {
			return true
		} else if err != nil {
			return !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF)
		}
	}
}
