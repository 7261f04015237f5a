package expr

import "github.com/tenon/tenon/internal/vector"

// A cpuCode gives a primitive's value from its arguments. These make the usual kinds.
type cpuCode func(v *vector.Builder, a, b, c vector.Value) vector.Value

func instruction(op vector.Op) cpuCode {
	return func(v *vector.Builder, a, b, c vector.Value) vector.Value {
		return v.Do(op, []vector.Value{a, b, c}[:op.Arity()]...)
	}
}

func function(f func(*vector.Builder, vector.Value) vector.Value) cpuCode {
	return func(v *vector.Builder, a, _, _ vector.Value) vector.Value { return f(v, a) }
}

func function2(f func(*vector.Builder, vector.Value, vector.Value) vector.Value) cpuCode {
	return func(v *vector.Builder, a, b, _ vector.Value) vector.Value { return f(v, a, b) }
}

func extreme(op vector.Op) cpuCode {
	return func(v *vector.Builder, a, b, _ vector.Value) vector.Value { return v.Extreme(op, a, b) }
}

func comparison(cond vector.Condition) cpuCode {
	return func(v *vector.Builder, a, b, _ vector.Value) vector.Value { return v.Compare(a, cond, b) }
}
