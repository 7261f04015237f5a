package amx

import (
	"unsafe"

	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// Lines places some rows of A, or columns of B, as a caller holds them.
type Lines struct {
	First         unsafe.Pointer
	Count, Depth  int // lines, and elements in each
	Line, Element int // bytes to the next line, and to the next element of a line
}

func (l *Lines) at(line, element int) unsafe.Pointer {
	return unsafe.Add(l.First, line*l.Line+element*l.Element)
}

// movers are the kernels that pack. The generated file has their contracts.
type movers struct {
	copyRows, copyRuns, transpose func(move)
	weave                         [2]func(move) // by the size of an element, less one
}

// A Packer lays elements of one size out in tiles.
type Packer struct {
	*movers
	size int
}

// NewPacker returns the packer for bfloat16 or for bytes.
func NewPacker(isa host.ISA, t op.DType) Packer { return Packer{chooseMovers(isa), t.Size()} }

// Steps is how many steps hold so many elements.
func (p Packer) Steps(depth int) int { return op.CeilDiv(depth*p.size, StepBytes) }

// InStrips places tiles so that each strip is one run of memory. A gap keeps the strips in different sets of the cache.
func InStrips(first unsafe.Pointer, steps int) Tiles {
	return Tiles{first, StepBytes, tileBytes, steps*tileBytes + StepBytes}
}

// Room is the bytes that hold so many lines and steps: in strips with a step to spare, or in rows that are up to a step longer.
func Room(lines, steps int) int { return op.RoundUp(lines, 2*Side) * (steps + 2) * StepBytes }

// Pack writes lines as rows of A, or as columns of B, in tiles that [InStrips] placed. Zeros fill the last step.
func (p Packer) Pack(to Tiles, from Lines, columns bool) {
	woven := from.Line == p.size && from.Element != p.size
	if woven {
		p.weaveLines(to, &from)
	} else {
		p.copyLines(to, &from)
	}
	for line := 0; woven != columns && line < from.Count; line += Side {
		p.transpose(move{to: to.From(line, 0).First, count: p.Steps(from.Depth)})
	}
}

// copyLines writes tiles of A.
func (p Packer) copyLines(to Tiles, from *Lines) {
	perStep, whole := StepBytes/p.size, 0
	if from.Element == p.size {
		whole = from.Depth / perStep
	}
	for line := 0; whole > 0 && line < from.Count; line += Side {
		p.copyRows(move{to.From(line, 0).First, from.at(line, 0), to.Step, from.Line, min(Side, from.Count-line), whole})
	}
	for step := whole; step*perStep < from.Depth; step++ {
		for line := range from.Count {
			row := (*[StepBytes]byte)(unsafe.Add(to.From(line, step).First, line%Side*StepBytes))
			clear(row[:])
			p.copyElements(unsafe.Pointer(row), p.size, from.at(line, step*perStep), from.Element, min(perStep, from.Depth-step*perStep))
		}
	}
}

// weaveLines writes tiles of B, from lines that lie side by side.
func (p Packer) weaveLines(to Tiles, from *Lines) {
	perStep, perWord, strips := StepBytes/p.size, wordBytes/p.size, from.Count/Side
	for step := 0; step*perStep < from.Depth; step++ {
		first, depth := step*perStep, min(perStep, from.Depth-step*perStep)
		for line := 0; depth < perStep && line < from.Count; line += Side {
			*(*tile)(to.From(line, step).First) = tile{}
		}
		if strips > 0 && depth >= perWord {
			p.weave[p.size-1](move{to.From(0, step).First, from.at(0, first), to.Strip, from.Element, depth / perWord, strips})
		}
		edge := func(line, start int) {
			for i := start; i < depth; i++ {
				word := unsafe.Add(to.From(line, step).First, i/perWord*StepBytes+i%perWord*p.size)
				p.copyElements(word, wordBytes, from.at(line, first+i), p.size, min(Side, from.Count-line))
			}
		}
		for strip := 0; depth%perWord != 0 && strip < strips; strip++ {
			edge(strip*Side, depth-depth%perWord)
		}
		if strips*Side < from.Count {
			edge(strips*Side, 0)
		}
	}
}

// copyElements copies n elements, which lie so many bytes apart on each side.
func (p Packer) copyElements(to unsafe.Pointer, toStep int, from unsafe.Pointer, fromStep, n int) {
	switch {
	case toStep == p.size && fromStep == p.size:
		copy(unsafe.Slice((*byte)(to), n*p.size), unsafe.Slice((*byte)(from), n*p.size))
	case p.size == 1:
		copyApart[uint8](to, toStep, from, fromStep, n)
	default:
		copyApart[uint16](to, toStep, from, fromStep, n)
	}
}

func copyApart[T any](to unsafe.Pointer, toStep int, from unsafe.Pointer, fromStep, n int) {
	for i := range n {
		*(*T)(unsafe.Add(to, i*toStep)) = *(*T)(unsafe.Add(from, i*fromStep))
	}
}

var portableMovers = movers{
	copyRuns: copyRunsPortably, weave: [2]func(move){weavePortably[uint8], weavePortably[uint16]},
	copyRows: func(m move) {
		for row := range m.rows {
			copyApart[[StepBytes]byte](unsafe.Add(m.to, row*StepBytes), m.toNext, unsafe.Add(m.from, row*m.fromRow), StepBytes, m.count)
		}
	},
	transpose: func(m move) {
		for n := range m.count {
			t := (*tile)(unsafe.Add(m.to, n*tileBytes))
			for i := range t {
				for j := range i {
					t[i][j], t[j][i] = t[j][i], t[i][j]
				}
			}
		}
	},
}

func weavePortably[T uint8 | uint16](m move) {
	size := int(unsafe.Sizeof(T(0)))
	for row := range m.rows * wordBytes / size {
		to := unsafe.Add(m.to, row*size/wordBytes*StepBytes+row*size%wordBytes)
		for n := range m.count {
			copyApart[T](unsafe.Add(to, n*m.toNext), wordBytes, unsafe.Add(m.from, row*m.fromRow+n*Side*size), size, Side)
		}
	}
}

// leastRunBytes is the shortest run that the movers' copyRuns takes.
const leastRunBytes = 16

func copyRunsPortably(m move) {
	for row := range m.rows {
		copy(unsafe.Slice((*byte)(unsafe.Add(m.to, row*m.toNext)), m.count), unsafe.Slice((*byte)(unsafe.Add(m.from, row*m.fromRow)), m.count))
	}
}
