package sqltext

import (
	"fmt"
	"strings"
)

// DollarQuote returns text as a dollar-quoted string of PostgreSQL's, which needs no escapes.
// It chooses a tag that the text does not hold.
func DollarQuote(text string) string {
	tag := "$pawl$"
	for n := 1; strings.Contains(text, tag) || strings.HasSuffix(text, tag[:len(tag)-1]); n++ {
		tag = fmt.Sprintf("$pawl%d$", n)
	}
	return tag + text + tag
}
