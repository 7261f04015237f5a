package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"

	"github.com/tenon/tenon/internal/cpu/gen/encode"
	"github.com/tenon/tenon/internal/cpu/gen/vec"
)

// Avo cannot see inside the encoded instructions, so these kernels pick all their registers themselves.

// An operand is A or B, with the address of each of a block's strips.
type operand struct {
	name   string
	strips []Physical
	row    Physical
	tile   encode.Tile // the first of its two
}

// A kernel multiplies a run of blocks. One operand is the same for all blocks and stays in the L1 cache, while the other streams past it.
type kernel struct {
	multiply func(b, a, sums encode.Tile) encode.Instruction
	a, b     operand
	streamsA bool
}

func emit(in encode.Instruction) { Instruction(&ir.Instruction{Opcode: in.Line()}) }

func products() {
	shapes := tileShapes()
	for _, kind := range []struct {
		name     string
		multiply func(b, a, sums encode.Tile) encode.Instruction
	}{{"BFloat16", encode.TDPBF16PS}, {"Int8", encode.TDPBSSD}, {"Uint8", encode.TDPBUSD}} {
		for _, way := range []string{"Across", "Down"} {
			for shape := range 4 {
				rows, columns := 1+shape/2, 1+shape%2
				TEXT(fmt.Sprintf("multiply%s%s%dx%d", kind.name, way, rows, columns), NOSPLIT, "func(p run)")
				k := kernel{
					multiply: kind.multiply, streamsA: way == "Down",
					a: operand{"a", []Physical{RAX, RBX}[:rows], RCX, 4}, b: operand{"b", []Physical{RDX, RSI}[:columns], RDI, 6},
				}
				k.write(shapes)
			}
		}
	}
}

// tileShapes is the configuration that gives all eight tiles their full size.
func tileShapes() Mem {
	const palette, widthsAt, heightsAt = 1, 16, 48
	shapes := GLOBL("tileShapes", RODATA|NOPTR)
	DATA(0, U8(palette))
	for tile := range 8 {
		DATA(widthsAt+2*tile, U16(rowBytes))
	}
	DATA(heightsAt, U64(side*0x0101010101010101))
	DATA(heightsAt+8, U64(0))
	return shapes
}

// write configures the tiles first and releases them last. Go never moves a goroutine that is in assembly, so they cannot be left on another thread.
func (k *kernel) write(shapes Mem) {
	LEAQ(shapes, RAX)
	emit(encode.LDTILECFG(RAX))
	MOVQ(vec.Arg("a", "Row"), k.a.row)
	MOVQ(vec.Arg("b", "Row"), k.b.row)

	Label("block")
	for _, o := range []operand{k.a, k.b} {
		MOVQ(vec.Arg(o.name, "First"), o.strips[0])
		if len(o.strips) > 1 {
			MOVQ(vec.Arg(o.name, "Strip"), o.strips[1])
			ADDQ(o.strips[0], o.strips[1])
		}
		advance(vec.Arg(o.name, "First"), vec.Arg(o.name+"Next"))
	}
	CMPQ(vec.Arg("from", "First"), U8(0))
	JEQ(LabelRef("clear"))
	k.eachSum("from", func(t encode.Tile) { emit(encode.TILELOADD(R9, R10, t)) })
	advance(vec.Arg("from", "First"), vec.Arg("fromNext"))
	JMP(LabelRef("start"))
	Label("clear")
	for i := range k.a.strips {
		for j := range k.b.strips {
			emit(encode.TILEZERO(sumTile(i, j)))
		}
	}

	Label("start")
	MOVQ(vec.Arg("steps"), R8)
	vec.Repeat("step", R8, func() {
		k.step()
		prefetch(0)
		prefetch(1)
	})
	k.eachSum("to", func(t encode.Tile) { emit(encode.TILESTORED(t, R9, R10)) })
	advance(vec.Arg("to", "First"), vec.Arg("sumsNext"))
	DECQ(vec.Arg("blocks"))
	JNZ(LabelRef("block"))
	emit(encode.TILERELEASE())
	RET()
}

func advance(pointer, by Mem) {
	MOVQ(by, R9)
	ADDQ(R9, pointer)
}

func sumTile(i, j int) encode.Tile { return encode.Tile(2*i + j) }

// eachSum visits the tiles of sums, with each one's address in R9 and its rows' distance in R10.
func (k *kernel) eachSum(field string, visit func(encode.Tile)) {
	MOVQ(vec.Arg(field, "Row"), R10)
	for i := range k.a.strips {
		if i == 0 {
			MOVQ(vec.Arg(field, "First"), R9)
		} else {
			IMUL3Q(U8(side), R10, R9)
			ADDQ(vec.Arg(field, "First"), R9)
		}
		for j := range k.b.strips {
			if j > 0 {
				ADDQ(U8(rowBytes), R9)
			}
			visit(sumTile(i, j))
		}
	}
}

// step uses each streamed tile twice in a row. Tile registers are not renamed, so that leaves the most time for its next load.
func (k *kernel) step() {
	streamed, held := k.b, k.a
	if k.streamsA {
		streamed, held = held, streamed
	}
	for s, address := range streamed.strips {
		emit(encode.TILELOADDT1(address, streamed.row, streamed.tile+encode.Tile(s)))
		for h := range held.strips {
			if s == 0 {
				emit(encode.TILELOADD(held.strips[h], held.row, held.tile+encode.Tile(h)))
			}
			i, j := h, s
			if k.streamsA {
				i, j = s, h
			}
			emit(k.multiply(k.b.tile+encode.Tile(j), k.a.tile+encode.Tile(i), sumTile(i, j)))
		}
	}
	for _, o := range []operand{k.a, k.b} {
		for _, address := range o.strips {
			ADDQ(vec.Arg(o.name, "Step"), address)
		}
	}
}

// prefetch moves one of the run's fetchers on by a step.
func prefetch(index int) {
	field := func(path ...string) Mem {
		f := Param("p").Field("ahead").Index(index)
		for _, name := range path {
			f = f.Field(name)
		}
		basic, err := f.Resolve()
		if err != nil {
			panic(err)
		}
		return basic.Addr
	}
	label := func(name string) string { return fmt.Sprint(name, index) }
	row, at, end := R9, R10, R11
	CMPQ(field("Region", "Rows"), U8(0))
	JLE(LabelRef(label("fetched")))
	MOVQ(field("Region", "First"), row)
	MOVQ(field("done"), at)
	MOVQ(field("perStep"), end)
	ADDQ(at, end)
	CMPQ(end, field("Region", "Bytes"))
	CMOVQGT(field("Region", "Bytes"), end)
	Label(label("line"))
	PREFETCHT1(Mem{Base: row, Index: at, Scale: 1})
	ADDQ(U8(rowBytes), at)
	CMPQ(at, end)
	JLT(LabelRef(label("line")))
	MOVQ(at, field("done"))
	CMPQ(at, field("Region", "Bytes"))
	JLT(LabelRef(label("fetched")))
	MOVQ(U32(0), field("done"))
	advance(field("Region", "First"), field("Region", "Row"))
	DECQ(field("Region", "Rows"))
	Label(label("fetched"))
}
