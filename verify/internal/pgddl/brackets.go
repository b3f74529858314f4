package pgddl

import (
	"regexp"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
)

// place is where a piece of SQL stands, which decides the brackets that it needs.
type place uint8

const (
	asValue    place = iota // a default
	inBrackets              // a condition with brackets of its own, as a policy has
	asClause                // a constraint or a trigger, whose WHERE and WHEN need brackets
	asQuery                 // a statement, whose WHERE needs none
	asView                  // the same, with each clause at the start of a line
	asIndex                 // the same, after a list of columns and expressions
)

// node is a token, or a pair of round brackets with what is between them.
type node struct {
	// space comes before it, and closingSpace before its closing bracket.
	space, closingSpace string
	token               sqltext.Token
	isGroup             bool
	children            []*node
}

// tidy rewrites SQL that the server has printed the way a person would write it. It takes
// out brackets and brings back IN and BETWEEN, but only where the server reads the result
// as the same expression. The server's own pretty printing does not promise that.
func tidy(sql string, at place) string {
	root := parse(sql)
	if root == nil || !slices.ContainsFunc(root.children, isGroup) && at != asView {
		return sql
	}
	switch at {
	case inBrackets:
		root.children[0].unwrapOnlyChild()
	case asIndex:
		for _, expression := range root.children[slices.IndexFunc(root.children, isGroup)].children {
			expression.unwrapOnlyChild()
		}
	}
	root.tidy(min(at, asQuery))
	for _, n := range root.children {
		if at == asView && strings.Contains(n.space, "\n") && n.is(clauseWords...) {
			n.space = "\n"
		}
	}
	var text strings.Builder
	write(&text, root.children)
	return text.String()
}

// clauseWords start the lines of a query that the server indents by their length.
var clauseWords = strings.Fields("SELECT FROM JOIN LEFT RIGHT FULL CROSS WHERE GROUP HAVING WINDOW ORDER OFFSET LIMIT")

// parse returns the tree of some SQL's brackets, or nil if they do not match.
func parse(sql string) *node {
	open, end := []*node{{isGroup: true}}, 0
	for token := range sqltext.Postgres.Tokens(sql) {
		n, parent := &node{space: sql[end:token.Offset], token: token, isGroup: token.Is("(")}, open[len(open)-1]
		end = token.Offset + len(token.Text)
		if token.Is(")") {
			if parent.closingSpace, open = n.space, open[:len(open)-1]; len(open) == 0 {
				return nil
			}
			continue
		}
		if parent.children = append(parent.children, n); n.isGroup {
			open = append(open, n)
		}
	}
	return when(len(open) == 1, open[0])
}

func write(text *strings.Builder, nodes []*node) {
	for _, n := range nodes {
		text.WriteString(n.space + n.token.Text)
		if n.isGroup {
			write(text, n.children)
			text.WriteString(n.closingSpace + ")")
		}
	}
}

func textOf(nodes []*node) string {
	var text strings.Builder
	write(&text, nodes)
	return strings.TrimSpace(text.String())
}

// is reports whether a node is one of some keywords, which the server prints in capitals.
func (n *node) is(words ...string) bool { return n != nil && slices.Contains(words, n.token.Text) }

func (n *node) has(words ...string) bool {
	return slices.ContainsFunc(n.children, func(child *node) bool { return child.is(words...) })
}

func isGroup(n *node) bool { return n.isGroup }

func (n *node) child(i int) *node {
	if i < 0 || i >= len(n.children) {
		return nil
	}
	return n.children[i]
}

// isExpression reports whether brackets only group an expression. Those of a list, a row
// or a subquery are part of the syntax.
func (n *node) isExpression() bool {
	if !n.isGroup || len(n.children) == 0 || n.has("SELECT", "VALUES", "WITH", "UNION", "INTERSECT", "EXCEPT") {
		return false
	}
	depth := 0
	for _, child := range n.children {
		if depth += when(child.is("["), 1) - when(child.is("]"), 1); depth == 0 && child.is(",") {
			return false
		}
	}
	return true
}

func (n *node) unwrapOnlyChild() {
	if len(n.children) == 1 && n.children[0].isExpression() {
		n.children = n.children[0].children
	}
}

