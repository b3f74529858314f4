package cli

import (
	"errors"
	"strconv"

	"github.com/spf13/pflag"
)

// version is a flag or an argument that names a version. It is always decimal, whereas pflag's
// numbers would read the 0010 of a file's name as eight.
type version struct {
	number int64
	given  bool
}

func versionFlag(flags *pflag.FlagSet, name, usage string) *version {
	v := new(version)
	flags.Var(v, name, usage)
	return v
}

func (v *version) Set(text string) error {
	number, err := strconv.ParseUint(text, 10, 63)
	if err != nil {
		return errors.New("a version is a whole number, such as 12")
	}
	v.number, v.given = int64(number), true
	return nil
}

func (v *version) Type() string   { return "version" }
func (v *version) String() string { return strconv.FormatInt(v.number, 10) }
