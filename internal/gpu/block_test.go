package gpu

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/blockformat"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

func init() { moreCases = append(moreCases, ownBlockCases()...) }

// ownBlockCases go round the rings several times, and have several batches, jobs and stretches of rows.
func ownBlockCases() (cases []optest.Case) {
	for i, m := range []int{1, 3, 8, 13} {
		f := []blockformat.Format{blockformat.Q4K, blockformat.BF16}[i%2]
		tall, long := optest.BlockLayer(m, optest.Blocks(f, 128, 70001)), optest.BlockLayer(m, optest.Blocks(f, 33000, 40))
		gate := optest.BlockLayer(m, optest.Blocks(f, 2200, 4300, 4300))
		tall.Normed, tall.HasBias, long.AType, long.HasResidual = true, true, op.BFloat16, true
		gate.Normed, gate.Gated, gate.Activation = true, true, op.GELUTanh
		cases = append(cases, casesOf(tall, long, gate)...)
	}
	for _, m := range []int{20, 260} {
		tall := optest.BlockLayer(m, optest.Blocks(blockformat.Q4K, 384, 20004))
		tall.HasResidual, tall.CType = true, op.BFloat16
		cases = append(cases, optest.Case{Desc: tall})
	}
	// The tensor cores' sums are scaled down, which must cost no range at either end.
	for _, m := range []int{1, 40} {
		d := optest.BlockLayer(m, optest.Blocks(blockformat.Q6K, 256, 16))
		largest := slices.Concat(slices.Repeat([]float64{0}, 192), slices.Repeat([]float64{128}, 16), []float64{0xff, 0x7b})
		cases = append(cases, optest.Case{Name: "tiny, " + d.String(), Desc: d, Spread: 1e-30},
			optest.Case{Name: "the largest scale, " + d.String(), Desc: d, Inputs: map[int][]float64{op.BlockW: largest}})
	}
	return append(cases, casesOf(optest.BlockLayer(4200, optest.Blocks(blockformat.Q4K, 64, 24)))...)
}

func TestBlockProduct(t *testing.T) { checkFamily(t, op.FamilyBlockProduct, ownBlockCases()) }
func TestBlockGather(t *testing.T)  { checkFamily(t, op.FamilyBlockGather, nil) }

// Other chips have fewer multiprocessors and less shared memory, which gives other shapes.
func TestBlockProductOnASmallChip(t *testing.T) {
	gpu := openGPU(t)
	small := &device{Properties: gpu.Properties, context: gpu.context, spareStreams: make(chan *stream, maxSpareStreams)}
	small.Multiprocessors, small.SharedBytes = 5, min(gpu.SharedBytes, 99<<10)
	t.Cleanup(func() {
		if err := small.Close(); err != nil {
			t.Error(err)
		}
	})
	for _, m := range []int{1, 4, 16, 40} {
		for i, d := range (decoder{width: 1152, hidden: 4500, keys: 200, usual: blockformat.Q4K, finer: blockformat.Q6K}).layers(m)[4:] {
			t.Run(fmt.Sprint(m, " rows, product ", i), func(t *testing.T) {
				t.Parallel()
				optest.Check(t, small, optest.Case{Desc: d})
			})
		}
	}
}

// In a graph, each product starts before the one whose result it reads has ended.
func TestBlockProductsOverlapRightly(t *testing.T) {
	r := newRig(t)
	for _, m := range []int{1, 8, 24, 200} {
		layers := decoder{width: 2048, hidden: 4096, keys: 256, usual: blockformat.Q4K, finer: blockformat.Q6K}.layers(m)
		gate, down := layers[6], layers[7]
		first, second := r.usualPlan(gate), r.usualPlan(down)
		up, back := r.randomCall(gate, max(first.Workspace, second.Workspace)), r.randomCall(down, 0)
		up.Args[op.BlockW], back.Args[op.BlockW], back.Workspace = r.randomWeights(gate.W), r.randomWeights(down.W), up.Workspace
		back.Args[op.BlockA], back.Args[op.BlockC] = up.Args[op.BlockC], up.Args[op.BlockA]
		steps := slices.Repeat([]backend.Step{{Plan: first, Call: up}, {Plan: second, Call: back}}, 8)

		x := up.Args[op.BlockA]
		start, want, got := make([]byte, 4*m*gate.W.Columns), make([]byte, 4*m*gate.W.Columns), make([]byte, 4*m*gate.W.Columns)
		r.must(r.Download(start, x))
		for _, step := range steps {
			r.must(step.Plan.Run(r.stream, &step.Call))
		}
		r.must(errors.Join(r.Download(want, x), r.Upload(x, start), r.record(steps...).Replay(), r.Download(got, x), r.Sync()))
		if value := math.Float32frombits(binary.LittleEndian.Uint32(want)); value == 0 || !(math.Abs(float64(value)) < math.MaxFloat32) || !bytes.Equal(got, want) {
			t.Errorf("%d rows: the graph's result differs from that of single launches, which starts with %v", m, value)
		}
	}
}

// usualPlan returns the heuristic's choice.
func (r rig) usualPlan(d op.Desc) *backend.Plan {
	plans := r.plans(d)
	return plans[slices.IndexFunc(plans, func(p *backend.Plan) bool { return !p.Reluctant })]
}

