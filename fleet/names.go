package fleet

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// matching returns the names that match any of the patterns. Each pattern must match something.
func matching(names, patterns []string, kind string) ([]string, error) {
	for _, pattern := range patterns {
		if !slices.ContainsFunc(names, func(name string) bool { return matches(pattern, name) }) {
			return nil, fmt.Errorf("%w: no %s matches %q, in which only * is special", ErrNoTargets, kind, pattern)
		}
	}
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return !slices.ContainsFunc(patterns, func(pattern string) bool { return matches(pattern, name) })
	}), nil
}

// matches reports whether a whole name fits a pattern in which * stands for any text.
func matches(pattern, name string) bool {
	parts := strings.Split(pattern, "*")
	if len(parts) == 1 {
		return name == pattern
	}
	rest, found := strings.CutPrefix(name, parts[0])
	for _, part := range parts[1 : len(parts)-1] {
		if found {
			_, rest, found = strings.Cut(rest, part)
		}
	}
	return found && strings.HasSuffix(rest, parts[len(parts)-1])
}

// namesOf returns a different name for each address.
func namesOf(addresses []string) []string {
	names, uses := make([]string, len(addresses)), map[string]int{}
	for i, address := range addresses {
		names[i] = withoutLogin(address)
		uses[names[i]]++
	}
	for i, name := range names {
		if name == "" || uses[name] > 1 {
			names[i] = strings.TrimSpace(fmt.Sprintf("%s #%d", name, i+1))
		}
	}
	return names
}

var (
	urlScheme  = regexp.MustCompile(`^[a-zA-Z][\w+.-]*://`)
	fileScheme = regexp.MustCompile(`^(sqlite3?|file):`)
)

// withoutLogin returns an address with no user, password or parameters, or "" if it cannot be sure of that.
func withoutLogin(address string) string {
	address, parameters, _ := strings.Cut(address, "?")
	scheme := urlScheme.FindString(address)
	rest := address[len(scheme):]
	// A password that is given as a key=value setting has no clear end, so it cannot be cut out.
	if strings.Contains(parameters, "@") || strings.Contains(address, "=") {
		return ""
	}
	// A file's name may have an @ in it. A login with a password has a colon too.
	if at := strings.LastIndexByte(rest, '@'); at >= 0 {
		isURL := scheme != "" && !fileScheme.MatchString(scheme)
		if isURL || strings.Contains(fileScheme.ReplaceAllString(rest[:at], ""), ":") {
			rest = rest[at+1:]
		}
	}
	return scheme + rest
}
