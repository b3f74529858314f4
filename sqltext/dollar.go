package sqltext

import (
	"fmt"
	"strings"
)

// DollarQuote returns text as a dollar-quoted string of PostgreSQL's, which needs no escapes.
func DollarQuote(text string) string {
	tag := DollarTag(text)
	return tag + text + tag
}

// DollarTag returns a tag that does not occur in text. [DollarQuote] puts it on each side.
func DollarTag(text string) string {
	tag := "$pawl$"
	for n := 1; strings.Contains(text, tag) || strings.HasSuffix(text, tag[:len(tag)-1]); n++ {
		tag = fmt.Sprintf("$pawl%d$", n)
	}
	return tag
}
