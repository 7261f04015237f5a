package main

import "github.com/tenon/tenon/internal/cpu/gen/neon"

func writeNEON(folder string) {
	f := new(neon.File)
	for _, n := range []neon.Number{neon.Float32, neon.Float64} {
		neonProduct{f, n, broadcast}.write("multiply", 6, 4, 3, 2, 1)
		neonProduct{f, n, lanewise}.write("lanewise", 6, 3, 1)
		f.Kernel("slide"+n.Name, "strip", func() { neonSlide(f, n) })
	}
	neonProduct{f, neon.Float32, grouped}.write("grouped", 6, 3, 1)
	f.Kernel("copyRows", "rowCopy", func() { neonCopy(f) })
	f.Kernel("gaugeFloat32", "gauge", func() { neonGauge(f, false) })
	f.Kernel("gaugeAndCopyFloat32", "gauge", func() { neonGauge(f, true) })
	for _, w := range winograds {
		w.writeNEON(f)
	}
	f.Save(folder)
}

// The fields of an argument's finish.
const biasField, addendField, reluField = "finish+finish_bias", "finish+finish_addend", "finish+finish_relu"

// ifGiven runs body with a pointer from the argument in a register, unless that is nil.
func ifGiven(f *neon.File, register int, field string, body func()) {
	f.Get(register, field)
	f.IfSet(register, body)
}

func ifReLU(f *neon.File, scratch int, body func()) {
	f.Go("MOVBU %s, R%d", f.Field(reluField), scratch)
	f.IfSet(scratch, body)
}

func neonCopy(f *neon.File) {
	const src, dst, rows, at, last = 1, 2, 3, 4, 5
	f.Get(src, "src")
	f.Get(dst, "dst")
	f.Get(rows, "rows")
	f.Get(last, "bytes")
	f.Advance(-neon.Bytes, last)
	f.Repeat(rows, func() {
		f.Cover(at, neon.Bytes, last, func() {
			f.Do("ldr.q indexed", 0, src, at)
			f.Do("str.q indexed", 0, dst, at)
		})
		f.AddField(src, "srcStep")
		f.AddField(dst, "dstStep")
	})
}
