package layout

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pawlmigrate/pawl/internal/advice"
	"github.com/pawlmigrate/pawl/internal/newfile"
)

// Next returns the names and the starting text of the files for a new migration, in
// the layout and the numbering that the directory has. With stamped, its version is
// the time, whatever the directory has used so far.
func (d *Directory) Next(name string, now time.Time, stamped bool) (map[string]string, error) {
	layout, last := Pair, &Migration{Written: "0000"}
	if len(d.Numbered) > 0 {
		layout, last = d.latestLayout(), d.Numbered[len(d.Numbered)-1]
	}
	if last.Version == math.MaxInt64 {
		return nil, fmt.Errorf("%s has the highest version that there can be: renumber it", d.src.Path(last.File))
	}
	version := nextVersion(last, now.UTC(), stamped)
	switch {
	case d.Dotted != "" && stamped:
		return nil, fmt.Errorf("a time is too long to be a version beside %s, whose version has dots: %w",
			d.src.Path(d.Dotted), advice.Of("keep to the directory's own numbering"))
	case d.Dotted != "":
		version = nextDotted(last.Written)
	case layout.sortsAsText && fmt.Sprintf(layout.upName, version, name) < last.File:
		return nil, fmt.Errorf("%s goes by name, and would run a version %s before %s: %w", layout.Name, version,
			d.src.Path(last.File), advice.Of("first put zeros before the earlier numbers, and in that tool's table "+
				"too if pawl has yet to adopt it"))
	}

	const scaffold = newfile.Scaffold + "\n"
	text := scaffold
	if layout.opener != "" {
		text = layout.opener + "\n" + text
	}
	if layout.divider != "" {
		text += "\n" + layout.divider + "\n" + scaffold
	}
	files := map[string]string{fmt.Sprintf(layout.upName, version, name): text}
	if layout.downName != "" {
		files[fmt.Sprintf(layout.downName, version, name)] = scaffold
	}
	return files, nil
}

// latestLayout returns the layout of the latest files. It skips plain files, since a file of tern's
// with no down looks like one.
func (d *Directory) latestLayout() *Layout {
	for _, m := range slices.Backward(d.Numbered) {
		switch layout := d.layoutOf(m); {
		case m.Kind == Go:
		case layout != Plain:
			return layout
		case m.DownFile != "":
			return Pair
		}
	}
	return Plain
}

// nextVersion returns the time, written as the last version writes it, or else the next number.
// Either way the result is above the last version.
func nextVersion(last *Migration, now time.Time, stamped bool) string {
	written, next := last.Written, last.Version+1
	if len(strconv.FormatInt(last.Version, 10)) == len(timeForm) {
		written = strconv.FormatInt(last.Version, 10)
	}
	form := timeForm[:min(len(written), len(timeForm))]
	if stamped {
		form = timeForm
	}
	switch {
	case stamped || len(form) >= len("20060102") && len(form)%2 == 0 && isTime(form, written):
		asNumber, _ := strconv.ParseInt(now.Format(form), 10, 64)
		next = max(next, asNumber)
	case len(written) == 10 && written[0] != '0':
		next = max(next, now.Unix())
	}
	version := fmt.Sprintf("%0*d", len(written), next)
	if strings.Contains(last.Written, "-") && len(version) == len(timeForm) {
		// A name without the dashes would sort elsewhere.
		separator := "-"
		if strings.Contains(last.Written, ".") {
			separator = "."
		}
		return version[:4] + "-" + version[4:6] + "-" + version[6:8] + separator + version[8:]
	}
	return version
}

// nextDotted adds one to the last part of a version such as 2.1.
func nextDotted(version string) string {
	start := strings.TrimRight(version, digits)
	last, _ := strconv.ParseInt(version[len(start):], 10, 64)
	return fmt.Sprintf("%s%0*d", start, len(version)-len(start), last+1)
}
