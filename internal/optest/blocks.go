package optest

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/x448/float16"
	"pgregory.net/rapid"

	"github.com/tenon/tenon/internal/blockformat"
	"github.com/tenon/tenon/internal/op"
)

func init() {
	suites[op.FamilyBlockProduct] = suite{chosen: blockProductCases, draw: drawBlockProduct, draws: 100, outliers: 30}
	suites[op.FamilyBlockGather] = suite{chosen: blockGatherCases, draw: drawBlockGather, draws: 20}
}

// halfUnits has, for each of GGUF's formats, where a block's float16 units lie, and the values that keep its weights near 1.
var halfUnits = map[blockformat.Format]map[int]float32{
	blockformat.Q40: {0: 1. / 8}, blockformat.Q41: {0: 1. / 8, 2: -1}, blockformat.Q50: {0: 1. / 16}, blockformat.Q51: {0: 1. / 16, 2: -1},
	blockformat.Q80: {0: 1. / 128}, blockformat.Q2K: {80: 1. / 20, 82: 1. / 14}, blockformat.Q3K: {108: 1. / 80},
	blockformat.Q4K: {0: 1. / 450, 2: 1. / 60}, blockformat.Q5K: {0: 1. / 900, 2: 1. / 60}, blockformat.Q6K: {208: 1. / 2400},
	blockformat.IQ4NL: {0: 1. / 128}, blockformat.IQ4XS: {0: 1. / 2400},
}

// RandomBlocks returns the bytes of a matrix with random codes, and with scales of either sign that keep its weights near 1.
func RandomBlocks(w op.BlockMatrix, random *rand.Rand) (data []byte) {
	for _, part := range w.Used() {
		spec := part.Format.Spec()
		for range part.Rows * op.CeilDiv(w.Columns, spec.Length) {
			data = append(data, make([]byte, spec.Bytes)...)
			fillBlock(part.Format, data[len(data)-spec.Bytes:], random)
		}
	}
	return data
}

func fillBlock(f blockformat.Format, block []byte, random *rand.Rand) {
	if f.IsFloat() {
		_ = f.Quantize(block, []float32{2*random.Float32() - 1}) // Every float format holds such a value.
		return
	}
	for i := range block {
		block[i] = byte(random.Uint32())
	}
	factor := (0.5 + random.Float32()) * float32(1-2*random.IntN(2))
	for offset, unit := range halfUnits[f] {
		binary.LittleEndian.PutUint16(block[offset:], float16.Fromfloat32(unit*factor).Bits())
	}
	if spec := f.Spec(); spec.WideUnits {
		middle := float32(-spec.LowestCode)
		if binary.LittleEndian.PutUint32(block, math.Float32bits(factor/middle)); spec.HasMinima {
			binary.LittleEndian.PutUint32(block[4:], math.Float32bits(middle*(0.5+random.Float32())))
		}
	}
}

// blockMatrixAt returns the matrix that an operand holds, if it holds one.
func blockMatrixAt(desc op.Desc, position int) (op.BlockMatrix, bool) {
	switch d := desc.(type) {
	case op.BlockProduct:
		return d.W, position == op.BlockW
	case op.BlockGather:
		return d.W, position == op.GatherData
	}
	return op.BlockMatrix{}, false
}

// compareRounded checks a product that may round its operands. The error in one value can be
// several times that of the whole, most of all where a gate multiplies two sums.
func compareRounded(got, want []float64, tolerance, typical float64) error {
	const allowed = 1e-2
	return closeWithin(got, want, math.Hypot(allowed, tolerance), 10*allowed, typical)
}

// Blocks returns a matrix of one format, with a part for each number of rows.
func Blocks(f blockformat.Format, columns int, rows ...int) op.BlockMatrix {
	w := op.BlockMatrix{Columns: columns}
	for i, count := range rows {
		w.Parts[i] = op.BlockPart{Format: f, Rows: count}
	}
	return w
}

// BlockLayer returns a product of float32 rows, which may be rounded unless the weights are F32.
func BlockLayer(m int, w op.BlockMatrix) op.BlockProduct {
	exact := slices.ContainsFunc(w.Used(), func(p op.BlockPart) bool { return p.Format == blockformat.F32 })
	return op.BlockProduct{M: m, W: w, AType: op.Float32, CType: op.Float32, Rounded: !exact}
}

func blockProductCases() []Case {
	var cases []Case
	for _, f := range blockformat.All() {
		for _, m := range []int{1, 5, 70} {
			cases = append(cases, Case{Desc: BlockLayer(m, Blocks(f, 512, 48))})
		}
		exact := BlockLayer(3, Blocks(f, 256, 21))
		exact.Rounded = false
		cases = append(cases, Case{Desc: exact})
	}
	return slices.Concat(cases, knownBlockProducts(), decoderLayers())
}

