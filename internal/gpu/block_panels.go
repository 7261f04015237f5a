package gpu

import (
	"github.com/tenon/tenon/internal/op"
)

// These bound the workspace: for A, and for a panel with its sums. A panel still has at least 128 rows.
const panelInputBytes, panelBytes = 16 << 20, 40 << 20

// A panelProduct widens the weights a panel at a time, and multiplies by each with a float product.
type panelProduct struct {
	*builder
	*op.BlockProduct
	weights     blockWeights
	operandType op.DType
	stride      int // of both operands
	top, rows   int // the stretch of A that is being multiplied
	a           ref
}

// planBlockPanels takes every problem.
func planBlockPanels(b *builder, d *op.BlockProduct) error {
	p := panelProduct{builder: b, BlockProduct: d, weights: newBlockWeights(&d.W), operandType: op.Float32, stride: op.RoundUp(d.W.Columns, 8)}
	if formats := blockFormats(&d.W); len(formats) == 1 && floatFormats[formats[0]] == d.AType && !d.Normed {
		p.operandType = d.AType
	} else if d.Rounded && b.Arch >= 80 {
		p.operandType = op.BFloat16
	}
	rowBytes, sides := p.stride*p.operandType.Size(), 1+oneIf(d.Gated)
	height := evenPiece(d.M, min(panelInputBytes/rowBytes, 4096))
	for p.top = 0; p.top < d.M; p.top += height {
		before := b.scratchTop
		p.rows = min(height, d.M-p.top)
		p.a = blockInput{top: p.top, rows: p.rows, t: p.operandType, stride: p.stride}.prepare(b, d)
		for i, part := range d.W.Used()[:len(d.W.Used())/sides] {
			// These are the bytes of the workspace that each row of a panel takes.
			bytes := rowBytes*oneIf(!p.readsInPlace(i) || !p.readsInPlace(i+sides-1)) + 4*sides*p.rows*oneIf(!p.writesDirectly())
			width := part.Rows
			if bytes*width > panelBytes {
				width = evenPiece(width, panelBytes/bytes)
			}
			for left := 0; left < part.Rows; left += width {
				if err := p.addPanel(i, left, min(width, part.Rows-left)); err != nil {
					return err
				}
			}
		}
		b.releaseTo(before)
	}
	b.passes = 2 + oneIf(!p.writesDirectly())
	return nil
}

func (p *panelProduct) readsInPlace(part int) bool {
	return floatFormats[p.W.Parts[part].Format] == p.operandType
}

// writesDirectly reports whether the float product can do the whole epilogue, and round only once.
func (p *panelProduct) writesDirectly() bool {
	return !p.Gated && (p.CType == op.Float32 && p.Epilogue == op.Epilogue{HasResidual: p.HasResidual} || p.CType == p.operandType && p.Epilogue == op.Epilogue{})
}

// window returns the current rows, from a column, of an operand that has C's columns.
func (p *panelProduct) window(position int, t op.DType, rowStride, left, width int) view {
	offset := (p.top*rowStride + left) * t.Size()
	v := view{Layout: op.Dense(t, p.rows, width), at: operand(position).plus(offset), misaligned: offset%op.VectorBytes != 0}
	v.Strides[0] = rowStride
	return v
}

// addPanel computes the columns of C that a stretch of a part's rows gives.
func (p *panelProduct) addPanel(part, first, width int) error {
	defer p.releaseTo(p.scratchTop)
	left := int(p.weights.parts[part].firstRow) + first
	c, residual := p.window(op.BlockC, p.CType, p.N(), left, width), p.window(op.BlockResidual, p.CType, p.N(), left, width)
	if p.writesDirectly() {
		return p.multiply(part, first, c, residual, p.Epilogue)
	}
	var sums []view
	for side := range 1 + oneIf(p.Gated) {
		sums = append(sums, view{Layout: op.Dense(op.Float32, p.rows, width), at: p.scratch(4 * p.rows * width)})
		if err := p.multiply(part+side, first, sums[side], view{}, op.Epilogue{}); err != nil {
			return err
		}
	}
	if p.Gated {
		residual = sums[1]
	}
	p.apply(p.Program(), []view{
		op.EpilogueSum: sums[0], op.EpilogueBias: p.window(op.BlockBias, op.Float32, 0, left, width),
		op.EpilogueResidual: residual, op.EpilogueAux: c, op.EpilogueOld: c, op.EpilogueInputs: c,
	}...)
	return nil
}

// multiply widens as many of a part's rows as c has columns, unless they are of use as they are, and adds their product with A.
func (p *panelProduct) multiply(part, first int, c, residual view, e op.Epilogue) error {
	const threads = 256
	defer p.releaseTo(p.scratchTop)
	width, rowBytes, where := c.Shape[1], p.stride*p.operandType.Size(), p.weights.parts[part]
	panel := operand(op.BlockW).plus(where.offset + first*rowBytes)
	if steps := int(p.weights.steps); !p.readsInPlace(part) {
		panel = p.scratch(width * rowBytes)
		p.launch(kernel{"block_widen.cu", "block_widen", formatDefines(p.W.Parts[part].Format)}, blocksOf(threads, op.CeilDiv(width, blockTileRows)*steps*32),
			operand(op.BlockW), panel, where, first/blockTileRows, width, p.stride, floatTypes[p.operandType], newDivisor(steps))
	}
	float := product{MatMul: op.MatMul{
		M: p.rows, N: width, K: p.stride, A: op.RowMajor(p.operandType, p.stride), B: op.ColMajor(p.operandType, p.stride), Epilogue: e,
	}}
	float.refs[op.MatMulA], float.refs[op.MatMulB] = p.a, panel
	float.place(op.MatMulC, c)
	if c.misaligned {
		float.Misaligned = 1 << op.MatMulC
	}
	if e.HasResidual {
		float.place(op.MatMulResidual, residual)
		float.Misaligned |= op.OperandSet(oneIf(residual.misaligned)) << op.MatMulResidual
	}
	var err error
	for _, plan := range []func(*builder, product) error{ltChoice{}.plan, planWgmma(0), planTiledProduct} {
		if err = p.try(func(b *builder) error { return plan(b, float) }); !isRefusal(err) {
			break
		}
	}
	return err
}
