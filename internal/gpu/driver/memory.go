package driver

import "unsafe"

var (
	cuMemAlloc        = cudaProcs.add("cuMemAlloc_v2")
	cuMemFree         = cudaProcs.add("cuMemFree_v2")
	cuMemHostAlloc    = cudaProcs.add("cuMemHostAlloc")
	cuMemFreeHost     = cudaProcs.add("cuMemFreeHost")
	cuMemcpyHtoDAsync = cudaProcs.add("cuMemcpyHtoDAsync_v2")
	cuMemcpyDtoHAsync = cudaProcs.add("cuMemcpyDtoHAsync_v2")
	cuMemcpyDtoDAsync = cudaProcs.add("cuMemcpyDtoDAsync_v2")
	cuMemsetD8Async   = cudaProcs.add("cuMemsetD8Async")
)

// A Ptr is an address on the GPU.
type Ptr = uintptr

// Alloc returns GPU memory, aligned to 256 bytes.
func Alloc(bytes int) (Ptr, error) {
	var p Ptr
	err := cuMemAlloc.cuda(uintptr(unsafe.Pointer(&p)), uintptr(bytes))
	return p, err
}

// Free waits for the GPU and returns what Alloc gave.
func Free(p Ptr) error { return cuMemFree.hot(p) }

// Pinned is page-locked host memory, outside Go's heap.
type Pinned []byte

// AllocPinned returns host memory that copies at the full speed of the bus.
func AllocPinned(bytes int) (Pinned, error) {
	var p *byte
	if err := cuMemHostAlloc.cuda(uintptr(unsafe.Pointer(&p)), uintptr(bytes), hostAllocDeviceMap); err != nil {
		return nil, err
	}
	return unsafe.Slice(p, bytes), nil
}

// Addr returns the address of p, which kernels can use too.
func (p Pinned) Addr() Ptr { return uintptr(unsafe.Pointer(unsafe.SliceData(p))) }

// Free returns what AllocPinned gave.
func (p Pinned) Free() error { return cuMemFreeHost.hot(p.Addr()) }

// Upload queues a copy to the GPU.
func (s Stream) Upload(dst Ptr, src Pinned) error {
	return cuMemcpyHtoDAsync.hot(dst, src.Addr(), uintptr(len(src)), uintptr(s))
}

// Download queues a copy from the GPU.
func (s Stream) Download(dst Pinned, src Ptr) error {
	return cuMemcpyDtoHAsync.hot(dst.Addr(), src, uintptr(len(dst)), uintptr(s))
}

// Copy queues a copy within the GPU.
func (s Stream) Copy(dst, src Ptr, bytes int) error {
	return cuMemcpyDtoDAsync.hot(dst, src, uintptr(bytes), uintptr(s))
}

// Fill queues the setting of bytes to a value.
func (s Stream) Fill(dst Ptr, value byte, bytes int) error {
	return cuMemsetD8Async.hot(dst, uintptr(value), uintptr(bytes), uintptr(s))
}
