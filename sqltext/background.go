package sqltext

import (
	"fmt"
	"math"
	"strconv"
)

const (
	backgroundDirective = "background"
	afterDirective      = "after"
)

// noteMark remembers a "-- pawl:background" that stands between two statements.
func (p *parser) noteMark(t Token, argument string) error {
	switch {
	case p.inStatement:
		return p.fail(t.Offset, "pawl:background is inside a statement",
			"put it on a line of its own above the statement")
	case p.lastEnd > 0 && lineEnd(p.text, p.lastEnd-1) > t.Offset:
		return p.fail(t.Offset, "pawl:background marks the statement below it", "put it on a line of its own")
	case argument != "":
		return p.fail(t.Offset, "pawl:background takes no argument", "put any remark on a line of its own")
	case p.marks == math.MaxUint16:
		return p.fail(t.Offset, "the file has too many marked statements", "split it")
	}
	p.openMark = &t
	return nil
}

// takeMark returns the Mark of the statement that is about to be read.
func (p *parser) takeMark() uint16 {
	if p.openMark == nil {
		return 0
	}
	p.openMark = nil
	p.marks++
	return p.marks
}

func (p *parser) checkNoOpenMark() error {
	if p.openMark == nil {
		return nil
	}
	return p.fail(p.openMark.Offset, "no statement follows this pawl:background",
		"put it above the statement that it marks")
}

// After returns the versions that the script's "-- pawl:after N" lines name. A
// malformed one is an [*Error].
func (s *Script) After() (versions []int64, err error) {
	for _, d := range s.Directives {
		if d.Name != afterDirective {
			continue
		}
		version, err := strconv.ParseUint(d.Argument, 10, 63)
		if err != nil {
			return nil, &Error{
				File: s.File, Line: d.Line, Column: 1, Text: "-- pawl:after " + d.Argument,
				Reason: fmt.Sprintf("pawl:after takes one version number, not %.40q", d.Argument),
				Advice: "give the migration whose background work must be finished first, as in -- pawl:after 12",
			}
		}
		versions = append(versions, int64(version))
	}
	return versions, nil
}

// RefuseMark returns the error for a statement that cannot be marked "-- pawl:background".
func (s Statement) RefuseMark(reason string) *Error {
	return s.Refuse("this statement cannot run in the background: " + reason)
}
