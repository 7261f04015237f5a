package gpu

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/blockformat"
	"github.com/tenon/tenon/internal/op"
)

func init() {
	register(
		blockProductAlgorithm("mma", planBlockMma),
		blockProductAlgorithm("wgmma", planBlockWgmma),
		blockProductAlgorithm("plain", planBlockPlain),
		blockProductAlgorithm("panels", planBlockPanels),
		algorithm("direct", planBlockGather),
	)
}

// mostBlockSize keeps the rows and the columns of a block product, with their padding, within an int32.
const mostBlockSize = 1 << 30

const (
	errHugeBlocks   = backend.Refusal("needs at most 2³⁰ rows and columns")
	errRoundsBlocks = backend.Refusal("rounds its operands to bfloat16")
	errSharedMemory = backend.Refusal("needs more shared memory than the GPU has")
)

func blockProductAlgorithm(name string, plan func(*builder, *op.BlockProduct) error) deviceAlgorithm {
	return algorithm(name, func(b *builder, d op.BlockProduct) error {
		if max(d.M, d.W.Rows(), d.W.Columns) > mostBlockSize {
			return errHugeBlocks
		}
		b.packing, b.passes = backend.BlockPacking(blockLayout{}, d.W, op.BlockW), 1
		if d.M == 0 {
			return nil
		}
		return plan(b, &d)
	})
}

// blockPart and blockWeights mirror block_format.cuh's Part and Weights.
type blockPart struct {
	offset, tileBytes                 int
	firstTile, firstRow, rows, format int32
}

type blockWeights struct {
	parts          [op.MaxBlockParts]blockPart
	columns, steps int32
}

// blockFormats lists the different formats of w's parts.
func blockFormats(w *op.BlockMatrix) (formats []blockformat.Format) {
	for _, part := range w.Used() {
		formats = append(formats, part.Format)
	}
	slices.Sort(formats)
	return slices.Compact(formats)
}

// kernelFormats lists the formats that w's kernels are compiled for. Files of Q4_K or Q5_K have some
// matrices in Q6_K, and a kernel for both formats saves such a model from compiling three.
func kernelFormats(w *op.BlockMatrix) []blockformat.Format {
	formats := blockFormats(w)
	if len(formats) == 1 {
		switch formats[0] {
		case blockformat.Q4K, blockformat.Q6K:
			return []blockformat.Format{blockformat.Q4K, blockformat.Q6K}
		case blockformat.Q5K:
			return []blockformat.Format{blockformat.Q5K, blockformat.Q6K}
		}
	}
	return formats
}

func newBlockWeights(w *op.BlockMatrix) blockWeights {
	weights := blockWeights{columns: int32(w.Columns), steps: int32(op.CeilDiv(w.Columns, blockStepColumns))}
	offsets, _ := backend.BlockOffsets(blockLayout{}, *w)
	var tile, row int32
	for i, part := range w.Parts {
		if part.Rows == 0 {
			weights.parts[i] = blockPart{firstTile: math.MaxInt32, firstRow: math.MaxInt32}
			continue
		}
		weights.parts[i] = blockPart{
			offset: offsets[i], tileBytes: blockTileBytes(part.Format, w.Columns),
			firstTile: tile, firstRow: row, rows: int32(part.Rows), format: int32(slices.Index(kernelFormats(w), part.Format)),
		}
		tile, row = tile+int32(op.CeilDiv(part.Rows, blockTileRows)), row+int32(part.Rows)
	}
	return weights
}

// blockItems counts the stretches of so many of C's columns, none of which spans two parts.
func blockItems(d *op.BlockProduct, columns int) (items int) {
	for _, part := range d.W.Used() {
		items += op.CeilDiv(part.Rows, columns)
	}
	return items >> oneIf(d.Gated)
}

// floatFormats gives the element type of each format without codes.
var floatFormats = map[blockformat.Format]op.DType{blockformat.F32: op.Float32, blockformat.F16: op.Float16, blockformat.BF16: op.BFloat16}

// floatTypes numbers the types as block_element.cuh's FloatType does.
var floatTypes = map[op.DType]int32{op.Float32: 0, op.Float16: 1, op.BFloat16: 2}