func TestBlockWorkspaceIsBounded(t *testing.T) {
	const most = 64 << 20
	for arch, chip := range chips {
		for _, m := range decoders {
			for _, d := range slices.Concat(m.layers(512), m.layers(8192)) {
				for _, a := range (&device{Properties: chip}).Algorithms(d.Family()) {
					if plan, err := a.Plan(d); err == nil && !plan.Reluctant && plan.Workspace > most {
						t.Errorf("sm_%d, %v: %s takes %d bytes", arch, d, a.Name, plan.Workspace)
					}
				}
			}
		}
	}
}

func TestBlockLayoutIsCompact(t *testing.T) {
	for _, f := range blockformat.All() {
		w := optest.Blocks(f, 4096, 128)
		if packed := (blockLayout{}).Bytes(w.Parts[0], w.Columns); float64(packed) > 1.08*float64(w.Bytes()) {
			t.Errorf("%v takes %d bytes, and %d in a file", f, packed, w.Bytes())
		}
	}
}

func BenchmarkBlockPack(b *testing.B) {
	for _, f := range []blockformat.Format{blockformat.Q4K, blockformat.Q6K, blockformat.Q40, blockformat.Q80} {
		b.Run(f.String(), func(b *testing.B) {
			w := optest.Blocks(f, 4096, backend.BlockPanelRows)
			rows, packed := optest.RandomBlocks(w, rand.New(rand.NewPCG(1, 2))), make([]byte, blockLayout{}.Bytes(w.Parts[0], w.Columns))
			b.SetBytes(int64(len(rows)))
			for b.Loop() {
				blockLayout{}.Pack(packed, rows, w.Parts[0], w.Columns)
			}
		})
	}
}

// A decoder gives the sizes of a language model, and the formats of most of its weights and of the rest.
type decoder struct {
	name                string
	width, hidden, keys int
	usual, finer        blockformat.Format
}

var decoders = []decoder{
	{"8B-Q4_K_M", 4096, 14336, 1024, blockformat.Q4K, blockformat.Q6K},
	{"8B-Q8_0", 4096, 14336, 1024, blockformat.Q80, blockformat.Q80},
	{"8B-BF16", 4096, 14336, 1024, blockformat.BF16, blockformat.BF16},
	{"1B-Q4_K_M", 2048, 8192, 512, blockformat.Q4K, blockformat.Q6K},
	{"1B-BF16", 2048, 8192, 512, blockformat.BF16, blockformat.BF16},
}

// layers returns the products of two layers, the second of which has some finer weights.
func (m decoder) layers(rows int) (products []op.BlockProduct) {
	for _, varying := range []blockformat.Format{m.usual, m.finer} {
		qkv, out := optest.BlockLayer(rows, optest.Blocks(m.usual, m.width, m.width, m.keys, m.keys)), optest.BlockLayer(rows, optest.Blocks(m.usual, m.width, m.width))
		gate, down := optest.BlockLayer(rows, optest.Blocks(m.usual, m.width, m.hidden, m.hidden)), optest.BlockLayer(rows, optest.Blocks(varying, m.hidden, m.width))
		qkv.W.Parts[2].Format, qkv.Normed, qkv.CType = varying, true, op.BFloat16
		gate.Normed, gate.Gated, gate.Activation, gate.CType = true, true, op.SiLU, op.BFloat16
		out.AType, out.HasResidual, down.AType, down.HasResidual = op.BFloat16, true, op.BFloat16, true
		products = append(products, qkv, out, gate, down)
	}
	return products
}

// randomWeights returns a packed matrix whose parts repeat one tile.
func (r rig) randomWeights(w op.BlockMatrix) backend.Ptr {
	offsets, size := backend.BlockOffsets(blockLayout{}, w)
	packed := r.alloc(size)
	for i, part := range w.Used() {
		one := optest.Blocks(part.Format, w.Columns, blockTileRows)
		tile := make([]byte, blockTileBytes(part.Format, w.Columns))
		blockLayout{}.Pack(tile, optest.RandomBlocks(one, rand.New(rand.NewPCG(1, 2))), one.Parts[0], w.Columns)
		r.repeat(packed.Add(offsets[i]), blockLayout{}.Bytes(part, w.Columns), tile)
	}
	return packed
}

// BenchmarkBlockLayer times the four products of a layer in a chain, as a decoder runs them.
func BenchmarkBlockLayer(b *testing.B) {
	const layers = 8
	for _, m := range decoders {
		for _, rows := range []int{1, 8, 32, 128, 512} {
			b.Run(fmt.Sprint(m.name, "/", rows), func(b *testing.B) {
				r := newRig(b)
				var steps []backend.Step
				for _, d := range m.layers(rows) {
					plan := r.usualPlan(d)
					steps = append(steps, backend.Step{Plan: plan, Call: r.randomCall(d, plan.Workspace)})
				}
				steps = slices.Repeat(steps, layers/2)
				for i, d := range slices.Repeat(m.layers(rows), layers/2) {
					steps[i].Call.Args = slices.Clone(steps[i].Call.Args)
					steps[i].Call.Args[op.BlockW] = r.randomWeights(d.W)
				}
				timeGraph(b, r, steps, layers)
			})
		}
	}
}
