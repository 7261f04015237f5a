package lower

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/ir"
)

// This file runs the products and gathers of constant weights that are quantised by blocks. The device holds those as block matrices.

func init() {
	defineValue(ir.BlockProduct, blockProduct)
	defineValue(ir.BlockGather, blockGather)
	markOpaque(ir.BlockProduct, ir.BlockGather)
}

// blockWeights are the second operand of a pending product, [Columns, Rows] of their matrix.
type blockWeights struct {
	matrix *tenon.BlockMatrix
	exact  bool
}

func (w *blockWeights) operands() []*value { return nil }

func (w *blockWeights) label() string { return "DequantizeLinear" }

func (w *blockWeights) compute(c *call, v *value) *tensor {
	return c.Transpose(c.BlockGather(w.matrix, c.positions(w.matrix.Rows()), v.dtype), 0, 1)
}

func (w *blockWeights) multiply(c *call, x, bias *tensor, options []tenon.Option) *tensor {
	if w.exact {
		options = append(options, tenon.Exact())
	}
	return c.BlockLinear(x, w.matrix, bias, options...)
}

func blockProduct(c *call) *value {
	x := c.materialized(c.input(0))
	w := &value{dtype: x.dtype, shape: []int{c.matrix.Columns(), c.matrix.Rows()}, pending: &blockWeights{c.matrix, !c.Has("rounded")}}
	shape := c.productShape(x.shape, w.shape)
	return &value{dtype: x.dtype, shape: shape, pending: &contraction{name: c.op, a: x, b: w, alpha: 1, biasAxis: len(shape) - 1}}
}

func blockGather(c *call) *value {
	t := c.elementType(c.integer("to"))
	if !c.Has("zeros") {
		return computed(c.BlockGather(c.matrix, c.eval("int64(where(i < 0, i + rows, i))", c.x(0), c.matrix.Rows()), t))
	}
	indices, inside := c.indicesInside(c.x(0), c.matrix.Rows())
	return c.formula(t, "where($1, $2, 0)", computed(c.Unsqueeze(inside, -1)), computed(c.BlockGather(c.matrix, indices, t)))
}

// indicesInside counts negative indices from the end of an axis, and replaces those outside it by 0. It also says which were inside.
func (c *call) indicesInside(indices *tensor, length int) (_, inside *tensor) {
	both := c.kernel("inside = i >= -n && i < n; int64(where(inside, where(i < 0, i + n, i), 0)), inside", 0).ApplyAll(c.Scope, indices, length)
	return both[0], both[1]
}

// loadBlockMatrices puts the block weights of a graph's nodes on the device. Equal ones, such as tied embeddings, share one matrix.
func (b *builder) loadBlockMatrices(g *graph) error {
	err := b.do(context.Background(), func(r *run) {
		g.walk(func(_ *graph, n *node) {
			if len(n.blocks) == 0 {
				return
			}
			r.at = n
			key := blocksKey(n.blocks)
			if b.matrices[key] == nil {
				var parts []tenon.BlockRows
				for _, w := range n.blocks {
					parts = append(parts, w.BlockRows())
				}
				b.matrices[key] = tenon.NewBlockMatrix(r.base, n.blocks[0].Columns, parts...)
			}
			n.matrix, n.blocks = b.matrices[key], nil
		})
	})
	if errors.Is(err, tenon.ErrOutOfMemory) {
		return fmt.Errorf("its weights do not fit: %w", err)
	}
	return err
}

// blocksKey tells weights apart by their layout, and by hashes of their bytes whose seed no file can know.
func blocksKey(parts []*ir.BlockWeights) (key string) {
	for _, w := range parts {
		key += fmt.Sprintln(w.Rows, w.Columns, w.Length, w.Zero)
		for _, g := range slices.DeleteFunc([]ir.Grid{w.Codes, w.Scales, w.Zeros}, func(g ir.Grid) bool { return g.Data == nil }) {
			if g.Type.IsFloat() {
				g.Bits = 0
			}
			key += fmt.Sprintln(g.Type, g.Bits, g.RowStep, g.ColumnStep, maphash.Bytes(fingerprintSeed, g.Data))
		}
	}
	return key
}
