package qconv

import (
	"unsafe"

	"github.com/tenon/tenon/internal/op"
)

// A kernelSet serves one instruction set.
type kernelSet struct {
	lanes     int             // channels in a vector
	products  []func(product) // for one vector of channels, two, and so on
	ofNibbles []func(product) // faster ones for a uint4 input and filter, or nil
	saturates bool            // a pair of products must fit an int16
	signed    bool            // products read the patch as int8

	widenNibbles, widenBytes func(widening)
	// requantize is for 4 and 8 bits, without and with a residual. It may be empty.
	requantize [2][2]func(requantizing)
	// These are for 4 and 8 bits, and may be empty.
	toCodes, toFloats, poolToFloats [2]func(recoding)
	// eightsToCodes are for a lone channel, whose pixels they take in eights.
	eightsToCodes [2]func(recoding)
	masksLoads    bool // toCodes also takes a block that is not full
}

var portableKernels = kernelSet{lanes: op.Lanes, products: []func(product){multiplyPortably}, widenNibbles: spreadNibbles, widenBytes: flipBytes}

func multiplyPortably(p product) {
	steps := unsafe.Slice(p.steps, (uintptr(unsafe.Pointer(p.lastStep))-uintptr(unsafe.Pointer(p.steps)))/4+1)
	weights := unsafe.Slice((*[op.Lanes][4]int8)(p.weights), len(steps))
	sums := (*[chunkPixels][op.Lanes]int32)(unsafe.Pointer(p.sums))
	for i, place := range unsafe.Slice(p.places, p.groups*groupPixels) {
		total := *(*[op.Lanes]int32)(unsafe.Pointer(p.start))
		for k, step := range steps {
			x := (*[4]byte)(unsafe.Add(p.patch, place+step))
			x0, x1, x2, x3 := int32(x[0]), int32(x[1]), int32(x[2]), int32(x[3])
			for c := range total {
				w := &weights[k][c]
				total[c] += x0*int32(w[0]) + x1*int32(w[1]) + x2*int32(w[2]) + x3*int32(w[3])
			}
		}
		sums[i] = total
	}
}

func (p *widening) row(i, pixelBytes int) (src, dst []byte) {
	length := p.pixels * pixelBytes
	return unsafe.Slice((*byte)(unsafe.Add(p.src, i*(length+p.srcSkip))), length), unsafe.Slice((*byte)(unsafe.Add(p.dst, i*p.dstRow)), p.pixels*op.Lanes)
}

func spreadNibbles(p widening) {
	for i := range p.rows {
		src, dst := p.row(i, op.Lanes/2)
		for j, pair := range src {
			dst[2*j], dst[2*j+1] = pair&15, pair>>4
		}
	}
}

func flipBytes(p widening) {
	for i := range p.rows {
		src, dst := p.row(i, op.Lanes)
		for j, code := range src {
			dst[j] = code ^ byte(p.flip)
		}
	}
}

// takeFirstLanes is widen for a patch that has only the first channel.
func (u *unsigned) takeFirstLanes(p *widening) {
	step, mask, flip := u.pixelBytes, byte(1<<u.pixelBytes-1), byte(p.flip) // A block has as many bytes as each of its codes has bits.
	for i := range p.rows {
		src, dst := unsafe.Add(p.src, i*(p.pixels*step+p.srcSkip)), unsafe.Slice((*byte)(unsafe.Add(p.dst, i*p.dstRow)), p.pixels)
		for j := range dst {
			dst[j] = *(*byte)(unsafe.Add(src, j*step))&mask ^ flip
		}
	}
}

// unsigned describes a narrow code with its top bit flipped if it is signed.
type unsigned struct {
	zero, pixelBytes int
	flip             uint64
	widen            func(widening)
}

func (k *kernelSet) unsigned(c op.Code, zero int) unsigned {
	switch c {
	case op.CodeUint4:
		return unsigned{zero, op.Lanes / 2, 0, k.widenNibbles}
	case op.CodeInt8:
		return unsigned{zero + 128, op.Lanes, 0x80808080, k.widenBytes}
	default:
		return unsigned{zero, op.Lanes, 0, k.widenBytes}
	}
}

// inPatch describes the input's code as the products read it. Nibbles fit either kind of byte.
func (k *kernelSet) inPatch(c op.Code, zero int) unsigned {
	u := k.unsigned(c, zero)
	if k.signed && c != op.CodeUint4 {
		u.zero, u.flip = u.zero-128, u.flip^0x80808080
	}
	return u
}
