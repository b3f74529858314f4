package cli

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"unicode/utf8"
)

// urlLine is a database's URL, and the number of its line in the file.
type urlLine struct {
	url    string
	number int
}

// moreThanURL matches a URL that is followed by a comment, a separator or another URL. All of
// that would be taken for the name of a SQLite file, which up would create in place of the real one.
var moreThanURL = regexp.MustCompile(`^\w+:.*(\s(#|--\s|//)|[,;]$|[\s,;](sqlite3?:|\w+://))`)

// readURLs reads the file of --urls-from, where "-" is standard input.
func readURLs(path string, stdin io.Reader) ([]urlLine, error) {
	read := func() ([]byte, error) { return os.ReadFile(path) }
	if path == "-" {
		read = func() ([]byte, error) { return io.ReadAll(stdin) }
	}
	data, err := read()
	if err != nil {
		return nil, fmt.Errorf("--urls-from: %w", err)
	}
	return parseURLs(path, string(data))
}

// parseURLs takes a URL from each line that is not blank or a comment. Its errors
// quote nothing, since a line may hold a password.
func parseURLs(path, text string) (lines []urlLine, _ error) {
	if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return nil, fmt.Errorf("%s is not UTF-8 text: save it as that, with one URL on each line", path)
	}
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
	seen := map[string]bool{}
	for i, line := range strings.Split(text, "\n") {
		// Files that have been joined have a byte-order mark in the middle.
		url := strings.TrimSpace(strings.TrimPrefix(line, "\uFEFF"))
		switch {
		case url == "" || strings.HasPrefix(url, "#") || seen[url]:
		case moreThanURL.MatchString(url):
			return nil, fmt.Errorf("%s:%d: this line has more than a URL: "+
				"give each URL and each comment a line of its own, with no comma or semicolon after it", path, i+1)
		default:
			lines, seen[url] = append(lines, urlLine{url, i + 1}), true
		}
	}
	if len(lines) == 0 {
		return nil, fmt.Errorf("%s has no URL: write one on each line", path)
	}
	return lines, nil
}