// knownBlockProducts has the largest codes of each sign against the largest inputs, which overflow narrow integer sums.
func knownBlockProducts() (cases []Case) {
	const one = 0x3c // the high byte of a float16
	block := func(code float64, bytes int) []float64 {
		return append([]float64{0, one}, slices.Repeat([]float64{code}, bytes)...)
	}
	for _, known := range []struct {
		format blockformat.Format
		block  []float64
		weight float64
	}{
		{blockformat.Q80, block(128, 32), -128}, {blockformat.Q80, block(127, 32), 127},
		{blockformat.Q40, block(0, 16), -8}, {blockformat.Q40, block(255, 16), 7}, {blockformat.Q50, block(255, 20), 15},
		{blockformat.IQ4NL, block(0, 16), -127},
		{blockformat.Q4K, append([]float64{0, one, 0, 0}, slices.Repeat([]float64{255}, 140)...), 63 * 15},
		{blockformat.Q5K, append([]float64{0, one, 0, 0}, slices.Repeat([]float64{255}, 172)...), 63 * 31},
		{blockformat.Q6K, slices.Concat(slices.Repeat([]float64{255}, 192), slices.Repeat([]float64{128}, 16), []float64{0, one}), -128 * 31},
	} {
		for i, m := range []int{1, 4, 40} {
			const k = 512
			a := []float64{1. / 4096, -1. / 4096}[i%2]
			cases = append(cases, Case{
				Desc: BlockLayer(m, Blocks(known.format, k, 16)), Inputs: values{op.BlockA: {a}, op.BlockW: known.block},
				Want: values{op.BlockC: {k * a * known.weight}},
			})
		}
	}
	for _, m := range []int{1, 70} {
		for _, f := range []blockformat.Format{blockformat.Q4K, blockformat.Q80, blockformat.F16} {
			d := BlockLayer(m, Blocks(f, 256, 32))
			cases = append(cases, Case{Name: "beyond float16, " + d.String(), Desc: d, Spread: 1e7}, Case{Name: "tiny, " + d.String(), Desc: d, Spread: 1e-12},
				Case{Name: "zeros, " + d.String(), Desc: d, Inputs: values{op.BlockA: {0}}, Want: values{op.BlockC: {0}}})
		}
	}
	return cases
}

// decoderLayers has the four products of a decoder's layer, as each device's models run them.
func decoderLayers() (cases []Case) {
	for i, m := range []int{1, 1, 2, 8, 17, 32, 130, 130} {
		between := []op.DType{op.Float32, op.BFloat16}[i%2]
		usual := []blockformat.Format{blockformat.Q4K, blockformat.Q4K, blockformat.Q80, blockformat.BF16}[i%4]
		qkv, gate := BlockLayer(m, Blocks(usual, 512, 256, 64, 64)), BlockLayer(m, Blocks(usual, 512, 160, 160))
		qkv.W.Parts[2].Format, qkv.HasBias, qkv.Normed, qkv.Epsilon, qkv.CType = blockformat.Q6K, i%3 == 0, true, 1e-5, between
		gate.Gated, gate.Activation, gate.Normed, gate.Epsilon, gate.CType = true, op.SiLU, true, 1e-5, between
		down := BlockLayer(m, Blocks(usual, 2304, 80))
		down.AType, down.HasResidual = between, true
		cases = append(cases, Case{Desc: qkv}, Case{Desc: gate}, Case{Desc: down})
	}
	return cases
}

var singleOrHalf = []op.DType{op.Float32, op.Float32, op.Float16, op.BFloat16}

func drawBlockMatrix(t *rapid.T) op.BlockMatrix {
	format := func() blockformat.Format {
		return oneOf(t, oneOf(t, blockformat.All()...), blockformat.Format(between(t, int(blockformat.F32), int(blockformat.IQ4XS))))
	}
	first := format()
	w := op.BlockMatrix{Columns: oneOf(t, 256*between(t, 1, 3), op.RoundUp(size(t, 700), max(first.Spec().Length, 32)), size(t, 600))}
	for i := range oneOf(t, 1, 1, 2, 3) {
		w.Parts[i] = op.BlockPart{Format: oneOf(t, first, first, format()), Rows: size(t, 150)}
	}
	return w
}

func drawBlockProduct(t *rapid.T) Case {
	d := BlockLayer(oneOf(t, 1, size(t, 8), size(t, 40), size(t, 140)), drawBlockMatrix(t))
	d.AType, d.CType, d.Rounded = oneOf(t, singleOrHalf...), oneOf(t, singleOrHalf...), d.Rounded && !oneIn(t, 4)
	if d.Normed = oneIn(t, 3); d.Normed {
		d.Epsilon = oneOf[float32](t, 1e-6, 0.1)
	}
	d.Activation = oneOf(t, op.Identity, op.Activation(between(t, 0, int(op.SiLU))))
	if d.Gated = len(d.W.Used()) == 2 && !oneIn(t, 4); d.Gated {
		d.W.Parts[1].Rows = d.W.Parts[0].Rows
		return Case{Desc: d}
	}
	d.Scaled, d.HasBias, d.HasResidual, d.Accumulate = oneIn(t, 4), oneIn(t, 2), oneIn(t, 3), oneIn(t, 4)
	drawExpression(t, &d.Epilogue)
	return Case{Desc: d, Scalars: []float64{0.5, 0.25}}
}

func blockGatherCases() (cases []Case) {
	for _, f := range blockformat.All() {
		cases = append(cases, Case{Desc: op.BlockGather{W: Blocks(f, 512, 150), Count: 40, Type: op.Float32, IndexType: op.Int32}})
	}
	for _, bad := range []float64{-1, 20, 1 << 40} {
		d := op.BlockGather{W: Blocks(blockformat.Q40, 64, 20), Count: 3, Type: op.Float32, IndexType: op.Int64}
		cases = append(cases, Case{Desc: d, Inputs: values{op.GatherIndex: {19, bad, 0}}})
	}
	return cases
}

func drawBlockGather(t *rapid.T) Case {
	return Case{Desc: op.BlockGather{W: drawBlockMatrix(t), Count: size(t, 70), Type: oneOf(t, singleOrHalf...), IndexType: oneOf(t, op.Int32, op.Int64)}}
}
