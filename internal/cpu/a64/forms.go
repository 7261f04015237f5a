package a64

import (
	"fmt"
	"math/bits"
	"strings"
	"sync"
)

// BranchReach bounds the distance, in bytes, to a branch's target or a literal.
const BranchReach = 1 << 20

func unsigned(at, width, step int) field {
	return field{0, (1<<width - 1) * step, step, func(v int) int { return v / step << at }}
}

func signed(at, width, step int) field {
	return field{-step << (width - 1), step<<(width-1) - step, step, func(v int) int { return v / step & (1<<width - 1) << at }}
}

func upTo(most int, place func(int) int) field { return field{0, most, 1, place} }

// The registers: v for a vector and x for a general one, as the destination or an operand.
var (
	vd, vn, vm = unsigned(0, 5, 1), unsigned(5, 5, 1), unsigned(16, 5, 1)
	xd, xn, xm = upTo(30, vd.place), upTo(30, vn.place), upTo(30, vm.place)
)

type table map[string]form

var forms = sync.OnceValue(func() table {
	t := table{}
	t.integers()
	t.floats()
	t.conversions()
	t.products()
	t.lanes()
	t.memory()
	t.general()
	return t
})

// add takes the syntax after the mnemonic, with T for the shape in the name.
func (t table) add(name, operands string, bits uint32, fields ...field) {
	first, _, _ := strings.Cut(name, " ")
	mnemonic, shape, _ := strings.Cut(first, ".")
	if mnemonic == "b" {
		mnemonic = first
	}
	t[name] = form{strings.TrimSpace(mnemonic + " " + strings.ReplaceAll(operands, "T", shape)), bits, fields}
}

const (
	twoVectors   = "v%d.T, v%d.T"
	threeVectors = "v%d.T, v%d.T, v%d.T"
	upperHalf    = 1 << 30
)

func log2(bytes int) uint32 { return uint32(bits.TrailingZeros(uint(bytes))) }

func (t table) integers() {
	for _, size := range []int{1, 2, 4, 8} {
		same := func(opcodes map[string]uint32) {
			for name, opcode := range opcodes {
				t.add(name+Shape(size), threeVectors, opcode|log2(size)<<22, vd, vn, vm)
			}
		}
		same(map[string]uint32{
			"add": 0x4e208400, "sub": 0x6e208400, "sqadd": 0x4e200c00, "addp": 0x4e20bc00,
			"cmgt": 0x4e203400, "cmge": 0x4e203c00, "cmhi": 0x6e203400, "cmhs": 0x6e203c00, "cmeq": 0x6e208c00, "cmtst": 0x4e208c00,
			"uzp1": 0x4e001800, "uzp2": 0x4e005800, "zip1": 0x4e003800, "zip2": 0x4e007800,
		})
		if size < 8 {
			same(map[string]uint32{"mla": 0x4e209400, "smax": 0x4e206400, "umax": 0x6e206400, "umaxp": 0x6e20a400})
		}
		width := 8 * size
		right := field{1, width, 1, func(v int) int { return (2*width - v) << 16 }}
		t.add("shl"+Shape(size), twoVectors+", #%d", 0x4f005400, vd, vn, upTo(width-1, func(v int) int { return (width + v) << 16 }))
		t.add("ushr"+Shape(size), twoVectors+", #%d", 0x6f000400, vd, vn, right)
		t.add("usra"+Shape(size), twoVectors+", #%d", 0x6f001400, vd, vn, right)
	}
	for name, opcode := range map[string]uint32{"and": 0x4e201c00, "bic": 0x4e601c00, "orr": 0x4ea01c00, "eor": 0x6e201c00, "bsl": 0x6e601c00} {
		t.add(name+".16b", threeVectors, opcode, vd, vn, vm)
	}
	t.add("movi.16b", "v%d.T, #%d", 0x4f00e400, vd, upTo(255, func(v int) int { return v>>5<<16 | v&31<<5 }))
}

