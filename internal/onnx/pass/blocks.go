package pass

import (
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/file"
	"github.com/tenon/tenon/internal/onnx/ir"
	"github.com/tenon/tenon/internal/op"
)

// This file gives constant weights that are quantised by blocks to the nodes [ir.BlockProduct] and [ir.BlockGather].
// It does so while the graph is copied, as reading a 4-bit tensor as a constant would widen it to bytes.

const (
	matMulNBits          = "com.microsoft.MatMulNBits"
	gatherBlockQuantized = "com.microsoft.GatherBlockQuantized"
)

// A deferredNode is a blocked DequantizeLinear of constants, or a transpose of one. It is copied only if a node cannot use its blocks as they are.
type deferredNode struct {
	graph      *ir.Graph
	node       *ir.Node
	weights    *ir.BlockWeights
	transposed bool // The blocks run down the columns of the node's result.
}

// copyBlocks copies or defers a node that has such weights. It reports false for any other node.
func (f *folder) copyBlocks(g *ir.Graph, n *ir.Node) bool {
	if n.Custom || firstOutput(n) == nil || len(n.Inputs) == 0 {
		return false
	}
	first, second := f.deferred[n.Inputs[0]], f.deferred[inputAt(n, 1)]
	switch {
	case n.Op == "DequantizeLinear" && n.Int("block_size") > 0:
		axis := n.Int("axis")
		w := f.dequantizedBlocks(n.Inputs[0], n.Inputs[1], inputAt(n, 2), axis, n.Int("block_size"), 0)
		if w != nil && n.Outputs[0].Element.IsFloat() && n.Outputs[0].Element != tenon.Float64 {
			f.deferred[n.Outputs[0]] = &deferredNode{g, n, w, axis%2 == 0}
		}
		return f.deferred[n.Outputs[0]] != nil
	case n.Op == "Transpose" && first != nil && (!n.Attributes.Has("perm") || slices.Equal(n.Attributes.Ints("perm"), []int{1, 0})):
		f.deferred[n.Outputs[0]] = &deferredNode{g, n, first.weights, !first.transposed}
		return true
	case n.Op == "MatMul" && second != nil && second.transposed:
		return f.addBlockProduct(g, n, second.weights, nil, false)
	case n.Op == "Gemm" && second != nil && second.transposed == (n.Int("transB") == 0):
		isPlain := n.Int("transA") == 0 && n.Float("alpha") == 1 && (inputAt(n, 2) == nil || n.Float("beta") == 1)
		return isPlain && f.addBlockProduct(g, n, second.weights, inputAt(n, 2), false)
	case n.Op == "Gather" && first != nil && !first.transposed && isFirstOfTwo(n.Int("axis")):
		return f.addBlockGather(g, n, first.weights, false)
	case n.Op == matMulNBits:
		w := f.nBitsWeights(n)
		return w != nil && f.addBlockProduct(g, n, w, inputAt(n, 5), n.Int("accuracy_level") == 4)
	case n.Op == gatherBlockQuantized && isFirstOfTwo(n.Int("gather_axis")) && !isFirstOfTwo(n.Int("quantize_axis")):
		w := f.dequantizedBlocks(n.Inputs[0], n.Inputs[2], inputAt(n, 3), n.Int("quantize_axis"), n.Int("block_size"), n.Int("bits"))
		return w != nil && f.addBlockGather(g, n, w, true)
	}
	return false
}

func isFirstOfTwo(axis int) bool { return axis == 0 || axis == -2 }

func inputAt(n *ir.Node, i int) *ir.Value {
	if i < len(n.Inputs) {
		return n.Inputs[i]
	}
	return nil
}

// addBlockNode appends a node with one input, in place of from. It returns nil if that input cannot be read, which copying from then reports.
func (f *folder) addBlockNode(g *ir.Graph, from *ir.Node, op string, input *ir.Value, w *ir.BlockWeights) *ir.Node {
	x, err := f.copyOf(input)
	if err != nil {
		return nil
	}
	n := &ir.Node{Name: from.Name, Opset: from.Opset, Outputs: []*ir.Value{f.newCopy(g, from.Outputs[0])}, Blocks: []*ir.BlockWeights{w}}
	become(n, op, ir.Attributes{}, x)
	n.Outputs[0].Producer, g.Nodes = n, append(g.Nodes, n)
	return n
}

func (f *folder) addBlockProduct(g *ir.Graph, from *ir.Node, w *ir.BlockWeights, bias *ir.Value, rounded bool) bool {
	bias, err := f.copyOf(bias)
	if err != nil {
		return false
	}
	n := f.addBlockNode(g, from, ir.BlockProduct, from.Inputs[0], w)
	if n != nil && rounded {
		n.Attributes["rounded"] = intAttribute(1)
	}
	if n != nil && bias != nil {
		sum := &ir.Node{Name: n.Name, Opset: n.Opset, Outputs: n.Outputs}
		become(sum, "Add", nil, setOutput(g, n), bias)
		n.Outputs[0].Type, sum.Outputs[0].Producer, g.Nodes = sum.Outputs[0].Type, sum, append(g.Nodes, sum)
	}
	return n != nil
}

func (f *folder) addBlockGather(g *ir.Graph, from *ir.Node, w *ir.BlockWeights, zeros bool) bool {
	n := f.addBlockNode(g, from, ir.BlockGather, from.Inputs[1], w)
	if n == nil {
		return false
	}
	if n.Attributes["to"] = intAttribute(int(file.TypeOf(from.Outputs[0].Element))); zeros {
		n.Attributes["zeros"] = intAttribute(1)
	}
	return true
}

