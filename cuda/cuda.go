// Package cuda compiles a user's CUDA C++ at run time, and launches it on tensors.
//
// A launch is ordered with the scope's other work, and can be captured. To give
// a kernel a gradient, use it in a [tenon.Operator].
//
// Nothing checks where a kernel reads and writes. One that faults ends the GPU's
// context: every later call fails with [tenon.ErrDevice], until the process ends.
package cuda

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/gpu"
	"github.com/tenon/tenon/internal/hook"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/tune"
)

// A Kernel is a __global__ function on one device. Any number of goroutines may launch it.
type Kernel struct {
	name       string
	device     *tenon.Device
	code       *gpu.Foreign
	parameters []parameter
}

// Compile makes a kernel from the function of that name in source, which may be
// an instance of a template, such as "scale<float>". Flags are NVRTC's, such as
// "-DTILE=32" or "--use_fast_math". The source may include the toolkit's headers
// where they are installed. An error gives its lines as kernel.cu(LINE).
func Compile(dev *tenon.Device, source, name string, flags ...string) (*Kernel, error) {
	if dev == nil || gpu.Arch(hook.Backend(dev)) == 0 {
		return nil, &tenon.Error{Op: "cuda.Compile", Kind: tenon.ErrDevice, Err: errors.New("the device is not a GPU")}
	}
	k, err := compile(gpu.Arch(hook.Backend(dev)), source, name, flags)
	if err != nil {
		return nil, &tenon.Error{Op: "cuda.Compile", Kind: tenon.ErrArgument, Err: err}
	}
	if err := k.code.Load(hook.Backend(dev)); err != nil {
		return nil, &tenon.Error{Op: "cuda.Compile", Kind: tenon.ErrDevice, Err: err}
	}
	k.device = dev
	return k, nil
}

var kernelName = regexp.MustCompile(`^[A-Za-z_][\w:]*(<[\w:<>,*\- ]*>)?$`)

func compile(arch int, source, name string, flags []string) (*Kernel, error) {
	switch {
	case !kernelName.MatchString(name):
		return nil, fmt.Errorf("%q is not the name of a kernel", name)
	case strings.ContainsRune(source, 0):
		return nil, errors.New("the source has a NUL byte; is it UTF-16, or not text?")
	}
	source = strings.TrimPrefix(source, "\ufeff")
	code, err := gpu.CompileForeign(arch, source+signatureCode(name), name, flags)
	if err != nil {
		// What follows the user's code only repeats a mistake in it, or in the name.
		own, _, _ := strings.Cut(err.Error(), signatureFile+"(")
		if own, _, _ = strings.Cut(own, "__nv_name_map("); strings.Contains(own, "error") || own == err.Error() {
			return nil, errors.New(strings.TrimSpace(own))
		}
		return nil, fmt.Errorf("the source does not end with one __global__ function called %s defined:\n%w", name, err)
	}
	parameters, err := readSignature(code.Cubin)
	return &Kernel{name: name, code: code, parameters: parameters}, err
}

// A Config is the shape of a launch. In Grid and Block, a 0 after the first size stands for 1.
type Config struct {
	Grid        [3]int // blocks; with none, nothing runs
	Block       [3]int // threads
	SharedBytes int    // of dynamic shared memory
}

// Cover returns a line of blocks of 256 threads, with a thread for each of n items.
func Cover(n int) Config { return Config{Grid: [3]int{op.CeilDiv(n, 256)}, Block: [3]int{256}} }

// Launch queues the kernel, with an argument for each of its parameters.
//
// A pointer takes a contiguous tensor of its element type, or nil. One to void,
// or to a type that tenon lacks, such as float4, takes any tensor that is aligned
// for it. The kernel may write only through pointers that are not const. A number
// takes any Go number that it can hold, and a graph keeps the value.
func (k *Kernel) Launch(s *tenon.Scope, c Config, args ...any) {
	var tensors []any
	var written op.OperandSet
	for i, arg := range args {
		if t, ok := arg.(*tenon.Tensor); ok && t != nil {
			if i < len(k.parameters) && k.parameters[i].class == mutablePointer {
				written |= 1 << len(tensors)
			}
			tensors = append(tensors, t)
		}
	}
	hook.Launch(s, k.name, tensors, written, func() (*backend.Plan, error) {
		plan, err := k.plan(s, c, args)
		if err != nil {
			return nil, tune.InvalidError{Err: err}
		}
		return plan, nil
	})
}

func (k *Kernel) plan(s *tenon.Scope, c Config, args []any) (*backend.Plan, error) {
	if s.Device() != k.device {
		return nil, errors.New("the kernel was compiled for another device than the scope's")
	}
	values, err := k.bind(args)
	if err != nil {
		return nil, err
	}
	for _, sizes := range []*[3]int{&c.Grid, &c.Block} {
		for i := 1; i < len(sizes); i++ {
			if sizes[i] == 0 {
				sizes[i] = 1
			}
		}
	}
	return k.code.Plan(k.name, c.Grid, c.Block, c.SharedBytes, values)
}

func (k *Kernel) bind(args []any) (values []any, err error) {
	if len(args) != len(k.parameters) {
		return nil, fmt.Errorf("the kernel takes %d arguments, %v, not %d", len(k.parameters), k.parameters, len(args))
	}
	var operands gpu.Operand
	values = make([]any, len(args))
	for i, p := range k.parameters {
		switch t, _ := args[i].(*tenon.Tensor); {
		case p.class == number:
			values[i], err = p.encode(args[i])
		case t != nil:
			values[i], err = operands, p.accept(t)
			operands++
		case args[i] == nil || args[i] == any(t):
			values[i] = uint64(0)
		default:
			err = op.TypeError(fmt.Sprintf("takes a tensor or nil, not the %T %[1]v", args[i]))
		}
		if err != nil {
			return nil, fmt.Errorf("parameter %d, %v, %w", i+1, p, err)
		}
	}
	return values, nil
}
