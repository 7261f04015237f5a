package fuse

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/tenon/tenon/internal/op"
)

// evaluate gives the outputs for numbers, by the program's definition.
func evaluate(k *Kernel, args ...float64) []float64 {
	outputs := make([]float64, len(k.outputs))
	k.program(op.OperandSet(1)<<len(args)-1).Eval(outputs, args, nil)
	return outputs
}

func TestTextsMeanWhatMathematicsDoes(t *testing.T) {
	for text, want := range map[string][]float64{
		"x + y * 4":                         {14},
		"x - y - 1, x / y / 4":              {-2, 2. / 12},
		"-x ** 2, x ** y ** 2, x ** -1":     {-4, 512, 0.5},
		"x < y && y < 3 || !x, x != y":      {0, 1},
		"where(x >= y, x, y) + .5e1":        {8},
		"t = x * y; u = t + t; u - t, t;":   {6, 6},
		"\ufeff\tx\u00a0·\r\n y − 1_0":      {-4},
		"min(x, inf) * pi, -0 * x + 1e-2*y": {2 * math.Pi, 0.03},
		"int8(x * 100), mod(-x, y)":         {-56, 1},
	} {
		k, err := Parse(text, "x", "y")
		if err != nil {
			t.Errorf("%q: %v", text, err)
		} else if got := evaluate(k, 2, 3); !slices.Equal(got, want) {
			t.Errorf("%q gives %v, want %v", text, got, want)
		}
	}
}

func TestNamesComeInOrderOfAppearance(t *testing.T) {
	if got := MustParse("t = γ * x; t + exp(exp) + pi * b").Names(); !slices.Equal(got, []string{"γ", "x", "exp", "b"}) {
		t.Errorf("got %q", got)
	}
}

func TestSyntaxErrorsPointAtTheirColumn(t *testing.T) {
	for text, want := range map[string]string{
		"":                  "column 1: expected a value, but the text ends",
		"silu(x - y":        `column 11: expected ")"`,
		"x + * y":           `column 5: expected a value, not "*"`,
		"x y":               "column 3: expected an operator",
		"x ^ 2":             "column 3: there is no operator ^; use **",
		"β = 2; β + foo(x)": `column 12: there is no function called "foo"`,
		"max(x)":            "column 1: max takes 2 arguments, not 1",
		"x +\n  z":          `line 2, column 3: "z" is not among the names`,
		"0 < x < 1":         "column 7: comparisons do not chain",
		"2x":                `column 1: "2x" is not a number`,
		"x * 1e999":         "column 5: \"1e999\" is not a number: value out of range",
		"x = 1; x":          `column 1: "x" already has a value`,
		"t = x":             `column 6: expected ";"`,
		"x + \xff":          "column 5: expected a value",

		strings.Repeat("(", maxNesting+1) + "x": "nests more than 100 deep",
		strings.Repeat("x+", maxNodes) + "x":    "more than 1000 nodes",
	} {
		_, err := Parse(text, "x", "y")
		if !errors.As(err, new(*SyntaxError)) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.30q gave the error %v, want %q", text, err, want)
		}
	}
	if _, err := Parse(strings.Repeat("(", maxNesting) + "x" + strings.Repeat(")", maxNesting)); err != nil {
		t.Error(err)
	}
}

func TestCompileSaysWhatIsWrong(t *testing.T) {
	x, deep := Var("x"), Var("x")
	for range maxNodes {
		deep = deep.Add(deep)
	}
	for want, outputs := range map[string][]Expr{
		"zero value": {x.Add(Expr{})}, "no function": {Call("frob", x)}, "more than 1000 nodes": {deep},
		"needs an output": nil, "not among the names": {Var("y")}, "the most is 15": slices.Repeat([]Expr{x}, maxOperands),
	} {
		if _, err := Compile(outputs, "x"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got the error %v, want %q", err, want)
		}
	}
}

// Generated code is made from the program alone, which is the same whatever the names are.
func TestNamesNeverReachAProgram(t *testing.T) {
	hostile, err := Compile([]Expr{Call("silu", Var(`x"); asm("trap;`)).Sub(Var("\n#include <a>"))})
	if err != nil || hostile.program(1) != MustParse("silu(x) - shift").program(1) {
		t.Errorf("the programs differ, or there is the error %v", err)
	}
}

func FuzzParse(f *testing.F) {
	for _, text := range []string{"silu(x) - shift", "t = -x ** 2; t, t < 1e-3 && !y", "where(a, int8(b), .5) × 2", "((x", "x +\n\xff"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		k, err := Parse(text)
		if bad, ok := errors.AsType[*SyntaxError](err); ok {
			if lines := strings.Split(text, "\n"); bad.Column < 1 || bad.Column > utf8.RuneCountInString(lines[bad.Line-1])+1 {
				t.Errorf("%v lies outside the text", err)
			}
		} else if err == nil {
			if p := k.program(1); len(p.Gradient(1).Outputs) != 1 || len(p.Outputs) != len(k.outputs) {
				t.Errorf("%q has the program %v", text, p)
			}
		}
	})
}
