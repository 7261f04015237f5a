package backend

import "errors"

// Foreign is work that another library does, beside a stream's own.
type Foreign struct {
	Name string
	// Run does the work on the CPU, and queues it on a GPU.
	Run func(Queue) error
	// Status may be nil. A GPU calls it before each replay of the work, and after finding the flag raised by no kernel of ours.
	Status func(faulted bool) error
}

// A Queue is tenon.Queue, which says what the fields mean.
type Queue struct {
	Stream, Fault uintptr
	Awaited       <-chan struct{}
}

// A ForeignError is the failure of foreign work.
type ForeignError struct {
	Name string
	Err  error
}

func (e *ForeignError) Error() string { return e.Err.Error() }
func (e *ForeignError) Unwrap() error { return e.Err }

// Is matches the same failure as other work has reported it.
func (e *ForeignError) Is(target error) bool {
	other, ok := target.(*ForeignError)
	return ok && errors.Is(e.Err, other.Err)
}

// Failed returns err as a *ForeignError of this work, or nil if it is nil.
func (f Foreign) Failed(err error) error {
	if err == nil {
		return nil
	}
	return &ForeignError{f.Name, err}
}
