package amx

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// Windows is the A of a convolution. It has a row for each pixel of the result, with that pixel's window
// tap after tap. Only the piece in use is ever unfolded.
type Windows struct {
	Packer
	op.Window
	// The source is a batch of channels-last images.
	Operand, Channels int
	// Columns makes the windows the B of a filter's gradient, with a row of K for each pixel.
	Columns bool
	// Padding, if not nil, returns the byte that lies outside the images. Otherwise it is 0.
	Padding func(*backend.Call) byte
}

// Source returns the windows, or a plain matrix if each of them is its own pixel.
func (w Windows) Source() Source {
	if w.Taps() == 1 && w.Stride == [2]int{1, 1} && w.Pad == [2]int{} && w.In == w.Out {
		m := &Matrix{Packer: w.Packer, Columns: w.Columns, Line: w.Channels * w.size, Element: w.size, First: Argument(w.Operand)}
		if w.Columns {
			m.Line, m.Element = m.Element, m.Line
		}
		return m
	}
	if w.Columns {
		return windowColumns{&w}
	}
	return &w
}

// Filter returns the B that goes with the windows. The filter's strides, in elements, are along the
// result's channels, the source's channels, and the rows and the columns of taps. Its first tap lies at origin.
func (w Windows) Filter(operand, origin int, strides [4]int) *Matrix {
	m := &Matrix{Packer: w.Packer, Columns: true, Line: strides[0] * w.size, Element: strides[1] * w.size, First: Argument(operand), TapLength: w.Channels}
	even := true
	for tap := range w.Taps() {
		m.Taps = append(m.Taps, (origin+tap/w.Size[1]*strides[2]+tap%w.Size[1]*strides[3])*w.size)
		even = even && m.Taps[tap] == tap*w.Channels*m.Element
	}
	if even {
		m.Taps = nil
	}
	return m
}

// Load implements Source.
func (w *Windows) Load(p Piece, room unsafe.Pointer) Tiles {
	bytes, steps := p.Depth*w.size, w.Steps(p.Depth)
	to := InRows(room, steps*StepBytes|StepBytes)
	for i := 0; bytes%StepBytes != 0 && i < p.Lines; i++ {
		*(*[StepBytes]byte)(unsafe.Add(room, i*to.Row+(steps-1)*StepBytes)) = [StepBytes]byte{}
	}
	w.unfold(room, to.Row, &p)
	return to
}

// An unfolding copies one stretch of the windows of some pixels that lie side by side.
type unfolding struct {
	to           unsafe.Pointer
	toRow        int
	pixels, size int            // The size is that of the stretch, in bytes.
	row          unsafe.Pointer // of the source, or nil if it is all padding
	start        int            // the first pixel's offset in the row, which may lie outside it
	padding      byte
}

// unfold writes a piece as rows that are toRow bytes apart.
func (w *Windows) unfold(to unsafe.Pointer, toRow int, p *Piece) {
	u, pixelBytes, stretchTaps := unfolding{toRow: toRow}, w.Channels*w.size, 1
	if w.Padding != nil {
		u.padding = w.Padding(p.Call)
	}
	if w.Dilation[1] == 1 { // A row of taps is then one run of memory.
		stretchTaps = w.Size[1]
	}
	stretchBytes, first, end := stretchTaps*pixelBytes, p.Start*w.size, (p.Start+p.Depth)*w.size
	firstStretch := first / stretchBytes
	firstTapRow, firstTapColumn := firstStretch*stretchTaps/w.Size[1], firstStretch*stretchTaps%w.Size[1]
	for done := 0; done < p.Lines; done += u.pixels {
		outRow, outColumn := (p.Line+done)/w.Out[1], (p.Line+done)%w.Out[1]
		image, outRow := outRow/w.Out[0], outRow%w.Out[0]
		u.pixels = min(w.Out[1]-outColumn, p.Lines-done)
		for at, tapRow, tapColumn := firstStretch*stretchBytes, firstTapRow, firstTapColumn; at < end; at += stretchBytes {
			skipped := max(first-at, 0)
			column, _ := w.Window.Source(1, outColumn, tapColumn)
			u.to, u.size, u.start, u.row = unsafe.Add(to, done*toRow+at+skipped-first), min(stretchBytes, end-at)-skipped, column*pixelBytes+skipped, nil
			if row, inside := w.Window.Source(0, outRow, tapRow); inside {
				u.row = p.Call.Args[w.Operand].Add((image*w.In[0] + row) * w.In[1] * pixelBytes).Host()
			}
			w.copyStretch(&u)
			if tapColumn += stretchTaps; tapColumn == w.Size[1] {
				tapRow, tapColumn = tapRow+1, 0
			}
		}
	}
}

