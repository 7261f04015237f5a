package main

import (
	"github.com/tenon/tenon/internal/cpu/a64"
	"github.com/tenon/tenon/internal/cpu/gen/neon"
)

// A neonMover converts units, and weaves group runs of them into one.
type neonMover struct {
	name string
	neonElement
	units, group int // units are those of one step
	flips        bool
}

func neonPackers(f *neon.File) {
	bytes := neonElement{size: 1}
	movers := []neonMover{
		{"copyBytes", bytes, 16, 1, false}, {"flipBytes", bytes, 16, 1, true},
		{"weaveQuads", bytes, 8, 4, false}, {"weaveFlippedQuads", bytes, 8, 4, true},
	}
	for _, e := range neonElements {
		if e.widen != "" {
			movers = append(movers, neonMover{"widen" + e.name, e, neon.Bytes / e.wider(), 1, false})
		}
		if e.sum == neon.Int32 {
			movers = append(movers, neonMover{"weave" + e.name + "Pairs", e, 8, 2, false})
		}
	}
	for _, m := range movers {
		f.Kernel(m.name, "*move", func() { m.write(f) })
	}
	f.Kernel("transpose32", "*move", func() { neonTranspose(f, neon.Float32) })
	f.Kernel("transpose64", "*move", func() { neonTranspose(f, neon.Float64) })
}

func (m neonMover) write(f *neon.File) {
	const fromRow, to, rows, at, last, address = 1, 2, 3, 4, 5, 6
	const signs = 4 // a vector
	runs := neon.RowRegisters(m.group)
	if m.flips {
		f.Do("movi.16b", signs, 0x80)
	}
	f.Get(fromRow, "fromRow")
	f.Rows(runs, "from", fromRow)
	f.Get(to, "to")
	f.Get(last, "count")
	f.Advance(-m.units, last)
	f.Get(rows, "rows")
	f.While(rows, 1, func() {
		f.Cover(at, m.units, last, func() {
			for v, run := range runs {
				addScaled(f, address, run, at, m.size)
				f.Do("ldr"+a64.Width(m.units*m.size), v, address, 0)
				if m.convert(f, v); m.flips {
					f.Do("eor.16b", v, v, signs)
				}
			}
			addScaled(f, address, to, at, m.wider()*m.group)
			if m.group == 1 {
				f.Do("str.q", 0, address, 0)
			} else {
				f.Do(map[int]string{2: "st2.8h", 4: "st4.8b"}[m.group], address)
			}
		})
		for _, run := range runs {
			addScaled(f, run, run, fromRow, m.group)
		}
		f.AddField(to, "toRow")
	})
}

// neonTranspose reads whole vectors, and writes no more than count rows.
func neonTranspose(f *neon.File, word neon.Number) {
	const stride, to, count = 1, 2, 3
	side, done := word.Lanes(), f.NewLabel()
	rows := neon.RowRegisters(side)
	f.Get(stride, "fromRow")
	f.Rows(rows, "from", stride)
	f.Get(stride, "toRow")
	f.Get(to, "to")
	f.Get(count, "count")
	f.Loop("B", func() {
		for v, row := range rows {
			f.Do("ldr.q advancing", v, row, neon.Bytes)
		}
		first := 0 // Each round of zips fills the next registers.
		for ; 2<<(first/side) <= side; first += side {
			for i := range side / 2 {
				f.Do("zip1"+word.Shape(), first+side+2*i, first+i, first+i+side/2)
				f.Do("zip2"+word.Shape(), first+side+2*i+1, first+i, first+i+side/2)
			}
		}
		for i := range side {
			f.Do("str.q", first+i, to, 0)
			f.Add(to, to, stride)
			f.Go("SUBS $1, R%d", count)
			f.Go("BLE %s", done)
		}
	})
	f.Label(done)
}
