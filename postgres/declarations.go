package postgres

import "github.com/pawlmigrate/pawl/internal/sqlparse"

// declaresByPath reports whether the search path may decide the type of a PL/pgSQL
// variable. It is given the text after DECLARE.
func declaresByPath(rest string) bool {
	const enough = 12 // tokens, for a name and a type

	var declaration sqlparse.Cursor
	for token := range tokensOf(rest) {
		switch {
		case token.IsAny("begin", "declare"):
			return false
		case token.Is(";") && !hasFixedType(declaration):
			return true
		case token.Is(";"):
			declaration = nil
		case len(declaration) < enough:
			declaration = append(declaration, token)
		}
	}
	return false
}

// hasFixedType reports whether a declaration names its type's schema, or has one of the usual built-in types.
func hasFixedType(c sqlparse.Cursor) bool {
	c.Next()
	c.Accept("constant")
	name := c.QualifiedName()
	if c.At("%", "type") {
		return len(name) > 2
	}
	return len(name) > 1 || len(name) == 1 && !c.At("%") && name[0].IsAny(
		"alias", "bigint", "bit", "bool", "boolean", "bytea", "char", "character", "date", "decimal", "double", "float",
		"float4", "float8", "inet", "int", "int2", "int4", "int8", "integer", "interval", "json", "jsonb", "name",
		"numeric", "oid", "real", "record", "refcursor", "regclass", "smallint", "text", "time", "timestamp",
		"timestamptz", "tsquery", "tsvector", "uuid", "varchar")
}
