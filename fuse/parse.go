package fuse

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A SyntaxError is a mistake at one place in a text.
type SyntaxError struct {
	Line, Column int // from 1, in characters
	Reason       string
}

func (e *SyntaxError) Error() string {
	if e.Line > 1 {
		return fmt.Sprintf("fuse: line %d, column %d: %s", e.Line, e.Column, e.Reason)
	}
	return fmt.Sprintf("fuse: column %d: %s", e.Column, e.Reason)
}

// Parse is [Compile] for a text such as "t = exp(-x); t * y, x < 0": any number
// of definitions that end in a semicolon, and then the outputs, between commas.
//
// From the loosest to the tightest, the operators are ||, &&, the comparisons,
// + and -, * and /, the signs - and !, and ** for a power. The constants are pi
// and inf. The functions are:
//
//	abs neg sign min max clamp where detach floor ceil round trunc fmod mod
//	sqrt rsqrt pow exp expm1 log log1p log2 log10 erf
//	sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh
//	relu sigmoid silu gelu gelu_tanh softplus isnan isinf
//	bool int8 uint8 int16 uint16 int32 uint32 int64 float16 bfloat16 float32 float64
func Parse(text string, names ...string) (k *Kernel, err error) {
	p := &parser{text: strings.TrimPrefix(text, "\ufeff"), names: slices.Clone(names), open: len(names) == 0, known: map[string]Expr{}}
	outputs := p.outputs()
	if p.err != nil {
		return nil, p.err
	}
	return Compile(outputs, p.names...)
}

// MustParse is [Parse] that panics on a mistake, for a text in the program.
func MustParse(text string, names ...string) *Kernel {
	k, err := Parse(text, names...)
	if err != nil {
		panic(err)
	}
	return k
}

// A parser keeps its first error, after which the text seems to have ended.
type parser struct {
	text  string
	token string // empty at the end
	at    int    // where the token starts
	err   error

	names          []string
	open           bool // whether the text may add names
	known          map[string]Expr
	nodes, nesting int
}

var (
	tokenPattern = regexp.MustCompile(`^(?:[\pL_][\pL\pM\pN_]*|\.?[0-9](?:[eE][+-]|[\w.])*|\*\*|[<>=!]=|&&|\|\||(?s:.))`)
	constants    = map[string]float64{"pi": math.Pi, "inf": math.Inf(1)}
	// typeset has the signs that come with a formula copied from a paper.
	typeset = map[string]string{"−": "-", "·": "*", "×": "*", "≤": "<=", "≥": ">=", "≠": "!="}
	// levels has the operators of two arguments, from the loosest to the tightest.
	levels = [][]string{{"||"}, {"&&"}, {"<", "<=", ">", ">=", "==", "!="}, {"+", "-"}, {"*", "/"}}
)

const comparisons = 2 // in levels

func (p *parser) advance() {
	rest := strings.TrimLeftFunc(p.text[p.at+len(p.token):], unicode.IsSpace)
	if p.at, p.token = len(p.text)-len(rest), ""; p.err == nil {
		p.token = tokenPattern.FindString(rest)
	}
}

// accept passes over the token if it is one of these, and returns which.
func (p *parser) accept(tokens ...string) (token string) {
	if token = p.token; typeset[token] != "" {
		token = typeset[token]
	}
	if !slices.Contains(tokens, token) {
		return ""
	}
	p.advance()
	return token
}

func (p *parser) fail(at int, format string, args ...any) Expr {
	if p.err == nil {
		before := p.text[:at]
		column := utf8.RuneCountInString(before[strings.LastIndexByte(before, '\n')+1:])
		p.err, p.token = &SyntaxError{strings.Count(before, "\n") + 1, column + 1, fmt.Sprintf(format, args...)}, ""
	}
	return Expr{}
}

