//go:build !nocuda && linux && !android && (amd64 || arm64)

package driver

import (
	"runtime"
	"sync"

	"github.com/ebitengine/purego"
)

// errUnsupported is nil where libraries can be loaded.
var errUnsupported error

func dlopen(path string) (uintptr, error) {
	runtime.LockOSThread() // dlerror's message belongs to the thread.
	defer runtime.UnlockOSThread()
	return purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_LOCAL)
}

func dlclose(handle uintptr) { _ = purego.Dlclose(handle) }

func dlsym(handle uintptr, name string) (uintptr, error) {
	return purego.Dlsym(handle, name)
}

// frames holds argument lists. SyscallN moves its list to the heap, so a new
// one for each call would be an allocation for each launch.
var frames = sync.Pool{New: func() any { return new([16]uintptr) }}

// invoke calls a C function whose arguments are all integers or pointers.
func invoke(fn uintptr, args ...uintptr) uintptr {
	frame := frames.Get().(*[16]uintptr)
	list := frame[:len(args)]
	copy(list, args)
	result, _, _ := purego.SyscallN(fn, list...)
	frames.Put(frame)
	return result
}
