package gpu

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/blockformat"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

func init() { moreCases = append(moreCases, ownBlockCases()...) }

// ownBlockCases go round the rings several times, and have several batches and several panels.
func ownBlockCases() (cases []optest.Case) {
	for i, m := range []int{1, 3, 8, 13} {
		f := []blockformat.Format{blockformat.Q4K, blockformat.BF16}[i%2]
		tall, long, gate := optest.BlockLayer(m, optest.Blocks(f, 128, 70001)), optest.BlockLayer(m, optest.Blocks(f, 33000, 40)), optest.BlockLayer(m, optest.Blocks(f, 2200, 4300, 4300))
		tall.Normed, tall.HasBias, long.AType, long.HasResidual = true, true, op.BFloat16, true
		gate.Normed, gate.Gated, gate.Activation = true, true, op.GELUTanh
		cases = append(cases, casesOf(tall, long, gate)...)
	}
	for _, m := range []int{20, 260} {
		tall := optest.BlockLayer(m, optest.Blocks(blockformat.Q4K, 384, 20004))
		tall.HasResidual, tall.CType = true, op.BFloat16
		cases = append(cases, optest.Case{Desc: tall})
	}
	return append(cases, casesOf(optest.BlockLayer(4200, optest.Blocks(blockformat.Q4K, 64, 24)))...)
}

func TestBlockProduct(t *testing.T) { checkFamily(t, op.FamilyBlockProduct, ownBlockCases()) }
func TestBlockGather(t *testing.T)  { checkFamily(t, op.FamilyBlockGather, nil) }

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
	offsets, bytes := backend.BlockOffsets(blockLayout{}, w)
	packed := r.alloc(bytes)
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
					plans := r.plans(d)
					for plans[0].Reluctant {
						plans = plans[1:]
					}
					steps = append(steps, backend.Step{Plan: plans[0], Call: r.randomCall(d, plans[0].Workspace)})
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
