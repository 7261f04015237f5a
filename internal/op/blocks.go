package op

import (
	"errors"
	"fmt"
	"strings"

	"github.com/tenon/tenon/internal/blockformat"
	"github.com/tenon/tenon/internal/expr"
)

// MaxBlockParts is the most parts that a BlockMatrix can have.
const MaxBlockParts = 3

// A BlockMatrix is a constant matrix of weights, whose rows are stored in blocks. Its parts lie one
// above the other, and each has its own format. No size is 0.
//
// As an operand it is the bytes of its rows, one after another, as files hold them. A plan never
// reads that form: it has the packing of its back end's one backend.BlockLayout.
type BlockMatrix struct {
	Columns int
	Parts   [MaxBlockParts]BlockPart // those not in use are zero, and come last
}

// A BlockPart is a stretch of rows in one format.
type BlockPart struct {
	Format blockformat.Format
	Rows   int
}

// Used returns the parts that have rows.
func (w *BlockMatrix) Used() []BlockPart {
	count := 0
	for count < MaxBlockParts && w.Parts[count].Rows > 0 {
		count++
	}
	return w.Parts[:count]
}

// Rows is the number of rows in all parts.
func (w *BlockMatrix) Rows() (rows int) {
	for _, part := range w.Parts {
		rows += part.Rows
	}
	return rows
}

// Bytes is the size of the matrix as files hold it.
func (w *BlockMatrix) Bytes() (bytes int) {
	for _, part := range w.Used() {
		bytes += part.Rows * part.Format.RowBytes(w.Columns)
	}
	return bytes
}

func (w BlockMatrix) String() string {
	var parts []string
	for _, part := range w.Used() {
		parts = append(parts, fmt.Sprintf("%v[%d %d]", part.Format, part.Rows, w.Columns))
	}
	return strings.Join(parts, "+")
}

// A BlockProduct is C = epilogue(A · Wᵀ), for A of M rows and W.Columns columns. A, C and the residual are
// row-major, dense and aligned. Sums are kept in float32 through the epilogue, and rounded once.
//
// One row of A never affects another's results. A row that holds a NaN or an infinity gives no finite sum.
type BlockProduct struct {
	M int
	W BlockMatrix
	// AType and CType are each float32, float16 or bfloat16. The residual has C's type, and the bias is float32.
	AType, CType DType
	// Epilogue has no Aux.
	Epilogue
	// Normed first divides each row of A by √(mean of its squares + Epsilon), and multiplies it by the
	// float32 vector BlockNorm. That result is not rounded to AType.
	Normed  bool
	Epsilon float32
	// Gated needs two parts of equal size, and no epilogue but an activation. C then has the columns
	// of one part: the activation of the first part's sums, times the second part's.
	Gated bool
	// Rounded allows a relative L2 error of 1e-2 on normal data. An algorithm may then round A to int8, in blocks
	// of at most 256 values, or round A and W to a half type, if it keeps them from overflowing. It is never set for F32 weights.
	Rounded bool
}

// The operands of a BlockProduct.
const (
	BlockA = iota
	BlockW
	BlockC
	BlockBias
	BlockResidual
	BlockNorm
)

// N is the number of C's columns.
func (d *BlockProduct) N() int {
	if d.Gated {
		return d.W.Parts[0].Rows
	}
	return d.W.Rows()
}

// gatePrograms has, for each activation, the program of a gated product.
var gatePrograms = func() (programs [SiLU + 1]*expr.Program) {
	for a := range programs {
		programs[a] = expr.Compile(EpilogueInputs, Activation(a).Apply(expr.Input(EpilogueSum)).Mul(expr.Input(EpilogueResidual)))
	}
	return programs
}()

// Program returns what happens to the sums, with the inputs of [Epilogue.Program]. In a gated
// product, the second part's sum takes the place of the residual.
func (d *BlockProduct) Program() *expr.Program {
	if d.Gated {
		return gatePrograms[d.Activation]
	}
	return d.Epilogue.Program()
}

// FamilyBlockProduct is the family of every BlockProduct.
var FamilyBlockProduct = newFamily("block-product")

// Family implements Desc.
func (BlockProduct) Family() Family { return FamilyBlockProduct }

// Operands implements Desc.
func (d BlockProduct) Operands() []Operand {
	return []Operand{
		BlockA:        operand("A", In, Dense(d.AType, d.M, d.W.Columns)),
		BlockW:        operand("W", In, Dense(Uint8, d.W.Bytes())),
		BlockC:        operand("C", output(d.Accumulate), Dense(d.CType, d.M, d.N())),
		BlockBias:     operand("bias", In, Dense(typeIf(d.HasBias, Float32), d.N())),
		BlockResidual: operand("residual", In, Dense(typeIf(d.HasResidual, d.CType), d.M, d.N())),
		BlockNorm:     operand("norm", In, Dense(typeIf(d.Normed, Float32), d.W.Columns)),
	}
}

// Validate implements Desc.
func (d BlockProduct) Validate() error {
	if err := errors.Join(needSingleOrHalf(d.AType), d.validate()); err != nil {
		return err
	}
	switch parts := d.W.Used(); {
	case d.Aux != AuxNone:
		return errors.New("a block product saves nothing for a gradient")
	case d.Gated && (len(parts) != 2 || parts[0].Rows != parts[1].Rows):
		return errors.New("a gated product needs a matrix of two parts of equal size")
	case d.Gated && d.Epilogue != Epilogue{Activation: d.Activation}:
		return errors.New("a gated product can only fuse an activation")
	}
	return needSingleOrHalf(d.CType)
}

func needSingleOrHalf(t DType) error {
	if t != Float32 && !t.IsHalf() {
		return typeErrorf("the type must be float32, float16 or bfloat16, not %v", t)
	}
	return nil
}

func (d BlockProduct) String() string {
	return fmt.Sprintf("%d rows of %v by %v", d.M, d.AType, d.W) + flag(d.CType != d.AType, "to "+d.CType.String()) +
		flag(d.Normed, "normed") + flag(d.Gated, "gated") + d.describe() + flag(!d.Rounded, "exact")
}

// A BlockGather widens Count rows of W, picked by index, to float32 as blockformat does, and
// stores them as Type. The operands are those of a [Gather], and so is the error for a bad index.
type BlockGather struct {
	W               BlockMatrix
	Count           int
	Type, IndexType DType
}

// FamilyBlockGather is the family of every BlockGather.
var FamilyBlockGather = newFamily("block-gather")

// Family implements Desc.
func (BlockGather) Family() Family { return FamilyBlockGather }

// Operands implements Desc.
func (d BlockGather) Operands() []Operand {
	return []Operand{
		GatherData:  operand("W", In, Dense(Uint8, d.W.Bytes())),
		GatherIndex: operand("indices", In, Dense(d.IndexType, d.Count)).indexing(d.W.Rows()),
		GatherOut:   operand("out", Out, Dense(d.Type, d.Count, d.W.Columns)),
	}
}

// Validate implements Desc.
func (d BlockGather) Validate() error {
	if err := needIndex(d.IndexType); err != nil {
		return err
	}
	return needSingleOrHalf(d.Type)
}

func (d BlockGather) String() string {
	return fmt.Sprintf("%v by %d %v to %v", d.W, d.Count, d.IndexType, d.Type)
}