func (t table) floats() {
	for size, double := range map[int]uint32{4: 0, 8: 1 << 22} {
		for name, opcode := range map[string]uint32{
			"fadd": 0x4e20d400, "fsub": 0x4ea0d400, "fmul": 0x6e20dc00, "fdiv": 0x6e20fc00, "fmla": 0x4e20cc00, "fmls": 0x4ea0cc00,
			"fmax": 0x4e20f400, "fminnm": 0x4ea0c400, "faddp": 0x6e20d400, "fcmeq": 0x4e20e400, "fcmge": 0x6e20e400, "fcmgt": 0x6ea0e400,
		} {
			t.add(name+Shape(size), threeVectors, opcode|double, vd, vn, vm)
		}
		for name, opcode := range map[string]uint32{
			"fsqrt": 0x6ea1f800, "frintz": 0x4ea19800, "scvtf": 0x4e21d800, "ucvtf": 0x6e21d800, "fcvtzs": 0x4ea1b800, "fcvtns": 0x4e21a800,
		} {
			t.add(name+Shape(size), twoVectors, opcode|double, vd, vn)
		}
	}
}

// conversions go between a whole vector and half of one.
func (t table) conversions() {
	for size, half := range map[int]string{1: ".8b", 2: ".4h", 4: ".2s"} {
		wide, widening, narrowing := Shape(2*size), "v%d.T, v%d"+half, "v%d"+half+", v%d.T"
		t.add("sxtl"+wide, widening, 0x0f00a400|uint32(size)<<19, vd, vn)
		t.add("uxtl"+wide, widening, 0x2f00a400|uint32(size)<<19, vd, vn)
		t.add("shll"+wide, fmt.Sprint(widening, ", #", 8*size), 0x2e213800|log2(size)<<22, vd, vn)
		for name, opcode := range map[string]uint32{"xtn": 0x0e212800, "sqxtn": 0x0e214800, "sqxtun": 0x2e212800} {
			t.add(name+wide, narrowing, opcode|log2(size)<<22, vd, vn)
			t.add(name+"2"+wide, "v%d"+Shape(size)+", v%d.T", opcode|log2(size)<<22|upperHalf, vd, vn)
		}
		if size > 1 {
			t.add("fcvtl"+wide, widening, 0x0e217800|log2(size/2)<<22, vd, vn)
			t.add("fcvtn"+wide, narrowing, 0x0e216800|log2(size/2)<<22, vd, vn)
		}
	}
}

// products widen, or multiply a vector by one lane of another.
func (t table) products() {
	ofTwo, ofFour := upTo(1, func(v int) int { return v << 11 }), upTo(3, func(v int) int { return v>>1<<11 | v&1<<21 })
	ofEight, lowVM := upTo(7, func(v int) int { return v>>2<<11 | v&3<<20 }), unsigned(16, 4, 1)
	t.add("fmla.4s lane", twoVectors+", v%d.s[%d]", 0x4f801000, vd, vn, vm, ofFour)
	t.add("fmla.2d lane", twoVectors+", v%d.d[%d]", 0x4fc01000, vd, vn, vm, ofTwo)
	t.add("sdot.4s lane", "v%d.T, v%d.16b, v%d.4b[%d]", 0x4f80e000, vd, vn, vm, ofFour)
	t.add("smlal.4s lane", "v%d.T, v%d.4h, v%d.h[%d]", 0x0f402000, vd, vn, lowVM, ofEight)
	t.add("smlal2.4s lane", "v%d.T, v%d.8h, v%d.h[%d]", 0x4f402000, vd, vn, lowVM, ofEight)
	t.add("smull.8h", "v%d.T, v%d.8b, v%d.8b", 0x0e20c000, vd, vn, vm)
	t.add("smull2.8h", "v%d.T, v%d.16b, v%d.16b", 0x4e20c000, vd, vn, vm)
	t.add("sadalp.4s", "v%d.T, v%d.8h", 0x4e606800, vd, vn)
	t.add("smlal.4s", "v%d.T, v%d.4h, v%d.4h", 0x0e608000, vd, vn, vm)
	t.add("smlal2.4s", "v%d.T, v%d.8h, v%d.8h", 0x4e608000, vd, vn, vm)
}

func (t table) lanes() {
	t.add("dup.4s", "v%d.T, w%d", 0x4e040c00, vd, xn)
	t.add("dup.4s lane", "v%d.T, v%d.s[%d]", 0x4e040400, vd, vn, unsigned(19, 2, 1))
	t.add("dup.2d", "v%d.T, x%d", 0x4e080c00, vd, xn)
	t.add("umov.d", "x%d, v%d.T[%d]", 0x4e083c00, xd, vn, unsigned(20, 1, 1))
	t.add("ins.d", "v%d.T[%d], x%d", 0x4e081c00, vd, unsigned(20, 1, 1), xn)
	t.add("ext.16b", threeVectors+", #%d", 0x6e000000, vd, vn, vm, unsigned(11, 4, 1))
	t.add("rev64.4s", twoVectors, 0x4ea00800, vd, vn)
	t.add("tbl.16b", "v%d.T, {v%d.T}, v%d.T", 0x4e000000, vd, vn, vm)
}

