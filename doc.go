// Package tenon runs and trains neural networks on CPU vector units and NVIDIA
// GPUs, without cgo.
//
// [Open] gives a [Device], which any number of goroutines may share. Work is
// done in a [Scope], whose methods are the operators:
//
//	err := dev.Do(ctx, func(s *tenon.Scope) error {
//		x := tenon.FromSlice(s, pixels, 128, 784)
//		h := s.Linear(x, w1, b1, tenon.ReLU)
//		s.Backward(s.CrossEntropy(s.Linear(h, w2, b2), labels))
//		opt.Step(s)
//		return nil
//	})
//
// A scope owns the tensors made in it, and frees them when it ends, unless
// [Scope.Keep] moved them out. An operator that is misused ends the scope, and
// [Device.Do] returns an [*Error] that says why.
//
// Shapes, broadcasting and the meaning of operators follow PyTorch, except that
// types are never promoted: use [Scope.Cast]. A negative axis counts from the
// end. An operator takes any view, and never moves to another device.
package tenon
