package gpu

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
	reference "github.com/tenon/tenon/internal/ref"
)

func init() {
	moreCases = slices.Concat(moreCases, ownQuantizedCases(), ownQuantizedLayerCases())
}

type quantizedEdit = func(*op.QuantizedConv)

func quantizedLayer(y op.Code, n, in, out int, w op.Window, edits ...quantizedEdit) op.QuantizedConv {
	d := optest.Quantized(y, n, in, out, w)
	if y != op.CodeInt32 {
		d.YZero = 3
	}
	for _, edit := range edits {
		edit(&d)
	}
	return d
}

func inGroups(groups int) quantizedEdit { return func(d *op.QuantizedConv) { d.Groups = groups } }

// inBytes gives the input a code of 8 bits, and the filter int8 about 0.
func inBytes(x op.Code) quantizedEdit {
	return func(d *op.QuantizedConv) { d.X, d.XZero, d.W, d.WZeros = x, 101, op.CodeInt8, "\x00" }
}

func withResidual(code op.Code) quantizedEdit {
	return func(d *op.QuantizedConv) {
		d.Residual, d.ResidualZero, d.ReLU = code, 5*oneIf(code != op.CodeInt32), false
	}
}

func zerosByChannel(d *op.QuantizedConv) {
	zeros := make([]byte, d.OutChannels)
	for i := range zeros {
		zeros[i] = byte(i % 13)
	}
	d.WZeros, d.ConstFilter = string(zeros), false
}

func dilated(by int) quantizedEdit {
	return func(d *op.QuantizedConv) {
		d.Dilation = [2]int{by, by}
		for axis := range d.Out {
			d.Out[axis] = (d.In[axis]+d.Pad[axis]+d.PadAfter[axis]-d.Reach(axis))/d.Stride[axis] + 1
		}
	}
}

// ownQuantizedCases end just past the edges of tiles, patches and launches.
func ownQuantizedCases() (cases []optest.Case) {
	const u4, u8, i8, i32 = op.CodeUint4, op.CodeUint8, op.CodeInt8, op.CodeInt32
	square := optest.Square
	for _, d := range []op.QuantizedConv{
		quantizedLayer(u4, 1, 33, 65, square(17, 3, 1, 1), withResidual(u4)),
		quantizedLayer(i32, 3, 290, 9, square(9, 3, 1, 1), withResidual(i32)),
		quantizedLayer(u8, 2, 161, 17, square(17, 3, 2, 1), inBytes(i8), withResidual(i8)),
		quantizedLayer(i8, 1, 3, 72, square(35, 7, 2, 3), inBytes(u8), withResidual(u4)),
		quantizedLayer(u4, 2, 70, 24, square(25, 1, 3, 0), withResidual(u8)),
		quantizedLayer(u4, 1, 16, 8, square(33, 3, 2, 4), dilated(3)),
		quantizedLayer(i32, 1, 24, 1030, square(3, 3, 1, 1), zerosByChannel),
		quantizedLayer(u4, 1, 140, 140, square(17, 3, 1, 1), inGroups(140), zerosByChannel),
		quantizedLayer(i8, 1, 105, 135, square(9, 3, 1, 1), inGroups(5), inBytes(u8), zerosByChannel),
	} {
		cases = append(cases, optest.QuantizedCase(d))
	}
	return cases
}

func TestQuantizedConv(t *testing.T) {
	var idle []string
	if arch := openGPU(t).Arch; arch > 90 {
		idle = []string{"wgmma", "wgmma-2", "mma-4bit", "mma-4bit-narrow"}
	} else if arch < 90 {
		idle = []string{"wgmma", "wgmma-2"}
	}
	optest.Run(t, openGPU(t), op.FamilyQuantizedConv, idle...)
}

func TestRecoding(t *testing.T) { checkFamily(t, op.FamilyRecoding, nil) }
func TestQuantizedLayer(t *testing.T) {
	checkFamily(t, op.FamilyQuantizedLayer, ownQuantizedLayerCases())
}

// ownQuantizedLayerCases have more images than the chip holds, and more tiles than a block has warps.
func ownQuantizedLayerCases() (cases []optest.Case) {
	for _, conv := range []op.QuantizedConv{
		quantizedLayer(op.CodeUint4, 900, 9, 16, optest.Square(5, 3, 1, 1)), quantizedLayer(op.CodeUint4, 3, 32, 64, optest.Square(17, 3, 1, 1)),
	} {
		c := optest.QuantizedCase(conv)
		c.Desc, c.Scalars = op.QuantizedLayer{Conv: conv, Quantizes: true, Pool: optest.Square(conv.Out[0], 2, 2, 0)}, []float64{1, 0.125, 7, 0.5, 3}
		cases = append(cases, c)
	}
	return cases
}

