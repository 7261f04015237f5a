package gpu

import (
	"math"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/gpu/driver"
	"github.com/tenon/tenon/internal/op"
)

// A patchAxis mirrors conv_wgmma.cu's Axis.
type patchAxis struct {
	tiles                            divisor
	box, stride, origin, step        int32
	taps, filterStep                 int32
	patches, sharedTaps, sharedBytes int32
}

// A patchProblem mirrors conv_wgmma.cu's Problem.
type patchProblem struct {
	axes                                         [2]patchAxis
	channelTiles, imageTiles                     divisor
	tiles, boxImages, slices, channels, firstTap int32
	patchBytes, patchRoom, pitch, boxBytes       int32
	patchSlots, weightSlots, resultSlots         int32
	side, constantFilter                         int32
	least                                        float32
}

// planWgmmaConv plans with the tiling of the given rank.
func planWgmmaConv(rank int) func(*builder, op.Conv) error {
	return func(b *builder, d op.Conv) error {
		switch {
		case b.Arch != 90:
			return backend.Refuse("needs sm_90")
		case !d.Type.IsHalf():
			return backend.Refuse("needs float16 or bfloat16")
		case d.Pass == op.ConvFilterGrad:
			return backend.Refuse("has no filter gradient")
		case !fitsScalars(d.Epilogue):
			return errManyScalars
		case d.HasResidual && d.Accumulate:
			return backend.Refuse("cannot both add a residual and accumulate")
		case !resultInVectors(&d, op.VectorBytes/2) && (d.HasResidual || d.Accumulate):
			return backend.Refuse("adds only to an aligned result, with a multiple of 8 channels in each group")
		case d.Pass == op.ConvForward && max(d.Stride[0], d.Stride[1]) > driver.MaxLatticeStep:
			return backend.Refuse("needs strides of at most %d", driver.MaxLatticeStep)
		}
		c, err := b.padConv(d)
		if err != nil {
			return err
		}
		phases, result := c.phases(), operand(d.Result())
		ragged := !resultInVectors(&d, op.VectorBytes/2)
		if ragged { // The copy engine writes whole vectors, so the result takes a detour.
			phases, result = c.paddedPhases(), b.scratch(c.Operands()[d.Result()].Bytes())
		}
		var own, mma float64
		for _, phase := range phases {
			if phase = phase.ascending(); phase.terms == 0 { // A patch begins at its first tap.
				return backend.Refuse("needs a filter that reaches every position")
			}
			tilings := c.patchTilings(&phase)
			if rank >= len(tilings) {
				return backend.Refuse("has %d ways to tile this problem", len(tilings))
			}
			c.launchPatches(&phase, &tilings[rank], result)
			own, mma = own+tilings[rank].time(), mma+b.chooseCut(&d, &phase, mmaTiles).time
		}
		if ragged {
			const singleStore = 4e-6 // what the other kernel's stores cost beyond the copy
			mma += singleStore * float64(d.Operands()[d.Result()].Len())
			c.unpadResult(result)
		}
		// With few channels, most of a line of the patch is zeros.
		b.reluctant = c.sourceChannels() < 16 && d.Taps() > 1 || mma < own && d.Custom == nil
		return nil
	}
}

// imageLattice describes the source or the result of a phase, as the kernel orders their axes.
func (c *paddedConv) imageLattice(channels, imageStep int, sizes, steps [2]int) *driver.Lattice {
	return &driver.Lattice{
		Sizes:   [5]uint64{uint64(channels), uint64(sizes[1]), uint64(c.N), uint64(sizes[0]), uint64(c.Groups)},
		Strides: [4]uint64{2 * uint64(steps[1]), 2 * uint64(imageStep), 2 * uint64(steps[0]), uint64(op.RoundUp(2*channels, op.VectorBytes))},
		Steps:   [5]uint32{1, 1, 1, 1, 1},
	}
}

