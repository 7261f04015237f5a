package driver

import (
	"runtime"
	"unsafe"
)

var (
	cuModuleLoadData    = cudaProcs.add("cuModuleLoadData")
	cuModuleUnload      = cudaProcs.add("cuModuleUnload")
	cuModuleGetFunction = cudaProcs.add("cuModuleGetFunction")
	cuFuncGetAttribute  = cudaProcs.add("cuFuncGetAttribute")
	cuFuncSetAttribute  = cudaProcs.add("cuFuncSetAttribute")
	cuLaunchKernel      = cudaProcs.add("cuLaunchKernel")
	cuLaunchKernelEx    = cudaProcs.add("cuLaunchKernelEx")

	cuOccupancyMaxPotentialClusterSize = cudaProcs.add("cuOccupancyMaxPotentialClusterSize")
)

// A Module is machine code on a GPU.
type Module uintptr

// LoadModule loads what Compile made.
func LoadModule(cubin []byte) (Module, error) {
	var m Module
	err := cuModuleLoadData.cuda(uintptr(unsafe.Pointer(&m)), uintptr(unsafe.Pointer(unsafe.SliceData(cubin))))
	return m, err
}

// Unload frees the module and its functions.
func (m Module) Unload() error { return cuModuleUnload.hot(uintptr(m)) }

// A Function is a kernel in a module.
type Function uintptr

// Function finds a kernel that was declared extern "C".
func (m Module) Function(name string) (Function, error) {
	var f Function
	err := cuModuleGetFunction.cuda(uintptr(unsafe.Pointer(&f)), uintptr(m), uintptr(unsafe.Pointer(cString(name))))
	return f, err
}

// Limits returns the most threads in a block of f, and the shared memory that its source declares.
func (f Function) Limits() (threads, staticShared int, err error) {
	var values [2]int32
	for i, attribute := range []uintptr{funcMaxThreads, funcStaticShared} {
		if err := cuFuncGetAttribute.cuda(uintptr(unsafe.Pointer(&values[i])), attribute, uintptr(f)); err != nil {
			return 0, 0, err
		}
	}
	return int(values[0]), int(values[1]), nil
}

// AllowShared lets f use this much shared memory, static and dynamic together, instead of the usual 48 KiB.
func (f Function) AllowShared(bytes int) error {
	_, static, err := f.Limits()
	if err != nil {
		return err
	}
	return cuFuncSetAttribute.hot(uintptr(f), funcDynamicShared, uintptr(bytes-static))
}

// PreferShared makes f set aside all the shared memory that a multiprocessor can have, and not just what its own blocks need.
func (f Function) PreferShared() error {
	return cuFuncSetAttribute.hot(uintptr(f), funcSharedPercent, 100)
}

// A Dim is the size of a grid or a block in x, y and z.
type Dim [3]int

// MaxParams is the most parameters that a kernel can have.
const MaxParams = 64

// Params holds the address of each of a kernel's arguments. It must be on the heap, as they must.
type Params [MaxParams]unsafe.Pointer

// Launch queues f, and copies its arguments before it returns. It does not allocate.
func (f Function) Launch(s Stream, grid, block *Dim, sharedBytes int, params *Params) error {
	err := cuLaunchKernel.hot(uintptr(f),
		uintptr(grid[0]), uintptr(grid[1]), uintptr(grid[2]),
		uintptr(block[0]), uintptr(block[1]), uintptr(block[2]),
		uintptr(sharedBytes), uintptr(s), heapAddress(unsafe.Pointer(params)), 0)
	runtime.KeepAlive(params)
	return err
}

type launchConfig struct {
	grid, block [3]uint32
	sharedBytes uint32
	stream      Stream
	attributes  *launchAttribute
	count       uint32
}

type launchAttribute struct {
	id    uint32
	value [8]uint64
}

// CanOverlap reports whether a chip can overlap launches, in graphs too.
func CanOverlap(arch int) bool {
	lib, err := LoadCUDA()
	return err == nil && arch >= 90 && (lib.Major > 12 || lib.Minor >= 3)
}

// LaunchOptions are what a launch can ask for from sm_90 on. They must be on the heap.
type LaunchOptions struct {
	Overlapped bool // the kernel waits for the one before it by itself, and so may start sooner
	Cluster    int  // if above 1, the blocks along x that form a cluster

	config     launchConfig
	attributes [2]launchAttribute
}

// LaunchWith is Launch with options.
func (f Function) LaunchWith(o *LaunchOptions, s Stream, grid, block *Dim, sharedBytes int, params *Params) error {
	config, attributes := &o.config, &o.attributes
	*config = launchConfig{sharedBytes: uint32(sharedBytes), stream: s, attributes: &attributes[0]}
	if o.Overlapped {
		attributes[config.count] = launchAttribute{launchOverlapped, [8]uint64{1}}
		config.count++
	}
	if o.Cluster > 1 {
		attributes[config.count] = clusterAttribute(o.Cluster)
		config.count++
	}
	for axis := range grid {
		config.grid[axis], config.block[axis] = uint32(grid[axis]), uint32(block[axis])
	}
	err := cuLaunchKernelEx.hot(heapAddress(unsafe.Pointer(config)), uintptr(f), heapAddress(unsafe.Pointer(params)), 0)
	runtime.KeepAlive(o)
	runtime.KeepAlive(params)
	return err
}

// clusterAttribute has the three 32-bit sizes of a cluster that is a line of blocks.
func clusterAttribute(blocks int) launchAttribute {
	return launchAttribute{launchCluster, [8]uint64{uint64(blocks) | 1<<32, 1}}
}

// AllowLargeClusters lets f have more than the 8 blocks in a cluster that every chip allows.
// It returns the most that this one does, for blocks of the given size.
func (f Function) AllowLargeClusters(threads, sharedBytes int) (int, error) {
	if err := cuFuncSetAttribute.hot(uintptr(f), funcLargeClusters, 1); err != nil {
		return 0, err
	}
	var blocks int32
	config := &launchConfig{grid: [3]uint32{16, 1, 1}, block: [3]uint32{uint32(threads), 1, 1}, sharedBytes: uint32(sharedBytes)}
	err := cuOccupancyMaxPotentialClusterSize.cuda(uintptr(unsafe.Pointer(&blocks)), uintptr(f), uintptr(unsafe.Pointer(config)))
	return int(blocks), err
}

// escape is never written; see heapAddress.
var escape struct {
	on bool
	to unsafe.Pointer
}

// heapAddress returns p as an integer. The compiler must assume that p is
// stored, so it keeps the target on the heap, where nothing moves.
func heapAddress(p unsafe.Pointer) uintptr {
	if escape.on {
		escape.to = p
	}
	return uintptr(p)
}
