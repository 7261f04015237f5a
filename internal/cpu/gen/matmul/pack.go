package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

func (g *generator) packers() {
	for _, size := range []int{4, 8} {
		g.function(fmt.Sprintf("transpose%d%s", 8*size, g.name), "move", func() { g.transpose(size) })
	}
	g.function("copyPanel"+g.name, "move", g.copyPanel)
	if g.unit != avx2 {
		return // The movers wait for memory, so AVX2 serves every level.
	}
	for _, e := range []element{elementF16, elementBF16, elementI8, elementU8} {
		g.mover("widen"+e.name, 1, e.size, e.wider, func(rows []Mem, to Register) { e.load(g, rows[0], to) }, false)
	}
	whole := func(rows []Mem, to Register) { g.load(rows[0], to) }
	g.mover("copyBytes", 1, 1, 1, whole, false)
	g.mover("flipBytes", 1, 1, 1, whole, true)
	g.mover("weavePairs", 2, 2, 4, g.weave(g.VPMOVZXWD), false)
	g.mover("weaveI8Pairs", 2, 1, 4, g.weave(g.VPMOVSXBD), false)
	g.mover("weaveU8Pairs", 2, 1, 4, g.weave(g.VPMOVZXBD), false)
	g.mover("weaveQuads", 4, 1, 4, g.weave(g.VPMOVZXBD), false)
	g.mover("weaveFlippedQuads", 4, 1, 4, g.weave(g.VPMOVZXBD), true)
}

// copyPanel copies rows that are as wide as the widest tile.
func (g *generator) copyPanel() {
	from, to, rows, ahead := g.GP64(), g.GP64(), g.GP64(), g.GP64()
	g.MOVQ(g.field("from"), from)
	g.MOVQ(g.field("to"), to)
	g.MOVQ(g.field("rows"), rows)
	g.MOVQ(g.field("ahead"), ahead)
	g.Label("row")
	for at := 0; at < g.tileVectors*g.bytes; at += g.bytes {
		v := g.newVector()
		g.load(Mem{Base: from, Disp: at}, v)
		g.store(v, Mem{Base: to, Disp: at})
		if at%64 == 0 {
			g.PREFETCHT1(Mem{Base: from, Index: ahead, Scale: 1, Disp: at})
		}
	}
	g.ADDQ(g.field("fromRow"), from)
	g.ADDQ(g.field("toRow"), to)
	g.DECQ(rows)
	g.JNE(LabelRef("row"))
}

// weave makes 32-bit words that hold an element from each row.
func (g *generator) weave(extend func(...Op)) func(rows []Mem, to Register) {
	return func(rows []Mem, to Register) {
		extend(rows[0], to)
		for i := 1; i < len(rows); i++ {
			part := g.YMM()
			extend(rows[i], part)
			g.VPSLLD(U8(i*32/len(rows)), part, part)
			if len(rows) == 2 {
				g.VPBLENDW(U8(0xaa), part, to, to) // It also drops the first row's extended sign.
			} else {
				g.VPOR(part, to, to)
			}
		}
	}
}

// mover writes a kernel that makes each row of its output from a group of rows
// of its input, a vector at a time. A row's last vector overlaps the one before.
// With flip, it inverts the top bit of each byte.
func (g *generator) mover(name string, group, fromSize, toSize int, produce func(rows []Mem, to Register), flip bool) {
	g.function(name+g.name, "move", func() {
		lanes := g.bytes / toSize
		to, rows, last, at, ahead := g.GP64(), g.GP64(), g.GP64(), g.GP64(), g.GP64()
		g.MOVQ(g.field("to"), to)
		g.MOVQ(g.field("rows"), rows)
		g.MOVQ(g.field("count"), last)
		g.SUBQ(U8(lanes), last)
		topBits := g.YMM()
		if flip {
			g.MOVQ(U64(0x80), at)
			g.VMOVQ(at, topBits.AsX())
			g.VPBROADCASTB(topBits.AsX(), topBits)
		}
		from := g.GP64()
		g.MOVQ(g.field("from"), from)
		g.Label("row")
		var sources []Mem
		for range group {
			start := g.GP64()
			g.MOVQ(from, start)
			g.ADDQ(g.field("fromRow"), from)
			sources = append(sources, Mem{Base: start, Index: at, Scale: uint8(fromSize)})
		}
		vector := func() {
			v := g.YMM()
			produce(sources, v)
			if flip {
				g.VPXOR(topBits, v, v)
			}
			g.store(v, Mem{Base: to, Index: at, Scale: uint8(toSize)})
		}
		g.XORL(at.As32(), at.As32())
		g.Label("vector")
		vector()
		for _, source := range sources {
			g.LEAQ(source, ahead)
			g.ADDQ(g.field("ahead"), ahead)
			g.PREFETCHT1(Mem{Base: ahead})
		}
		g.ADDQ(U8(lanes), at)
		g.CMPQ(at, last)
		g.JLT(LabelRef("vector"))
		g.MOVQ(last, at)
		vector()
		g.ADDQ(g.field("toRow"), to)
		g.DECQ(rows)
		g.JNE(LabelRef("row"))
	})
}

