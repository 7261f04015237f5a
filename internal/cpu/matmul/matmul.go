// Package matmul holds the CPU's algorithms for op.MatMul.
//
// Every algorithm cuts the product into cells (grid.go) that workers compute
// alone, with no waiting for each other.
// A cell is computed by tile kernels (tiled.go) or by dot products (dotted.go),
// and its sums go through the epilogue while they are in registers or in cache
// (output.go). The order of each sum depends on the plan only.
package matmul

import (
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// A method is a way to compute cells.
type method struct {
	name string
	// orient returns the product, or its transpose, as the method is best given it.
	orient func(*product) *product
	plan   func(x *product, slices, threads int) (*plan, error)
	// suits reports whether it is likely to beat the methods after it.
	suits func(*product) bool
}

var methods = []method{
	{"skinny-panels", func(x *product) *product { return x }, planPanelRows, suitsPanelRows},
	{"skinny-dot", fewRowsFirst((*product).transposed), planDotted, suitsDots},
	{"small", adjacentOutput, planSmall, suitsSmall},
	{"skinny-axpy", fewRowsFirst((*product).transposed), planAxpy, suitsAxpys},
	{"skinny-stream", fewRowsFirst((*product).transposedForTiles), planStreamed, suitsStreaming},
	{"blocked-shared", adjacentOutput, planShared, suitsSharing},
	{"blocked", adjacentOutput, planBlocked, func(*product) bool { return true }},
}

// Register adds the algorithms to a machine.
func Register(m *host.Machine) {
	add := func(name string, build func(x *product) (*backend.Plan, error)) {
		m.Register(op.FamilyMatMul, backend.For(name, func(d op.MatMul) (*backend.Plan, error) {
			x := newProduct(m.ISA, &d)
			switch {
			case d.M > 0 && d.N > 0 && d.Batches() > 0:
				return build(x)
			case name == "blocked":
				return sumAlone(x), nil
			default:
				return nil, backend.Refuse("needs a C that is not empty")
			}
		}))
	}
	if m.Tiles {
		add("amx", func(x *product) (*backend.Plan, error) { return buildAMX(m, x) })
	}
	add("split-k", func(x *product) (*backend.Plan, error) { return buildSplit(x, m.Threads) })
	for _, method := range methods {
		add(method.name, func(x *product) (*backend.Plan, error) {
			x = method.orient(x)
			p, err := method.plan(x, 1, m.Threads)
			if err != nil {
				return nil, err
			}
			built := p.build()
			built.Reluctant = !method.suits(x) || suitsUnfused(x)
			return built, nil
		})
	}
	add("unfused", func(x *product) (*backend.Plan, error) { return buildUnfused(x, m.Threads) })
}

// Plan is the heuristic's choice for a product whose C is not empty, made without building the other plans.
func Plan(m *host.Machine, d op.MatMul) *backend.Plan {
	x := newProduct(m.ISA, &d)
	if split, err := buildSplit(x, m.Threads); err == nil && !split.Reluctant {
		return split
	}
	return planBest(x, 1, m.Threads).build()
}

// planBest plans with the first method that suits the product. The last one suits all.
func planBest(x *product, slices, threads int) *plan {
	for i := 0; ; i++ {
		if oriented := methods[i].orient(x); methods[i].suits(oriented) {
			if p, err := methods[i].plan(oriented, slices, threads); err == nil {
				return p
			}
		}
	}
}

// buildSplit gives the threads slices of K, for outputs that are too small to share well.
func buildSplit(x *product, threads int) (*backend.Plan, error) {
	const leastDepth, longestSlice, mostSums = 4 * sliceUnit, 1 << 16, 1 << 20
	switch {
	case x.k < leastDepth:
		return nil, backend.Refuse("needs K of at least %d", leastDepth)
	case x.matrices()*x.m*x.n > mostSums:
		return nil, backend.Refuse("needs a C of at most %d elements", mostSums)
	}
	// Many slices share out evenly; few, with C cut as well, save adding up.
	var best *plan
	for share := 4 * threads; share >= 2; share /= 2 {
		p := planBest(x, op.RoundUp(op.CeilDiv(x.k, longestSlice), share), threads)
		if p.stage(); best == nil || p.ticks < 0.97*best.ticks {
			best = p
		}
	}
	built := best.build()
	whole := planBest(x, 1, threads)
	_, dots := whole.engine.(*dotted) // Slices would break up its streams, so it takes them only for want of columns.
	built.Reluctant = best.ticks > 0.98*whole.ticks || dots && whole.n >= 128*threads
	if _, streams := whole.engine.(*streamedPanels); streams && whole.threads == threads {
		built.Reluctant = true
	}
	return built, nil
}

// buildUnfused writes the plain product to the workspace, and then sweeps it into C.
func buildUnfused(x *product, threads int) (*backend.Plan, error) {
	if x.Epilogue == (op.Epilogue{}) {
		return nil, backend.Refuse("needs an epilogue")
	}
	p := planBest(x, 1, threads)
	p.stage()
	built := p.build()
	built.Passes, built.Reluctant = 2, !suitsUnfused(x)
	return built, nil
}

// suitsUnfused holds where an activation's saved input is far larger than the cache. A fused epilogue meets it in
// short pieces of many rows and waits for each, while a sweep streams it. With AVX2, that saves 8 to 17%.
func suitsUnfused(x *product) bool {
	const leastBytes = 8 << 20
	return x.Aux != op.AuxNone && x.Activation != op.ReLU && x.kernels.vectorBytes == 32 && x.matrices()*x.m*x.n*x.kernels.word >= leastBytes
}

// adjacentOutput transposes a product whose C is stored column by column.
func adjacentOutput(x *product) *product {
	if t := x.transposedForTiles(); t != nil && !x.c.rowsAdjacent() && t.c.rowsAdjacent() && t.n > 1 && !x.canPrepack() {
		return t
	}
	return x
}

// fewRowsFirst makes A the smaller operand, where it can.
func fewRowsFirst(transposed func(*product) *product) func(*product) *product {
	return func(x *product) *product {
		if t := transposed(x); t != nil && x.n < x.m {
			return t
		}
		return x
	}
}

// suitsDots weighs adding across lanes against packing B, or against tiles with idle lanes.
func suitsDots(x *product) bool {
	k := x.kernels
	switch {
	case x.flipped:
		return x.m*(x.k/k.lanes()+4) < k.words(x.k)*2/3
	case x.canPrepack():
		return x.m*k.group <= 2
	default:
		return x.m*k.group <= 16 && x.m*16 <= x.k
	}
}

// suitsSmall holds where B stays in L1, or is read too few times to be worth packing.
func suitsSmall(x *product) bool {
	const l1Bytes = 32 << 10
	narrow := x.n <= x.kernels.lanes()/2 && x.m > 4*x.kernels.lanes() && !x.a.rowsAdjacent()
	bytes := x.k * x.n * x.kernels.word
	fewStrips := x.m <= 24 && bytes <= l1Bytes || x.m > 4 && x.m <= 18 && bytes <= x.kernels.blockBytes
	return !narrow && (x.k*x.b.row <= l1Bytes || fewStrips && !x.canPrepack())
}

func suitsAxpys(x *product) bool {
	if x.canPrepack() {
		return x.m*x.kernels.group == 1
	}
	return x.m*x.kernels.group <= 4
}

func suitsStreaming(x *product) bool {
	if x.flipped {
		return x.m <= x.kernels.lanes()*3/4
	}
	return x.m <= 18 && !x.canPrepack()
}
