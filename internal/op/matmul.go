package op

import (
	"errors"
	"fmt"
	"math"
)

// A Matrix places a batch of matrices. Any stride of an input may be 0.
type Matrix struct {
	Type     DType
	Row, Col int  // elements from one row, and one column, to the next
	Batch    Dims // the stride of each batch axis
}

// RowMajor returns a single matrix with the given row stride.
func RowMajor(t DType, rowStride int) Matrix { return Matrix{Type: t, Row: rowStride, Col: 1} }

// ColMajor returns a single matrix with the given column stride.
func ColMajor(t DType, colStride int) Matrix { return Matrix{Type: t, Row: 1, Col: colStride} }

// A MatMul is C = epilogue(A · B) for each matrix of a batch, where A is M×K
// and B is K×N. K may be 0.
//
// A and B share a float type, and C has that type or, for the half types,
// float32; or one is float32, the other has a half type, and C is float32;
// or A is int8 or uint8, B is int8 and C is int32. Sums are kept in
// float32 (float64, int32) through the epilogue, and rounded once.
type MatMul struct {
	M, N, K   int
	BatchRank int // at most MaxRank − 2
	Batch     Dims
	A, B, C   Matrix
	// Residual is M×N, of C's type or A's, when the epilogue has one.
	Residual Matrix
	Epilogue
	// BiasType is C's, A's or B's. The bias has N adjacent elements, for the whole batch.
	BiasType DType
	// AuxType is Bit for ReLU, and C's type or A's otherwise. See AuxLayout.
	AuxType DType

	// Sum asks for one operand summed over K as well, unscaled: the gradient of a
	// bias. It needs floats and no batch. SumType is C's, A's or float32.
	Sum           SumOf
	SumType       DType
	SumAccumulate bool

	// Normed divides each row of A by √(its mean square + Epsilon) first. Gated gives B 2·N columns, and multiplies the
	// epilogue's result for column j by the sum for column N + j. Only a GPU is asked for either, and all its algorithms may refuse.
	Normed, Gated bool
	Epsilon       float32

	// TF32 allows float32 inputs to be rounded to 10 bits of mantissa.
	TF32 bool
	// ConstB says that B will be met again unchanged, so a plan may ask for it packed.
	ConstB     bool
	Misaligned OperandSet
}

// SumOf names the operand that a product also sums over K.
type SumOf uint8

// The choices.
const (
	SumNone SumOf = iota
	SumA          // M values
	SumB          // N values
)

// The operands of a MatMul.
const (
	MatMulA = iota
	MatMulB
	MatMulC
	MatMulBias
	MatMulResidual
	MatMulAux
	MatMulSum
	MatMulOperands
)

// The rows of an aux operand are padded to these many elements, as cuBLASLt needs.
const (
	MaskAlign  = 128
	SavedAlign = 8
)

// Normalize gives equal problems equal descriptors: it merges batch axes, folds
// a batch that shares B into M, and gives axes of size 1 the strides of a dense
// matrix. Algorithms may count on it.
func (d *MatMul) Normalize() {
	if d.BatchRank > 0 {
		strides := [...]Dims{d.A.Batch, d.B.Batch, d.C.Batch, d.Residual.Batch}
		d.BatchRank = collapse(d.BatchRank, &d.Batch, strides[:])
		d.A.Batch, d.B.Batch, d.C.Batch, d.Residual.Batch = strides[0], strides[1], strides[2], strides[3]
		d.foldBatchIntoRows()
	}
	d.A.tidy(d.M, d.K)
	d.B.tidy(d.K, d.Columns())
	d.C.tidy(d.M, d.N)
	if d.HasResidual {
		d.Residual.tidy(d.M, d.N)
	}
}

func (d *MatMul) foldBatchIntoRows() {
	last := d.BatchRank - 1
	if last < 0 || d.B.Batch[last] != 0 || d.Sum != SumNone {
		return
	}
	byRow := [...]*Matrix{&d.A, &d.C, &d.Residual}
	for _, m := range byRow {
		if d.M != 1 && m.Batch[last] != m.Row*d.M {
			return
		}
	}
	for _, m := range byRow {
		if d.M == 1 {
			m.Row = m.Batch[last]
		}
		m.Batch[last] = 0
	}
	d.M *= d.Batch[last]
	d.Batch[last], d.BatchRank = 0, last
}

func (m *Matrix) tidy(rows, cols int) {
	switch {
	case rows == 0 || cols == 0 || rows == 1 && cols == 1:
		m.Row, m.Col = max(cols, 1), 1
	case cols == 1:
		m.Col = 1
	case rows == 1 && m.Col == 1:
		m.Row = cols
	case rows == 1:
		m.Row = 1
	}
}

// MixesTypes reports whether one operand is float32 and the other has a half type.
func (d *MatMul) MixesTypes() bool {
	a, b := d.A.Type, d.B.Type
	return a == Float32 && b.IsHalf() || a.IsHalf() && b == Float32
}

// Columns is the width of B.
func (d *MatMul) Columns() int {
	if d.Gated {
		return 2 * d.N
	}
	return d.N
}

// Batches is the number of products.
func (d *MatMul) Batches() int { return Product(d.Batch[:d.BatchRank]) }

// BatchOffset returns where the i-th matrix of m starts, in elements.
func (d *MatMul) BatchOffset(m *Matrix, i int) int {
	offset := 0
	for axis := d.BatchRank - 1; axis >= 0; axis-- {
		offset += i % d.Batch[axis] * m.Batch[axis]
		i /= d.Batch[axis]
	}
	return offset
}

