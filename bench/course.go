package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// course is a series of steps on one database. It is run at a small size, and again at a large one.
type course struct {
	name    string
	backend *backend
	sizes   [2]int
	steps   func(size int) []step
}

// step is one run of a program, in a process of its own.
type step struct {
	// name is empty for a step that only prepares for the next.
	name string

	// files replaces the directory of migrations. If it is not set, the previous step's files stay.
	files  directory
	before func(context.Context, *database) error

	// program is client or pawl, and says is a pattern for what it must print.
	program string
	args    []string
	says    string
	proof   func(context.Context, *database) error

	// repeatable is set if it changes nothing, and is quick enough to run often.
	repeatable bool
}

// usage is the time and memory that a process used.
type usage struct {
	elapsed, processor time.Duration
	peak, largestFile  int
}

// outcome is a step's median usage at the small size and at the large one.
type outcome struct {
	course       course
	step         string
	small, large usage
}

const repeats = 5

func (l *lab) takeAll(ctx context.Context, courses []course) (outcomes []outcome) {
	for _, c := range courses {
		l.row(ctx, c.name, func() error {
			taken, err := l.take(ctx, c)
			outcomes = append(outcomes, taken...)
			return err
		})
	}
	return outcomes
}

func (l *lab) take(ctx context.Context, c course) (outcomes []outcome, err error) {
	var steps []step
	var usages [2][][]usage
	for i, size := range c.sizes {
		if l.tiny && i > 0 {
			usages[i] = usages[0] // both sizes would be the same
			break
		}
		steps = c.steps(l.size(size))
		usages[i] = make([][]usage, len(steps))
		for range l.roundsFor(1) {
			if err := l.walk(ctx, c, steps, usages[i]); err != nil {
				return nil, fmt.Errorf("at size %s: %w", count(size), err)
			}
		}
	}
	for i, s := range steps {
		if s.name != "" {
			outcomes = append(outcomes, outcome{c, s.name, summarize(usages[0][i]), summarize(usages[1][i])})
		}
	}
	return outcomes, nil
}

// summarize takes the median times and the worst memory.
func summarize(all []usage) usage {
	u := slices.MaxFunc(all, func(a, b usage) int { return a.peak - b.peak })
	u.elapsed = median(all, func(u usage) time.Duration { return u.elapsed })
	u.processor = median(all, func(u usage) time.Duration { return u.processor })
	return u
}

// walk runs the steps on a new database, and appends each step's usage to its list in usages.
func (l *lab) walk(ctx context.Context, c course, steps []step, usages [][]usage) error {
	db, err := l.newDatabase(ctx, c.backend)
	if err != nil {
		return err
	}
	defer db.close()

	var dir string
	var largestFile int
	for i, s := range steps {
		if s.files != nil {
			if dir, err = l.write(s.files); err != nil {
				return err
			}
			defer os.RemoveAll(dir)
			largestFile = 0
			for _, text := range s.files {
				largestFile = max(largestFile, len(text))
			}
		}
		runs := 1
		if s.repeatable && !l.tiny {
			runs = repeats
		}
		for range runs {
			u, err := l.perform(ctx, c, s, db, dir)
			if err != nil {
				return fmt.Errorf("%s %s: %w", s.program, strings.Join(s.args, " "), err)
			}
			u.largestFile = largestFile
			usages[i] = append(usages[i], u)
		}
	}
	return nil
}

var notInFileName = regexp.MustCompile(`[^\w]+`)

func (l *lab) perform(ctx context.Context, c course, s step, db *database, dir string) (u usage, err error) {
	bin, err := l.programs()
	if err != nil {
		return u, err
	}
	if s.before != nil {
		if err := s.before(ctx, db); err != nil {
			return u, err
		}
	}
	figures := filepath.Join(l.scratch, "figures")
	args := slices.Concat([]string{figures, filepath.Join(bin, s.program)}, s.args, []string{"--dir", dir})
	if l.profile != "" && s.program == clientProgram {
		profile, err := filepath.Abs(l.profile + "." + notInFileName.ReplaceAllString(c.name+" "+s.name, "-"))
		if err != nil {
			return u, err
		}
		args = append(args, "--cpuprofile", profile)
	}
	// Neither the caller's environment nor a pawl.toml may point the program at another database.
	cmd := exec.CommandContext(ctx, filepath.Join(bin, "meter"), args...)
	cmd.Env = []string{"DATABASE_URL=" + db.address, "PAWL_SCRATCH_URL=" + db.address, "PATH=" + os.Getenv("PATH")}
	if cmd.Dir, err = os.MkdirTemp(l.scratch, "project-"); err != nil {
		return u, err
	}
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, time.Second
	if err := cmd.Run(); err != nil {
		return u, fmt.Errorf("%w\n%.1000s\n%s", err, &stdout, stderr.Bytes()[max(0, stderr.Len()-1000):])
	}
	if !regexp.MustCompile(s.says).Match(stdout.Bytes()) {
		return u, fmt.Errorf("the output does not match %s:\n%.1000s", s.says, &stdout)
	}

	text, err := os.ReadFile(figures)
	if err == nil {
		_, err = fmt.Sscan(string(text), &u.elapsed, &u.processor, &u.peak)
	}
	if err == nil && s.program == clientProgram {
		_, err = fmt.Fscan(&stdout, new(string), &u.elapsed)
	}
	if err == nil && s.proof != nil {
		err = s.proof(ctx, db)
	}
	return u, err
}

const (
	clientProgram  = "client"
	commandProgram = "pawl"
)

// command runs pawl with a verb and its arguments.
func command(policy, verb, says string) step {
	args := append(strings.Fields(verb), "--policy", policy)
	return step{name: "`" + verb + "`", program: commandProgram, args: args, says: says}
}

func (s step) called(name string) step { s.name = name; return s }

func (s step) on(files directory) step { s.files = files; return s }

func (s step) after(before func(context.Context, *database) error) step { s.before = before; return s }

func (s step) proved(by func(context.Context, *database) error) step { s.proof = by; return s }

func (s step) repeated() step { s.repeatable = true; return s }

// leaves returns a check that the migrations have run.
func leaves(prefix string, migrations []migration) func(context.Context, *database) error {
	return func(ctx context.Context, db *database) error { return db.holds(ctx, prefix, migrations) }
}
