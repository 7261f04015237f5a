package amx

import (
	"fmt"
	"iter"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// A Piece is some lines of one matrix of a batch, over a stretch of K. It starts on a strip and on a step.
type Piece struct {
	Call         *backend.Call
	Worker       int
	Batch        int
	Line, Lines  int
	Start, Depth int // in elements
}

// A Source gives a product one of its operands.
type Source interface {
	// Load returns a piece's tiles. If they do not exist yet, it writes them to room, whose size [Room] gives.
	Load(p Piece, room unsafe.Pointer) Tiles
	// Region is the memory that Load will read, or the tiles if they exist.
	Region(p Piece) Region
	// Cycles is roughly the time that Load takes for a tile, once the region is in the cache. It is 0 if Load needs no room.
	Cycles() int
}

// These are the cycles that it takes to pack a tile.
const (
	copyCycles      = 45
	weaveCycles     = 120 // It reads short runs of many rows.
	transposeCycles = 70
)

// A Matrix is a source with any strides.
type Matrix struct {
	Packer
	Columns       bool // It is B.
	Line, Element int  // as in Lines
	// First returns the first element of one matrix of the batch.
	First func(call *backend.Call, batch int) unsafe.Pointer
	// Taps, for a filter, has the offset in bytes of each of the runs of TapLength elements that make up a line.
	Taps      []int
	TapLength int
	// Flips inverts the top bit of each byte, which takes 128 from a uint8.
	Flips bool
}

// Argument returns a function for Matrix.First that gives one of the call's arguments.
func Argument(operand int) func(*backend.Call, int) unsafe.Pointer {
	return func(call *backend.Call, _ int) unsafe.Pointer { return call.Args[operand].Host() }
}

// lines places a piece from an element on, as far as its tap goes.
func (m *Matrix) lines(first unsafe.Pointer, p *Piece, element int) Lines {
	depth, k := p.Depth-element, p.Start+element
	if m.Taps != nil {
		first, k = unsafe.Add(first, m.Taps[k/m.TapLength]), k%m.TapLength
		depth = min(depth, m.TapLength-k)
	}
	return Lines{unsafe.Add(first, p.Line*m.Line+k*m.Element), p.Lines, depth, m.Line, m.Element}
}

// runs visits the parts of one step of a piece that each lie in one tap, with their offsets in a tile's row.
func (m *Matrix) runs(first unsafe.Pointer, p *Piece, step int) iter.Seq2[int, Lines] {
	return func(yield func(int, Lines) bool) {
		perStep := StepBytes / m.size
		for done := 0; done < perStep && step*perStep+done < p.Depth; {
			run := m.lines(first, p, step*perStep+done)
			if run.Depth = min(run.Depth, perStep-done); !yield(done*m.size, run) {
				return
			}
			done += run.Depth
		}
	}
}

func (m *Matrix) pack(to Tiles, first unsafe.Pointer, p *Piece) {
	perStep, steps := StepBytes/m.size, m.Steps(p.Depth)
	for step := 0; step < steps; {
		from := m.lines(first, p, step*perStep)
		if step*perStep+from.Depth < p.Depth {
			from.Depth -= from.Depth % perStep
		}
		if from.Depth > 0 {
			m.Pack(to.From(0, step), from, m.Columns)
			step += m.Steps(from.Depth)
		} else {
			m.gatherStep(to, first, p, step)
			step++
		}
	}
	for line := 0; m.Flips && line < p.Lines; line += Side {
		for step := range steps {
			(*tile)(to.From(line, step).First).flip()
		}
	}
}

// gatherStep packs a step that holds several taps.
func (m *Matrix) gatherStep(to Tiles, first unsafe.Pointer, p *Piece, step int) {
	for line := 0; line < p.Lines; line += Side {
		rows := (*tile)(to.From(line, step).First)
		*rows = tile{}
		for offset, run := range m.runs(first, p, step) {
			for i := range min(Side, p.Lines-line) {
				m.copyElements(unsafe.Add(unsafe.Pointer(&rows[i]), offset), m.size, run.at(line+i, 0), m.Element, run.Depth)
			}
		}
		m.transpose(move{to: unsafe.Pointer(rows), count: 1})
	}
}

// unpack is the reverse of pack, for a B.
func (m *Matrix) unpack(first unsafe.Pointer, from Tiles, p *Piece) {
	rows := new(tile)
	for line := 0; line < p.Lines; line += Side {
		for step := range m.Steps(p.Depth) {
			if *rows = *(*tile)(from.From(line, step).First); m.Flips {
				rows.flip()
			}
			m.transpose(move{to: unsafe.Pointer(rows), count: 1})
			for offset, run := range m.runs(first, p, step) {
				for i := range min(Side, p.Lines-line) {
					m.copyElements(run.at(line+i, 0), m.Element, unsafe.Add(unsafe.Pointer(&rows[i]), offset), m.size, run.Depth)
				}
			}
		}
	}
}

func (t *tile) flip() {
	words := (*[tileBytes / 8]uint64)(unsafe.Pointer(t))
	for i := range words {
		words[i] ^= 0x8080808080808080
	}
}

// suitsTiles reports whether the matrix is an A whose rows the unit loads as fast as packed ones. They
// must be whole cache lines apart, but not so far that a band crowds into one or two sets of the L1 cache.
func (m *Matrix) suitsTiles() bool {
	return !m.Columns && m.Element == m.size && m.Line%StepBytes == 0 && m.Line%2048 != 0
}

// Load implements Source. A piece of whole tiles may be read where it is.
func (m *Matrix) Load(p Piece, room unsafe.Pointer) Tiles {
	first := m.First(p.Call, p.Batch)
	if m.suitsTiles() && uintptr(first)%StepBytes == 0 && p.Lines%Side == 0 && p.Depth*m.size%StepBytes == 0 {
		return InRows(m.lines(first, &p, 0).First, m.Line)
	}
	to := InStrips(room, m.Steps(p.Depth))
	m.pack(to, first, &p)
	return to
}

// Region implements Source.
func (m *Matrix) Region(p Piece) Region {
	switch l := m.lines(m.First(p.Call, p.Batch), &p, 0); m.size {
	case m.Element:
		return Region{uintptr(l.First), l.Count, l.Depth * m.size, m.Line}
	case m.Line:
		return Region{uintptr(l.First), l.Depth, l.Count * m.size, m.Element}
	default:
		return Region{}
	}
}

// Cycles implements Source.
func (m *Matrix) Cycles() int {
	const perElement = 2
	switch {
	case m.Element != m.size && m.Line != m.size:
		return perElement * tileBytes / m.size
	case m.Element != m.size && m.Columns:
		return weaveCycles
	case m.Element != m.size:
		return weaveCycles + transposeCycles
	case m.Columns:
		return copyCycles + transposeCycles
	case m.suitsTiles():
		return copyCycles / 4
	default:
		return copyCycles
	}
}

// Packed is a B that was packed whole, before the call, into one of its arguments. It serves all of a batch.
type Packed struct {
	Original      *Matrix
	Operand, N, K int
}

// Tiles places the packed operand at an address.
func (b *Packed) Tiles(packed backend.Ptr) Tiles {
	return InStrips(packed.Host(), b.Original.Steps(b.K))
}

// Bytes is the size of the tiles.
func (b *Packed) Bytes() int { return op.CeilDiv(b.N, Side) * b.Tiles(backend.Ptr{}).Strip }

func (b *Packed) piece(packed backend.Ptr, p *Piece) Tiles {
	return b.Tiles(packed).From(p.Line, b.Original.Steps(p.Start))
}

// Load implements Source.
func (b *Packed) Load(p Piece, _ unsafe.Pointer) Tiles { return b.piece(p.Call.Args[b.Operand], &p) }

// Region implements Source.
func (b *Packed) Region(p Piece) Region {
	return b.Load(p, nil).Region(p.Lines, b.Original.Steps(p.Depth))
}

// Cycles implements Source.
func (*Packed) Cycles() int { return 0 }

// Region returns the memory of tiles that lie in strips.
func (t Tiles) Region(lines, steps int) Region {
	return Region{uintptr(t.First), op.CeilDiv(lines, Side), steps * tileBytes, t.Strip}
}

// eachPiece visits pieces that cover B, side by side.
func (b *Packed) eachPiece(s backend.Stream, visit func(*Piece)) {
	const columns, depth = 4 * Side, 1024
	host.For(s, op.CeilDiv(b.N, columns), func(_ *backend.Call, _, _, i int) {
		for p := (Piece{Line: i * columns, Lines: min(columns, b.N-i*columns)}); p.Start < b.K; p.Start += depth {
			p.Depth = min(depth, b.K-p.Start)
			visit(&p)
		}
	}, nil, 0)
}

// Packing returns the way to and from the packed form.
func (b *Packed) Packing() *backend.Packing {
	m := b.Original
	return &backend.Packing{
		Operand: b.Operand, Bytes: b.Bytes(), Format: fmt.Sprintf("tiles of %d columns at %d, %d and %v", b.N, m.Line, m.Element, m.Taps),
		Run: func(s backend.Stream, packed, original backend.Ptr) error {
			b.eachPiece(s, func(p *Piece) { m.pack(b.piece(packed, p), original.Host(), p) })
			return nil
		},
		Unpack: func(s backend.Stream, original, packed backend.Ptr) error {
			b.eachPiece(s, func(p *Piece) { m.unpack(original.Host(), b.piece(packed, p), p) })
			return nil
		},
	}
}
