package attention

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/amx"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/cpu/rowwise"
	"github.com/tenon/tenon/internal/op"
)

// planAMX is the blocked algorithm with its products on the matrix unit. The weights and their gradients are rounded
// to bfloat16 for that. The queries are not scaled, which would round them again, so the scale waits for the scores.
// A careful pass (hidden.go) still multiplies in float32.
func planAMX(m *host.Machine, d op.Attention) (*backend.Plan, error) {
	switch {
	case d.Type != op.BFloat16:
		return nil, backend.Refuse("needs bfloat16")
	case d.ScalesQueries:
		return nil, backend.Refuse("cannot scale the queries")
	}
	built := plan[float32](m, d, true)
	built.Reluctant = min(d.Queries, d.Dim, d.ValueDim) < 2*amx.Side || d.Keys < blockKeys
	return built, nil
}

// tiles is what a problem needs for the matrix unit.
type tiles struct {
	unit                   amx.Unit
	packer                 amx.Packer
	round, keepAndAdd, add rowwise.Kernel
	// A block's queries, and its rows of dout, are packed once. The other regions last for one product.
	queries, outGrads, left, right, rounded, product region
}

func (p *problem[T]) planTiles(isa host.ISA) {
	t := &tiles{unit: amx.NewUnit(isa, op.BFloat16), packer: amx.NewPacker(isa, op.BFloat16), round: rowwise.Copy(isa, op.Float32, 1, op.BFloat16)}
	b := rowwise.New(isa, p.Type)
	t.keepAndAdd = b.Keep(b.Wide().Mul(b.Wide()).Add(b.Wide())).Compile()
	b = rowwise.New(isa, p.Type)
	t.add = b.Keep(b.Wide().Add(b.Wide())).Compile()

	features := op.RoundUp(max(p.Dim, p.ValueDim), amx.Side)
	room := max(amx.Room(blockQueries, t.packer.Steps(max(features, blockKeys))), amx.Room(features, t.packer.Steps(blockKeys))) / p.size
	t.queries, t.left, t.right = p.reserve(1, room), p.reserve(1, room), p.reserve(1, room)
	if p.Backward {
		t.outGrads = p.reserve(1, room)
	}
	t.rounded, t.product, p.tiles = p.reserve(blockKeys, blockQueries/2), p.reserve(features, blockQueries), t
	p.laneUnit = amx.Side
}

// onTiles reports whether the block's products run on the matrix unit.
func (b *block[T]) onTiles() bool { return b.tiles != nil && !b.careful }

// byToken has a line for each of some tokens, and byFeature one for each of their features.
func byToken(r rowwise.Rows, tokens, features int) amx.Lines {
	return amx.Lines{First: r.First, Count: tokens, Depth: features, Line: r.Step, Element: op.BFloat16.Size()}
}

func byFeature(r rowwise.Rows, tokens, features int) amx.Lines {
	return amx.Lines{First: r.First, Count: features, Depth: tokens, Line: op.BFloat16.Size(), Element: r.Step}
}

func (b *block[T]) tilesIn(room region, depth int) amx.Tiles {
	return amx.InStrips(b.at(room, 0).First, b.tiles.packer.Steps(depth))
}

func (b *block[T]) packRows(from amx.Lines) amx.Tiles {
	to := b.tilesIn(b.tiles.left, from.Depth)
	b.tiles.packer.Pack(to, from, false)
	return to
}

func (b *block[T]) packColumns(room region, from amx.Lines) amx.Tiles {
	to := b.tilesIn(room, from.Depth)
	b.tiles.packer.Pack(to, from, true)
	return to
}

func (b *block[T]) multiplyTiles(to rowwise.Rows, left, right amx.Tiles, rows, columns, depth int) {
	b.tiles.unit.Multiply(&amx.Job{A: left, B: right, To: amx.Sums{First: to.First, Row: to.Step}, Rows: rows, Columns: columns, Steps: b.tiles.packer.Steps(depth)})
}

// scoreOnTiles sets a region like the scores to the products of a span's tokens with the block's own, which are packed.
func (b *block[T]) scoreOnTiles(s *span, to region, tokens rowwise.Rows, own region, features int) {
	left := b.packRows(byToken(tokens, s.count, features))
	b.multiplyTiles(b.at(to, s.lane), left, b.tilesIn(own, features).From(s.lane, 0), s.count, b.count-s.lane, features)
}

// roundWeights returns a span's part of a region like the scores in bfloat16.
func (b *block[T]) roundWeights(s *span, weights region) rowwise.Rows {
	rounded := b.at(b.tiles.rounded, 0)
	b.tiles.round.Run(s.count, b.count-s.lane, b.at(weights, s.lane), rounded)
	return rounded
}

// mixKeysOnTiles does the work of mixKeys.
func (b *block[T]) mixKeysOnTiles(s *span, sums region, keep unsafe.Pointer, weights region, tokens rowwise.Rows) {
	t, queries, to := b.tiles, b.count-s.lane, b.at(sums, s.lane)
	left := b.packRows(byFeature(tokens, s.count, sums.rows))
	right := b.packColumns(t.right, byFeature(b.roundWeights(s, weights), s.count, op.RoundUp(queries, amx.Side)))
	if b.multiplyTiles(b.at(t.product, 0), left, right, sums.rows, queries, s.count); keep == nil {
		copy(b.slice(sums), b.slice(t.product))
	} else {
		t.keepAndAdd.Run(sums.rows, queries, to, rowwise.Rows{First: keep}, b.at(t.product, 0), to)
	}
}

// mixQueriesOnTiles does the work of mixQueries, with the block's rows as the caller holds them.
func (b *block[T]) mixQueriesOnTiles(s *span, sums rowwise.Rows, weights region, own rowwise.Rows, features int) {
	t, queries := b.tiles, b.count-s.lane
	own.First = unsafe.Add(own.First, s.lane*own.Step)
	left, right := b.packRows(byToken(b.roundWeights(s, weights), s.count, queries)), b.packColumns(t.right, byFeature(own, queries, features))
	product := rowwise.Of(b.slice(t.product), t.product.rows)
	b.multiplyTiles(product, left, right, s.count, features, queries)
	t.add.Run(s.count, features, sums, product, sums)
}
