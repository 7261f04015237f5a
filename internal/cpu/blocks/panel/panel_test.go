package panel_test

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/tenon/tenon/internal/blockformat"
	"github.com/tenon/tenon/internal/cpu/blocks/panel"
	"github.com/tenon/tenon/internal/optest"
)

// The widths are those of all the levels, so one processor tests every layout.
func TestPanelsKeepEveryValue(t *testing.T) {
	const rows, columns = 37, 303
	for _, f := range blockformat.All() {
		file := optest.RandomBlocks(optest.Blocks(f, columns, rows), rand.New(rand.NewPCG(1, 2)))
		for _, width := range []int{1, 8, 16, 32} {
			layout := panel.Of(f, width)
			size, last := layout.Bytes(columns), (rows-1)/width
			packed, alone := bytes.Repeat([]byte{0xff}, (last+1)*size), make([]byte, size)
			panel.Pack(packed, file, f, width, rows, columns)
			panel.Pack(alone, file[last*width*f.RowBytes(columns):], f, width, rows-last*width, columns)
			if !bytes.Equal(alone, packed[last*size:]) {
				t.Errorf("%v in panels of %d: the last panel depends on those before it, or on what memory held", f, width)
			}
			for row := range rows {
				var got, want [columns]float32
				layout.WidenRow(got[:], packed[row/width*size:], row%width)
				if f.Widen(want[:], file[row*f.RowBytes(columns):]); got != want {
					t.Fatalf("%v in panels of %d: row %d has changed", f, width, row)
				}
			}
		}
	}
}