func (n *node) tidy(at place) {
	n.restoreIn()
	n.uncastLiteral()
	n.restoreBetween()
	joiner := n.has("AND", "OR")
	var result []*node
	for i, child := range n.children {
		before, after := n.child(i-1), n.child(i+1)
		if !child.isGroup {
			result = append(result, child)
			continue
		}
		if before.is("CHECK", "WHEN", "WHERE", "ON") {
			child.unwrapOnlyChild()
		}
		isOperand := joiner && (before == nil || before.is("AND", "OR")) && (after == nil || after.is("AND", "OR")) &&
			!child.has("AND", "OR")
		isCondition := at == asQuery && before.is("WHERE", "HAVING", "ON", "WHEN") && !n.child(i-2).is("DISTINCT") &&
			(after == nil || after.isKeyword() && !after.is("IS", "COLLATE", "IN", "AND", "OR") || after.is(",", ";"))
		isLeftJoin := child.has("JOIN") && (before.is("FROM") || before == nil && n.has("JOIN")) &&
			(after == nil || after.isKeyword() && !after.is("AS") || after.is(",", ";"))
		isCastOfName := after.is("::") && !before.isName() && plainOperand.MatchString(textOf(child.children))
		isColumn := at == asQuery && before.is("SELECT", ",") && after.is("AS") && n.has("SELECT")
		unwraps := child.isExpression() && (isOperand || isCondition || isLeftJoin || isCastOfName || isColumn)

		if child.tidy(at); unwraps {
			child.children[0].space = child.space
			if child.space == "" && before != nil && before.token.Kind == sqltext.Word {
				child.children[0].space = " "
			}
			result = append(result, child.children...)
		} else {
			result = append(result, child)
		}
	}
	n.children = result
}

func (n *node) isKeyword() bool {
	return n.token.Kind == sqltext.Word && n.token.Text == strings.ToUpper(n.token.Text) && n.token.Text[0] != '_'
}

func (n *node) isName() bool { return n != nil && n.token.IsName() && !n.isKeyword() }

const (
	namePattern   = `(?:[a-z_][a-z\d_]*|"(?:[^"]|"")*")`
	columnPattern = namePattern + `(?:\.` + namePattern + `)?`
	textPattern   = `'(?:[^']|'')*'`
)

var (
	plainOperand = regexp.MustCompile(`^(?:` + columnPattern + `|\d+(?:\.\d+)?)$`)

	textList = regexp.MustCompile(`^(` + columnPattern + `) (= ANY|<> ALL) \(ARRAY\[(` +
		textPattern + `::text(?:, ` + textPattern + `::text)+)\]\)$`)
	varcharList = regexp.MustCompile(`^\((` + columnPattern + `)\)::text (= ANY|<> ALL) \(\(ARRAY\[(` +
		textPattern + `::character varying(?:, ` + textPattern + `::character varying)+)\]\)::text\[\]\)$`)
	comparedLiteral = regexp.MustCompile(`^(?:` + columnPattern + `|\(` + columnPattern + `\)::text) (?:=|<>) ` +
		textPattern + `::(?:text|` + namePattern + `\.` + namePattern + `)$`)
	listedText = regexp.MustCompile(textPattern)
)

// restoreIn turns a column's = ANY on a list of texts back into the IN that it came from.
func (n *node) restoreIn() {
	if !n.has("ANY", "ALL") || n.has("SELECT") {
		return
	}
	for _, pattern := range []*regexp.Regexp{textList, varcharList} {
		if match := pattern.FindStringSubmatch(textOf(n.children)); match != nil {
			values := strings.Join(listedText.FindAllString(match[3], -1), ", ")
			n.children = parse(join(match[1], when(match[2] != "= ANY", "NOT"), "IN ("+values+")")).children
		}
	}
}

// uncastLiteral takes the cast from a text or an enum value that a column is compared with.
func (n *node) uncastLiteral() {
	if i := slices.IndexFunc(n.children, func(c *node) bool { return c.is("=", "<>") }); i > 0 &&
		len(n.children) < 12 &&
		comparedLiteral.MatchString(textOf(n.children)) {
		n.children = n.children[:i+2]
	}
}

// restoreBetween turns ((x >= a) AND (x <= b)) at the start of an AND back into BETWEEN,
// and does the same for NOT BETWEEN. Only BETWEEN produces that form, since the server
// reads the same brackets as one longer AND.
func (n *node) restoreBetween() {
	pair := n.child(0)
	if len(n.children) < 3 || len(pair.children) != 3 || !pair.children[1].is("AND", "OR") ||
		!n.children[1].is(pair.children[1].token.Text) {
		return
	}
	low, high, not := ">=", "<=", ""
	if pair.children[1].is("OR") {
		low, high, not = "<", ">", "NOT"
	}
	split := func(comparison *node, operator string) (left, right string) {
		if comparison = parse(textOf(comparison.children)); comparison == nil {
			return "", ""
		}
		comparison.tidy(asValue)
		if i := slices.IndexFunc(comparison.children, func(c *node) bool { return c.is(operator) }); i > 0 {
			return textOf(comparison.children[:i]), textOf(comparison.children[i+1:])
		}
		return "", ""
	}
	value, from := split(pair.children[0], low)
	if same, to := split(pair.children[2], high); value != "" && value == same {
		// It is one token, so that its AND is not taken for one of the others.
		text := join(value, not, "BETWEEN", from, "AND", to)
		n.children[0] = &node{space: pair.space, token: sqltext.Token{Text: text}}
	}
}
