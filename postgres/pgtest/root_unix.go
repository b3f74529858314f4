//go:build unix

package pgtest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
)

// chooseParent settles who runs the server, since PostgreSQL refuses root, and
// returns a folder for temporary files which that user can enter.
func (c *cluster) chooseParent() (string, error) {
	if os.Geteuid() == 0 {
		account, err := nobody()
		if err != nil {
			return "", fmt.Errorf("PostgreSQL does not run as root, so it needs the user nobody: %w", err)
		}
		c.account = account
	}
	parent, err := filepath.Abs(os.TempDir())
	if err == nil && !c.canEnter(parent) {
		parent = "/tmp"
	}
	return parent, err
}

func nobody() (*syscall.Credential, error) {
	account, err := user.Lookup("nobody")
	if err != nil {
		return nil, err
	}
	// Signed, because macOS numbers this user -2.
	uid, uidErr := strconv.ParseInt(account.Uid, 10, 64)
	gid, gidErr := strconv.ParseInt(account.Gid, 10, 64)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, errors.Join(uidErr, gidErr)
}

func (c *cluster) canEnter(dir string) bool {
	if c.account == nil {
		return true
	}
	probe := exec.Command("/bin/sh", "-c", ":")
	probe.Dir = dir
	probe.SysProcAttr = &syscall.SysProcAttr{Credential: c.account}
	return probe.Run() == nil
}

// furnish gives the server's user a data folder and programs within its reach.
func (c *cluster) furnish() error {
	if c.account == nil {
		return nil
	}
	if err := errors.Join(os.Chmod(c.dir, 0o711), os.Mkdir(c.data(), 0o700), c.handOver(c.data())); err != nil {
		return err
	}
	if c.canEnter(c.bin) {
		return nil
	}
	// The programs are in root's home, as downloaded ones are. Copying them
	// is better than opening that home to other users.
	from, to := filepath.Dir(c.bin), filepath.Join(c.dir, "installation")
	for _, part := range []string{filepath.Base(c.bin), "lib", "share"} {
		err := os.CopyFS(filepath.Join(to, part), os.DirFS(filepath.Join(from, part)))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	c.bin = filepath.Join(to, filepath.Base(c.bin))
	return c.handOver(to)
}

// handOver makes a file or a tree the property of the server's user.
func (c *cluster) handOver(root string) error {
	if c.account == nil {
		return nil
	}
	var paths []string
	err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		paths = append(paths, path)
		return err
	})
	// A folder goes last, or its new owner could swap what is in it for links.
	for i := len(paths) - 1; i >= 0 && err == nil; i-- {
		err = os.Lchown(paths[i], int(c.account.Uid), int(c.account.Gid))
	}
	return err
}
