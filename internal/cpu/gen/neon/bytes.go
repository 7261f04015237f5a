package neon

// A Step adds four channels of one tap, which lies an offset past each pixel.
type Step func(f *File, b Block, pixels []int, offset, weights int)

// DotStep multiplies signed bytes with SDOT.
func DotStep(f *File, b Block, pixels []int, offset, weights int) {
	for i, pixel := range pixels {
		f.Do("ldr.s indexed", i, pixel, offset)
	}
	for vector := range b.Vectors {
		f.Do("ldr.q", b.Spare(vector), weights, vector*Bytes)
		for i := range pixels {
			f.Do("sdot.4s lane", b.Sum(i, vector), b.Spare(vector), i, 0)
		}
	}
}

// WidenedStep multiplies int16, with one register of eight weights for each input channel.
func WidenedStep(f *File, b Block, pixels []int, offset, weights int) {
	const inputs = 4
	f.Do("ld4.8b", weights)
	for k := range inputs {
		f.Do("sxtl.8h", k, k)
	}
	for i, pixel := range pixels {
		x := inputs + i%4
		f.Do("ldr.s indexed", x, pixel, offset)
		f.Do("sxtl.8h", x, x)
		for k := range inputs {
			f.Do("smlal.4s lane", b.Sum(i, 0), k, x, k)
			f.Do("smlal2.4s lane", b.Sum(i, 1), k, x, k)
		}
	}
}

// A ByteProduct is the kernel that sums the taps of groups of pixels, for the convolutions of bytes.
type ByteProduct struct {
	Block
	Step Step
	// WeightBytes is how far the weights move at each step. If it is 0, the kernel reads that from its argument's field pitch.
	WeightBytes int
	// SumOffset places a vector of sums in its group, and GroupBytes is the distance to the next group.
	SumOffset  func(pixel, vector int) int
	GroupBytes int
}

// Write writes the kernel's body.
func (p ByteProduct) Write(f *File) {
	const places, sums, groups, patch, start, weights, steps, lastStep, offset, pitch = 1, 2, 3, 4, 5, 6, 7, 8, 9, 11
	pixels := RowRegisters(p.Rows)
	f.Get(places, "places")
	f.Get(sums, "sums")
	f.Get(groups, "groups")
	f.Get(patch, "patch")
	f.Get(start, "start")
	f.Get(lastStep, "lastStep")
	nextWeights := func() { f.Advance(p.WeightBytes, weights) }
	if p.WeightBytes == 0 {
		f.Get(pitch, "pitch")
		nextWeights = func() { f.Add(weights, weights, pitch) }
	}
	f.Repeat(groups, func() {
		for _, pixel := range pixels {
			f.Go("MOVWU.P 4(R%d), R%d", places, pixel)
			f.Add(pixel, pixel, patch)
		}
		p.Each(func(sum, _, vector int) { f.Do("ldr.q", sum, start, vector*Bytes) })
		f.Get(weights, "weights")
		f.Get(steps, "steps")
		f.Loop("BLS", func() {
			f.Go("MOVWU.P 4(R%d), R%d", steps, offset)
			p.Step(f, p.Block, pixels, offset, weights)
			nextWeights()
			f.Go("CMP R%d, R%d", lastStep, steps)
		})
		p.Each(func(sum, pixel, vector int) { f.Do("str.q", sum, sums, p.SumOffset(pixel, vector)) })
		f.Advance(p.GroupBytes, sums)
	})
}
