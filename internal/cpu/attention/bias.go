package attention

import (
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/cpu/rowwise"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// A biasPass computes ds once more, for the gradient of the bias. Each task owns some rows of that
// gradient, and takes in order all the blocks of queries that add to them, so the sums are reproducible.
type biasPass struct {
	biasTasks, biasBlocks int
	differentiateSeen     rowwise.Kernel // gives a hidden pair a ds of 0, whatever its value holds
	pairRows              region         // a span's ds, with a row for each query
}

func (g *backward[T]) planBiasPass(isa host.ISA) {
	g.biasBlocks = op.CeilDiv(g.BiasGrad[2], blockQueries)
	g.biasTasks, g.pairRows = g.BiasGrad[0]*g.BiasGrad[1]*g.biasBlocks, g.reserve(blockQueries, blockKeys)
	b := rowwise.New(isa, g.Type)
	score := b.Wide()
	weight := score.Sub(b.Wide()).Then(expr.OpExp)
	g.differentiateSeen = b.Keep(weight, expr.Select(isHidden(score), expr.Const(0), weight.Mul(b.Wide().Sub(b.Wide())))).Compile()
}

func (g *backward[T]) sumBias(call *backend.Call, _, worker, task int) {
	shape, list, own := g.BiasGrad, task/g.biasBlocks, task%g.biasBlocks
	rows := backend.Slice[T](call.Args[op.AttentionBiasGrad], op.Product(shape[:])*g.Keys)[(list*shape[2]+own*blockQueries)*g.Keys:]
	clear(rows[:min(blockQueries, shape[2]-own*blockQueries)*g.Keys])
	// Along an axis of length 1 these loops visit every position, and along any other only the task's own.
	for batch := list / shape[1]; batch < g.Batch; batch += shape[0] {
		for head := list % shape[1]; head < g.Heads; head += shape[1] {
			for position := own; position < g.blocks; position += g.biasBlocks {
				b := g.blockAt(call, worker, (batch*g.Heads+head)*g.blocks+position)
				g.addToBias(&b, rows)
			}
		}
	}
}

// addToBias adds a block's ds to rows, or all of it to the first if the queries share their bias.
func (g *backward[T]) addToBias(b *block[T], rows []T) {
	step := g.Keys * min(g.BiasGrad[2]-1, 1)
	g.load(b)
	for s := (span{}); b.next(&s); {
		g.differentiateSpan(b, &s, g.differentiateSeen)
		queries, sums := b.count-s.lane, rowwise.Of(rows[s.lane*step+s.first:], step)
		g.untranspose.Run(queries, s.count, rowwise.Of(b.slice(g.scoreGrads)[s.lane:], 1), b.at(g.pairRows, 0))
		g.add.Run(queries, s.count, sums, b.at(g.pairRows, 0), sums)
	}
}
