package integer

import "unsafe"

// A multiplier has a kernel for groups of so many pixels, one for fewPixels, and perhaps one for twice as many as that.
type multiplier struct {
	pixels           int
	group, few, more func(product)
}

// A kernelSet serves one instruction set.
type kernelSet struct {
	lanes int // channels in a vector
	// These are for one vector of channels, two, and so on.
	products, depthwise []multiplier
	signed              bool // The products read the patch as int8.
	flip                func(converting)
	shift               func(shifting)

	// These may be set, for a depthwise filter whose patch is bytes.
	picking *multiplier
	gather  func(gathering)

	// These are set where the products saturate.
	correct func(correction)
	split   func(splitting)
	restore func(restoring)

	// These may be set as well. The short runs are of one step and of two, and need an even number of steps.
	shortRuns [][]multiplier
	words     []multiplier
	widen     func(converting)
}

func (k *kernelSet) saturates() bool { return k.correct != nil }

const portableLanes = 8

var portableKernels = kernelSet{
	lanes: portableLanes, flip: flipPortably, shift: shiftPortably,
	products: portable(func(sums *[portableLanes]int32, x *[4]uint8, weights *[portableLanes][4]int8) {
		x0, x1, x2, x3 := int32(x[0]), int32(x[1]), int32(x[2]), int32(x[3])
		for c := range sums {
			w := &weights[c]
			sums[c] += x0*int32(w[0]) + x1*int32(w[1]) + x2*int32(w[2]) + x3*int32(w[3])
		}
	}),
	depthwise: portable(func(sums, x, weights *[portableLanes]float32) {
		for c := range sums {
			sums[c] += x[c] * weights[c]
		}
	}),
}

// portable returns the kernels that add up one kind of step.
func portable[Sums, Inputs, Weights any](add func(*Sums, *Inputs, *Weights)) []multiplier {
	kernel := func(pixels int) func(product) {
		return func(p product) {
			steps := unsafe.Slice(p.steps, (uintptr(unsafe.Pointer(p.lastStep))-uintptr(unsafe.Pointer(p.steps)))/4+1)
			for i, place := range unsafe.Slice(p.places, p.groups*pixels) {
				sums := (*Sums)(unsafe.Add(unsafe.Pointer(p.sums), i*sumPitch))
				*sums = *(*Sums)(unsafe.Pointer(p.start))
				for k, step := range steps {
					add(sums, (*Inputs)(unsafe.Add(p.patch, place+step)), (*Weights)(unsafe.Add(p.weights, k*p.pitch)))
				}
			}
		}
	}
	return []multiplier{{groupPixels, kernel(groupPixels), kernel(fewPixels), nil}}
}

func flipPortably(p converting) {
	to := unsafe.Slice((*byte)(p.to), 16*p.vectors)
	for i, code := range unsafe.Slice((*byte)(p.from), len(to)) {
		to[i] = code ^ 0x80
	}
}

func shiftPortably(p shifting) {
	zeros := unsafe.Slice(p.zeros, p.channels)
	for pixel, total := range unsafe.Slice(p.totals, p.pixels) {
		sums := unsafe.Slice((*int32)(unsafe.Add(unsafe.Pointer(p.sums), pixel*sumPitch)), len(zeros))
		for c, zero := range zeros {
			sums[c] -= total * zero
		}
	}
}
