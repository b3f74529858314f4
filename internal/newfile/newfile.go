// Package newfile writes a file that must not exist yet, and has the text that a new migration starts with.
package newfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Create writes a new file, and makes its folder if need be. If it fails, it leaves no file.
func Create(path string, write func(io.Writer) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists, and is never overwritten", path)
	} else if err != nil {
		return err
	}
	if err = write(file); err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err != nil {
		_ = os.Remove(path)
	}
	return err
}

// WithText is Create for a text that is at hand.
func WithText(path, text string) error {
	return Create(path, func(w io.Writer) error {
		_, err := io.WriteString(w, text)
		return err
	})
}
