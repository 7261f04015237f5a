package driver

import (
	"runtime"
	"unsafe"
)

var cuTensorMapEncodeTiled = cudaProcs.add("cuTensorMapEncodeTiled")

// TensorMapBytes is the size of a tensor map, and enough alignment for one.
const TensorMapBytes = 128

// A TensorMap has room for the description of a tensor that Hopper's copy engine reads.
type TensorMap [2 * TensorMapBytes]byte

// Pointer returns the aligned address of the description.
func (m *TensorMap) Pointer() unsafe.Pointer {
	return unsafe.Pointer(&m[-heapAddress(unsafe.Pointer(m))%TensorMapBytes])
}

// Tiling describes a tensor of 16-bit elements, from its adjacent axis
// outwards, and the box that one copy takes from it. A box lands in shared
// memory with zeros for what lies outside the tensor: in the 64-byte swizzle
// if it is 32 elements wide, and otherwise in the 128-byte one.
type Tiling struct {
	Sizes   [3]uint64
	Strides [2]uint64 // in bytes, of the outer axes
	Box     [3]uint32
}

var everyElement = [3]uint32{1, 1, 1}

// Encode describes the tensor at an address. It does not allocate.
func (m *TensorMap) Encode(b Boxes, at Ptr) error { return b.encode(m, at) }

// Boxes is a *Tiling or a *Lattice.
type Boxes interface {
	encode(m *TensorMap, at Ptr) error
}

// A Lattice is a Tiling of five axes, whose box takes one element in each step
// along them.
type Lattice struct {
	Sizes      [5]uint64
	Strides    [4]uint64
	Box, Steps [5]uint32
}

// The limits of a Lattice, along any axis.
const (
	MaxLatticeBox  = 256
	MaxLatticeStep = 8
)

func swizzleFor(width uint32) uintptr {
	if width == 32 {
		return tensorMapSwizzle64
	}
	return tensorMapSwizzle128
}

func (l *Lattice) encode(m *TensorMap, at Ptr) error {
	err := cuTensorMapEncodeTiled.hot(uintptr(m.Pointer()), tensorMapUint16, uintptr(len(l.Sizes)), at,
		heapAddress(unsafe.Pointer(&l.Sizes)), heapAddress(unsafe.Pointer(&l.Strides)), heapAddress(unsafe.Pointer(&l.Box)),
		heapAddress(unsafe.Pointer(&l.Steps)), tensorMapNotInterleaved, swizzleFor(l.Box[0]), tensorMapFetch128, tensorMapFillZeros)
	runtime.KeepAlive(m)
	runtime.KeepAlive(l)
	return err
}

func (t *Tiling) encode(m *TensorMap, at Ptr) error {
	err := cuTensorMapEncodeTiled.hot(uintptr(m.Pointer()), tensorMapUint16, uintptr(len(t.Sizes)), at,
		heapAddress(unsafe.Pointer(&t.Sizes)), heapAddress(unsafe.Pointer(&t.Strides)), heapAddress(unsafe.Pointer(&t.Box)),
		heapAddress(unsafe.Pointer(&everyElement)), tensorMapNotInterleaved, swizzleFor(t.Box[0]), tensorMapFetch128, tensorMapFillZeros)
	runtime.KeepAlive(m)
	runtime.KeepAlive(t)
	return err
}
