package schema

import "reflect"

// Rewrite returns a deep copy of the object, with each name and each piece of SQL
// in it passed through edit.
func (o *Object) Rewrite(edit func(string) string) *Object {
	rewritten := o
	rewrite(reflect.ValueOf(&rewritten).Elem(), edit)
	return rewritten
}

// rewrite uses reflection so that a field added to a definition cannot be missed.
func rewrite(value reflect.Value, edit func(string) string) {
	switch value.Kind() {
	case reflect.String:
		if value.Type() == reflect.TypeFor[string]() {
			value.SetString(edit(value.String()))
		}
	case reflect.Pointer:
		if !value.IsNil() {
			clone := reflect.New(value.Type().Elem())
			clone.Elem().Set(value.Elem())
			value.Set(clone)
			rewrite(clone.Elem(), edit)
		}
	case reflect.Slice:
		value.Set(reflect.AppendSlice(reflect.Zero(value.Type()), value))
		for i := range value.Len() {
			rewrite(value.Index(i), edit)
		}
	case reflect.Struct:
		for _, field := range value.Fields() {
			rewrite(field, edit)
		}
	}
}
