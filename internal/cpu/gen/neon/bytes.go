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
