package config

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// No message repeats the value, which may be a misplaced password.
var (
	errMisplacedURL = errors.New("the value looks like a database URL, which belongs in --url")
	errDuration     = errors.New(`expected a time with its unit, above zero, such as "50ms", "30s" or "2m"`)
	errSize         = errors.New(`expected a number of bytes above zero, or a size such as "128MiB"`)
	errVariant      = errors.New("expected a prefix and a data type, such as cf_map_=JSONB")
	errNumber       = errors.New("expected a whole number")
	errToggle       = errors.New("expected true or false")
)

// Expected says what a flag takes.
func Expected(flag *pflag.Flag) error {
	byType := map[string]error{
		"time":     errDuration,
		"duration": errDuration,
		"size":     errSize,
		"variants": errVariant,
		"vars":     errVar,
		"bool":     errToggle,
	}
	if err, ok := byType[flag.Value.Type()]; ok {
		return err
	}
	return errNumber
}

// Duration is a length of time, written with its unit. It is a struct so that TOML cannot fill it
// from a number with no unit. The zero value stands for the default, so a written zero is refused:
// the user would otherwise get the default unawares.
type Duration struct{ Value time.Duration }

// Set implements [pflag.Value].
func (d *Duration) Set(text string) error {
	value, err := time.ParseDuration(text)
	if err != nil || value <= 0 {
		return errDuration
	}
	d.Value = value
	return nil
}

// UnmarshalText reads the value from TOML.
func (d *Duration) UnmarshalText(text []byte) error { return d.Set(string(text)) }

// Type implements [pflag.Value].
func (d *Duration) Type() string { return "time" }

func (d *Duration) String() string {
	if d.Value == 0 {
		return "0"
	}
	return d.Value.String()
}

// Size is a number of bytes.
type Size struct{ Bytes int64 }

// Set implements [pflag.Value].
func (s *Size) Set(text string) error {
	units := map[string]int64{
		"": 1, "B": 1, "KB": 1e3, "MB": 1e6, "GB": 1e9, "KIB": 1 << 10, "MIB": 1 << 20, "GIB": 1 << 30,
	}
	unit := strings.TrimLeft(text, "0123456789")
	count, err := strconv.ParseInt(strings.TrimSuffix(text, unit), 10, 64)
	scale, known := units[strings.ToUpper(strings.TrimSpace(unit))]
	if err != nil || !known || count == 0 || count > math.MaxInt64/scale {
		return errSize
	}
	s.Bytes = count * scale
	return nil
}

// UnmarshalText reads the value from TOML.
func (s *Size) UnmarshalText(text []byte) error { return s.Set(string(text)) }

// Type implements [pflag.Value].
func (s *Size) Type() string { return "size" }

func (s *Size) String() string { return strconv.FormatInt(s.Bytes, 10) }

// Variant is an entry of [[mapbroker.variants]].
type Variant struct {
	Prefix       string            `toml:"prefix"`
	Placeholders map[string]string `toml:"placeholders"`
}

// Variants is the list [[mapbroker.variants]]. It is also a repeatable flag, which can fill only
// the placeholder dataType.
type Variants []Variant

const dataType = "__DATA_TYPE__"

// Set implements [pflag.Value].
func (v *Variants) Set(text string) error { return v.Append(text) }

// Append implements [pflag.SliceValue].
func (v *Variants) Append(text string) error {
	prefix, value, found := strings.Cut(text, "=")
	if !found {
		return errVariant
	}
	*v = append(*v, Variant{Prefix: prefix, Placeholders: map[string]string{dataType: value}})
	return nil
}

// Replace implements [pflag.SliceValue].
func (v *Variants) Replace(texts []string) error {
	*v = nil
	for _, text := range texts {
		if err := v.Append(text); err != nil {
			return err
		}
	}
	return nil
}

// GetSlice implements [pflag.SliceValue].
func (v *Variants) GetSlice() []string {
	texts := make([]string, len(*v))
	for i, variant := range *v {
		texts[i] = variant.Prefix + "=" + variant.Placeholders[dataType]
	}
	return texts
}

// Type implements [pflag.Value].
func (v *Variants) Type() string { return "variants" }

func (v *Variants) String() string { return strings.Join(v.GetSlice(), " ") }
