//go:build !noasm

package jit

import "unsafe"

//go:noescape
func call(entry unsafe.Pointer, b *Block, scalars unsafe.Pointer)

// publish makes new code visible to the instruction cache of every core.
//
//go:noescape
func publish(code []byte)

// Fence has nothing to do, as no loop stores past the cache here.
func Fence() {}