// Layout returns the whole batch of m, as matrices of the given size.
func (d *MatMul) Layout(m Matrix, rows, cols int) Layout {
	l := Layout{m.Type, d.BatchRank + 2, d.Batch, m.Batch}
	l.Shape[d.BatchRank], l.Strides[d.BatchRank] = rows, m.Row
	l.Shape[d.BatchRank+1], l.Strides[d.BatchRank+1] = cols, m.Col
	return l
}

// AuxStride is the number of elements from one row of aux to the next.
func (d *MatMul) AuxStride() int {
	if d.AuxType == Bit {
		return RoundUp(d.N, MaskAlign)
	}
	return RoundUp(d.N, SavedAlign)
}

// AuxLayout places aux: C's shape, row-major, with padded rows. Aux is always
// aligned, and its memory includes the padding of the last row.
func (d *MatMul) AuxLayout() Layout {
	l := d.Layout(Matrix{}, d.M, d.AuxStride())
	l = Dense(d.AuxType, l.Dims()...)
	l.Shape[l.Rank-1] = d.N
	return l
}

// SumLen is the length of the sum operand.
func (d *MatMul) SumLen() int { return [...]int{0, d.M, d.N}[d.Sum] }

// FamilyMatMul is the family of every MatMul.
var FamilyMatMul = newFamily("matmul")

// Family implements Desc.
func (MatMul) Family() Family { return FamilyMatMul }

// Operands implements Desc.
func (d MatMul) Operands() []Operand {
	aux := operand("aux", Out, d.AuxLayout())
	if d.Aux == AuxGrad {
		aux.Role = In
	}
	aux.Padding = (d.AuxStride() - d.N) * d.AuxType.Size()
	return []Operand{
		MatMulA:        operand("A", In, d.Layout(d.A, d.M, d.K)),
		MatMulB:        operand("B", In, d.Layout(d.B, d.K, d.Columns())),
		MatMulC:        operand("C", output(d.Accumulate), d.Layout(d.C, d.M, d.N)),
		MatMulBias:     operand("bias", In, Dense(d.BiasType, d.N)),
		MatMulResidual: operand("residual", In, d.Layout(d.Residual, d.M, d.N)),
		MatMulAux:      aux,
		MatMulSum:      operand("sum", output(d.SumAccumulate), Dense(d.SumType, d.SumLen())),
	}
}

// Validate implements Desc.
func (d MatMul) Validate() error {
	if err := d.validate(); err != nil {
		return err
	}
	if d.A.Type.IsFloat() {
		return d.validateFloat()
	}
	return d.validateInteger()
}

func (d *MatMul) validateFloat() error {
	in, out := d.A.Type, d.C.Type
	fits := func(t DType) bool { return t == in || t == out }
	switch {
	case d.B.Type != in && !d.MixesTypes():
		return typeErrorf("the operands must have one type, or be float32 and a half type, not %v and %v", in, d.B.Type)
	case d.MixesTypes() && out != Float32:
		return typeErrorf("a product of %v and %v gives float32, not %v", in, d.B.Type, out)
	case out != in && out != in.Wide():
		return typeErrorf("a product of %v cannot give %v", in, out)
	case d.HasBias && !fits(d.BiasType) && d.BiasType != d.B.Type:
		return typeErrorf("the bias must be %v, not %v", out, d.BiasType)
	case d.HasResidual && !fits(d.Residual.Type):
		return typeErrorf("the residual must be %v, not %v", out, d.Residual.Type)
	case d.Aux != AuxNone && d.Activation != ReLU && !fits(d.AuxType):
		return typeErrorf("the saved input must be %v, not %v", out, d.AuxType)
	case d.Sum != SumNone && !fits(d.SumType) && d.SumType != in.Wide():
		return typeErrorf("the sum must be %v, not %v", out, d.SumType)
	case d.Sum != SumNone && d.BatchRank > 0:
		return errors.New("a sum over K needs single matrices, not a batch")
	}
	return nil
}

func (d *MatMul) validateInteger() error {
	largestTerm := 128 * 128
	if d.A.Type == Uint8 {
		largestTerm = 255 * 128
	}
	switch {
	case d.A.Type != Int8 && d.A.Type != Uint8 || d.B.Type != Int8:
		return typeErrorf("the operands must have one float type, or be int8 or uint8 times int8, not %v and %v", d.A.Type, d.B.Type)
	case d.C.Type != Int32:
		return typeErrorf("an integer product gives int32, not %v", d.C.Type)
	case d.HasBias && d.BiasType != Int32, d.HasResidual && d.Residual.Type != Int32:
		return TypeError("the bias and the residual of an integer product must be int32")
	case d.Scaled || d.Activation > ReLU || d.Custom != nil || d.Aux != AuxNone || d.Sum != SumNone:
		return errors.New("an integer product can only fuse a bias, a residual and ReLU")
	case d.K > math.MaxInt32/largestTerm:
		return fmt.Errorf("a sum of %d terms could overflow int32; the most is %d", d.K, math.MaxInt32/largestTerm)
	}
	return nil
}

func (d MatMul) String() string {
	order := func(m Matrix) string {
		switch {
		case m.Col == 1:
			return "N"
		case m.Row == 1:
			return "T"
		default:
			return "S"
		}
	}
	return fmt.Sprintf("%dx%dx%d %s%s %v", d.M, d.N, d.K, order(d.A), order(d.B), d.A.Type) +
		flag(d.MixesTypes(), "by "+d.B.Type.String()) + flag(d.C.Type != d.A.Type, "to "+d.C.Type.String()) +
		flag(d.BatchRank > 0, fmt.Sprint("batch ", d.Batch[:d.BatchRank])) + d.describe() +
		[...]string{"", " sum-a", " sum-b"}[d.Sum] + flag(d.Normed, "normed") + flag(d.Gated, "gated") + flag(d.TF32, "tf32") + flag(d.ConstB, "constant")
}
