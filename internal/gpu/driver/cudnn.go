package driver

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"unsafe"
)

var cudnnProcs procs

var (
	cudnnGetVersion       = cudnnProcs.add("cudnnGetVersion")
	cudnnGetCudartVersion = cudnnProcs.add("cudnnGetCudartVersion")
	cudnnGetErrorString   = cudnnProcs.add("cudnnGetErrorString")
	cudnnCreate           = cudnnProcs.add("cudnnCreate")
	cudnnDestroy          = cudnnProcs.add("cudnnDestroy")
	cudnnSetStream        = cudnnProcs.add("cudnnSetStream")
	cudnnNewDescriptor    = cudnnProcs.add("cudnnBackendCreateDescriptor")
	cudnnFreeDescriptor   = cudnnProcs.add("cudnnBackendDestroyDescriptor")
	cudnnSet              = cudnnProcs.add("cudnnBackendSetAttribute")
	cudnnGet              = cudnnProcs.add("cudnnBackendGetAttribute")
	cudnnFinalize         = cudnnProcs.add("cudnnBackendFinalize")
	cudnnExecute          = cudnnProcs.add("cudnnBackendExecute")
)

// LoadCuDNN loads cuDNN, unless TENON_CUDNN is "off".
func LoadCuDNN() (Library, error) {
	if os.Getenv("TENON_CUDNN") == "off" {
		return Library{}, errors.New("TENON_CUDNN is off")
	}
	return loadCuDNN()
}

// libcudnn itself only forwards calls to this file, and aborts the process if it cannot find it.
var loadCuDNN = sync.OnceValues(toolkitLibrary{
	name:       "cuDNN",
	file:       "libcudnn_graph.so",
	ownVersion: 9,
	wheels:     map[int]string{12: "nvidia-cudnn-cu12", 13: "nvidia-cudnn-cu13"},
	open: func(handle uintptr, path string) (Library, error) {
		if err := cudnnProcs.resolve(handle); err != nil {
			return Library{}, err
		}
		cuda := int(cudnnGetCudartVersion.call()) / 1000
		if lt, err := LoadLt(); err != nil || lt.Major != cuda {
			return Library{}, fmt.Errorf("it needs the cuBLASLt of CUDA %d", cuda)
		}
		version := int(cudnnGetVersion.call())
		return Library{fileOf(handle, cudnnGetVersion, path), version / 10000, version / 100 % 100, version % 100}, nil
	},
}.load)

// cudnn calls a function of cuDNN; see proc.call.
//
//go:uintptrescapes
func (p *proc) cudnn(args ...uintptr) error { return p.hotCuDNN(args...) }

// hotCuDNN is hot for cuDNN.
func (p *proc) hotCuDNN(args ...uintptr) error {
	if status := int32(invoke(p.addr, args...)); status != 0 {
		return fmt.Errorf("%s: %s", p.name, returnedString(cudnnGetErrorString.call(uintptr(status))))
	}
	return nil
}

// A CuDNN is cuDNN's state for one stream, and for one thread at a time.
type CuDNN uintptr

// NewCuDNN loads cuDNN and starts it in the current context.
func NewCuDNN(s Stream) (CuDNN, error) {
	if _, err := LoadCuDNN(); err != nil {
		return 0, err
	}
	var h CuDNN
	if err := cudnnCreate.cudnn(uintptr(unsafe.Pointer(&h))); err != nil {
		return 0, err
	}
	if err := cudnnSetStream.hotCuDNN(uintptr(h), uintptr(s)); err != nil {
		return 0, errors.Join(err, h.Destroy())
	}
	return h, nil
}

// Destroy frees the state.
func (h CuDNN) Destroy() error { return cudnnDestroy.hotCuDNN(uintptr(h)) }

// A descriptor is any of cuDNN's objects.
type descriptor uintptr

// An attribute holds values for one attribute of a descriptor.
type attribute struct {
	name, of uintptr
	count    int
	values   unsafe.Pointer
}

func attributeOf[V any](name, of uintptr, values ...V) attribute {
	return attribute{name, of, len(values), unsafe.Pointer(&values[0])}
}

// descriptors makes descriptors that are freed together. It keeps its first error, after which it makes none.
type descriptors struct {
	all []descriptor
	err error
}

// empty returns a descriptor for cuDNN to fill.
func (ds *descriptors) empty(kind uintptr) (d descriptor) {
	if ds.err == nil {
		if ds.err = cudnnNewDescriptor.cudnn(kind, uintptr(unsafe.Pointer(&d))); ds.err == nil {
			ds.all = append(ds.all, d)
		}
	}
	return d
}

func (ds *descriptors) complete(kind uintptr, attributes ...attribute) descriptor {
	d := ds.empty(kind)
	if ds.err == nil {
		ds.err = d.fill(attributes)
	}
	return d
}

func (ds *descriptors) free() {
	for i := len(ds.all) - 1; i >= 0; i-- {
		_ = cudnnFreeDescriptor.hotCuDNN(uintptr(ds.all[i])) // Nothing could be done about a failure.
	}
	ds.all = nil
}

// fill sets attributes, whose values are on the heap, and finalises d.
func (d descriptor) fill(attributes []attribute) error {
	for _, a := range attributes {
		if err := cudnnSet.hotCuDNN(uintptr(d), a.name, a.of, uintptr(a.count), heapAddress(a.values)); err != nil {
			return err
		}
	}
	runtime.KeepAlive(attributes)
	return cudnnFinalize.hotCuDNN(uintptr(d))
}

// read fills room with an attribute's values, and returns the part that it used.
func read[V any](d descriptor, name, of uintptr, room []V) ([]V, error) {
	var count int64
	err := cudnnGet.cudnn(uintptr(d), name, of, uintptr(len(room)), uintptr(unsafe.Pointer(&count)), uintptr(unsafe.Pointer(&room[0])))
	return room[:min(int(count), len(room))], err
}
