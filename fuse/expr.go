package fuse

import (
	"fmt"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/expr"
)

// An Expr is an expression for [Compile], which reports any mistake in it. It
// is immutable. One that is used twice is computed once.
type Expr struct{ node *node }

// A node is a variable or a call if it has a name, and otherwise a constant.
type node struct {
	name  string
	args  []Expr // nil for a variable
	value float64
}

// Var stands for the argument of that name: a tensor or a number.
func Var(name string) Expr { return Expr{&node{name: name}} }

// Const is a number that is compiled in.
func Const(v float64) Expr { return Expr{&node{value: v}} }

// Call applies a function or an operator, spelled as for [Parse], such as "tanh" or "&&".
func Call(function string, args ...Expr) Expr {
	return Expr{&node{name: function, args: append([]Expr{}, args...)}}
}

// Where is a where cond is not 0, and b elsewhere.
func Where(cond, a, b Expr) Expr { return Call("where", cond, a, b) }

// Add is e + b.
func (e Expr) Add(b Expr) Expr { return Call("+", e, b) }

// Sub is e − b.
func (e Expr) Sub(b Expr) Expr { return Call("-", e, b) }

// Mul is e · b.
func (e Expr) Mul(b Expr) Expr { return Call("*", e, b) }

// Div is e / b.
func (e Expr) Div(b Expr) Expr { return Call("/", e, b) }

// Less is e < b.
func (e Expr) Less(b Expr) Expr { return Call("<", e, b) }

// Cast rounds e to a type. If it is a whole output, that output has the type.
func (e Expr) Cast(t tenon.DType) Expr { return Call(t.String(), e) }

func (n *node) isVariable() bool { return n.name != "" && n.args == nil }

// lookup returns a function that takes so many arguments.
func lookup(name string, args int) (expr.Function, error) {
	f, ok := expr.Lookup(name)
	switch {
	case !ok:
		return f, fmt.Errorf("there is no function called %q", name)
	case f.Arity != args:
		return f, fmt.Errorf("%s takes %d %s, not %d", name, f.Arity, map[bool]string{true: "argument", false: "arguments"}[f.Arity == 1], args)
	}
	return f, nil
}