func (p *parser) unexpected(wanted string) Expr {
	if hint := map[string]string{"^": "** for a power", "%": "mod or fmod", "?": "where", "&": "&&", "|": "||"}[p.token]; hint != "" {
		return p.fail(p.at, "there is no operator %s; use %s", p.token, hint)
	}
	if p.token == "" {
		return p.fail(p.at, "expected %s, but the text ends", wanted)
	}
	return p.fail(p.at, "expected %s, not %.20q", wanted, p.token)
}

func (p *parser) outputs() []Expr {
	p.advance()
	for p.atName() {
		name, start := p.token, p.at
		if p.advance(); p.accept("=") == "" {
			p.at, p.token = start, name
			break
		}
		e := p.binary(0)
		if p.accept(";") == "" {
			p.unexpected(`";" after a definition`)
		}
		if _, defined := p.known[name]; defined || slices.Contains(p.names, name) {
			p.fail(start, "%.20q already has a value", name)
		}
		p.known[name] = e
	}
	list := p.list()
	if p.accept(";"); p.token != "" {
		p.unexpected("an operator")
	}
	return list
}

func (p *parser) atName() bool {
	first, _ := utf8.DecodeRuneInString(p.token)
	return first == '_' || unicode.IsLetter(first)
}

func (p *parser) list() []Expr {
	list := []Expr{p.binary(0)}
	for p.accept(",") != "" {
		list = append(list, p.binary(0))
	}
	return list
}

// made counts a node, so that a long text ends early.
func (p *parser) made(e Expr) Expr {
	if p.nodes++; p.nodes > maxNodes {
		return p.fail(p.at, "the expression has more than %d nodes", maxNodes)
	}
	return e
}

func (p *parser) binary(level int) Expr {
	if level == len(levels) {
		return p.unary()
	}
	e := p.binary(level + 1)
	for count := 0; ; count++ {
		at := p.at
		operator := p.accept(levels[level]...)
		if operator == "" {
			return e
		}
		if level == comparisons && count > 0 {
			return p.fail(at, "comparisons do not chain; join them with &&")
		}
		e = p.made(Call(operator, e, p.binary(level+1)))
	}
}

func (p *parser) unary() Expr {
	p.nesting++
	defer func() { p.nesting-- }()
	if p.nesting > maxNesting+1 {
		return p.fail(p.at, "the expression nests more than %d deep", maxNesting)
	}
	switch p.accept("-", "+", "!") {
	case "+":
		return p.unary()
	case "!":
		return p.made(Call("!", p.unary()))
	case "-":
		e := p.unary()
		if n := e.node; n != nil && n.name == "" {
			return p.made(Const(-n.value))
		}
		return p.made(Call("neg", e))
	}
	e := p.operand()
	if p.accept("**") != "" {
		return p.made(Call("pow", e, p.unary()))
	}
	return e
}

func (p *parser) operand() Expr {
	token, at := p.token, p.at
	switch {
	case p.accept("(") != "":
		return p.closed(p.binary(0))
	case p.atName():
		if p.advance(); p.accept("(") == "" {
			return p.variable(token, at)
		}
		args := p.list()
		e := p.closed(p.made(Call(token, args...)))
		if _, err := lookup(token, len(args)); err != nil {
			return p.fail(at, "%v", err)
		}
		return e
	case strings.ContainsAny(token, "0123456789"):
		v, err := strconv.ParseFloat(token, 64)
		if failed, ok := errors.AsType[*strconv.NumError](err); ok {
			return p.fail(at, "%.20q is not a number: %v", token, failed.Err)
		}
		p.advance()
		return p.made(Const(v))
	}
	return p.unexpected("a value")
}

func (p *parser) closed(e Expr) Expr {
	if p.accept(")") == "" {
		return p.unexpected(`")"`)
	}
	return e
}

func (p *parser) variable(name string, at int) Expr {
	if e, ok := p.known[name]; ok {
		return e
	}
	switch v, constant := constants[name]; {
	case slices.Contains(p.names, name):
	case constant:
		return p.made(Const(v))
	case p.open:
		p.names = append(p.names, name)
	default:
		return p.fail(at, "%.20q is not among the names %q", name, p.names)
	}
	p.known[name] = p.made(Var(name))
	return p.known[name]
}
