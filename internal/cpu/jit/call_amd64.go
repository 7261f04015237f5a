//go:build !noasm

package jit

import "unsafe"

//go:noescape
func call(entry unsafe.Pointer, b *Block, scalars unsafe.Pointer)

// publish has nothing to do, as x86 keeps its caches coherent.
func publish([]byte) {}

// Fence makes the stores of a streaming loop visible to other threads.
func Fence()
