package verify

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
)

const waiverRule = "waiver"

// waiver is a "-- pawl:allow RULE reason" line.
type waiver struct {
	rule, reason string
	line         int

	// first and last are the range of lines that the waiver covers: the statement below it,
	// with the comments above that statement.
	first, last int
	used        bool
}

// waivers maps each file to its waivers.
type waivers map[string][]*waiver

func waiversIn(directory *Directory) waivers {
	statements, directives := map[string][]sqltext.Statement{}, map[string][]sqltext.Directive{}
	scripts := slices.Clone(directory.Others)
	for _, m := range directory.Migrations {
		scripts = append(scripts, m.Up, m.Down)
	}
	for _, script := range scripts {
		if script != nil && len(script.Directives) > 0 {
			directives[script.File] = append(directives[script.File], script.Directives...)
		}
	}
	for _, script := range scripts {
		if script != nil && directives[script.File] != nil {
			statements[script.File] = append(statements[script.File], script.Statements...)
		}
	}

	all := waivers{}
	for file, list := range directives {
		slices.SortFunc(list, func(a, b sqltext.Directive) int { return a.Line - b.Line })
		for _, directive := range slices.Compact(list) {
			if directive.Name == "allow" {
				all[file] = append(all[file], newWaiver(directive, statements[file]))
			}
		}
	}
	return all
}

func newWaiver(directive sqltext.Directive, statements []sqltext.Statement) *waiver {
	w := &waiver{line: directive.Line, first: 1, last: math.MaxInt}
	if fields := strings.Fields(directive.Argument); len(fields) > 0 {
		w.rule, w.reason = strings.ToLower(strings.TrimSuffix(fields[0], ":")), strings.Join(fields[1:], " ")
	}
	for _, statement := range statements {
		if end := int(statement.Line) + strings.Count(statement.SQL, "\n"); end <= w.line {
			w.first = max(w.first, end+1)
		} else {
			w.last = min(w.last, end)
		}
	}
	return w
}

// cover reports whether a finding is waived. A waiver with no reason waives nothing.
func (all waivers) cover(finding Finding) bool {
	for _, w := range all[finding.File] {
		if strings.EqualFold(w.rule, finding.Rule) && w.reason != "" && w.first <= finding.Line && finding.Line <= w.last {
			w.used = true
			return true
		}
	}
	return false
}

// checkWaivers returns the rule that checks the waivers themselves. It must run after the
// given rules.
func checkWaivers(rules []Rule) Rule {
	var names []string
	for _, rule := range rules {
		names = append(names, strings.ToLower(rule.Name))
	}
	return Rule{Name: waiverRule, Run: func(_ context.Context, pass *Pass) error {
		all := pass.run.waivers
		pass.run.waivers = nil // a waiver cannot be waived

		released := map[string]bool{}
		for _, m := range pass.Directory.Migrations {
			if pass.Previous.find(m.Version) != nil {
				released[m.Up.File] = true
				if m.Down != nil {
					released[m.Down.File] = true
				}
			}
		}
		for _, file := range slices.Sorted(maps.Keys(all)) {
			for _, w := range all[file] {
				at := sqltext.Statement{File: file, Line: int32(w.line)}
				looked := !slices.ContainsFunc(pass.run.report.NotChecked, func(skipped NotChecked) bool {
					return strings.EqualFold(skipped.Rule, w.rule)
				})
				switch {
				case w.used || released[file]:
				case !slices.Contains(names, w.rule):
					pass.Report(at,
						fmt.Sprintf("the waiver names %q, which is not a rule of this policy, so it waives nothing", w.rule),
						"write -- pawl:allow RULE reason, with one of: "+strings.Join(names, ", "))
				case w.reason == "":
					pass.Report(at, "the waiver gives no reason, so nobody can judge it, and it waives nothing",
						"say why this is safe here: -- pawl:allow "+w.rule+" the table has a hundred rows")
				case looked:
					pass.Report(at, "the waiver waives nothing, as "+w.rule+" finds nothing in the statement below it, "+
						"and it would hide a later mistake",
						"remove it, or move it directly above the statement that it is for")
				}
			}
		}
		return nil
	}}
}
