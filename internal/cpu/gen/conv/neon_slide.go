package main

import "github.com/tenon/tenon/internal/cpu/gen/neon"

// neonSlide is the kernel that slide is, for NEON.
func neonSlide(f *neon.File, n neon.Number) {
	const left, from, to, channel, last, base, stride, filter, tap, rows, cols, colStep, filterStep = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13
	const weight = 0 // a vector
	f.Get(left, "pixels")
	f.Get(last, "lastVector")
	f.Get(colStep, "cols+taps_srcStep")
	f.Get(filterStep, "cols+taps_filterStep")
	f.Set(from, 0)
	f.Set(to, 0)
	for count := 8; count >= 1; count /= 2 {
		b, pixels := neon.Block{Rows: count, Vectors: 1}, neon.RowRegisters(count)
		// point aims at the current channel of each pixel, from an offset in an operand.
		point := func(field string, offset int, step string) {
			f.Get(base, field)
			f.Add(base, base, offset)
			f.Add(pixels[0], base, channel)
			f.Get(stride, step)
			for i := 1; i < count; i++ {
				f.Add(pixels[i], pixels[i-1], stride)
			}
		}
		accumulate := func() {
			point("src", from, "srcStep")
			f.Get(filter, "filter")
			f.Set(tap, 0)
			f.Get(rows, "rows+taps_count")
			f.While(rows, 1, func() {
				f.Get(cols, "cols+taps_count")
				f.Repeat(cols, func() {
					f.Do("ldr.q indexed", weight, filter, channel)
					b.Each(func(sum, i, _ int) {
						f.Do("ldr.q indexed", b.Spare(i), pixels[i], tap)
						f.Do(n.Mad, sum, b.Spare(i), weight)
					})
					f.Add(tap, tap, colStep)
					f.Add(filter, filter, filterStep)
				})
				f.AddField(tap, "rows+taps_srcStep")
				f.AddField(filter, "rows+taps_filterStep")
			})
		}
		f.While(left, count, func() {
			f.Cover(channel, neon.Bytes, last, func() {
				f.Zero(weight)
				ifGiven(f, base, biasField, func() { f.Do("ldr.q indexed", weight, base, channel) })
				b.Each(func(sum, _, _ int) { f.Move(sum, weight) })
				accumulate()
				ifGiven(f, base, addendField, func() {
					point(addendField, to, "dstStep")
					b.Each(func(sum, i, _ int) {
						f.Do("ldr.q", b.Spare(i), pixels[i], 0)
						f.Do(n.Plus, sum, sum, b.Spare(i))
					})
				})
				ifReLU(f, base, func() { f.Rectify(b, n) })
				point("dst", to, "dstStep")
				b.Each(func(sum, i, _ int) { f.Do("str.q", sum, pixels[i], 0) })
			})
			f.Set(base, count)
			for _, walk := range []struct {
				offset int
				step   string
			}{{from, "srcStep"}, {to, "dstStep"}} {
				f.Get(stride, walk.step)
				f.Go("MADD R%d, R%d, R%d, R%d", stride, walk.offset, base, walk.offset)
			}
		})
	}
}
