package sqltext

// A stage is a place in a MySQL stored program.
type stage uint8

const (
	beforeParameters stage = iota // of a procedure
	inCharacteristics
	beforeFunctionParameters
	inReturnType
	beforeEachRow
	afterEachRow
	atOtherTrigger // the name after FOLLOWS or PRECEDES
	beforeDo       // of an event, WHILE or FOR
	atStatement
	afterFirstWord // which may turn out to be a label
	inStatement
	beforeThen
	inUntil
	inDeclaration
	inHandlerCondition
)

var blockWords = []string{"begin", "if", "case", "loop", "repeat", "while", "for"}

func mysqlBodyOf(first Token, l lexer) body {
	switch {
	case first.Is("begin") && !l.accept("not", "atomic"):
		return nil
	case first.IsAny(blockWords...): // MariaDB runs these outside a routine too
		return &mysqlBody{stage: atStatement}
	case !first.IsAny("create", "alter"):
		return nil
	}
	object := createdObject(&l)
	for object.Kind == CodeComment {
		object = l.nextCode()
	}
	if object.Is("definer") {
		object = afterDefiner(&l)
	}
	if object.Is("aggregate") {
		object = l.nextCode()
	}
	switch {
	case object.Is("event"):
		return &mysqlBody{stage: beforeDo, from: l.pos}
	case first.Is("alter"):
		return nil
	case object.Is("procedure"):
		return &mysqlBody{stage: beforeParameters, from: l.pos}
	case object.Is("function"):
		return &mysqlBody{stage: beforeFunctionParameters, from: l.pos}
	case object.Is("trigger"):
		return &mysqlBody{stage: beforeEachRow, from: l.pos}
	}
	return nil
}

// afterDefiner skips the account of a DEFINER clause, which may be several tokens, as in event@10.0.0.1.
func afterDefiner(l *lexer) Token {
	for inAccount := true; ; {
		t := l.nextCode()
		if t.Kind == endOfText || t.isTerminator() ||
			!inAccount && t.IsAny("procedure", "function", "aggregate", "trigger", "event", "view") {
			return t
		}
		inAccount = t.IsAny("=", "@", ".")
	}
}

// A mysqlBody is the body of a MySQL routine, trigger or event, whose blocks nest.
type mysqlBody struct {
	stage    stage
	from     int // the offset past the DEFINER, whose CURRENT_USER() is no parameter list
	blocks   []Token
	cases    int // CASE expressions open in a condition; their THEN starts no statement
	previous Token
}

func (b *mysqlBody) opener() Token {
	if len(b.blocks) == 0 {
		return Token{}
	}
	return b.blocks[len(b.blocks)-1]
}

func (b *mysqlBody) read(t Token) {
	switch {
	case t.Is(";"):
		b.stage = atStatement
	case t.Offset < b.from, t.Kind == CodeComment, t.Kind == Word && b.previous.IsAny(".", "@"):
	case b.stage < atStatement:
		b.stage = b.readHeader(t)
	default:
		b.stage = b.readProgram(t)
	}
	b.previous = t
}

func (b *mysqlBody) readHeader(t Token) stage {
	switch s := b.stage; {
	case s == beforeParameters && t.Is(")"):
		return inCharacteristics
	case s == beforeFunctionParameters && t.Is(")"):
		return inReturnType
	case s == beforeEachRow && b.previous.Is("each") && t.Is("row"):
		return afterEachRow
	case s == afterEachRow && t.IsAny("follows", "precedes"):
		return atOtherTrigger
	case s == atOtherTrigger, s == beforeDo && t.Is("do"):
		return atStatement
	case s == afterEachRow,
		s == inReturnType && (t.Is("return") || t.IsAny(blockWords...)),
		s == inCharacteristics && t.Kind != String && !t.IsAny("comment", "language", "sql", "not", "deterministic",
			"contains", "no", "reads", "modifies", "data", "security", "definer", "invoker"):
		return b.startStatement(t)
	}
	return b.stage
}

func (b *mysqlBody) readProgram(t Token) stage {
	switch s := b.stage; {
	case s == atStatement:
		return b.startStatement(t)
	case s == afterFirstWord && t.Is(":"),
		s == beforeThen && b.cases == 0 && t.Is("then"),
		s == inHandlerCondition && !t.IsAny("sqlstate", "value", "not"):
		return atStatement
	case s == afterFirstWord:
		return inStatement
	case s == beforeThen && t.Is("case"):
		b.cases++
	case s == beforeThen && t.Is("end") && b.previous.endsOperand():
		b.cases = max(0, b.cases-1)
	case s == inUntil && b.previous.Is("end") && t.Is("repeat"):
		return b.closeBlock()
	case s == inDeclaration && b.previous.Is("handler") && t.Is("for"):
		return inHandlerCondition
	}
	return b.stage
}

// endsOperand reports whether t can be the last token of an operand. An END after such a token
// closes a CASE expression, and is not a column named end.
func (t Token) endsOperand() bool {
	if t.Kind == Symbol {
		return t.Is(")")
	}
	return !t.IsAny("case", "when", "then", "else", "and", "or", "xor", "not", "between", "like")
}

func (b *mysqlBody) startStatement(t Token) stage {
	if t.IsAny(blockWords...) {
		b.blocks = append(b.blocks, t)
	}
	switch {
	case t.IsAny("begin", "not", "atomic", "loop", "repeat", "else"):
		return atStatement
	case t.IsAny("if", "elseif", "case", "when"):
		b.cases = 0
		return beforeThen
	case t.IsAny("while", "for"):
		return beforeDo
	case t.Is("until"):
		return inUntil
	case t.Is("declare"):
		return inDeclaration
	case t.Is(","): // what came before was not a handler's last condition
		return inHandlerCondition
	case t.Is("end"):
		return b.closeBlock()
	}
	return afterFirstWord
}

func (b *mysqlBody) closeBlock() stage {
	b.blocks = b.blocks[:max(0, len(b.blocks)-1)]
	return inStatement
}
