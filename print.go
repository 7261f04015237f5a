package tenon

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/goroutine"
	"github.com/tenon/tenon/internal/op"
)

// Format implements [fmt.Formatter]. %v and %s give the type and the shape, as [Tensor.String] does, and never touch the device.
// %+v adds the values, and so do %f, %e, %g and %d, whose width and precision then apply to each value.
// Of more than 256 values, only the first and the last few along each axis are shown.
//
// Printing values waits for the device. It works in any goroutine, and for a kept tensor outside any scope, where it
// counts as a Do that reads the tensor. If there are no values, as after Free or during a capture, it prints the reason.
func (t *Tensor) Format(f fmt.State, verb rune) {
	switch {
	case verb == 'v' && f.Flag('+'):
		_, _ = fmt.Fprint(f, t.String(), t.values("%.5g", "%d"))
	case verb == 'd':
		_, _ = fmt.Fprint(f, t.String(), t.values(fmt.FormatString(f, 'g'), fmt.FormatString(f, verb)))
	case strings.ContainsRune("feEgG", verb):
		_, _ = fmt.Fprint(f, t.String(), t.values(fmt.FormatString(f, verb), "%d"))
	default:
		_, _ = fmt.Fprintf(f, fmt.FormatString(f, verb), t.String())
	}
}

// values returns what follows the type and the shape. The formats are for one element.
func (t *Tensor) values(floatFormat, intFormat string) string {
	p := printer{Tensor: t, floatFormat: floatFormat, intFormat: intFormat, positions: shownPositions(t.layout.Dims())}
	if err := p.read(); err != nil {
		if e := (*Error)(nil); errors.As(err, &e) {
			err = e.Err
		}
		return fmt.Sprintf(" (no values: %v)", err)
	}
	if t.Len() == 0 {
		return " []"
	}
	if t.Rank() < 2 {
		p.width = 0
		p.text.WriteByte(' ')
	} else {
		p.text.WriteByte('\n')
	}
	p.write(0)
	return p.text.String()
}

type printer struct {
	*Tensor
	floatFormat, intFormat string
	positions              [][]int  // that are shown, for each axis
	elements               []string // those that are shown and not yet written, in row-major order
	width                  int
	text                   strings.Builder
}

// skipped stands for the positions of an axis that are left out.
const skipped = -1

func shownPositions(shape []int) (positions [][]int) {
	const mostShown = 256
	edge, count := mostShown, func(edge int) int {
		n := 1
		for _, size := range shape {
			n *= min(size, 2*edge)
		}
		return n
	}
	if count(edge) > mostShown {
		for edge = 3; count(edge) > mostShown; {
			edge--
		}
	}
	positions = make([][]int, len(shape))
	for axis, size := range shape {
		for i := 0; i < size; i++ {
			if i == edge && size > 2*edge {
				positions[axis], i = append(positions[axis], skipped), size-edge
			}
			positions[axis] = append(positions[axis], i)
		}
	}
	return positions
}

// read fetches the shown elements through the Do that may still be computing them, or else through a new one.
func (p *printer) read() error {
	if p.mem == nil || p.freed.Load() {
		return errors.New("it was freed")
	}
	var r *run
	if owner := p.owner.Load(); owner != nil {
		r = owner.run
	} else {
		r = p.mem.shared.writer.Load()
	}
	if held, err := p.readThrough(r); held {
		return err
	}
	return p.mem.device.Infer(context.Background(), func(s *Scope) error {
		defer s.takeTurn().end()
		s.begin("Format", p.Tensor)
		return p.download(s)
	})
}

// readThrough reads the elements in a turn of its own, if the run still holds the tensor. It leaves the run's state and errors alone.
func (p *printer) readThrough(r *run) (held bool, err error) {
	r.lock.Take(goroutine.Current())
	defer r.lock.Release()
	switch {
	case p.freed.Load():
		return true, errors.New("it was freed")
	case p.mem.planned != nil:
		return true, errors.New("it is being captured")
	case p.owner.Load() == nil && r.leases[p.mem] == 0:
		return false, nil
	}
	if err := r.stream.Enter(); err != nil {
		return true, err
	}
	defer r.stream.Leave()
	defer func() {
		if recovered := recover(); recovered != nil { // Unpacking a weight may run out of memory.
			failure, typed := recovered.(*Error)
			if !typed {
				panic(recovered)
			}
			held, err = true, failure
		}
	}()
	if r.recorder == nil { // What a capture holds back has nothing to do with this tensor.
		r.finishHeld()
	}
	if p.mem.deferred != nil {
		p.mem.deferred.fill(r)
	}
	return true, p.download(&Scope{run: r})
}

func (p *printer) download(s *Scope) error {
	if p.Len() == 0 {
		return nil
	}
	if h := s.pin(p.mem); h != nil {
		defer h.pins.Add(-1)
	}
	return p.downloadFrom(s.run.stream, 0, 0)
}

func (p *printer) downloadFrom(stream backend.Stream, axis, offset int) error {
	if axis == p.Rank() {
		element, size := make([]uint64, 1), p.layout.Type.Size()
		if err := stream.Download(backend.Bytes(element)[:size], p.ptr().Add(offset*size)); err != nil {
			return err
		}
		text := p.spell(unsafe.Pointer(&element[0]))
		p.elements, p.width = append(p.elements, text), max(p.width, len(text))
		return nil
	}
	for _, i := range p.positions[axis] {
		if i == skipped {
			continue
		}
		if err := p.downloadFrom(stream, axis+1, offset+i*p.layout.Strides[axis]); err != nil {
			return err
		}
	}
	return nil
}

func (p *printer) spell(element unsafe.Pointer) string {
	switch t := p.layout.Type; {
	case t == op.Float64:
		return fmt.Sprintf(p.floatFormat, t.Load(element))
	case t.IsFloat():
		return fmt.Sprintf(p.floatFormat, float32(t.Load(element)))
	case t == op.Bool:
		return strconv.FormatBool(t.LoadInt(element) != 0)
	case t == op.Uint64:
		return fmt.Sprintf(p.intFormat, uint64(t.LoadInt(element)))
	default:
		return fmt.Sprintf(p.intFormat, t.LoadInt(element))
	}
}

// write lays the elements out in nested brackets, with a line for each row.
func (p *printer) write(axis int) {
	if axis == p.Rank() {
		fmt.Fprintf(&p.text, "%*s", p.width, p.elements[0])
		p.elements = p.elements[1:]
		return
	}
	separator := " "
	if axis < p.Rank()-1 {
		separator = strings.Repeat("\n", min(p.Rank()-1-axis, 2)) + strings.Repeat(" ", axis+1)
	}
	p.text.WriteByte('[')
	for place, i := range p.positions[axis] {
		if place > 0 {
			p.text.WriteString(separator)
		}
		if i == skipped {
			p.text.WriteString("...")
		} else {
			p.write(axis + 1)
		}
	}
	p.text.WriteByte(']')
}
