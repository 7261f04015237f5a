package expr

import (
	"fmt"
	"math"
	"runtime"
	"strings"
	"sync"
	"weak"
)

// An Instr is one step of a program. Its value is known by its position.
type Instr struct {
	Op    Op
	Args  [3]int // positions of earlier instructions, as many as the arity
	Index int    // of an input or a scalar
	Bits  uint64 // of a constant, as a float64
}

// Value returns the constant of an OpConst instruction.
func (in Instr) Value() float64 { return math.Float64frombits(in.Bits) }

// A Program is a list of instructions with no repeats and none unused. Equal
// programs are the same pointer, so a descriptor can hold one. Do not change it.
type Program struct {
	Inputs  int // how many inputs it takes; it need not read them all
	Scalars int
	Code    []Instr
	Outputs []int // positions in Code
	Manner

	text      string
	reads     uint64
	gradients sync.Map // sets of inputs and outputs → *Program
	mixed     sync.Map // pairs of sets of inputs → *Program
}

// A Manner says how a program is computed.
type Manner struct {
	// FastMath allows a device's rougher and quicker forms of the primitives.
	FastMath bool
	// FloatBits, if it is 32 or 64, asks for floats that wide at least, even on integers.
	FloatBits int
	// Watched makes a map of one output report float16 overflow; see op.Map.Alarm.
	Watched bool
}

// Compile makes the program that computes outputs from the given number of inputs.
func Compile(inputs int, outputs ...*Expr) *Program { return Manner{}.Compile(inputs, outputs...) }

// Compile is the function of that name, for this manner.
func (m Manner) Compile(inputs int, outputs ...*Expr) *Program {
	p := &Program{Inputs: inputs, Manner: m}
	byNode, byInstr := map[*Expr]int{}, map[Instr]int{}
	var emit func(e *Expr) int
	emit = func(e *Expr) int {
		if at, ok := byNode[e]; ok {
			return at
		}
		in := Instr{Op: e.op, Index: e.index, Bits: math.Float64bits(e.value)}
		for i, arg := range e.args {
			in.Args[i] = emit(arg)
		}
		at, ok := byInstr[in]
		if !ok {
			at = len(p.Code)
			byInstr[in] = at
			p.append(in)
		}
		byNode[e] = at
		return at
	}
	for _, e := range outputs {
		p.Outputs = append(p.Outputs, emit(e))
	}
	p.text = p.format()
	return intern(p)
}

func (p *Program) append(in Instr) {
	switch in.Op {
	case OpInput:
		if in.Index >= p.Inputs {
			panic("expr: an input beyond the declared number")
		}
		p.reads |= 1 << in.Index
	case OpScalar:
		p.Scalars = max(p.Scalars, in.Index+1)
	}
	p.Code = append(p.Code, in)
}

// Inline returns the program's outputs as expressions of other inputs.
func (p *Program) Inline(inputs ...*Expr) []*Expr { return p.InlineWithScalarsFrom(0, inputs...) }

// InlineWithScalarsFrom is Inline that numbers the scalars from first on, so that several programs can share one list.
func (p *Program) InlineWithScalarsFrom(first int, inputs ...*Expr) []*Expr {
	nodes, outputs := p.expand(inputs), make([]*Expr, len(p.Outputs))
	for at, in := range p.Code {
		if in.Op == OpScalar {
			nodes[at].index += first
		}
	}
	for i, at := range p.Outputs {
		outputs[i] = nodes[at]
	}
	return outputs
}

// Reads reports whether the program looks at input i.
func (p *Program) Reads(i int) bool { return p.reads>>i&1 != 0 }

// IsCopy reports whether the program only hands its one input on.
func (p *Program) IsCopy() bool {
	return p.Inputs == 1 && len(p.Outputs) == 1 && len(p.Code) == 1 && p.Code[0].Op == OpInput
}

// FloatOnly names a primitive of the program that integers lack, or is empty.
func (p *Program) FloatOnly() string {
	for _, in := range p.Code {
		if row := in.Op.Row(); row.Arity > 0 && row.Int == nil {
			return row.Name
		}
	}
	return ""
}

// String spells the whole program, so it can be part of a cache key.
func (p *Program) String() string { return p.text }

// GoString keeps addresses out of a descriptor printed with %#v.
func (p *Program) GoString() string { return p.text }

func (p *Program) format() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%d inputs:", p.Inputs)
	for at, in := range p.Code {
		switch row := in.Op.Row(); in.Op {
		case OpInput, OpScalar:
			fmt.Fprintf(&b, " %d=%s%d", at, row.Name, in.Index)
		case OpConst:
			fmt.Fprintf(&b, " %d=%v", at, in.Value())
		default:
			fmt.Fprintf(&b, " %d=%s%v", at, row.Name, in.Args[:row.Arity])
		}
	}
	fmt.Fprintf(&b, " -> %v", p.Outputs)
	if p.Manner != (Manner{}) {
		fmt.Fprintf(&b, " %+v", p.Manner)
	}
	return b.String()
}

var interned = struct {
	sync.Mutex
	programs map[string]weak.Pointer[Program]
}{programs: map[string]weak.Pointer[Program]{}}

func intern(p *Program) *Program {
	interned.Lock()
	defer interned.Unlock()
	if old := interned.programs[p.text].Value(); old != nil {
		return old
	}
	interned.programs[p.text] = weak.Make(p)
	runtime.AddCleanup(p, func(text string) {
		interned.Lock()
		defer interned.Unlock()
		if interned.programs[text].Value() == nil {
			delete(interned.programs, text)
		}
	}, p.text)
	return p
}

// Eval computes one element of every output in float64. It is the definition
// of a program, and is slow.
func (p *Program) Eval(outputs, inputs, scalars []float64) {
	var small [64]float64
	values := small[:0]
	for _, in := range p.Code {
		var v float64
		switch in.Op {
		case OpInput:
			v = inputs[in.Index]
		case OpScalar:
			v = scalars[in.Index]
		case OpConst:
			v = in.Value()
		default:
			v = in.Op.Row().Float(values[in.Args[0]], values[in.Args[1]], values[in.Args[2]])
		}
		values = append(values, v)
	}
	for i, at := range p.Outputs {
		outputs[i] = values[at]
	}
}
