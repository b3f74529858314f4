package verify

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"

	"github.com/pawlmigrate/pawl/source"
)

// Release is the directory of migrations as it was in an earlier release.
type Release struct {
	// Name is what findings call the release.
	Name   string
	Source source.Source

	// Policy is the policy that the release used. Set it only if its options differed from today's.
	Policy *Policy
}

// ReleaseDir returns the release whose files are in a directory on disk.
func ReleaseDir(dir string) Release {
	return Release{Name: dir, Source: source.Dir(dir)}
}

// ReleaseFS returns the release whose files are in the directory dir of a file system.
func ReleaseFS(name string, files fs.FS, dir string) Release {
	return Release{Name: name, Source: source.FS(files, dir)}
}

// FindRelease returns the release that a user has named. dirOrRef is a directory if one
// of that name exists, and otherwise a git ref, which is passed with dir to [ReleaseGit].
func FindRelease(ctx context.Context, dirOrRef, dir string) (Release, error) {
	if info, err := os.Stat(dirOrRef); err == nil && info.IsDir() {
		return ReleaseDir(dirOrRef), nil
	}
	release, err := ReleaseGit(ctx, dirOrRef, dir)
	if err != nil {
		return Release{}, fmt.Errorf("there is no directory %q, and %w", dirOrRef, err)
	}
	return release, nil
}

// ReleaseGit returns dir, a directory within a git checkout, as it was at a
// tag, branch or commit. It runs git, and changes nothing in the checkout.
func ReleaseGit(ctx context.Context, ref, dir string) (Release, error) {
	commit, err := git(ctx, dir, nil, "rev-parse", "--verify", "--end-of-options", ref+"^{commit}")
	if err != nil {
		return Release{}, fmt.Errorf("git finds no commit %q from %s (a shallow clone has to fetch it first): %w",
			ref, dir, err)
	}
	hash := strings.TrimSpace(string(commit))
	listing, err := git(ctx, dir, nil, "ls-tree", "-r", "-z", "--full-name", "--name-only", hash, "--", ".")
	if err != nil {
		return Release{}, fmt.Errorf("list %s at %s: %w", dir, ref, err)
	}
	prefix, err := git(ctx, dir, nil, "rev-parse", "--show-prefix")
	if err != nil {
		return Release{}, fmt.Errorf("list %s at %s: %w", dir, ref, err)
	}

	var names []string
	var requests bytes.Buffer
	for name := range strings.SplitSeq(string(listing), "\x00") {
		if name != "" && !strings.Contains(name, "\n") {
			names = append(names, strings.TrimPrefix(name, strings.TrimSuffix(string(prefix), "\n")))
			fmt.Fprintf(&requests, "%s:%s\n", hash, name)
		}
	}
	if len(names) == 0 {
		return Release{}, fmt.Errorf("%s has no files at %s: "+
			"if it has moved since, check the release out and give its directory", dir, ref)
	}
	contents, err := git(ctx, dir, &requests, "cat-file", "--batch=%(objecttype) %(objectsize)", "--follow-symlinks")
	if err != nil {
		return Release{}, fmt.Errorf("read %s at %s: %w", dir, ref, err)
	}
	files, err := readBlobs(names, contents)
	if err != nil {
		return Release{}, fmt.Errorf("read %s at %s: %w", dir, ref, err)
	}
	return Release{Name: ref, Source: gitSource{source.Memory(files), ref, filepath.ToSlash(dir)}}, nil
}

// readBlobs splits the output of git cat-file --batch.
func readBlobs(names []string, contents []byte) (map[string]string, error) {
	files := map[string]string{}
	reader := bytes.NewReader(contents)
	for _, name := range names {
		var kind string
		var size int
		if _, err := fmt.Fscanln(reader, &kind, &size); err != nil {
			return nil, fmt.Errorf("%s is not in this clone: %w", name, err)
		}
		data := make([]byte, size+len("\n"))
		if _, err := io.ReadFull(reader, data); err != nil {
			return nil, err
		}
		if kind == "blob" {
			files[name] = string(data[:size])
		} else if source.IsSQL(name) {
			return nil, fmt.Errorf("%s is a link to something that is not a file in the repository", name)
		}
	}
	return files, nil
}

func git(ctx context.Context, dir string, input io.Reader, args ...string) ([]byte, error) {
	command := exec.CommandContext(ctx, "git", args...)
	command.Dir, command.Stdin = dir, input
	output, err := command.Output()
	if failed, ok := errors.AsType[*exec.ExitError](err); ok && len(failed.Stderr) > 0 {
		return nil, errors.New(strings.TrimSpace(string(failed.Stderr)))
	}
	return output, err
}

// gitSource is a source whose paths have the form that git show uses.
type gitSource struct {
	source.Source
	ref, dir string
}

func (s gitSource) Path(name string) string { return s.ref + ":" + path.Join(s.dir, name) }
