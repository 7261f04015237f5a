// Package driver binds libcuda, NVRTC, cuBLASLt and cuDNN without cgo. Each library is
// found and loaded on first need.
//
// Calls that touch a GPU need its context on the calling thread: see
// [Context.Enter].
package driver

import (
	"bytes"
	"fmt"
	"strings"
	"unsafe"
)

// A Library is a loaded shared library.
type Library struct {
	Path                string
	Major, Minor, Patch int
}

// Version returns the version as NVIDIA writes it.
func (l Library) Version() string {
	if l.Patch == 0 {
		return fmt.Sprintf("%d.%d", l.Major, l.Minor)
	}
	return fmt.Sprintf("%d.%d.%d", l.Major, l.Minor, l.Patch)
}

// A proc is a C function of a library that may not be loaded yet.
type proc struct {
	name string
	addr uintptr
}

// procs lists the functions that one library must have.
type procs []*proc

func (ps *procs) add(name string) *proc {
	p := &proc{name: name}
	*ps = append(*ps, p)
	return p
}

func (ps procs) resolve(handle uintptr) error {
	for _, p := range ps {
		addr, err := dlsym(handle, p.name)
		if err != nil {
			return fmt.Errorf("it lacks %s, so it is too old", p.name)
		}
		p.addr = addr
	}
	return nil
}

// call calls p. Arguments written as uintptr(unsafe.Pointer(x)) are moved off
// the stack, which Go may relocate, and kept alive; that costs allocations, so
// hot paths use invoke, with pointers that are on the heap already.
//
//go:uintptrescapes
func (p *proc) call(args ...uintptr) uintptr {
	return invoke(p.addr, args...)
}

func cString(s string) *byte { return &append([]byte(s), 0)[0] }

// goString copies a C string.
func goString(p *byte) string {
	var s strings.Builder
	for ; p != nil && *p != 0; p = (*byte)(unsafe.Add(unsafe.Pointer(p), 1)) {
		s.WriteByte(*p)
	}
	return s.String()
}

// returnedString copies the C string that a function returned.
func returnedString(result uintptr) string {
	return goString(*(**byte)(unsafe.Pointer(&result)))
}

func trimNUL(b []byte) string {
	before, _, _ := bytes.Cut(b, []byte{0})
	return string(before)
}

// fileOf asks the loader which file holds a function, and otherwise returns fallback.
func fileOf(handle uintptr, p *proc, fallback string) string {
	addr, err := dlsym(handle, "dladdr")
	if err != nil {
		return fallback
	}
	var info struct {
		file                 *byte
		base, symbol, offset uintptr
	}
	dladdr := proc{addr: addr}
	if int32(dladdr.call(p.addr, uintptr(unsafe.Pointer(&info)))) == 0 {
		return fallback
	}
	return goString(info.file)
}
