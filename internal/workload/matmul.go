package workload

import (
	"fmt"
	"math"

	"github.com/tenon/tenon"
)

// A product multiplies [M, K] by [K, N].
type product struct {
	M    int         `json:"m"`
	N    int         `json:"n"`
	K    int         `json:"k"`
	Type elementType `json:"type"`
	// TransposeB stores the right operand as [N, K], as a layer does.
	TransposeB bool `json:"transpose_b"`
	// Constant keeps the right operand, so that it is packed once. Otherwise every run packs it.
	Constant bool `json:"constant"`
	BiasGELU bool `json:"bias_gelu"`
	Copies   int  `json:"copies"`
	// Replayed runs all the copies in a graph, for a product that is shorter than its launch.
	Replayed bool `json:"-"`
}

func (p product) String() string {
	text := fmt.Sprintf("%d×%d×%d, %v", p.M, p.N, p.K, p.Type)
	if p.Type == i8 {
		text += " to int32"
	}
	if p.TransposeB {
		text += ", B transposed"
	}
	if p.BiasGELU {
		text += ", bias, tanh GELU"
	}
	if p.Constant {
		text += ", constant weights"
	}
	return text
}

type productOperands struct {
	a, b, bias *tenon.Tensor
	options    []tenon.Option
}

func (p product) operands(src *source) (o productOperands) {
	s := src.scope
	boundA, boundB := 1.0, 3/math.Sqrt(float64(p.K)) // Results are about 1, where GELU bends.
	if p.Type == i8 {
		boundA, boundB = 127.9, 127.9
	}
	o.a = src.uniform(p.Type, boundA, p.M, p.K)
	if p.TransposeB {
		o.b = s.Transpose(src.uniform(p.Type, boundB, p.N, p.K), 0, 1)
	} else {
		o.b = src.uniform(p.Type, boundB, p.K, p.N)
	}
	if p.Constant {
		src.keep(o.b)
	}
	if p.BiasGELU {
		o.bias = src.uniform(p.Type, 1, p.N)
		o.options = []tenon.Option{tenon.Bias(o.bias), tenon.GELUTanh}
	}
	return o
}

func (p product) prepare(src *source) *Trial {
	sets := make([]productOperands, max(p.Copies, 1))
	for i := range sets {
		sets[i] = p.operands(src)
	}
	run := func(s *tenon.Scope, turn int) *tenon.Tensor {
		o := &sets[turn%len(sets)]
		return s.MatMul(o.a, o.b, o.options...)
	}
	check := func(s *tenon.Scope, a *Accuracy) {
		rows, cols := src.positions(p.M, 64), src.positions(p.N, 256)
		got := read(s, pick(s, pick(s, run(s, 0), 0, rows), 1, cols))
		a.compare("the product", got, p.reference(s, sets[0], rows, cols), tolerances[p.Type.DType])
	}
	if p.Replayed {
		return rotate(src.scope, p.Copies, run, check)
	}
	return &Trial{run: run, check: check}
}

func (p product) reference(s *tenon.Scope, o productOperands, rows, cols []int) (want []float64) {
	a, b := read(s, pick(s, o.a, 0, rows)), read(s, pick(s, s.Transpose(o.b, 0, 1), 0, cols))
	var bias []float64
	if p.BiasGELU {
		bias = read(s, o.bias)
	}
	for i := range rows {
		for j, col := range cols {
			sum := 0.0
			for k := range p.K {
				sum += a[i*p.K+k] * b[j*p.K+k]
			}
			if p.BiasGELU {
				sum = geluTanh(sum + bias[col])
			}
			want = append(want, sum)
		}
	}
	return want
}

func geluTanh(x float64) float64 {
	return x / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x)))
}
