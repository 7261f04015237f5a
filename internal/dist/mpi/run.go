package mpi

import (
	"context"
	"unsafe"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/dist/collective"
	"github.com/tenon/tenon/internal/op"
)

// pieceBytes bounds the data of one MPI call, and so the communicator's buffers and MPI's 32-bit counts.
const pieceBytes = 8 << 20

// Run makes a call, and returns when it is done. No data moves unless all ranks have made the same one.
func (c *Comm) Run(call *collective.Call, q tenon.Queue, buffers []tenon.Buffer) error {
	if c.broken != nil {
		return c.broken
	}
	c.awaited = q.Awaited
	all, err := c.AllGather(context.Background(), unsafe.Slice((*byte)(unsafe.Pointer(&call.Header)), unsafe.Sizeof(call.Header)))
	if err != nil {
		return err
	}
	copy(backend.Bytes(c.headers), all)
	if err := collective.Compare(c.headers, c.place.Rank); err != nil {
		if collective.Lasts(err, c.headers) {
			c.broken = err
		}
		return err
	}
	switch call.Kind {
	case collective.AllReduce:
		return c.runAllReduce(call.Reduction, buffers)
	case collective.Broadcast:
		return c.runBroadcast(call.Root, buffers)
	case collective.AllGather:
		return c.runAllGather(buffers[0].Bytes())
	case collective.ReduceScatter:
		return c.runReduceScatter(call.Reduction, buffers[0])
	}
	return nil
}

// A span is some consecutive elements of a buffer.
type span struct {
	dtype tenon.DType
	data  []byte
}

func (s span) len() int { return len(s.data) / s.dtype.Size() }

// wireType is the type in which elements travel. MPI has no half precision, so those are summed in float32 and rounded once.
func wireType(t tenon.DType) tenon.DType {
	if t == tenon.Float16 || t == tenon.BFloat16 {
		return tenon.Float32
	}
	return t
}

// inPieces cuts spans into lists that fit one call each, and in which all have one wire type.
func inPieces(spans []span) (pieces [][]span) {
	room, last := 0, tenon.DType(0)
	for _, s := range spans {
		for wire := wireType(s.dtype); len(s.data) > 0; {
			if room == 0 || wire != last {
				pieces, room, last = append(pieces, nil), pieceBytes/wire.Size(), wire
			}
			count := min(room, s.len())
			pieces[len(pieces)-1] = append(pieces[len(pieces)-1], span{s.dtype, s.data[:count*s.dtype.Size()]})
			s.data, room = s.data[count*s.dtype.Size():], room-count
		}
	}
	return pieces
}

func elements[T any](data []byte) []T {
	var element T
	return backend.Slice[T](backend.HostPtr(data), len(data)/int(unsafe.Sizeof(element)))
}

// pack copies spans end to end into the send buffer, in their wire type, and returns the number of elements.
func (c *Comm) pack(spans []span) (count int) {
	size := wireType(spans[0].dtype).Size()
	for _, s := range spans {
		count += s.len()
	}
	c.reserve(count * size)
	wire := c.send
	for _, s := range spans {
		if wireType(s.dtype) == s.dtype {
			copy(wire, s.data)
		} else {
			to, widen := elements[float32](wire), op.FromFloat16
			if s.dtype == tenon.BFloat16 {
				widen = op.FromBFloat16
			}
			for i, bits := range elements[uint16](s.data) {
				to[i] = widen(bits)
			}
		}
		wire = wire[s.len()*size:]
	}
	return count
}

// unpack undoes pack. It divides by the divisor, which must be 1 unless the type is a float.
func unpack(spans []span, wire []byte, divisor int) {
	for _, s := range spans {
		switch {
		case wireType(s.dtype) != s.dtype:
			from, to, narrow := elements[float32](wire), elements[uint16](s.data), op.ToFloat16
			if s.dtype == tenon.BFloat16 {
				narrow = op.ToBFloat16
			}
			for i := range to {
				to[i] = narrow(from[i] / float32(divisor))
			}
		case divisor == 1:
			copy(s.data, wire)
		case s.dtype == tenon.Float32:
			divide(elements[float32](s.data), elements[float32](wire), float32(divisor))
		default:
			divide(elements[float64](s.data), elements[float64](wire), float64(divisor))
		}
		wire = wire[s.len()*wireType(s.dtype).Size():]
	}
}

