package attention

import (
	"unsafe"

	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/cpu/rowwise"
)

type float interface{ float32 | float64 }

// tileRows is the most rows of c that a kernel holds in registers.
const tileRows = 6

// A multiplier computes small products. The left operand is read an element at
// a time, so it may lie in any way; the rows of the others are whole vectors.
type multiplier struct {
	lanes, size int
	// kernels is indexed by the vectors in a row of the tile, less one, and by
	// the position of its height in heights.
	kernels [][len(heights)]func(product)
}

var heights = [...]int{tileRows, 4, 2, 1}

// A factor is the left operand of a product. Steps count bytes.
type factor struct {
	first     unsafe.Pointer
	row, step int
}

func asRows(r rowwise.Rows, size int) factor { return factor{r.First, r.Step, size} }

func asColumns(r rowwise.Rows, size int) factor { return factor{r.First, size, r.Step} }

// multiply sets c to a·b, plus c times keep's value for each column unless keep is nil.
// The columns are rounded up to whole vectors.
func (m *multiplier) multiply(c rowwise.Rows, keep unsafe.Pointer, a factor, b rowwise.Rows, rows, cols, depth int) {
	p := product{aRow: a.row, aStep: a.step, bRow: b.Step, cRow: c.Step, depth: depth}
	for col := 0; col < cols; col += len(m.kernels) * m.lanes {
		kernels, offset := &m.kernels[min((cols-col-1)/m.lanes, len(m.kernels)-1)], col*m.size
		if p.b = unsafe.Add(b.First, offset); keep != nil {
			p.keep = unsafe.Add(keep, offset)
		}
		for i, row := 0, 0; row < rows; i++ {
			// Two tiles of four rows are faster than one of six and one of two.
			if p.tiles = (rows - row) / heights[i]; i == 0 && p.tiles > 0 && rows%tileRows == 2 {
				p.tiles--
			}
			if p.tiles > 0 {
				p.a, p.c = unsafe.Add(a.first, row*a.row), unsafe.Add(c.First, row*c.Step+offset)
				kernels[i](p)
				row += p.tiles * heights[i]
			}
		}
	}
}

// A Multiplier lends the float32 kernels to attention over a cache.
type Multiplier struct{ kernels multiplier }

// NewMultiplier returns the kernels of an instruction set.
func NewMultiplier(isa host.ISA) Multiplier { return Multiplier{chooseMultiplier[float32](isa)} }

// Columns is the most columns that one pass over the left operand serves.
func (m *Multiplier) Columns() int { return len(m.kernels.kernels) * m.kernels.lanes }

// Multiply sets c to a·b. The columns are rounded up to whole vectors.
func (m *Multiplier) Multiply(c, a, b rowwise.Rows, rows, cols, depth int) {
	m.kernels.multiply(c, nil, asRows(a, 4), b, rows, cols, depth)
}

// AddTransposed sets c to aᵀ·b, plus c times keep's value for each column. The columns are rounded up to whole vectors.
func (m *Multiplier) AddTransposed(c rowwise.Rows, keep unsafe.Pointer, a, b rowwise.Rows, rows, cols, depth int) {
	m.kernels.multiply(c, keep, asColumns(a, 4), b, rows, cols, depth)
}

const portableLanes = 8

func portableMultiplier[T float]() multiplier {
	m := multiplier{lanes: portableLanes, size: int(unsafe.Sizeof(T(0))), kernels: make([][len(heights)]func(product), 1)}
	for i, height := range heights {
		m.kernels[0][i] = func(p product) {
			for row := range p.tiles * height {
				multiplyRow[T](&p, row)
			}
		}
	}
	return m
}

func multiplyRow[T float](p *product, row int) {
	var s0, s1, s2, s3, s4, s5, s6, s7 T
	a := unsafe.Add(p.a, row*p.aRow)
	for k := range p.depth {
		x, b := *(*T)(unsafe.Add(a, k*p.aStep)), (*[portableLanes]T)(unsafe.Add(p.b, k*p.bRow))
		s0, s1, s2, s3 = s0+x*b[0], s1+x*b[1], s2+x*b[2], s3+x*b[3]
		s4, s5, s6, s7 = s4+x*b[4], s5+x*b[5], s6+x*b[6], s7+x*b[7]
	}
	sums, c := [portableLanes]T{s0, s1, s2, s3, s4, s5, s6, s7}, (*[portableLanes]T)(unsafe.Add(p.c, row*p.cRow))
	if p.keep != nil {
		for i, keep := range (*[portableLanes]T)(p.keep) {
			sums[i] += c[i] * keep
		}
	}
	*c = sums
}
