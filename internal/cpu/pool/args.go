package pool

import "unsafe"

// The generator reads this file for the kernels' arguments, so it imports
// nothing but unsafe.

// A strip is a run of evenly spaced pixels of the result whose windows have the
// same shape. Steps count elements, so that they serve the argmax too.
type strip struct {
	pixels, channels int

	src     unsafe.Pointer // the first tap of the first pixel
	srcStep int
	dst     unsafe.Pointer
	dstStep int
	argmax  unsafe.Pointer // beside dst in the forward pass, where it may be nil; beside src in the backward

	rows, cols taps // neither is empty
	firstTap   int
	noTap      int // the argmax that stands for no winner
	afterReLU  bool
	divisor    float64
}

// taps walks one axis of a window.
type taps struct {
	count   int
	srcStep int
	tapStep int // in the tap's number, as the argmax holds it
}
