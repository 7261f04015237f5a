// Package dl loads C libraries at run time, without cgo.
package dl

// A Library is the loader's handle on a shared library.
type Library uintptr
