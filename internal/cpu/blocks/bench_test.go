package blocks

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/blockformat"
	"github.com/tenon/tenon/internal/cpu/cputest"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

// coldBytes is more than the last cache holds.
const coldBytes = 600 << 20

func benchmarkFormats() []blockformat.Format {
	return append(blockformat.All()[:blockformat.IQ4XS], blockformat.Uniform(4, 32, false), blockformat.Uniform(4, 128, true))
}

// randomPanels returns backend.BlockPanelRows rows, packed.
func randomPanels(m *host.Machine, f blockformat.Format, columns int) []byte {
	w := optest.Blocks(f, columns, backend.BlockPanelRows)
	packed := make([]byte, m.Blocks.Bytes(w.Parts[0], columns))
	m.Blocks.Pack(packed, optest.RandomBlocks(w, rand.New(rand.NewPCG(1, 2))), w.Parts[0], columns)
	return packed
}

// BenchmarkProduct times layers whose weights come from memory, as a model's do.
func BenchmarkProduct(b *testing.B) {
	m := cputest.Best(b, Register)
	memory, err := m.Alloc(coldBytes)
	if err != nil {
		b.Fatal(err)
	}
	defer m.Free(memory, coldBytes)
	for _, f := range benchmarkFormats() {
		for _, shape := range [][2]int{{512, 1536}, {2048, 8192}, {8192, 2048}} {
			b.Run(fmt.Sprintf("%v/%dto%d", f, shape[0], shape[1]), func(b *testing.B) {
				weights := backend.Slice[byte](memory, coldBytes)
				for filled := copy(weights, randomPanels(m, f, shape[0])); filled < coldBytes; {
					filled += copy(weights[filled:], weights[:filled])
				}
				for _, rows := range []int{1, 2, 4, 8, 16, 32, 512} {
					d := optest.BlockLayer(rows, optest.Blocks(f, shape[0], shape[1]))
					d.Normed, d.Epsilon = true, 1e-5
					b.Run(fmt.Sprint(rows), func(b *testing.B) { benchmarkProduct(b, m, d, memory) })
					exact := d
					if exact.Rounded = false; !f.IsFloat() {
						b.Run(fmt.Sprint(rows, "exact"), func(b *testing.B) { benchmarkProduct(b, m, exact, memory) })
					}
				}
			})
		}
	}
}

func benchmarkProduct(b *testing.B, m *host.Machine, d op.BlockProduct, weights backend.Ptr) {
	rig, bytes := cputest.NewRig(b, m, d), m.Blocks.Bytes(d.W.Parts[0], d.W.Columns)
	rig.Run()
	for i := 0; b.Loop(); i++ {
		rig.Args[op.BlockW] = weights.Add(i % (coldBytes / bytes) * bytes)
		rig.Run()
	}
	nanoseconds := float64(b.Elapsed().Nanoseconds()) / float64(b.N)
	b.ReportMetric(float64(d.W.Bytes())/nanoseconds, "GB/s")
	b.ReportMetric(2*float64(d.M*d.N()*d.W.Columns)/nanoseconds, "GFLOP/s")
}

func BenchmarkPack(b *testing.B) {
	m := cputest.Best(b, Register)
	for _, f := range benchmarkFormats() {
		b.Run(f.String(), func(b *testing.B) {
			w := optest.Blocks(f, 2048, backend.BlockPanelRows)
			rows, packed := optest.RandomBlocks(w, rand.New(rand.NewPCG(1, 2))), randomPanels(m, f, w.Columns)
			for b.SetBytes(int64(len(rows))); b.Loop(); {
				m.Blocks.Pack(packed, rows, w.Parts[0], w.Columns)
			}
		})
	}
}
