package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"

	"github.com/tenon/tenon/internal/cpu/gen/vec"
)

// These mirror args.go.
const cellSide, pointSide, cellPoints = 4, 6, 36

// A winograd writes the kernels for tiles of so many vectors of channels.
type winograd struct {
	*vec.Unit
	vectors int
}

func writeWinograd() {
	narrow, wide := winograd{avx2, 2}, winograd{avx512, 4}
	narrow.input("transformInputAVX2")
	wide.input("transformInputAVX512")
	narrow.output("transformOutputAVX2")
	wide.output("transformOutputAVX512")
	inTwoSteps := func(x, w, sum, spare Register) {
		VPMADDWD(w, x, spare)
		VPADDD(spare, sum, sum)
	}
	for cells := 4; cells <= 6; cells++ {
		narrow.product("multiplyCellsAVX2", cells, inTwoSteps)
		wide.product("multiplyCellsAVX512", cells, inTwoSteps)
		wide.product("multiplyCellsVNNI", cells, func(x, w, sum, _ Register) { VPDPWSSD(w, x, sum) })
	}
}

// An arithmetic emits instructions on integers of one size, each with a new register for its result.
type arithmetic struct {
	*vec.Unit
	plus, minus, shift func(...Op)
}

func (a arithmetic) emit(instruction func(...Op), operands ...Op) Register {
	result := YMM()
	if a.Wide() {
		result = ZMM()
	}
	instruction(append(operands, result)...)
	return result
}

func (a arithmetic) add(x, y Register) Register { return a.emit(a.plus, y, x) }
func (a arithmetic) sub(x, y Register) Register { return a.emit(a.minus, y, x) }

func (a arithmetic) doubled(x Register, times int) Register {
	if times == 1 {
		return a.add(x, x)
	}
	return a.emit(a.shift, U8(times), x)
}

// bothAxes transforms each column of 6×6 vectors, and then each row of the results.
func (a arithmetic) bothAxes(transform func([]Register) []Register, load func(point int) Register, store func(row, column int, v Register)) {
	local, aligned := AllocLocal((cellPoints+1)*a.Bytes), GP64()
	LEAQ(local.Offset(a.Bytes), aligned)
	ANDQ(I8(-a.Bytes), aligned)
	between := func(row, column int) Mem { return Mem{Base: aligned, Disp: (row*pointSide + column) * a.Bytes} }
	line, rows := make([]Register, pointSide), 0
	for column := range pointSide {
		for row := range line {
			line[row] = load(row*pointSide + column)
		}
		results := transform(line)
		for row, v := range results {
			a.Move(v, between(row, column))
		}
		rows = len(results)
	}
	for row := range rows {
		for column := range line {
			line[column] = a.emit(a.Move, between(row, column))
		}
		for column, v := range transform(line) {
			store(row, column, v)
		}
	}
}

func (w winograd) input(name string) {
	TEXT(name, 0, "func(p cellInput)")
	a := arithmetic{w.Unit, VPADDW, VPSUBW, VPSLLW}
	channels, channel, to := vec.LoadArg("channels"), GP64(), GP64()
	flip := a.emit(w.Broadcast, vec.Arg("flip"))
	XORQ(channel, channel)
	Label("vector")
	MOVQ(vec.Arg("points"), to)
	a.bothAxes(func(d []Register) []Register {
		even, odd := a.sub(d[4], a.doubled(d[2], 2)), a.sub(d[3], a.doubled(d[1], 2))
		near, far := a.sub(d[4], d[2]), a.doubled(a.sub(d[3], d[1]), 1)
		return []Register{
			a.add(a.doubled(a.sub(d[0], d[2]), 2), near), a.add(even, odd), a.sub(even, odd),
			a.add(near, far), a.sub(near, far), a.sub(a.sub(d[5], d[3]), a.doubled(far, 1)),
		}
	}, func(point int) Register {
		pixel := GP64()
		address, _ := Param("p").Field("pixels").Index(point).Resolve()
		MOVQ(address.Addr, pixel)
		return a.emit(VXORPS, flip, a.emit(VPMOVZXBW, Mem{Base: pixel, Index: channel, Scale: 1}))
	}, func(row, column int, v Register) {
		if row == 1 && column == 1 { // The zero point cancels out at every other point.
			v = a.sub(v, a.emit(w.Broadcast, vec.Arg("zero")))
		}
		w.Move(v, Mem{Base: to, Index: channel, Scale: 2})
		LEAQ(Mem{Base: to, Index: channels, Scale: 2}, to)
	})
	ADDQ(U8(w.Bytes/2), channel)
	CMPQ(channel, channels)
	JLT(LabelRef("vector"))
	vec.End()
}