func divide[T float32 | float64](to, from []T, divisor T) {
	for i, v := range from[:len(to)] {
		to[i] = v / divisor
	}
}

// reduction returns MPI's type and operator, and what the result is to be divided by.
func (c *Comm) reduction(r collective.Reduction, t tenon.DType) (datatype, operator uintptr, divisor int) {
	switch wireType(t) {
	case tenon.Float32:
		datatype = c.float32
	case tenon.Float64:
		datatype = c.float64
	case tenon.Int32:
		datatype = c.int32
	default:
		datatype = c.int64
	}
	if divisor = 1; r == collective.Mean {
		divisor = c.place.Size
	}
	return datatype, [...]uintptr{collective.Sum: c.sum, collective.Mean: c.sum, collective.Min: c.min, collective.Max: c.max}[r], divisor
}

func (c *Comm) runAllReduce(r collective.Reduction, buffers []tenon.Buffer) error {
	spans := make([]span, len(buffers))
	for i, b := range buffers {
		spans[i] = span{b.Type(), b.Bytes()}
	}
	for _, piece := range inPieces(spans) {
		count := int32(c.pack(piece))
		datatype, operator, divisor := c.reduction(r, piece[0].dtype)
		err := c.complete(context.Background(), "MPI_Iallreduce", dataSpin, func() int32 {
			return c.allReduce(&c.send[0], &c.receive[0], count, datatype, operator, c.world, &c.request)
		})
		if err != nil {
			return err
		}
		unpack(piece, c.receive, divisor)
	}
	return nil
}

func (c *Comm) runBroadcast(root int, buffers []tenon.Buffer) error {
	spans := make([]span, len(buffers))
	for i, b := range buffers {
		spans[i] = span{tenon.Uint8, b.Bytes()}
	}
	for _, piece := range inPieces(spans) {
		count := int32(c.pack(piece))
		err := c.complete(context.Background(), "MPI_Ibcast", dataSpin, func() int32 {
			return c.broadcast(&c.send[0], count, c.byte, int32(root), c.world, &c.request)
		})
		if err != nil {
			return err
		}
		unpack(piece, c.send, 1)
	}
	return nil
}

// acrossParts cuts a buffer that has a part for each rank into pieces, each with the same span of every part.
func (c *Comm) acrossParts(whole span) (pieces [][]span) {
	partBytes := len(whole.data) / c.place.Size
	stride := max(pieceBytes/c.place.Size/wireType(whole.dtype).Size(), 1) * whole.dtype.Size()
	for start := 0; start < partBytes; start += stride {
		piece := make([]span, c.place.Size)
		for rank := range piece {
			piece[rank] = span{whole.dtype, whole.data[rank*partBytes:][start:min(start+stride, partBytes)]}
		}
		pieces = append(pieces, piece)
	}
	return pieces
}

func (c *Comm) runAllGather(data []byte) error {
	for _, piece := range c.acrossParts(span{tenon.Uint8, data}) {
		all, err := c.gather(context.Background(), piece[c.place.Rank].data, dataSpin)
		if err != nil {
			return err
		}
		unpack(piece, all, 1)
	}
	return nil
}

func (c *Comm) runReduceScatter(r collective.Reduction, b tenon.Buffer) error {
	datatype, operator, divisor := c.reduction(r, b.Type())
	for _, piece := range c.acrossParts(span{b.Type(), b.Bytes()}) {
		count := int32(c.pack(piece) / c.place.Size)
		err := c.complete(context.Background(), "MPI_Ireduce_scatter_block", dataSpin, func() int32 {
			return c.reduceScatter(&c.send[0], &c.receive[0], count, datatype, operator, c.world, &c.request)
		})
		if err != nil {
			return err
		}
		unpack(piece[c.place.Rank:][:1], c.receive, divisor)
	}
	return nil
}
