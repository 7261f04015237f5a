//go:build !nocuda && linux && !android && (amd64 || arm64)

package dl

import (
	"fmt"
	"runtime"

	"github.com/ebitengine/purego"
)

// Open loads a library so that the plug-ins that it loads in turn can see its symbols.
func Open(path string) (Library, error) {
	runtime.LockOSThread() // dlerror's message belongs to the thread.
	defer runtime.UnlockOSThread()
	handle, err := purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_GLOBAL)
	return Library(handle), err
}

// Symbol returns the address of a symbol, or 0 if the library lacks it.
func (l Library) Symbol(name string) uintptr {
	address, _ := purego.Dlsym(uintptr(l), name)
	return address
}

// Bind sets Go function variables, given by their addresses, to the C functions that their keys name.
func (l Library) Bind(functions map[string]any) error {
	for name, function := range functions {
		address := l.Symbol(name)
		if address == 0 {
			return fmt.Errorf("it lacks %s", name)
		}
		purego.RegisterFunc(function, address)
	}
	return nil
}