// TestQuantizedConvEdges reaches every kernel, and is small enough for compute-sanitizer.
func TestQuantizedConvEdges(t *testing.T) {
	d := openGPU(t)
	for _, c := range ownQuantizedCases() {
		t.Run(c.String(), func(t *testing.T) {
			t.Parallel()
			optest.Check(t, d, c)
		})
	}
}

// quantizedWorkloads are the shapes conv-u4-a to -f.
func quantizedWorkloads(y op.Code) (list []op.QuantizedConv) {
	for _, s := range [][5]int{{256, 256, 256, 16, 3}, {32, 64, 64, 56, 3}, {32, 128, 128, 32, 3}, {1, 512, 512, 32, 3}, {64, 128, 128, 56, 5}, {32, 32, 64, 224, 7}} {
		list = append(list, quantizedLayer(y, s[0], s[1], s[2], optest.Square(s[3], s[4], 1, s[4]/2)))
	}
	return list
}

// quantizedNetworkLayers are other layers that networks have, at sizes where a block takes many tiles.
func quantizedNetworkLayers() []op.QuantizedConv {
	const u4, u8 = op.CodeUint4, op.CodeUint8
	square := optest.Square
	return []op.QuantizedConv{
		quantizedLayer(u8, 64, 256, 256, square(14, 3, 1, 1), inBytes(u8)),
		quantizedLayer(u8, 64, 64, 256, square(56, 1, 1, 0), inBytes(u8), withResidual(u8)),
		quantizedLayer(u4, 64, 1024, 320, square(14, 1, 1, 0)),
		quantizedLayer(u4, 64, 160, 128, square(56, 3, 2, 1), withResidual(u4)),
		quantizedLayer(u8, 32, 3, 64, square(224, 7, 2, 3), inBytes(u8)),
		quantizedLayer(u8, 64, 144, 144, square(56, 3, 1, 1), inBytes(u8), inGroups(144)),
		quantizedLayer(u4, 64, 256, 256, square(28, 3, 1, 1), inGroups(32)),
		quantizedLayer(u4, 128, 32, 64, square(14, 3, 1, 1)),
		quantizedLayer(u4, 128, 1, 32, square(28, 3, 1, 1)),
	}
}

// quantizedCall gives d random codes, and the multipliers of its case.
func (r rig) quantizedCall(d op.QuantizedConv, workspace int) backend.Call {
	call := r.randomCall(d, workspace)
	var multipliers []float32
	for _, m := range optest.QuantizedCase(d).Inputs[op.QuantizedMultiplier] {
		multipliers = append(multipliers, float32(m))
	}
	r.repeat(call.Args[op.QuantizedMultiplier], d.Operands()[op.QuantizedMultiplier].Bytes(), backend.Bytes(multipliers))
	return call
}

// withPacking returns the call with the operand packed that the plan wants so.
func (r rig) withPacking(plan *backend.Plan, call backend.Call) backend.Call {
	if p := plan.Packing; p != nil {
		original := call.Args[p.Operand]
		call.Args = slices.Clone(call.Args)
		call.Args[p.Operand] = r.alloc(p.Bytes)
		r.must(p.Run(r.stream, call.Args[p.Operand], original))
	}
	return call
}

// checkQuantizedPixel compares all the channels of one pixel of y with the reference.
func (r rig) checkQuantizedPixel(d op.QuantizedConv, call backend.Call, y []byte, image, row, column int) {
	one := d
	one.N, one.Out, one.Pad = 1, [2]int{1, 1}, [2]int{d.Pad[0] - row*d.Stride[0], d.Pad[1] - column*d.Stride[1]}
	blocks, pixels := channelBlocks(d.OutChannels), d.Out[0]*d.Out[1]
	args := make([][]float64, op.QuantizedOperands)
	for i, o := range one.Operands() {
		data := make([]byte, o.Bytes())
		for block := 0; block < blocks && len(data) > 0; block++ {
			size := len(data) / blocks
			at := ((image*blocks+block)*pixels + row*d.Out[1] + column) * size
			switch {
			case i == op.QuantizedY:
				copy(data[block*size:][:size], y[at:])
			case i == op.QuantizedResidual:
				r.must(r.Download(data[block*size:][:size], call.Args[i].Add(at)))
			case block == 0:
				r.must(r.Download(data, call.Args[i].Add(oneIf(i == op.QuantizedX)*image*len(data))))
			}
		}
		for at := 0; at < len(data); at += o.Type.Size() {
			args[i] = append(args[i], o.Type.Load(backend.HostPtr(data[at:]).Host()))
		}
	}
	got := slices.Clone(args[op.QuantizedY])
	r.must(reference.Run(one, args, call.Scalars))
	if !slices.Equal(got, args[op.QuantizedY]) {
		r.Errorf("image %d, row %d, column %d is %v, want %v", image, row, column, got, args[op.QuantizedY])
	}
}