// formatDefines gives what block_format.cuh needs.
func formatDefines(formats ...blockformat.Format) defines {
	var types, words []string
	for _, f := range formats {
		if f.IsFloat() {
			types = append(types, fmt.Sprintf("Floats<%s>", typeNames[floatFormats[f]]))
			continue
		}
		l, unit := newCodedLayout(f), op.Float16
		if l.WideUnits {
			unit = op.Float32
		}
		// The test that compiles a few of a kernel's variants takes one for each different line.
		types = append(types, fmt.Sprintf("Coded<%d, %d,\n%d,\n%t, %s, %t,\n%t>",
			l.Bits, l.LowestCode, min(l.GroupLength, blockStepColumns), l.HasMinima, typeNames[unit], l.twoLevel, l.Nonlinear))
	}
	for codes := range slices.Chunk(backend.Bytes(blockformat.NonlinearCodes[:]), 4) {
		words = append(words, fmt.Sprintf("%#x", binary.LittleEndian.Uint32(codes)^0x80808080))
	}
	return defines{"FORMATS": strings.Join(types, "\n,\n"), "NONLINEAR_CODES": strings.Join(words, ", ")}
}

// blockProductDefines gives what block_format.cuh and block_epilogue.cuh need. A kernel that rounds its operands takes the activations' fast forms.
func blockProductDefines(d *op.BlockProduct, rounds bool) defines {
	var activations strings.Builder
	for a := op.ReLU; a <= op.SiLU; a++ {
		fmt.Fprintf(&activations, "ACTIVATION(%d, %s)\n", a, programCode(op.Epilogue{Activation: a}.Program(), op.Float32, rounds))
	}
	all := formatDefines(kernelFormats(&d.W)...)
	all["COMPUTE"], all["ACTIVATIONS"] = op.Float32, activations.String()
	if d.Custom != nil {
		all["CUSTOM"] = programCode(d.Program(), op.Float32, false)
	}
	return all
}

// A blockOutput mirrors block_epilogue.cuh's Output.
type blockOutput struct{ m, n, floatType, gated, activation, accumulates int32 }

// withBlockEpilogue appends the arguments for block_epilogue.cuh's EPILOGUE_PARAMETERS, for a stretch of C's rows.
func withBlockEpilogue(d *op.BlockProduct, top, rows int, args ...any) []any {
	var alpha any = float32(1)
	if d.Scaled {
		alpha = scalar{0, op.Float32}
	}
	offset := top * d.N() * d.CType.Size()
	return append(args, operand(op.BlockC).plus(offset), operandIf(d.HasBias, op.BlockBias), operandIf(d.HasResidual, op.BlockResidual).plus(offset),
		alpha, customScalar(d.Epilogue, 1), customScalar(d.Epilogue, 2), customScalar(d.Epilogue, 3),
		blockOutput{int32(rows), int32(d.N()), floatTypes[d.CType], cFlag(d.Gated), int32(d.Activation), cFlag(d.Accumulate)})
}

// planBlockPlain needs no tensor cores, and rounds nothing.
func planBlockPlain(b *builder, d *op.BlockProduct) error {
	const threads, fewRows = 256, 16
	if !fitsScalars(d.Epilogue) {
		return errManyScalars
	}
	b.reluctant = d.M > fewRows || d.Rounded && b.Arch >= 80
	a := blockInput{rows: d.M, t: op.Float32, stride: op.RoundUp(d.W.Columns, blockStepColumns)}.prepare(b, d)
	rowsEach := 1 + 3*oneIf(d.M > 1)
	groups, k := op.CeilDiv(d.M, rowsEach), kernel{"block_plain.cu", "block_plain", blockProductDefines(d, false)}
	k.defines["ROWS"] = rowsEach
	b.launch(k, blocksOf(threads, threads*groups*blockItems(d, blockTileRows)),
		withBlockEpilogue(d, 0, d.M, operand(op.BlockW), a, newBlockWeights(&d.W), newDivisor(groups))...)
	return nil
}

func planBlockGather(b *builder, d op.BlockGather) error {
	const threads, threadsForStep = 128, blockStepColumns / blockLaneColumns
	if max(d.W.Rows(), d.W.Columns) > mostBlockSize {
		return errHugeBlocks
	}
	b.packing = backend.BlockPacking(blockLayout{}, d.W, op.GatherData)
	lookup := newGatherLookup(&op.Gather{Count: max(d.Count, 1), Length: d.W.Rows(), IndexType: d.IndexType})
	steps := op.CeilDiv(d.W.Columns, blockStepColumns)
	b.launch(kernel{"block_gather.cu", "block_gather", formatDefines(kernelFormats(&d.W)...)}, blocksOf(threads, d.Count*steps*threadsForStep),
		operand(op.GatherData), operand(op.GatherIndex), operand(op.GatherOut), faultFlag, lookup, newExtent(steps), newBlockWeights(&d.W), floatTypes[d.Type])
	return nil
}
