package driver

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"unsafe"
)

var cudaProcs procs

var (
	cuInit                   = cudaProcs.add("cuInit")
	cuDriverGetVersion       = cudaProcs.add("cuDriverGetVersion")
	cuGetErrorName           = cudaProcs.add("cuGetErrorName")
	cuGetErrorString         = cudaProcs.add("cuGetErrorString")
	cuDeviceGetCount         = cudaProcs.add("cuDeviceGetCount")
	cuDeviceGet              = cudaProcs.add("cuDeviceGet")
	cuDeviceGetName          = cudaProcs.add("cuDeviceGetName")
	cuDeviceGetUUID          = cudaProcs.add("cuDeviceGetUuid_v2")
	cuDeviceGetAttribute     = cudaProcs.add("cuDeviceGetAttribute")
	cuDeviceTotalMem         = cudaProcs.add("cuDeviceTotalMem_v2")
	cuDevicePrimaryCtxRetain = cudaProcs.add("cuDevicePrimaryCtxRetain")
	cuCtxPushCurrent         = cudaProcs.add("cuCtxPushCurrent_v2")
	cuCtxPopCurrent          = cudaProcs.add("cuCtxPopCurrent_v2")
)

// A Result is a status code of libcuda.
type Result int32

// An Error is a call of libcuda that failed.
type Error struct {
	Call   string
	Result Result
}

// ContextLost reports whether every later call on this GPU will fail too.
func (e *Error) ContextLost() bool {
	switch e.Result {
	case eccUncorrectable, illegalAddress, launchTimeout, deviceAssert, hardwareStackError,
		illegalInstruction, misalignedAddress, invalidAddressSpace, invalidPC, launchFailed:
		return true
	}
	return false
}

func (e *Error) Error() string {
	var name, text *byte
	if cuGetErrorString.addr != 0 {
		cuGetErrorName.call(uintptr(e.Result), uintptr(unsafe.Pointer(&name)))
		cuGetErrorString.call(uintptr(e.Result), uintptr(unsafe.Pointer(&text)))
	}
	message := fmt.Sprintf("%s: CUDA error %d", e.Call, e.Result)
	if name != nil {
		message = fmt.Sprintf("%s: %s (%s)", e.Call, goString(text), goString(name))
	}
	if e.ContextLost() {
		message += "; a kernel faulted, so the CUDA context is lost with all its memory, and this process cannot use the GPU again"
	}
	return message
}

// cuda calls a function of libcuda; see proc.call.
//
//go:uintptrescapes
func (p *proc) cuda(args ...uintptr) error { return p.hot(args...) }

// hot calls a function of libcuda without allocating. No argument may point into a Go stack.
func (p *proc) hot(args ...uintptr) error {
	if result := Result(invoke(p.addr, args...)); result != 0 {
		return &Error{Call: p.name, Result: result}
	}
	return nil
}

// LoadCUDA loads libcuda. Its version is the newest CUDA that the driver supports.
func LoadCUDA() (Library, error) { return loadCUDA() }

var loadCUDA = sync.OnceValues(func() (Library, error) {
	if errUnsupported != nil {
		return Library{}, errUnsupported
	}
	const file = "libcuda.so.1"
	handle, err := dlopen(file)
	// Containers and WSL mount the driver where the loader may not look.
	for _, root := range append(roots(), "/usr/local/nvidia", "/usr/lib/wsl") {
		for _, path := range filesIn(root, file) {
			if err != nil {
				handle, err = dlopen(path)
			}
		}
	}
	if err != nil {
		return Library{}, fmt.Errorf("the NVIDIA driver was not found (%w). Install it from your distribution "+
			"or from https://www.nvidia.com/drivers; start a container with --gpus all", err)
	}
	const upgrade = "; install an NVIDIA driver of version 525 or later"
	if err := cudaProcs.resolve(handle); err != nil {
		return Library{}, fmt.Errorf("%s: %w"+upgrade, file, err)
	}
	var version int32
	if err := cuDriverGetVersion.cuda(uintptr(unsafe.Pointer(&version))); err != nil {
		return Library{}, err
	}
	lib := Library{Path: fileOf(handle, cuInit, file), Major: int(version / 1000), Minor: int(version % 1000 / 10)}
	if lib.Major < majors[len(majors)-1] {
		return Library{}, fmt.Errorf("the NVIDIA driver supports only CUDA %s"+upgrade, lib.Version())
	}
	return lib, nil
})