// TestLargeQuantizedConv compares all of each result with the plain algorithm's, and samples of that with the reference.
func TestLargeQuantizedConv(t *testing.T) {
	for _, d := range slices.Concat(quantizedWorkloads(op.CodeUint4), quantizedWorkloads(op.CodeInt32), quantizedNetworkLayers()) {
		t.Run(d.String(), func(t *testing.T) {
			r := newRig(t)
			call, size := r.quantizedCall(d, 0), d.Operands()[op.QuantizedY].Bytes()
			want, got := make([]byte, size), make([]byte, size)
			for _, plan := range slices.Backward(r.plans(d)) {
				packed := r.withPacking(plan, call)
				r.must(r.handle.Fill(address(call.Args[op.QuantizedY]), 0xa5, size))
				r.must(plan.Run(r.stream, &packed))
				r.must(r.Download(got, call.Args[op.QuantizedY]))
				if plan.Algorithm == "plain" {
					want, got = got, want
				} else if !bytes.Equal(got, want) {
					at := 0
					for got[at] == want[at] {
						at++
					}
					t.Errorf("%s: byte %d of %d is %#x, want %#x", plan.Algorithm, at, size, got[at], want[at])
				}
			}
			random := rand.New(rand.NewPCG(1, 2))
			r.checkQuantizedPixel(d, call, want, d.N-1, d.Out[0]-1, d.Out[1]-1)
			for range 3 {
				r.checkQuantizedPixel(d, call, want, random.IntN(d.N), random.IntN(d.Out[0]), random.IntN(d.Out[1]))
			}
		})
	}
}

// benchmarkQuantized times the tensor-core algorithms, with enough inputs and results to rotate out of the L2 cache.
func benchmarkQuantized(b *testing.B, name string, d op.QuantizedConv) {
	b.Run(name, func(b *testing.B) {
		r, operands := newRig(b), d.Operands()
		rotating := []int{op.QuantizedX, op.QuantizedY, op.QuantizedResidual}
		copies := min(op.CeilDiv(2*r.L2Bytes, operands[op.QuantizedX].Bytes()+operands[op.QuantizedY].Bytes())+1, 256)
		call := r.quantizedCall(d, 0)
		stride := func(i int) int { return op.RoundUp(operands[i].Bytes(), scratchAlign) }
		for _, i := range rotating {
			all := r.alloc(copies * stride(i))
			for c := 0; c < copies && stride(i) > 0; c++ {
				r.must(r.handle.Copy(address(all.Add(c*stride(i))), address(call.Args[i]), operands[i].Bytes()))
			}
			call.Args[i] = all
		}
		r.must(r.Sync())
		chosen := false
		for _, plan := range r.plans(d) {
			name := plan.Algorithm
			if !chosen && !plan.Reluctant {
				name, chosen = name+"-chosen", true
			}
			if plan.Algorithm == "plain" {
				continue
			}
			b.Run(name, func(b *testing.B) {
				r := newRig(b)
				packed := r.withPacking(plan, call)
				steps := make([]backend.Step, copies)
				for c := range steps {
					steps[c] = backend.Step{Plan: plan, Call: packed}
					steps[c].Call.Args = slices.Clone(packed.Args)
					for _, i := range rotating {
						steps[c].Call.Args[i] = packed.Args[i].Add(c * stride(i))
					}
				}
				operations := 2 * d.N * d.Out[0] * d.Out[1] * d.OutChannels * d.Taps() * d.InChannels / d.Groups
				b.ReportMetric(float64(operations)/timeGraph(b, r, steps, copies)/1e3, "TOP/s")
			})
		}
	})
}

func BenchmarkQuantizedConv(b *testing.B) {
	for _, y := range []op.Code{op.CodeUint4, op.CodeInt32} {
		for i, d := range quantizedWorkloads(y) {
			benchmarkQuantized(b, fmt.Sprintf("%v-%c", y, 'a'+i), d)
		}
	}
	for _, d := range quantizedNetworkLayers() {
		benchmarkQuantized(b, d.String(), d)
	}
}
