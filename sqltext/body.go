package sqltext

// A body tracks the open blocks of a statement that may hold other statements, such as a routine.
//
// END and BEGIN can be column names, and END also closes a CASE expression. So they are not
// counted: a block opens or closes only where a statement may start.
type body interface {
	// read is given each token outside parentheses. Of a group in parentheses, it sees only the closing one.
	read(t Token)
	// opener returns what opened the innermost open block, or the zero Token.
	opener() Token
}

// bodyOf returns a body for the statement that starts with first and goes on at l, or nil if the
// statement can have none. isRule is true for a rule, which has semicolons between parentheses.
func bodyOf(first Token, l lexer) (b body, isRule bool) {
	if l.dialect == MySQL {
		return mysqlBodyOf(first, l), false
	}
	if first.Is("explain") && l.dialect == SQLite {
		l.accept("query", "plan")
		first = l.nextCode()
	}
	if !first.Is("create") {
		return nil, false
	}
	object := createdObject(&l)
	switch {
	case l.dialect == SQLite && object.Is("trigger"):
		return &flatBody{}, false
	case l.dialect == Postgres && object.IsAny("function", "procedure"):
		return &flatBody{atomic: true}, false
	}
	return nil, l.dialect == Postgres && object.Is("rule")
}

// createdObject reads on from CREATE to the word that says what is created.
func createdObject(l *lexer) Token {
	t := l.nextCode()
	for t.IsAny("or", "replace", "temp", "temporary", "unique") {
		t = l.nextCode()
	}
	return t
}

// A flatBody is a body whose blocks do not nest: PostgreSQL's BEGIN ATOMIC, or SQLite's trigger.
type flatBody struct {
	atomic   bool
	begin    Token
	previous Token
	atStart  bool
}

func (b *flatBody) opener() Token { return b.begin }

func (b *flatBody) read(t Token) {
	atStart := t.Is(";")
	switch {
	case b.begin.Kind != endOfText:
		if b.atStart && t.Is("end") {
			b.begin = Token{}
		}
	case b.atomic && b.previous.Is("begin") && t.Is("atomic"):
		b.begin, atStart = b.previous, true
		b.begin.Text = "BEGIN ATOMIC"
	case !b.atomic && t.Is("begin") && !b.previous.Is("."):
		b.begin = t
	}
	b.previous, b.atStart = t, atStart
}
