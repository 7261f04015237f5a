package main

import (
	"github.com/tenon/tenon/internal/cpu/blocks/panel"
)

// A chunk is scaled so that its largest magnitude becomes largestCode. Magnitudes are compared as
// integers, which puts a NaN above all else. None counts as less than leastMagnitude, so that the factor stays finite.
const (
	largestCode    = 127
	leastMagnitude = 0x1p-119
	magnitudeBits  = 0x7fffffff
)

// eachRecord runs body for each chunk of floats at atInput, and its record at atOut.
func (k *kernel) eachRecord(body func()) {
	k.get(atInput, "a")
	k.get(atOut, "out")
	k.repeat("blocks", func() {
		body()
		k.advance(atInput, 4*panel.ChunkLength)
		k.advanceByField(atOut, "aStep")
	})
}

// rounders defines the level's kernels that round A. A chunk fills one vector of AVX2, so all levels use that.
func (t *x86) rounders(define definer) (toBytes, toWords string) {
	if t.hasDots {
		return define("roundForDots", func(k *kernel) { round(k, byQuads) }), "nil"
	}
	return define("roundToBytes", func(k *kernel) { round(k, byBytePairs) }), define("roundToWords", func(k *kernel) { round(k, byWordPairs) })
}

func round(k *kernel, a arithmetic) {
	t := k.target.(*x86)
	constant := func(pattern string) string { return t.constant(pattern).symbol }
	in, out := func(offset int) string { return t.spell(memory(atInput, offset)) }, func(offset int) string { return t.spell(memory(atOut, offset)) }
	var order string
	for _, lane := range []uint32{0, 4, 1, 5, 2, 6, 3, 7} {
		order += lanes(lane)
	}
	for i, pattern := range []string{lanes(magnitudeBits), floats(largestCode), order, lanes(0x01010101)} {
		t.emit("VMOVUPS %s, Y%d", constant(pattern), 8+i)
	}
	// foldHalves folds the four lanes of each half of Y0, and leaves the result in all four.
	foldHalves := func(mnemonic string) {
		for _, shuffle := range []int{0x4e, 0xb1} {
			t.emit("VPSHUFD $%#x, Y0, Y1", shuffle)
			t.emit("%s Y1, Y0, Y0", mnemonic)
		}
	}
	k.eachRecord(func() {
		for i := range 4 {
			t.emit("VPAND %s, Y8, Y%d", in(32*i), i)
		}
		t.emit("VPMAXSD Y1, Y0, Y0")
		t.emit("VPMAXSD Y3, Y2, Y2")
		t.emit("VPMAXSD Y2, Y0, Y0")
		t.emit("VPERM2I128 $1, Y0, Y0, Y1")
		t.emit("VPMAXSD Y1, Y0, Y0")
		foldHalves("VPMAXSD")
		t.emit("VPMAXSD %s, Y0, Y0", constant(floats(leastMagnitude)))
		t.emit("VMULPS %s, X0, X6", constant(floats(1.0/largestCode)))
		t.emit("VDIVPS Y0, Y9, Y4")
		for i := range 4 {
			t.emit("VMULPS %s, Y4, Y%d", in(32*i), i)
			t.emit("VCVTPS2DQ Y%d, Y%[1]d", i)
		}
		t.emit("VPACKSSDW Y1, Y0, Y0")
		t.emit("VPACKSSDW Y3, Y2, Y2")
		t.emit("VPACKSSWB Y2, Y0, Y0")
		t.emit("VPERMD Y0, Y10, Y0")
		if a == byWordPairs {
			t.emit("VPSLLW $8, Y0, Y1")
			for i, from := range []string{"Y1", "Y0"} {
				t.emit("VPSRAW $8, %s, Y2", from)
				t.emit("VMOVUPS Y2, %s", out(panel.RecordCodes+i*panel.ChunkLength))
			}
		} else {
			t.emit("VMOVUPS Y0, %s", out(panel.RecordCodes))
		}

		// X2 gets the sums of the chunk and of its halves. Each is two int16, for the first and the second pair of every quad.
		t.emit("VPMADDUBSW Y0, Y11, Y0")
		foldHalves("VPADDW")
		t.emit("VEXTRACTI128 $1, Y0, X1")
		t.emit("VPADDW X1, X0, X2")
		t.emit("VPBLENDD $2, X0, X2, X2")
		t.emit("VPBLENDD $4, X1, X2, X2")
		t.emit("VPMADDWD %s, X2, X3", constant(lanes(0x00010001)))
		t.emit("VCVTDQ2PS X3, X3")
		t.emit("VPBLENDD $%d, X6, X3, X3", 1<<((panel.RecordScale-panel.RecordSums)/4))
		t.emit("VMOVUPS X3, %s", out(panel.RecordSums))
		if a == byWordPairs {
			return
		}
		lessCentre := func(groupLength int) string { return lanes(uint32(uint16(-k.centre(groupLength))) * 0x00010001) }
		centres := constant(lessCentre(32) + lessCentre(16) + lessCentre(16) + lanes(0))
		t.emit("%s %s, X2, X2", map[arithmetic]string{byQuads: "VPMADDWD", byBytePairs: "VPMULLW"}[a], centres)
		t.emit("VMOVUPS X2, %s", out(panel.RecordStarts))
	})
}

// rounders defines the kernel that rounds A. Arm's products are signed, and need no starts.
func (t *arm) rounders(define definer) (toBytes, toWords string) {
	return define("roundToBytes", roundOnARM), "nil"
}

func roundOnARM(k *kernel) {
	t := k.target.(*arm)
	var values [panel.ChunkQuads]int
	for i := range values {
		values[i] = k.take()
	}
	largest, scale, first, second := k.take(), k.take(), k.take(), k.take()
	k.eachRecord(func() {
		k.load(largest, k.pattern(floats(leastMagnitude)))
		for i, v := range values {
			k.load(v, memory(atInput, 16*i))
			k.do(and, first, v, k.pattern(lanes(magnitudeBits)))
			t.Do("umax.4s", largest, largest, first)
		}
		t.Do("umaxp.4s", largest, largest, largest)
		t.Do("umaxp.4s", largest, largest, largest)
		k.do(multiply, scale, largest, k.pattern(floats(1.0/largestCode)))
		t.Do("fdiv.4s", largest, k.patternRegister(floats(largestCode)), largest)
		for _, v := range values {
			k.do(multiply, v, v, register(largest))
			t.Do("fcvtns.4s", v, v)
		}
		for half, sum := range []int{first, second} {
			v := values[4*half:]
			t.Do("add.4s", sum, v[0], v[1])
			t.Do("add.4s", sum, sum, v[2])
			t.Do("add.4s", sum, sum, v[3])
			t.Do("uzp1.8h", v[0], v[0], v[1])
			t.Do("uzp1.8h", v[2], v[2], v[3])
			t.Do("uzp1.16b", v[0], v[0], v[2])
			k.store(memory(atOut, panel.RecordCodes+16*half), v[0])
		}
		// Adding neighbours leaves the sums of the chunk and of its halves in the first three lanes.
		t.Do("add.4s", largest, first, second)
		t.Do("addp.4s", largest, largest, first)
		t.Do("addp.4s", second, second, second)
		t.Do("addp.4s", largest, largest, second)
		k.toFloat(largest)
		k.store(memory(atOut, panel.RecordSums), largest)
		t.Do("str.s", scale, armPointer(atOut), panel.RecordScale)
	})
}