func (w winograd) output(name string) {
	const inverseOfNine = 0x38e38e39 // modulo 2³²
	TEXT(name, 0, "func(p cellOutput)")
	a, tileBytes := arithmetic{w.Unit, VPADDD, VPSUBD, VPSLLD}, w.vectors*w.Bytes
	products, sums, sumRow, row3 := vec.LoadArg("products"), vec.LoadArg("sums"), vec.LoadArg("sumRow"), GP64()
	LEAQ(Mem{Base: sumRow, Index: sumRow, Scale: 2}, row3)
	ninth := w.Registers[0]
	splatConstant(w.Unit, inverseOfNine, ninth)
	vec.Repeat("cell", vec.LoadArg("cells"), func() {
		vectors := GP64()
		MOVQ(U32(w.vectors), vectors)
		vec.Repeat("vector", vectors, func() {
			a.bothAxes(func(m []Register) []Register {
				even, odd, farEven, farOdd := a.add(m[1], m[2]), a.sub(m[1], m[2]), a.add(m[3], m[4]), a.doubled(a.sub(m[3], m[4]), 1)
				return []Register{
					a.add(a.add(m[0], even), farEven), a.add(odd, farOdd),
					a.add(even, a.doubled(farEven, 2)), a.add(odd, a.doubled(a.add(farOdd, m[5]), 2)),
				}
			}, func(point int) Register {
				return a.emit(w.Move, Mem{Base: products, Disp: point * tileBytes})
			}, func(row, column int, v Register) {
				at := pixelAt(row, sums, sumRow, row3).Offset(column * tileBytes)
				v = a.emit(VPSRAD, U8(6), a.emit(VPMULLD, ninth, v))
				vec.SkipUnless(fmt.Sprint("added", row*cellSide+column), vec.Arg("adds"), func() { VPADDD(at, v, v) })
				w.Move(v, at)
			})
			ADDQ(U8(w.Bytes), products)
			ADDQ(U8(w.Bytes), sums)
		})
		ADDQ(U32((cellPoints-1)*tileBytes), products)
		ADDQ(U32((cellSide-1)*tileBytes), sums)
	})
	vec.End()
}

// product takes every group through one point's weights before the next point's, so that those stay in the first cache.
func (w winograd) product(name string, cells int, multiply func(x, w, sum, spare Register)) {
	const unrolling = 2
	TEXT(fmt.Sprint(name, "x", cells), NOSPLIT, "func(p cellProduct)")
	tileBytes, spare := w.vectors*w.Bytes, w.Registers[cells*w.vectors:]
	x, product, filter := spare[0], spare[1], spare[2:]
	first, fourth, group, stride, products, points, groups, pairs, aheadStep := RAX, RCX, RDI, R8, RDX, R9, R10, R11, R12
	MOVQ(vec.Arg("cellBytes"), stride)
	MOVQ(vec.Arg("aheadStep"), aheadStep)
	MOVQ(U32(cellPoints), points)
	vec.Repeat("point", points, func() {
		MOVQ(vec.Arg("weights"), ahead)
		ADDQ(vec.Arg("ahead"), ahead)
		MOVQ(vec.Arg("points"), group)
		MOVQ(vec.Arg("products"), products)
		MOVQ(vec.Arg("groups"), groups)
		vec.Repeat("group", groups, func() {
			for _, sum := range w.Registers[:cells*w.vectors] {
				w.Zero(sum)
			}
			MOVQ(vec.Arg("weights"), weights)
			MOVQ(vec.Arg("pairs"), pairs)
			MOVQ(group, first)
			LEAQ(Mem{Base: first, Index: stride, Scale: 2}, fourth)
			ADDQ(stride, fourth)
			Label("pair")
			for pair := range unrolling {
				for v := range w.vectors {
					w.Move(Mem{Base: weights, Disp: pair*tileBytes + v*w.Bytes}, filter[v])
				}
				for cell := range cells {
					w.Broadcast(pixelAt(cell%3, []Register{first, fourth}[cell/3], stride, stride).Offset(4*pair), x)
					for v := range w.vectors {
						multiply(x, filter[v], w.Registers[cell*w.vectors+v], product)
					}
				}
				for range w.vectors / 2 {
					PREFETCHT1(Mem{Base: ahead})
					ADDQ(aheadStep, ahead)
				}
			}
			ADDQ(U32(unrolling*tileBytes), weights)
			ADDQ(U8(4*unrolling), first)
			ADDQ(U8(4*unrolling), fourth)
			SUBQ(U8(unrolling), pairs)
			JGT(LabelRef("pair"))
			for i, sum := range w.Registers[:cells*w.vectors] {
				w.Move(sum, Mem{Base: products, Disp: i/w.vectors*cellPoints*tileBytes + i%w.vectors*w.Bytes})
			}
			ADDQ(U32(cells*cellPoints*tileBytes), products)
			IMUL3Q(U32(cells), stride, first)
			ADDQ(first, group)
		})
		ADDQ(U32(tileBytes), vec.Arg("products"))
		for _, pair := range [][2]string{{"pointStep", "points"}, {"weightStep", "weights"}} {
			MOVQ(vec.Arg(pair[0]), first)
			ADDQ(first, vec.Arg(pair[1]))
		}
	})
	vec.End()
}
