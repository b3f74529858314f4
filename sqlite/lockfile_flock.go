//go:build unix && !aix && !solaris

package sqlite

import (
	"errors"
	"io/fs"
	"os"
	"syscall"

	"github.com/pawlmigrate/pawl/driver"
)

// lockFile is the locked file. It is never the database itself, since closing any descriptor of the
// database would drop the locks that SQLite holds in this process.
type lockFile struct{ file *os.File }

func takeLock(path, database string) (*lockFile, error) {
	for {
		file, err := createLike(path, database)
		if errors.Is(err, fs.ErrExist) {
			if file, err = os.Open(path); errors.Is(err, fs.ErrNotExist) {
				return nil, driver.ErrBusy // its holder was just leaving
			}
		}
		if err != nil {
			return nil, err
		}
		current := false
		if err = flock(file, syscall.LOCK_EX); err == nil {
			current, err = stillNamed(file)
		}
		if current {
			return &lockFile{file}, nil
		}
		file.Close()
		if err != nil {
			return nil, err
		}
	}
}

// createLike gives a new file the database's permissions and owner, as far as it
// may, so that whoever can read the database can wait for it.
func createLike(path, database string) (*os.File, error) {
	info, err := os.Stat(database)
	if err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE|os.O_EXCL, info.Mode().Perm())
	if err != nil {
		return nil, err
	}
	_ = file.Chmod(info.Mode().Perm())
	if owner, ok := info.Sys().(*syscall.Stat_t); ok && file.Chown(int(owner.Uid), int(owner.Gid)) != nil {
		_ = file.Chown(-1, int(owner.Gid))
	}
	return file, nil
}

// stillNamed reports whether an open file is still at its path. It is not if the lock's last holder
// has removed it.
func stillNamed(file *os.File) (bool, error) {
	held, err := file.Stat()
	if err != nil {
		return false, err
	}
	named, err := os.Stat(file.Name())
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil && os.SameFile(held, named), err
}

// probeLock returns [driver.ErrBusy] if the lock is held. It creates nothing.
func probeLock(path string) error {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	return flock(file, syscall.LOCK_SH)
}

func flock(file *os.File, mode int) error {
	err := syscall.Flock(int(file.Fd()), mode|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return driver.ErrBusy
	}
	return err
}

func (l *lockFile) release() error {
	// A file that stays, as it does after a crash, stands in nobody's way.
	_ = os.Remove(l.file.Name())
	return l.file.Close()
}
