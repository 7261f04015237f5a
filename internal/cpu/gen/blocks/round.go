package main

import (
	"math"

	"github.com/tenon/tenon/internal/cpu/blocks/panel"
)

// A chunk is scaled so that its largest magnitude becomes the largest code. Magnitudes are compared as
// integers, which puts a NaN above all else. None counts as less than leastMagnitude, so that the factor stays finite.
const (
	leastMagnitude = 0x1p-111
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
	rounder := func(name string, a arithmetic) string {
		return define(name, func(k *kernel) { x86Rounder{k.target.(*x86)}.write(k, a) })
	}
	if t.hasDots {
		return rounder("roundForDots", byQuads), "nil"
	}
	return rounder("roundToBytes", byBytePairs), rounder("roundToWords", byWordPairs)
}

// An x86Rounder writes a kernel that rounds A. Y0 to Y3 hold the chunk, X6 its scale, and Y8 to Y11 constants.
type x86Rounder struct{ *x86 }

func (t x86Rounder) in(offset int) string       { return t.spell(memory(atInput, offset)) }
func (t x86Rounder) out(offset int) string      { return t.spell(memory(atOut, offset)) }
func (t x86Rounder) symbol(bytes string) string { return t.constant(bytes).symbol }

func (t x86Rounder) write(k *kernel, a arithmetic) {
	largestCode := float32(math.MaxInt8)
	if a == byWordPairs {
		largestCode = math.MaxInt16
	}
	var order string // It undoes the way in which packing works on each half of a vector.
	for _, lane := range []uint32{0, 4, 1, 5, 2, 6, 3, 7} {
		order += lanes(lane)
	}
	for i, pattern := range []string{lanes(magnitudeBits), floats(largestCode), order, lanes(0x01010101)} {
		t.emit("VMOVUPS %s, Y%d", t.symbol(pattern), 8+i)
	}
	k.eachRecord(func() {
		t.scaleChunk(largestCode)
		t.emit("VPACKSSDW Y1, Y0, Y0")
		t.emit("VPACKSSDW Y3, Y2, Y2")
		if a == byWordPairs {
			t.storeWords()
		} else {
			t.storeBytes(a)
		}
		t.emit("VCVTDQ2PS X2, X2")
		t.emit("VPBLENDD $%d, X6, X2, X2", 1<<((panel.RecordScale-panel.RecordSums)/4))
		t.emit("VMOVUPS X2, %s", t.out(panel.RecordSums))
	})
}

// scaleChunk leaves the chunk's codes as int32.
func (t x86Rounder) scaleChunk(largestCode float32) {
	for i := range 4 {
		t.emit("VPAND %s, Y8, Y%d", t.in(32*i), i)
	}
	t.emit("VPMAXSD Y1, Y0, Y0")
	t.emit("VPMAXSD Y3, Y2, Y2")
	t.emit("VPMAXSD Y2, Y0, Y0")
	t.emit("VPERM2I128 $1, Y0, Y0, Y1")
	t.emit("VPMAXSD Y1, Y0, Y0")
	t.foldHalves("VPMAXSD")
	t.emit("VPMAXSD %s, Y0, Y0", t.symbol(floats(leastMagnitude)))
	t.emit("VMULPS %s, X0, X6", t.symbol(floats(1/largestCode)))
	t.emit("VDIVPS Y0, Y9, Y4")
	for i := range 4 {
		t.emit("VMULPS %s, Y4, Y%d", t.in(32*i), i)
		t.emit("VCVTPS2DQ Y%d, Y%[1]d", i)
	}
}

// foldHalves folds the four lanes of each half of Y0, and leaves the result in all four.
func (t x86Rounder) foldHalves(mnemonic string) {
	for _, shuffle := range []int{0x4e, 0xb1} {
		t.emit("VPSHUFD $%#x, Y0, Y1", shuffle)
		t.emit("%s Y1, Y0, Y0", mnemonic)
	}
}

// sumQuads takes each quad's sum in Y0, and leaves those of the chunk and of its halves in X2.
func (t x86Rounder) sumQuads(add string) {
	t.foldHalves(add)
	t.emit("VEXTRACTI128 $1, Y0, X1")
	t.emit("%s X1, X0, X2", add)
	t.emit("VPBLENDD $2, X0, X2, X2")
	t.emit("VPBLENDD $4, X1, X2, X2")
}

// storeBytes takes int16 in Y0 and Y2. It stores the codes and the starts, and leaves the sums in X2.
func (t x86Rounder) storeBytes(a arithmetic) {
	t.emit("VPACKSSWB Y2, Y0, Y0")
	t.emit("VPERMD Y0, Y10, Y0")
	t.emit("VMOVUPS Y0, %s", t.out(panel.RecordCodes))
	// Until the end each sum is two int16, for the first and the second pair of every quad.
	t.emit("VPMADDUBSW Y0, Y11, Y0")
	t.sumQuads("VPADDW")
	lessCentre := func(groupLength int) string { return lanes(uint32(uint16(-t.centre(groupLength))) * 0x00010001) }
	product := map[arithmetic]string{byQuads: "VPMADDWD", byBytePairs: "VPMULLW"}[a]
	t.emit("%s %s, X2, X3", product, t.symbol(lessCentre(32)+lessCentre(16)+lessCentre(16)+lanes(0)))
	t.emit("VMOVUPS X3, %s", t.out(panel.RecordStarts))
	t.emit("VPMADDWD %s, X2, X2", t.symbol(lanes(0x00010001)))
}

// storeWords is storeBytes for codes of 16 bits, which need no starts.
func (t x86Rounder) storeWords() {
	evenFirst := t.symbol(string([]byte{0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15}))
	t.emit("VPSHUFB %s, Y0, Y3", evenFirst)
	t.emit("VPSHUFB %s, Y2, Y2", evenFirst)
	for i, picks := range []int{0x88, 0xdd} {
		t.emit("VSHUFPS $%#x, Y2, Y3, Y%d", picks, i)
		t.emit("VPERMD Y%d, Y10, Y%[1]d", i)
		t.emit("VMOVUPS Y%d, %s", i, t.out(panel.RecordCodes+i*panel.ChunkLength))
		t.emit("VPMADDWD %s, Y%d, Y%[2]d", t.symbol(lanes(0x00010001)), i)
	}
	t.emit("VPADDD Y1, Y0, Y0")
	t.sumQuads("VPADDD")
}

// rounders defines the kernel that rounds A. Arm's products are signed, and need no starts.
func (t *arm) rounders(define definer) (toBytes, toWords string) {
	return define("roundToBytes", roundOnARM), "nil"
}

func roundOnARM(k *kernel) {
	const largestCode = math.MaxInt8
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
