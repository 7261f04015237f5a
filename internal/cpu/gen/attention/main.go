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
func (t tile) loadRow(from Register) {
	for v := range t.vectors {
		t.Move(Mem{Base: from, Disp: v * t.Bytes}, t.spare(v))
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
		vec.Repeat("step", vec.LoadArg("depth"), func() {
			t.step(thirds, aRow, b)
			for _, third := range thirds {
				ADDQ(aStep, third)
			}
			ADDQ(bRow, b)
		})
		t.store(c, keep)
	})
	vec.End()
}

func (t tile) step(thirds []Register, aRow, b Register) {
	t.loadRow(b)
	for row := range t.height {
		at, x := Mem{Base: thirds[row/3]}, t.spare(t.vectors+row%2)
		if row%3 > 0 {
			at.Index, at.Scale = aRow, uint8(row%3)
		}
		t.Broadcast(at, x)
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
		t.loadRow(keep)
		eachSum(old, func(sum Register, memory Mem, v int) { t.MulAdd(memory, t.spare(v), sum) })
	})
	eachSum(c, func(sum Register, memory Mem, _ int) { t.Move(sum, memory) })
}
