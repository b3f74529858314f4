package sqlwire

import (
	sqldriver "database/sql/driver"
	"reflect"
)

// Unwrap returns the client's own connection, which is a pointer to a struct of the
// given package, from within any that wrap it. It returns nil if there is none.
// Wrappers for tracing offer no way to ask for it.
func Unwrap(conn sqldriver.Conn, clientPackage string) sqldriver.Conn {
	const wrapperDepth = 6
	return unwrap(reflect.ValueOf(conn), clientPackage, wrapperDepth)
}

func unwrap(conn reflect.Value, clientPackage string, depth int) sqldriver.Conn {
	for conn.Kind() == reflect.Interface || conn.Kind() == reflect.Pointer {
		conn = conn.Elem()
	}
	if conn.Kind() != reflect.Struct || depth == 0 {
		return nil
	}
	if conn.Type().PkgPath() == clientPackage && conn.CanAddr() {
		own, _ := reflect.NewAt(conn.Type(), conn.Addr().UnsafePointer()).Interface().(sqldriver.Conn)
		return own
	}
	for declared, field := range conn.Fields() {
		if declared.Anonymous || declared.Type.Implements(reflect.TypeFor[sqldriver.Conn]()) {
			if own := unwrap(field, clientPackage, depth-1); own != nil {
				return own
			}
		}
	}
	return nil
}
