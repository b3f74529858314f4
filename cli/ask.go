package cli

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/pawlmigrate/pawl/cli/internal/screen"
)

// CanAsk reports whether standard input is a terminal.
func (c *Call) CanAsk() bool {
	stdin, _ := c.cmd.InOrStdin().(*os.File)
	return stdin != nil && term.IsTerminal(int(stdin.Fd()))
}

// Ask puts a question on the terminal, and returns the line that is typed. That is empty if the context ends first.
func (c *Call) Ask(ctx context.Context, question string) string {
	fmt.Fprint(c.cmd.ErrOrStderr(), screen.Printable(question)+" ")
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(c.cmd.InOrStdin()).ReadString('\n')
		answer <- strings.TrimSpace(line)
	}()
	select {
	case line := <-answer:
		return line
	case <-ctx.Done():
		return ""
	}
}

// Confirm is Ask for a question whose answer is yes or no. The default is no.
func (c *Call) Confirm(ctx context.Context, question string) bool {
	answer := strings.ToLower(c.Ask(ctx, question+" [y/N]"))
	return answer == "y" || answer == "yes"
}
