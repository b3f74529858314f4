package jobs

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// DescribeKeys names the rows from one key to another, for an error.
func DescribeKeys(columns, first, last []string) string {
	names := strings.Join(columns, ", ")
	if slices.Equal(first, last) {
		return fmt.Sprintf("at the row with (%s)=(%s)", names, printable(last))
	}
	return fmt.Sprintf("in the rows with (%s) from (%s) to (%s)", names, printable(first), printable(last))
}

// printable shows a binary value, such as a UUID of 16 bytes, in hex.
func printable(key []string) string {
	shown := slices.Clone(key)
	for i, value := range key {
		if strings.ContainsFunc(value, func(c rune) bool { return c == '\uFFFD' || !strconv.IsPrint(c) }) {
			shown[i] = fmt.Sprintf("0x%X", value)
		}
	}
	return strings.Join(shown, ", ")
}