func (w *Windows) copyStretch(u *unfolding) {
	rowBytes, stride := w.In[1]*w.Channels*w.size, w.Stride[1]*w.Channels*w.size
	// atEdge copies a pixel's stretch if some of it is padding.
	atEdge := func(pixel int) bool {
		start := u.start + pixel*stride
		if u.row != nil && start >= 0 && start+u.size <= rowBytes {
			return false
		}
		to, low, high := unsafe.Slice((*byte)(unsafe.Add(u.to, pixel*u.toRow)), u.size), max(-start, 0), min(rowBytes-start, u.size)
		if u.row == nil || low >= high {
			low, high = 0, 0
		} else {
			copy(to[low:high], unsafe.Slice((*byte)(unsafe.Add(u.row, start+low)), high-low))
		}
		fill(to[:low], u.padding)
		fill(to[high:], u.padding)
		return true
	}
	first, end := 0, u.pixels
	for first < end && atEdge(first) {
		first++
	}
	for first < end && atEdge(end-1) {
		end--
	}
	if first == end {
		return
	}
	m := move{unsafe.Add(u.to, first*u.toRow), unsafe.Add(u.row, u.start+first*stride), u.toRow, stride, end - first, u.size}
	if u.size < leastRunBytes {
		copyRunsPortably(m)
	} else {
		w.copyRuns(m)
	}
}

func fill(bytes []byte, v byte) {
	if v == 0 || len(bytes) == 0 {
		clear(bytes)
		return
	}
	word, done := uint64(v)*0x0101010101010101, 0
	for ; done+8 <= min(len(bytes), StepBytes); done += 8 {
		*(*uint64)(unsafe.Pointer(&bytes[done])) = word
	}
	for bytes[0], done = v, max(done, 1); done < len(bytes); {
		done += copy(bytes[done:], bytes[:done])
	}
}

// Region implements Source. It has the pixels under the piece's last row of taps, as the rows above were read for earlier pieces.
func (w *Windows) Region(p Piece) Region {
	pixelBytes := w.Channels * w.size
	source := func(pixel int) int {
		row, _ := w.Window.Source(0, pixel/w.Out[1]%w.Out[0], (p.Start+p.Depth-1)/(w.Size[1]*w.Channels))
		return (pixel/w.Out[1]/w.Out[0]*w.In[0]+min(max(row, 0), w.In[0]-1))*w.In[1] + min(pixel%w.Out[1]*w.Stride[1], w.In[1]-1)
	}
	first := source(p.Line)
	pixels := min(source(p.Line+p.Lines-1)+1-first, p.Lines*w.Stride[1])
	return Region{First: uintptr(p.Call.Args[w.Operand].Add(first * pixelBytes).Host()), Rows: 1, Bytes: max(pixels, 1) * pixelBytes}
}

// Cycles implements Source.
func (w *Windows) Cycles() int {
	const perStretch = 8
	return copyCycles + perStretch*tileBytes/(w.Size[1]*w.Channels*w.size)
}

// windowColumns is the source for Windows.Columns.
type windowColumns struct{ *Windows }

func (p Piece) transposed() Piece {
	p.Line, p.Lines, p.Start, p.Depth = p.Start, p.Depth, p.Line, p.Lines
	return p
}

// Load unfolds a step's pixels at a time into the end of the room, and packs them from there.
func (w windowColumns) Load(p Piece, room unsafe.Pointer) Tiles {
	to, perStep, lines := InStrips(room, w.Steps(p.Depth)), StepBytes/w.size, op.RoundUp(p.Lines, Side)
	unfolded := Lines{First: to.From(lines, 0).First, Count: lines, Line: w.size, Element: lines * w.size}
	for done := 0; done < p.Depth; done += perStep {
		pixels := p.transposed()
		pixels.Line, pixels.Lines = p.Start+done, min(perStep, p.Depth-done)
		w.unfold(unfolded.First, unfolded.Element, &pixels)
		unfolded.Depth = pixels.Lines
		w.Pack(to.From(0, done/perStep), unfolded, true)
	}
	return to
}

func (w windowColumns) Region(p Piece) Region { return w.Windows.Region(p.transposed()) }

func (w windowColumns) Cycles() int { return w.Windows.Cycles() + copyCycles }
