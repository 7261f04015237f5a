// Command attention writes the assembly of package attention.
package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"

	"github.com/tenon/tenon/internal/cpu/gen/vec"
)

//go:generate go run . -out ../../attention/generated_amd64.s -stubs ../../attention/generated_amd64.go -pkg attention

func main() {
	vec.Begin("../../attention/args.go")
	for _, u := range []*vec.Unit{vec.Float32AVX512, vec.Float32AVX2, vec.Float64AVX512, vec.Float64AVX2} {
		for vectors := 1; vectors <= len(u.Registers)/8; vectors++ {
			for _, height := range []int{6, 4, 2, 1} {
				tile{u, height, vectors}.emit()
			}
		}
	}
	emitWeigh()
	Generate()
	writeNEON("../../attention")
}

// A tile is the part of a product's result that is held in registers.
type tile struct {
	*vec.Unit
	height, vectors int
}

func (t tile) sum(row, vector int) Register { return t.Registers[row*t.vectors+vector] }

func (t tile) spare(i int) Register { return t.Registers[t.height*t.vectors+i] }

// loadRow reads a row of vectors into the first spare registers.
func (t tile) loadRow(from Mem) {
	for v := range t.vectors {
		t.Move(from.Offset(v*t.Bytes), t.spare(v))
	}
}

func (t tile) emit() {
	t.Kernel(fmt.Sprintf("multiply%dx%d", t.height, t.vectors), "product")
	a, aRow, aStep, bRow := vec.LoadArg("a"), vec.LoadArg("aRow"), vec.LoadArg("aStep"), vec.LoadArg("bRow")
	c, keep := vec.LoadArg("c"), vec.LoadArg("keep")
	vec.Repeat("tile", vec.LoadArg("tiles"), func() {
		for i := range t.height * t.vectors {
			t.Zero(t.Registers[i])
		}
		// Each pointer reaches three rows of a.
		var thirds []Register
		for row := range t.height {
			if row%3 == 0 {
				thirds = append(thirds, GP64())
				MOVQ(a, thirds[row/3])
			}
			ADDQ(aRow, a)
		}
		b := vec.LoadArg("b")
		depth, unrolls := vec.LoadArg("depth"), t.Unit == vec.Float32AVX2 && t.height >= 4
		if unrolls {
			t.unrolledSteps(thirds, aRow, aStep, bRow, b, depth)
		}
		vec.Repeat("step", depth, func() {
			t.step(Mem{Base: b}, strided(thirds, aRow, 0))
			for _, third := range thirds {
				ADDQ(aStep, third)
			}
			ADDQ(bRow, b)
		})
		if unrolls {
			Label("summed")
		}
		t.store(c, keep)
	})
	vec.End()
}

// strided returns the addresses of a's rows, some bytes on from pointers that each reach three of them.
func strided(thirds []Register, aRow Register, offset int) func(row int) Mem {
	return func(row int) Mem {
		at := Mem{Base: thirds[row/3], Disp: offset}
		if row%3 > 0 {
			at.Index, at.Scale = aRow, uint8(row%3)
		}
		return at
	}
}

// unrolledSteps takes all the steps with few instructions besides the arithmetic, which counts where two threads share a core.
// It does nothing unless b is a block of scores or queries, a is dense in one direction, and the depth is whole rounds.
func (t tile) unrolledSteps(thirds []Register, aRow, aStep, bRow, b, depth Register) {
	const unrolling = 4
	loop := func(name string, rows func(step int) func(row int) Mem, advance func()) {
		Label(name)
		for i := range unrolling {
			t.step(Mem{Base: b, Disp: i * scoresRow}, rows(i))
		}
		advance()
		ADDQ(U32(unrolling*scoresRow), b)
		SUBQ(U8(unrolling), depth)
		JNZ(LabelRef(name))
		JMP(LabelRef("summed"))
	}
	CMPQ(bRow, U32(scoresRow))
	JNE(LabelRef("step"))
	TESTQ(U32(unrolling-1), depth)
	JNZ(LabelRef("step"))
	CMPQ(aRow, U8(t.Size))
	JEQ(LabelRef("columns"))
	CMPQ(aStep, U8(t.Size))
	JNE(LabelRef("step"))
	loop("rows", func(step int) func(int) Mem { return strided(thirds, aRow, step*t.Size) }, func() {
		for _, third := range thirds {
			ADDQ(U8(unrolling*t.Size), third)
		}
	})
	loop("columns", func(step int) func(int) Mem {
		if step == unrolling/2 {
			LEAQ(Mem{Base: thirds[0], Index: aStep, Scale: 2}, thirds[0])
		}
		return func(row int) Mem {
			if step%2 == 0 {
				return Mem{Base: thirds[0], Disp: row * t.Size}
			}
			return Mem{Base: thirds[0], Index: aStep, Scale: 1, Disp: row * t.Size}
		}
	}, func() { LEAQ(Mem{Base: thirds[0], Index: aStep, Scale: 2}, thirds[0]) })
}

func (t tile) step(b Mem, a func(row int) Mem) {
	t.loadRow(b)
	for row := range t.height {
		x := t.spare(t.vectors + row%2)
		t.Broadcast(a(row), x)
		for v := range t.vectors {
			t.MulAdd(t.spare(v), x, t.sum(row, v))
		}
	}
}

func (t tile) store(c, keep Register) {
	eachSum := func(at Register, visit func(sum Register, memory Mem, vector int)) {
		for row := range t.height {
			for v := range t.vectors {
				visit(t.sum(row, v), Mem{Base: at, Disp: v * t.Bytes}, v)
			}
			ADDQ(vec.Arg("cRow"), at)
		}
	}
	vec.SkipIfNil("store", keep, func() {
		old := GP64()
		MOVQ(c, old)
		t.loadRow(Mem{Base: keep})
		eachSum(old, func(sum Register, memory Mem, v int) { t.MulAdd(memory, t.spare(v), sum) })
	})
	eachSum(c, func(sum Register, memory Mem, _ int) { t.Move(sum, memory) })
}