// gridOf returns the elements of a value of the checked graph, without their steps, and its shape. The grid has no data unless the value is a constant.
func (f *folder) gridOf(v *ir.Value) (ir.Grid, []int) {
	if t := v.Stored; t != nil && t.IsPacked() && f.copies[v] == nil {
		data, err := f.ReadPacked(t)
		if err != nil {
			return ir.Grid{}, nil
		}
		return ir.Grid{Data: data, Type: t.Type.DType(), Bits: t.Type.PackedBits()}, t.Shape
	}
	copied, err := f.copyOf(v)
	if err != nil || copied.Constant == nil || copied.Constant.Type.Size() > 1 && !copied.Constant.Type.IsFloat() {
		return ir.Grid{}, nil
	}
	grid := ir.Grid{Data: copied.Constant.Data, Type: copied.Constant.Type, Bits: 8}
	if bits := v.Narrow.PackedBits(); bits > 0 {
		grid.Data, grid.Bits = repacked(grid.Data, bits), bits
	}
	return grid, copied.Constant.Shape
}

// repacked packs the low bits of each byte.
func repacked(elements []byte, bits int) []byte {
	packed := make([]byte, op.CeilDiv(len(elements), 8/bits))
	for i, element := range elements {
		packed[i*bits/8] |= element & (1<<bits - 1) << (i * bits % 8)
	}
	return packed
}

// dequantizedBlocks returns a constant matrix with blocks along an axis, or nil. zeros may be nil.
// If bits is not 0, the operands are those of GatherBlockQuantized, where each uint8 holds codes of that width.
func (f *folder) dequantizedBlocks(codes, scales, zeros *ir.Value, axis, length, bits int) *ir.BlockWeights {
	w := &ir.BlockWeights{Length: length}
	var shape, scalesShape, zerosShape []int
	if w.Codes, shape = f.gridOf(codes); len(shape) != 2 || axis < -2 || axis > 1 || length < 1 {
		return nil
	}
	if w.Scales, scalesShape = f.gridOf(scales); zeros != nil {
		w.Zeros, zerosShape = f.gridOf(zeros)
	}
	perByte := 1
	if w.Codes.Type == tenon.Int8 {
		w.Zero = 1 << (w.Codes.Bits - 1)
	}
	if bits != 0 && w.Codes.Bits == 8 {
		if 8%bits != 0 || w.Codes.Type != tenon.Uint8 || zeros != nil && w.Zeros.Bits != 8 {
			return nil
		}
		perByte, w.Codes.Bits, w.Zeros.Bits, w.Zero = 8/bits, bits, bits, 1<<(bits-1)
	}
	along := (axis + 2) % 2
	shape = []int{shape[0], shape[1] * perByte}
	blocks := slices.Clone(shape)
	blocks[along] = op.CeilDiv(shape[along], min(length, max(shape[along], 1)))
	zeroBytes := op.CeilDiv(blocks[1], perByte)
	if !slices.Equal(scalesShape, blocks) || zeros != nil && (!slices.Equal(zerosShape, []int{blocks[0], zeroBytes}) || w.Zeros.Bits != w.Codes.Bits) {
		return nil
	}
	w.Rows, w.Columns, w.Length = shape[1-along], shape[along], min(length, shape[along])
	for grid, width := range map[*ir.Grid]int{&w.Codes: shape[1], &w.Scales: blocks[1], &w.Zeros: zeroBytes * perByte} {
		steps := [2]int{width, 1}
		grid.RowStep, grid.ColumnStep = steps[1-along], steps[along]
	}
	if !w.FitsBlockMatrix() {
		return nil
	}
	return w
}

// nBitsWeights returns the weights of a MatMulNBits, or nil unless they are constant and plain. Package lower reports what is wrong with the others.
func (f *folder) nBitsWeights(n *ir.Node) *ir.BlockWeights {
	bits, rows := n.Int("bits"), n.Int("N")
	w := &ir.BlockWeights{Rows: rows, Columns: n.Int("K"), Length: n.Int("block_size"), Zero: 1 << (bits - 1)}
	w.Codes, _ = f.gridOf(n.Inputs[1])
	w.Scales, _ = f.gridOf(n.Inputs[2])
	const mostColumns = 1 << 30 // It keeps the sizes below from overflowing.
	if 8%bits != 0 || n.Int("weight_prepacked") != 0 || w.Codes.Data == nil || w.Scales.Data == nil || max(rows, w.Columns, w.Length) > mostColumns {
		return nil
	}
	blocks := op.CeilDiv(w.Columns, w.Length)
	fits := func(grid *ir.Grid, rowStep int) bool {
		grid.Bits, grid.RowStep, grid.ColumnStep = bits, rowStep, 1
		if grid.Type.IsFloat() {
			return len(grid.Data) == rows*rowStep*grid.Type.Size()
		}
		return grid.Type == tenon.Uint8 && len(grid.Data)*(8/bits) == rows*rowStep
	}
	ok := fits(&w.Codes, blocks*w.Length) && fits(&w.Scales, blocks) && w.Length%16 == 0 && w.FitsBlockMatrix()
	if zeros := inputAt(n, 3); zeros != nil {
		if w.Zeros, _ = f.gridOf(zeros); w.Zeros.Type.IsFloat() {
			ok = ok && fits(&w.Zeros, blocks)
		} else {
			ok = ok && fits(&w.Zeros, op.RoundUp(blocks, 8/bits))
		}
	}
	if groups := inputAt(n, 4); groups != nil {
		copied, err := f.copyOf(groups)
		ok = ok && err == nil && copied.Constant != nil && ir.AreBlocksInOrder(tenon.Values[int](copied.Constant.Array), w.Columns, w.Length)
	}
	if bias := inputAt(n, 5); bias != nil && bias.Stored != nil {
		ok = ok && slices.Equal(bias.Stored.Shape, []int{rows})
	}
	if !ok {
		return nil
	}
	return w
}