// transpose turns squares of words, one register to a side, along a band of rows.
func (g *generator) transpose(size int) {
	side := g.bytes / size
	from, fromRow, to, toRow, count, at, ahead := g.GP64(), g.GP64(), g.GP64(), g.GP64(), g.GP64(), g.GP64(), g.GP64()
	g.MOVQ(g.field("from"), from)
	g.MOVQ(g.field("fromRow"), fromRow)
	g.MOVQ(g.field("to"), to)
	g.MOVQ(g.field("toRow"), toRow)
	g.MOVQ(g.field("count"), count)
	g.MOVQ(g.field("ahead"), ahead)
	g.Label("square")
	g.MOVQ(from, at)
	rows := make([]Register, side)
	for i := range rows {
		rows[i] = g.newVector()
		g.load(Mem{Base: at}, rows[i])
		g.PREFETCHT1(Mem{Base: at, Index: ahead, Scale: 1})
		g.ADDQ(fromRow, at)
	}
	perLane := 16 / size
	for i := 0; i < side; i += perLane {
		g.transposeInLanes(rows[i : i+perLane])
	}
	for i := range perLane {
		g.transposeLanes(rows[i:], perLane)
	}
	for _, row := range rows {
		g.store(row, Mem{Base: to})
		g.ADDQ(toRow, to)
	}
	g.ADDQ(U8(g.bytes), from)
	g.SUBQ(U8(side), count)
	g.JGT(LabelRef("square"))
}

func (g *generator) newVector() Register {
	if g.unit == avx512 {
		return g.ZMM()
	}
	return g.YMM()
}

// shuffle returns the two mixtures of x and y that a pair of instructions makes.
func (g *generator) shuffle(low, high func(...Op), x, y Register) (Register, Register) {
	first, second := g.newVector(), g.newVector()
	low(y, x, first)
	high(y, x, second)
	return first, second
}

// transposeInLanes transposes the 2×2 or 4×4 words in each 128-bit lane of the rows.
func (g *generator) transposeInLanes(r []Register) {
	if len(r) == 2 {
		r[0], r[1] = g.shuffle(g.VUNPCKLPD, g.VUNPCKHPD, r[0], r[1])
		return
	}
	low01, high01 := g.shuffle(g.VUNPCKLPS, g.VUNPCKHPS, r[0], r[1])
	low23, high23 := g.shuffle(g.VUNPCKLPS, g.VUNPCKHPS, r[2], r[3])
	r[0], r[1] = g.shuffle(g.VUNPCKLPD, g.VUNPCKHPD, low01, low23)
	r[2], r[3] = g.shuffle(g.VUNPCKLPD, g.VUNPCKHPD, high01, high23)
}

// transposeLanes transposes whole lanes among every step-th register.
func (g *generator) transposeLanes(r []Register, step int) {
	if g.unit == avx2 {
		pick := func(lanes U8) func(...Op) { return func(o ...Op) { g.VPERM2F128(lanes, o[0], o[1], o[2]) } }
		r[0], r[step] = g.shuffle(pick(0x20), pick(0x31), r[0], r[step])
		return
	}
	pick := func(lanes U8) func(...Op) { return func(o ...Op) { g.VSHUFF32X4(lanes, o[0], o[1], o[2]) } }
	even, odd := pick(0x88), pick(0xdd)
	even01, odd01 := g.shuffle(even, odd, r[0], r[step])
	even23, odd23 := g.shuffle(even, odd, r[2*step], r[3*step])
	r[0], r[2*step] = g.shuffle(even, odd, even01, even23)
	r[step], r[3*step] = g.shuffle(even, odd, odd01, odd23)
}