func (c *paddedConv) patchMaps(p *convPhase, t *patchTiling) (source, filter, result *driver.Lattice) {
	y, x := &p.axes[0], &p.axes[1]
	source = c.imageLattice(int(p.groupSource.value), int(p.sourceImage),
		[2]int{int(y.extent), int(x.extent)}, [2]int{int(y.sourceStep), int(x.sourceStep)})
	source.Steps[1], source.Steps[3] = uint32(x.stride), uint32(y.stride)
	source.Box = [5]uint32{uint32(t.terms), uint32(t.patch[1]) * source.Steps[1], uint32(t.images), uint32(t.patch[0]) * source.Steps[3], 1}

	result = c.imageLattice(int(p.groupResult.value), int(p.resultImage),
		[2]int{int(y.positions.value), int(x.positions.value)}, [2]int{int(y.resultStep), int(x.resultStep)})
	result.Box = [5]uint32{64, uint32(t.box[1]), uint32(t.images), uint32(t.box[0]), 1}

	inputs, outputs, taps := uint64(c.InChannels/c.Groups), uint64(c.OutChannels/c.Groups), uint64(c.Taps())
	filter = &driver.Lattice{
		Sizes:   [5]uint64{inputs, outputs, taps, 1, uint64(c.Groups)},
		Strides: [4]uint64{2 * taps * inputs, 2 * inputs, 2 * inputs, 2 * outputs * taps * inputs},
		Box:     [5]uint32{uint32(t.terms), uint32(64 * t.bands), 1, 1, 1},
		Steps:   result.Steps,
	}
	if c.Pass == op.ConvInputGrad {
		filter.Box[0], filter.Box[1] = 64, uint32(t.terms)
	}
	return source, filter, result
}

func (c *paddedConv) patchProblem(p *convPhase, t *patchTiling) patchProblem {
	inputs := c.InChannels / c.Groups
	problem := patchProblem{
		channelTiles: newDivisor(op.CeilDiv(int(p.groupResult.value), 64*t.bands)), imageTiles: newDivisor(op.CeilDiv(c.N, t.images)),
		tiles: int32(t.tiles), boxImages: int32(t.images), slices: int32(op.CeilDiv(int(p.groupSource.value), t.terms)),
		channels: int32(p.groupResult.value), firstTap: int32(p.filterStart / inputs),
		patchBytes: int32(t.patchBytes()), patchRoom: int32(t.patchRoom()), pitch: int32(t.pitch()),
		boxBytes:   int32(t.box[0] * t.box[1] * t.images * 128),
		patchSlots: int32(t.patchSlots), weightSlots: int32(t.weightSlots), resultSlots: int32(t.resultSlots),
		side: cFlag(c.HasResidual) + cFlag(c.AddsResidual()) + 3*cFlag(c.Accumulate), least: leastResult(c.Epilogue),
		constantFilter: cFlag(c.ConstFilter),
	}
	for i, w := range p.axes {
		a := patchAxis{
			tiles: newDivisor(op.CeilDiv(int(w.positions.value), t.box[i])), box: int32(t.box[i]), stride: w.stride, origin: w.origin, step: w.step,
			taps: int32(w.taps.value), filterStep: w.filterStep / int32(inputs), patches: int32(w.taps.value), sharedTaps: 1,
		}
		if i < t.sharedAxes {
			a.patches, a.sharedTaps, a.sharedBytes = 1, a.taps, a.step*int32(t.positionBytes(i))
		}
		problem.axes[i] = a
	}
	return problem
}

// activationCode spells an epilogue's activation or expression for half results. ReLU is left to leastResult, so that it compiles nothing.
func activationCode(e op.Epilogue) string {
	if e.Activation > op.ReLU {
		return programCode(e.Activation.Program(), op.Float32, true)
	} else if e.Custom != nil {
		return programCode(e.Custom, op.Float32, true)
	}
	return ""
}

func leastResult(e op.Epilogue) float32 {
	if e.Activation == op.ReLU {
		return 0
	}
	return float32(math.Inf(-1))
}

func (c *paddedConv) launchPatches(p *convPhase, t *patchTiling, to ref) {
	k := kernel{"conv_wgmma.cu", "conv_wgmma", defines{
		"ELEMENT": c.Type, "COMPUTE": op.Float32, "ACTIVATION": activationCode(c.Epilogue), "BACKWARD": c.Pass == op.ConvInputGrad,
		"BANDS": t.bands, "PIXELS": t.pixels, "TERMS": t.terms, "WGMMA": wgmmaInstruction(c.Type, t.pixels, c.Pass == op.ConvForward, true),
	}}
	source, filter, result := c.patchMaps(p, t)
	side, start := to, p.resultStart*c.Type.Size()
	if c.HasResidual {
		side = operand(op.ConvResidual)
	}
	const threads = 2*128 + 3*32
	c.launch(k, grid{blocks: driver.Dim{min(t.tiles, c.Multiprocessors)}, threads: driver.Dim{threads}, sharedBytes: c.SharedBytes},
		tensorMap{c.source(), source}, tensorMap{c.at[op.ConvW], filter},
		tensorMap{to.plus(start), result}, tensorMap{side.plus(start), result},
		operandIf(c.HasBias, op.ConvBias), customScalar(c.Epilogue, 1), customScalar(c.Epilogue, 2), customScalar(c.Epilogue, 3),
		c.patchProblem(p, t))
}