func (t table) memory() {
	const load = 1 << 22
	for size, sized := range map[int]uint32{1: 0x3c000000, 2: 0x7c000000, 4: 0xbc000000, 8: 0xfc000000, 16: 0x3c800000} {
		for name, opcode := range map[string]uint32{"ldr" + Width(size): sized | load, "str" + Width(size): sized} {
			t.add(name, "T%d, [x%d, #%d]", opcode|1<<24, vd, xn, unsigned(10, 12, size))
			t.add(name+" indexed", "T%d, [x%d, x%d]", opcode|0x206800, vd, xn, xm)
			t.add(name+" advancing", "T%d, [x%d], #%d", opcode|0x400, vd, xn, signed(12, 9, 1))
		}
	}
	for size, opcode := range map[int]uint32{1: 0x0d9f0000, 2: 0x0d9f4000, 4: 0x0d9f8000, 8: 0x0d9f8400} {
		lane, operands := upTo(16/size-1, func(v int) int { return v*size>>3<<30 | v*size&7<<10 }), "{v%d.T}[%d], [x%d], #"+fmt.Sprint(size)
		t.add("ld1"+Width(size)+" advancing", operands, opcode|load, vd, lane, xn)
		t.add("st1"+Width(size)+" advancing", operands, opcode, vd, lane, xn)
		t.add("ld1r"+Shape(size), "{v%d.T}, [x%d]", 0x4d40c000|log2(size)<<10, vd, xn)
	}
	t.add("ldr.q literal", "T%d, .%+d", 0x9c000000, vd, signed(5, 19, 4))
	// These interleave the first registers.
	t.add("ld4.8b", "{v0.T-v3.T}, [x%d]", 0x0c400000, xn)
	t.add("st4.8b", "{v0.T-v3.T}, [x%d]", 0x0c000000, xn)
	t.add("st2.8h", "{v0.T, v1.T}, [x%d]", 0x4c008400, xn)
}

func (t table) general() {
	for name, opcode := range map[string]uint32{"add": 0x91000000, "sub": 0xd1000000, "subs": 0xf1000000} {
		t.add(name+" number", "x%d, x%d, #%d", opcode, xd, xn, unsigned(10, 12, 1))
	}
	for name, opcode := range map[string]uint32{
		"add": 0x8b000000, "bic": 0x8a200000, "orr": 0xaa000000, "lsl": 0x9ac02000, "lsr": 0x9ac02400, "mul": 0x9b007c00,
	} {
		t.add(name, "x%d, x%d, x%d", opcode, xd, xn, xm)
	}
	t.add("add shifted", "x%d, x%d, x%d, lsr #%d", 0x8b400000, xd, xn, xm, unsigned(10, 6, 1))
	t.add("sub scaled", "x%d, x%d, x%d, lsl #%d", 0xcb000000, xd, xn, xm, unsigned(10, 6, 1))
	t.add("ands seven", "x%d, x%d, #7", 0xf2400800, xd, xn)
	t.add("cmp", "x%d, #%d", 0xf100001f, xn, unsigned(10, 12, 1))
	t.add("movz", "x%d, #%d", 0xd2800000, xd, unsigned(5, 16, 1))
	t.add("ldr", "x%d, [x%d, #%d]", 0xf9400000, xd, xn, unsigned(10, 12, 8))
	t.add("ldrb", "w%d, [x%d]", 0x39400000, xd, xn)
	t.add("strb", "w%d, [x%d]", 0x39000000, xd, xn)
	t.add("prfm first", "pldl1keep, [x%d, #%d]", 0xf9800000, xn, unsigned(10, 12, 8))
	t.add("prfm second", "pldl2keep, [x%d, #%d]", 0xf9800002, xn, unsigned(10, 12, 8))
	for name, condition := range map[string]uint32{"b.eq": 0, "b.hs": 2, "b.lo": 3, "b.al": 14} {
		t.add(name, ".%+d", 0x54000000|condition, signed(5, 19, 4))
	}
	t.add("ret", "", 0xd65f03c0)
}
