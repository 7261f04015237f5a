package lower

import (
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/op"
)

// A depthwise convolution and its pointwise neighbours do little arithmetic, so they wait for memory if the images between them
// are large. On the CPU such a chain runs a band at a time, and those images never leave the cache. A band is some
// whole images of the batch, or some rows of one.

// longestChain is that of an inverted residual block: pointwise, depthwise and pointwise.
const longestChain = 3

// A stage is a pending 2-D convolution, with the elementwise work that follows it.
type stage struct {
	*contraction
	result *value
}

// stageOf returns the stage that v is the result of, if it is one that can run in bands.
func stageOf(v *value) (stage, bool) {
	sums := v
	if f, ok := pendingAs[*formula](v); ok && f.product != nil && f.leaves == 1 && !f.leavesHalf {
		sums = f.product
	}
	p, ok := pendingAs[*contraction](sums)
	if !ok || p.window == nil || sums.dtype != v.dtype || !slices.Equal(sums.shape, v.shape) {
		return stage{}, false
	}
	return stage{p, v}, len(v.shape) == 4 && max(p.window.before[0], p.window.after[0]) < p.window.reach(0)
}

// chainOf returns the stages that end in v, in the order in which they run.
func chainOf(v *value) []stage {
	last, ok := stageOf(v)
	if !ok {
		return nil
	}
	return append(chainOf(last.a), last)
}

func (p *contraction) isPointwise() bool { return product(p.b.shape[2:]) == 1 && p.groups == 1 }

func (p *contraction) isDepthwise() bool { return p.b.shape[1] == 1 && p.groups > 1 }

// bandBytes is how much a band holds between its stages. With less, starting the threads costs more than the cache saves.
func (c *call) bandBytes() int { return (c.device.Threads() + 2) << 20 }

// continuesChain reports whether the convolution's input should stay pending, so that the two run in bands.
func (c *call) continuesChain(p *contraction) bool {
	chain := chainOf(p.a)
	if len(chain) == 0 || len(chain) == longestChain || c.device.Name() != "cpu" {
		return false
	}
	switch last := chain[len(chain)-1]; {
	case (!p.isDepthwise() || !last.isPointwise()) && (!p.isPointwise() || !last.isDepthwise()):
		return false
	case len(chain) == 1 && 2*p.a.bytes() <= 3*c.bandBytes():
		c.explain("the next convolution does not run in bands with this one, as the image between them fits the cache")
		return false
	}
	return true
}

// inBands computes v, or returns nil unless that is the result of a chain that no gradient flows through.
func (c *call) inBands(v *value) *tensor {
	chain := chainOf(v)
	if len(chain) < 2 || c.isTracked(v) {
		return nil
	}
	x, images, height := c.tensor(chain[0].a), v.shape[0], v.shape[2]
	y := c.Permute(c.Empty(v.dtype, images, height, v.shape[3], v.shape[1]), 0, 3, 1, 2)
	layers := table(c, len(chain), func(i int) bandLayer { return c.newBandLayer(chain[i]) })
	bandImages, bandRows := cutBands(chain, c.bandBytes())
	for image := 0; image < images; image += bandImages {
		for row := 0; row < height; row += bandRows {
			c.Nested(func(s *tenon.Scope) {
				b := band{image, min(image+bandImages, images), row, min(row+bandRows, height)}
				b.run(s, layers, x, tenon.Into(b.of(s, y)))
			})
		}
	}
	return y
}

// cutBands returns how many images and rows of the chain's result a band has.
func cutBands(chain []stage, bandBytes int) (images, rows int) {
	const leastRowsForEachShared = 4 // Rows that two bands read are computed twice.
	between, reach := 0, 0
	for _, later := range chain[1:] {
		between, reach = between+later.a.bytes(), max(reach, later.window.reach(0))
	}
	shape := chain[len(chain)-1].result.shape
	imageBytes := between / shape[0]
	bands := min(op.CeilDiv(imageBytes, bandBytes), max(shape[2]/max(leastRowsForEachShared*(reach-1), 1), 1))
	return max(bandBytes/imageBytes, 1), op.CeilDiv(shape[2], bands)
}

// A bandLayer is a stage whose operands are tensors.
type bandLayer struct {
	window                 window
	inputRows              int
	filter, bias, residual *tensor
	options                []tenon.Option
}

func (c *call) newBandLayer(from stage) bandLayer {
	l := bandLayer{
		window: *from.window, inputRows: from.a.shape[2], filter: c.tensor(from.b), bias: from.biasVector(c),
		options: []tenon.Option{tenon.Groups(from.groups)},
	}
	if from.residual != nil {
		l.residual = c.Broadcast(c.tensor(from.residual), from.result.shape...)
	}
	if f, ok := pendingAs[*formula](from.result); ok {
		s := spelling{call: c, leaves: []*value{f.product}}
		l.options = append(l.options, s.epilogue(f, s.spell(from.result)))
	}
	return l
}

// A band is a part of a batch. Its ends are exclusive.
type band struct{ firstImage, endImage, firstRow, endRow int }

func (b band) of(s *tenon.Scope, x *tensor) *tensor {
	return s.Slice(s.Slice(x, 0, b.firstImage, b.endImage), 2, b.firstRow, b.endRow)
}

// run computes the band of the last layer's result, from x, which is the first layer's whole input.
func (b band) run(s *tenon.Scope, layers []bandLayer, x *tensor, options ...tenon.Option) *tensor {
	if len(layers) == 0 {
		return b.of(s, x)
	}
	l := layers[len(layers)-1]
	w, read := l.window, b
	top, bottom := b.firstRow*w.stride[0]-w.before[0], (b.endRow-1)*w.stride[0]-w.before[0]+w.reach(0)
	read.firstRow, read.endRow = max(top, 0), min(bottom, l.inputRows)
	w.before, w.after = []int{read.firstRow - top, w.before[1]}, []int{bottom - read.endRow, w.after[1]}
	if options = append(options, l.options...); l.residual != nil {
		options = append(options, tenon.Residual(b.of(s, l.residual)))
	}
	return s.Conv2D(read.run(s, layers[:len(layers)-1], x), l.filter, l.bias, w.options(options...)...)
}
