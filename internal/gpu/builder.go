package gpu

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"math/bits"
	"reflect"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/gpu/driver"
	"github.com/tenon/tenon/internal/op"
)

// A builder collects the steps of one plan. It keeps the first error that it
// meets, so an algorithm need not check each call. The device's Arch,
// Multiprocessors, SharedBytes and L2Bytes are there to plan by.
type builder struct {
	*device
	// These three go into the backend.Plan.
	reluctant bool
	passes    int
	packing   *backend.Packing

	steps            []step
	launches         []*launch // see code
	packers          []*code
	scratchTop, peak int
	err              error
}

// A step queues work. It must not allocate, and must keep nothing of the call.
type step func(*stream, *backend.Call) error

func (b *builder) fail(err error) {
	if b.err == nil {
		b.err = err
	}
}

// try keeps what plan adds, unless it refuses or fails.
func (b *builder) try(plan func(*builder) error) error {
	trial := *b
	if err := cmp.Or(plan(&trial), trial.err); err != nil {
		return err
	}
	*b = trial
	return nil
}

func (b *builder) finish() (*backend.Plan, error) {
	if b.err != nil {
		return nil, b.err
	}
	steps, kernels := b.steps, &code{device: b.device, launches: b.launches, packers: b.packers}
	run := func(on backend.Stream, c *backend.Call) error {
		if err := kernels.Wait(); err != nil {
			return err
		}
		s := on.(*stream)
		for _, queue := range steps {
			if err := queue(s, c); err != nil {
				return err
			}
		}
		return nil
	}
	return &backend.Plan{Workspace: b.peak, Reluctant: b.reluctant, Passes: b.passes, Packing: b.packing, Code: kernels, Run: run}, nil
}

// finishPacker finishes a plan that packs b's weights. Its kernels compile along with b's.
func (b *builder) finishPacker(packer *builder) (*backend.Plan, error) {
	plan, err := packer.finish()
	if err == nil {
		b.packers = append(b.packers, plan.Code.(*code))
	}
	return plan, err
}

// A ref stands for an address that is known only in a call. The zero ref is a null pointer.
type ref struct {
	kind          refKind
	index, offset int
}

type refKind uint8

const (
	refNull refKind = iota
	refOperand
	refWorkspace
	refFault
)

// operand refers to the call's i-th argument.
func operand(i int) ref { return ref{kind: refOperand, index: i} }

// faultFlag refers to the stream's Fault; see the prelude.
var faultFlag = ref{kind: refFault}

// plus refers to that many bytes further on.
func (r ref) plus(bytes int) ref {
	r.offset += bytes
	return r
}

func (r ref) address(s *stream, c *backend.Call) driver.Ptr {
	switch r.kind {
	case refOperand:
		return address(c.Args[r.index]) + driver.Ptr(r.offset)
	case refWorkspace:
		return address(c.Workspace) + driver.Ptr(r.offset)
	case refFault:
		return s.fault
	default:
		return 0
	}
}

// scratchAlign is the alignment of scratch memory.
const scratchAlign = 256

// scratch reserves part of the workspace. It holds anything at first.
func (b *builder) scratch(bytes int) ref {
	r := ref{kind: refWorkspace, offset: b.scratchTop}
	b.scratchTop += op.RoundUp(bytes, scratchAlign)
	b.peak = max(b.peak, b.scratchTop)
	return r
}

// releaseTo frees, for later steps, the scratch reserved since scratchTop was top:
//
//	defer b.releaseTo(b.scratchTop)
func (b *builder) releaseTo(top int) { b.scratchTop = top }

// A scalar stands for one of the call's scalars, converted to a type that DType.Wide gives.
type scalar struct {
	index int
	as    op.DType
}

func (v scalar) store(word *uint64, c *backend.Call) {
	v.as.Store(unsafe.Pointer(word), c.Scalars[v.index])
}

// A tensorMap stands for the TensorMap of hopper.cuh that describes a tensor at an address.
type tensorMap struct {
	at     ref
	tiling driver.Boxes
}

// unusedMap is the argument for a tensorMap that the kernel does not read.
var unusedMap any = [16]uint64{}

// maxTensorMaps is the most that one kernel can take.
const maxTensorMaps = 4

// A grid is the shape of a launch. In blocks and threads, y and z may be left 0, for 1.
type grid struct {
	blocks, threads driver.Dim
	sharedBytes     int // dynamic shared memory, up to the device's SharedBytes
	cluster         int // if above 1, the blocks along x that form a cluster, which needs sm_90
	// leavesRoom lets the next kernel's blocks use the rest of a multiprocessor's shared memory, at the cost of its L1 cache.
	leavesRoom bool
}

// maxBlocks is the most blocks that a grid can have along each axis.
var maxBlocks = driver.Dim{math.MaxInt32, math.MaxUint16, math.MaxUint16}

// blocksOf returns a line of blocks of the given size, with a thread for each of n items.
func blocksOf(threads, n int) grid {
	return grid{blocks: driver.Dim{op.CeilDiv(n, threads)}, threads: driver.Dim{threads}}
}

