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
// memory in the 128-byte swizzle, with zeros for what lies outside the tensor.
type Tiling struct {
	Sizes   [3]uint64
	Strides [2]uint64 // in bytes, of the outer axes
	Box     [3]uint32
}

var everyElement = [3]uint32{1, 1, 1}

// Encode describes the tensor at an address. It does not allocate.
func (m *TensorMap) Encode(t *Tiling, at Ptr) error {
	err := cuTensorMapEncodeTiled.hot(uintptr(m.Pointer()), tensorMapUint16, uintptr(len(t.Sizes)), at,
		heapAddress(unsafe.Pointer(&t.Sizes)), heapAddress(unsafe.Pointer(&t.Strides)), heapAddress(unsafe.Pointer(&t.Box)),
		heapAddress(unsafe.Pointer(&everyElement)), tensorMapNotInterleaved, tensorMapSwizzle128, tensorMapFetch128, tensorMapFillZeros)
	runtime.KeepAlive(m)
	runtime.KeepAlive(t)
	return err
}
