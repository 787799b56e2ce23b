package recognize

import "reflect"

// These read an error whose type cannot be imported. A field that is missing or of another
// type reads as zero, so a change in a library makes its errors Unknown, and never panics.

func fieldsOf(err error) reflect.Value { return reflect.Indirect(reflect.ValueOf(err)) }

// field follows a path of names, through any pointers.
func field(v reflect.Value, names ...string) reflect.Value {
	for _, name := range names {
		if v.Kind() != reflect.Struct {
			return reflect.Value{}
		}
		f, ok := v.Type().FieldByName(name)
		if !ok || len(f.Index) > 1 { // An embedded pointer may be nil.
			return reflect.Value{}
		}
		v = reflect.Indirect(v.Field(f.Index[0]))
	}
	return v
}

func number(v reflect.Value, names ...string) int {
	switch f := field(v, names...); {
	case f.CanInt():
		return int(f.Int())
	case f.CanUint():
		return int(f.Uint())
	default:
		return 0
	}
}

func text(v reflect.Value, names ...string) string {
	if f := field(v, names...); f.Kind() == reflect.String {
		return f.String()
	}
	return ""
}

// call returns the result of a method that has no arguments and one result.
func call(method reflect.Value) reflect.Value {
	if !method.IsValid() || method.Type().NumIn() != 0 || method.Type().NumOut() != 1 {
		return reflect.Value{}
	}
	return method.Call(nil)[0]
}