// launch adds a kernel to the plan, unless the grid has no blocks along x. A
// grid beyond the GPU's limits makes the algorithm refuse. An argument is
//
//   - a ref, for a pointer;
//   - a scalar, or a tensorMap;
//   - an int, for an int or an i64;
//   - any other value without pointers, for a parameter of the same size and
//     layout: a float32, a divisor, a struct of such fields (where an int is an i64);
//   - a slice of such values, which the plan keeps, for a struct that holds an array.
//
// A test compares the arguments with the compiled kernel's parameters.
func (b *builder) launch(k kernel, g grid, args ...any) {
	if b.err != nil || g.blocks[0] == 0 {
		return
	}
	for axis := range g.blocks {
		g.blocks[axis], g.threads[axis] = max(g.blocks[axis], 1), max(g.threads[axis], 1)
		if g.blocks[axis] > maxBlocks[axis] {
			b.fail(backend.Refuse("needs a grid of %v blocks, beyond the GPU's %v", g.blocks, maxBlocks))
			return
		}
	}
	if g.sharedBytes > b.SharedBytes {
		b.fail(backend.Refuse("needs %d bytes of shared memory, and the GPU has %d", g.sharedBytes, b.SharedBytes))
		return
	}
	if len(args) > driver.MaxParams {
		b.fail(backend.Refuse("needs %d kernel arguments, and the most is %d", len(args), driver.MaxParams))
		return
	}
	if b.inspect != nil {
		b.fail(b.inspect(k, args))
	}
	k.defines = maps.Clone(k.defines) // It is compiled later, and the algorithm may change them for its next launch.
	l := b.launchFunction(k.name, 0, g, args)
	l.kernel, l.awaits, b.launches = k, k.awaits(), append(b.launches, l)
}

func (b *builder) launchFunction(name string, function driver.Function, g grid, args []any) *launch {
	l := &launch{name: name, function: function, grid: g, args: make([]argument, len(args))}
	for i, arg := range args {
		l.args[i] = newArgument(arg)
	}
	b.steps = append(b.steps, l.queue)
	return l
}

type launch struct {
	name     string
	kernel   kernel // zero for a user's own
	function driver.Function
	grid
	args   []argument
	awaits bool // the kernel calls await_earlier_kernels
}

// An argument is the first of these that is set.
type argument struct {
	constant unsafe.Pointer
	scalar   scalar
	tiling   driver.Boxes // of a tensor at ref
	ref      ref
}

func newArgument(arg any) argument {
	switch v := arg.(type) {
	case ref:
		return argument{ref: v}
	case tensorMap:
		return argument{tiling: v.tiling, ref: v.at}
	case scalar:
		return argument{scalar: v}
	}
	value := reflect.ValueOf(arg)
	if value.Kind() == reflect.Slice {
		return argument{constant: value.UnsafePointer()}
	}
	// GPUs are little-endian, so the address of an int is that of its low half too.
	constant := reflect.New(value.Type())
	constant.Elem().Set(value)
	return argument{constant: constant.UnsafePointer()}
}

func (l *launch) queue(s *stream, c *backend.Call) error {
	free := s.tensorMaps[:]
	for i := range l.args {
		arg, word := &l.args[i], &s.words[i]
		s.params[i] = unsafe.Pointer(word)
		switch {
		case arg.constant != nil:
			s.params[i] = arg.constant
		case arg.scalar.as != op.Invalid:
			arg.scalar.store(word, c)
		case arg.tiling != nil:
			if err := free[0].Encode(arg.tiling, arg.ref.address(s, c)); err != nil {
				return err
			}
			s.params[i], free = free[0].Pointer(), free[1:]
		default:
			*word = uint64(arg.ref.address(s, c))
		}
	}
	var err error
	options := &s.launchOptions
	options.Overlapped, options.Cluster = s.mayOverlap() && l.awaits, l.cluster
	if options.Overlapped || options.Cluster > 1 {
		err = l.function.LaunchWith(options, s.handle, &l.blocks, &l.threads, l.sharedBytes, &s.params)
	} else {
		err = l.function.Launch(s.handle, &l.blocks, &l.threads, l.sharedBytes, &s.params)
	}
	if err != nil {
		return fmt.Errorf("kernel %s: %w", l.name, err)
	}
	return nil
}

// zero adds the clearing of memory to the plan.
func (b *builder) zero(r ref, bytes int) {
	if bytes > 0 {
		b.steps = append(b.steps, func(s *stream, c *backend.Call) error { return s.handle.Fill(r.address(s, c), 0, bytes) })
	}
}

// A divisor mirrors the prelude's Divisor, which divides by multiplying.
type divisor struct{ value, multiplier, shift uint32 }

// newDivisor prepares division by d, from 1 to 2³¹, of numbers below 2³¹.
func newDivisor(d int) divisor {
	shift := bits.Len(uint(d - 1))
	return divisor{uint32(d), uint32((1<<shift-uint64(d))<<32/uint64(d) + 1), uint32(shift)}
}
