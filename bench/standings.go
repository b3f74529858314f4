package main

import (
	"fmt"
	"slices"
	"strconv"
	"time"
)

// score returns the figure that a heat compares: the clients' stall if the race has
// clients, and otherwise the time of the start.
func (h heat) score(c *contender) time.Duration {
	if h.traffic != nil {
		return h.medians[c].stall
	}
	return h.medians[c].elapsed
}

func (h heat) ran(c *contender) bool {
	_, ok := h.medians[c]
	return ok
}

func (h heat) bestPeer() (best *contender) {
	for c := range h.medians {
		if c.peer && (best == nil || h.score(c) < h.score(best)) {
			best = c
		}
	}
	return best
}

func (h heat) gain(c *contender) float64 { return float64(h.score(h.bestPeer())) / float64(h.score(c)) }

func (h heat) heading() []string {
	if h.backend == onSQLite {
		return []string{h.name, blank}
	}
	return []string{h.name, fmt.Sprintf("%d ms", delays[h.delay].Milliseconds())}
}

func gains(heats []heat) *table {
	t := &table{
		caption: "The best peer's time divided by pawl's, and by the floor's.",
		header:  []string{"Work", "Delay", "Best peer"},
	}
	policies := []*contender{withSQLQueue, withStepwise}
	floors := slices.ContainsFunc(heats, func(h heat) bool { return h.ran(withFloor) })
	for _, policy := range policies {
		if t.header = append(t.header, policy.name, "Target"); floors {
			t.header = append(t.header, "Floor")
		}
	}
	if !floors {
		t.caption = "The best peer's time divided by pawl's."
	}

	for _, h := range heats {
		row := append(h.heading(), h.bestPeer().name)
		for _, policy := range policies {
			gain, target := blank, blank
			if h.ran(policy) {
				gain = ratio(h.gain(policy))
				if goals, ok := h.targets[policy]; ok {
					target = fmt.Sprintf("%g, %s", goals[h.delay], verdict(h.gain(policy) >= goals[h.delay]))
				}
			}
			row = append(row, gain, target)
			if policy == withStepwise && h.ran(withStepwiseFloor) {
				row = append(row, ratio(h.gain(withStepwiseFloor)))
			} else if floors {
				row = append(row, ratio(h.gain(withFloor)))
			}
		}
		t.rows = append(t.rows, row)
	}
	return t
}

func times(heats []heat, contenders []*contender) *table {
	t := &table{caption: "Median times, with round trips in brackets.", header: []string{"Work", "Delay", "Rounds"}}
	for _, c := range contenders {
		t.header = append(t.header, c.name)
	}
	for _, h := range heats {
		row := append(h.heading(), strconv.Itoa(h.rounds))
		for _, c := range contenders {
			switch {
			case !h.ran(c):
				row = append(row, blank)
			case h.backend == onSQLite:
				row = append(row, duration(h.score(c)))
			default:
				row = append(row, fmt.Sprintf("%s (%s)", duration(h.score(c)), count(h.medians[c].roundTrips)))
			}
		}
		t.rows = append(t.rows, row)
	}
	return t
}

func disruptions(heats []heat, contenders []*contender) *table {
	t := &table{
		caption: "An ALTER under 16 clients whose transactions of 200 to 400 ms always overlap.",
		header: []string{
			"Delay", "Tool", "Finished in", "Longest client stall", "Failed queries", "Within 5 s, none failed",
		},
	}
	for _, h := range heats {
		for _, c := range contenders {
			s := h.medians[c]
			t.rows = append(t.rows, []string{h.heading()[1], c.name, duration(s.elapsed), duration(s.stall),
				strconv.Itoa(s.failed), verdict(s.elapsed <= overlapLimit && s.failed == 0)})
		}
	}
	return t
}