// DeviceCount starts the driver and returns how many GPUs it shows, which is
// at least one unless there is an error.
func DeviceCount() (int, error) {
	if _, err := LoadCUDA(); err != nil {
		return 0, err
	}
	var count int32
	err := cuInit.cuda(0)
	if err == nil {
		err = cuDeviceGetCount.cuda(uintptr(unsafe.Pointer(&count)))
	}
	if failed, ok := errors.AsType[*Error](err); err != nil && (!ok || failed.Result != noDevice) {
		return 0, fmt.Errorf("the NVIDIA driver does not start (see what nvidia-smi says): %w", err)
	}
	if count == 0 {
		return 0, errors.New("the NVIDIA driver shows no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES")
	}
	return int(count), nil
}

// DeviceUUID returns a name that is the same for one GPU in every process. DeviceCount must have succeeded.
func DeviceUUID(ordinal int) (string, error) {
	var device int32
	var uuid [16]byte
	err := cuDeviceGet.cuda(uintptr(unsafe.Pointer(&device)), uintptr(ordinal))
	if err == nil {
		err = cuDeviceGetUUID.cuda(uintptr(unsafe.Pointer(&uuid)), uintptr(device))
	}
	return fmt.Sprintf("%x", uuid), err
}

// Properties describes a GPU.
type Properties struct {
	Name            string
	Arch            int // the compute capability: 90 for 9.0
	Multiprocessors int
	SharedBytes     int // the most shared memory that a block can ask for
	L2Bytes         int
	MemoryBytes     int64
}

// A Context is the primary context of a GPU, which other users of CUDA in the
// process share. It lasts as long as the process.
type Context struct {
	Properties
	handle uintptr
}

// OpenContext starts the GPU with the given ordinal.
func OpenContext(ordinal int) (*Context, error) {
	count, err := DeviceCount()
	if err != nil {
		return nil, err
	}
	if ordinal < 0 || ordinal >= count {
		return nil, fmt.Errorf("there is no GPU %d: the driver shows %d, numbered from 0", ordinal, count)
	}
	var device int32
	if err := cuDeviceGet.cuda(uintptr(unsafe.Pointer(&device)), uintptr(ordinal)); err != nil {
		return nil, err
	}
	c := new(Context)
	attribute := func(id uintptr) int {
		var value int32
		err = errors.Join(err, cuDeviceGetAttribute.cuda(uintptr(unsafe.Pointer(&value)), id, uintptr(device)))
		return int(value)
	}
	c.Arch = 10*attribute(attrMajor) + attribute(attrMinor)
	c.Multiprocessors = attribute(attrMultiprocessors)
	c.SharedBytes = attribute(attrSharedBytes)
	c.L2Bytes = attribute(attrL2Bytes)
	var name [256]byte
	err = errors.Join(err,
		cuDeviceGetName.cuda(uintptr(unsafe.Pointer(&name)), uintptr(len(name)), uintptr(device)),
		cuDeviceTotalMem.cuda(uintptr(unsafe.Pointer(&c.MemoryBytes)), uintptr(device)),
		cuDevicePrimaryCtxRetain.cuda(uintptr(unsafe.Pointer(&c.handle)), uintptr(device)))
	if err != nil {
		return nil, err
	}
	c.Name = trimNUL(name[:])
	return c, nil
}

// Enter locks the goroutine to its thread and makes c current there, until
// Leave. Pairs of Enter and Leave nest.
func (c *Context) Enter() error {
	runtime.LockOSThread()
	err := cuCtxPushCurrent.hot(c.handle)
	if err != nil {
		runtime.UnlockOSThread()
	}
	return err
}

// Leave undoes a successful Enter.
func (c *Context) Leave() {
	_ = cuCtxPopCurrent.hot(0) // It fails only where Enter did.
	runtime.UnlockOSThread()
}

// Do calls f between Enter and Leave.
func (c *Context) Do(f func() error) error {
	if err := c.Enter(); err != nil {
		return err
	}
	defer c.Leave()
	return f()
}
