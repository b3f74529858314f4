package sqlite

import (
	"errors"
	"io/fs"
	"syscall"

	"github.com/pawlmigrate/pawl/driver"
)

const (
	deleteOnClose                  = 0x04000000
	sharingViolation syscall.Errno = 32
)

// lockFile is open with no sharing, and Windows deletes it as it closes.
type lockFile struct{ handle syscall.Handle }

func takeLock(path, _ string) (*lockFile, error) {
	return openAlone(path, syscall.OPEN_ALWAYS, deleteOnClose)
}

// probeLock returns [driver.ErrBusy] if the lock is held. It creates nothing.
func probeLock(path string) error {
	lock, err := openAlone(path, syscall.OPEN_EXISTING, syscall.FILE_ATTRIBUTE_NORMAL)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return lock.release()
}

func openAlone(path string, disposition, flags uint32) (*lockFile, error) {
	name, err := syscall.UTF16PtrFromString(path)
	if err != nil {
		return nil, err
	}
	handle, err := syscall.CreateFile(name, syscall.GENERIC_READ, 0, nil, disposition, flags, 0)
	if errors.Is(err, sharingViolation) {
		return nil, driver.ErrBusy
	} else if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return &lockFile{handle}, nil
}

func (l *lockFile) release() error { return syscall.CloseHandle(l.handle) }
