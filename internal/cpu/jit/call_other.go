//go:build !(amd64 || arm64) || noasm

package jit

import "unsafe"

// Only host.Generic exists here, for which Compile makes no code.
func call(unsafe.Pointer, *Block, unsafe.Pointer) { panic("jit: no code runs on this platform") }

func publish([]byte) {}

// Fence makes the stores of a streaming loop visible to other threads.
func Fence() {}
