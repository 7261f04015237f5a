package driver

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"unsafe"
)

// A CuDNNType is the type of a tensor's elements.
type CuDNNType int32

// A ConvSpec describes one pass of a convolution whose three tensors are dense,
// channels-last and aligned to 16 bytes.
type ConvSpec struct {
	Pass                  int // 0 computes Y, 1 computes X and 2 computes W
	Type                  CuDNNType
	X, W, Y               [4]int64 // sizes, in the order NCHW
	Stride, Dilation, Pad [2]int64
	TF32                  bool
}

var convPasses = [...]struct{ kind, alpha, beta, conv, x, w, y uintptr }{
	{kindForward, forwardAlpha, forwardBeta, forwardConv, forwardX, forwardW, forwardY},
	{kindInputGrad, inputGradAlpha, inputGradBeta, inputGradConv, inputGradX, inputGradW, inputGradY},
	{kindFilterGrad, filterGradAlpha, filterGradBeta, filterGradConv, filterGradX, filterGradW, filterGradY},
}

// A Convolution is one of cuDNN's ways to run a ConvSpec. Streams can share it.
type Convolution struct {
	Workspace int // in bytes

	held descriptors
	plan descriptor

	// Not every engine may be launched by two threads at once.
	mu        sync.Mutex
	pack      descriptor
	ids       [3]int64
	pointers  [3]Ptr
	workspace Ptr
	arguments [3]attribute
}

// NewConvolution takes the suggestion of the given rank, among those that give
// the same bits on every run at full precision. Call Free when it is done with.
func (h CuDNN) NewConvolution(spec ConvSpec, rank int) (_ *Convolution, err error) {
	c := &Convolution{ids: [3]int64{'x', 'w', 'y'}}
	defer func() {
		if err != nil {
			c.Free()
		}
	}()
	c.arguments = [3]attribute{
		attributeOf(packIDs, ofInt64, c.ids[:]...), attributeOf(packPointers, ofPointer, c.pointers[:]...),
		{packWorkspace, ofPointer, 1, unsafe.Pointer(&c.workspace)},
	}
	configs, err := c.suggestions(c.graph(h, &spec))
	if err != nil {
		return nil, err
	}
	found := 0
	for _, config := range configs {
		if !c.faithful(config, &spec) {
			continue
		}
		c.plan = c.held.empty(kindPlan)
		if c.held.err != nil {
			return nil, c.held.err
		}
		// An engine looks at some of its limits only now.
		if c.plan.fill([]attribute{attributeOf(planHandle, ofHandle, h), attributeOf(planConfig, ofDescriptor, config)}) != nil {
			continue
		}
		if found++; found > rank {
			bytes := make([]int64, 1)
			_, err := read(c.plan, planWorkspace, ofInt64, bytes)
			c.Workspace = int(bytes[0])
			return c, err
		}
	}
	return nil, fmt.Errorf("it has %d ways that keep the precision and the order of sums", found)
}

func (c *Convolution) graph(h CuDNN, spec *ConvSpec) descriptor {
	tensor := func(name uintptr, id int64, s [4]int64) attribute {
		return attributeOf(name, ofDescriptor, c.held.complete(kindTensor,
			attributeOf(tensorType, ofDataType, spec.Type), attributeOf(tensorID, ofInt64, id), attributeOf(tensorAlignment, ofInt64, int64(16)),
			attributeOf(tensorSizes, ofInt64, s[:]...), attributeOf(tensorStrides, ofInt64, s[1]*s[2]*s[3], 1, s[1]*s[3], s[1])))
	}
	pass, compute := convPasses[spec.Pass], CuDNNFloat32
	alpha, beta := attributeOf(pass.alpha, ofFloat, float32(1)), attributeOf(pass.beta, ofFloat, float32(0))
	if spec.Type == CuDNNFloat64 {
		compute, alpha, beta = CuDNNFloat64, attributeOf(pass.alpha, ofDouble, 1.0), attributeOf(pass.beta, ofDouble, 0.0)
	}
	window := c.held.complete(kindConvolution,
		attributeOf(convCompute, ofDataType, compute), attributeOf(convMode, ofConvMode, int32(crossCorrelation)),
		attributeOf(convAxes, ofInt64, int64(2)), attributeOf(convPad, ofInt64, spec.Pad[:]...), attributeOf(convPadAfter, ofInt64, spec.Pad[:]...),
		attributeOf(convDilations, ofInt64, spec.Dilation[:]...), attributeOf(convStrides, ofInt64, spec.Stride[:]...))
	operation := c.held.complete(pass.kind, tensor(pass.x, c.ids[0], spec.X), tensor(pass.w, c.ids[1], spec.W), tensor(pass.y, c.ids[2], spec.Y),
		attributeOf(pass.conv, ofDescriptor, window), alpha, beta)
	return c.held.complete(kindGraph, attributeOf(graphOperations, ofDescriptor, operation), attributeOf(graphHandle, ofHandle, h))
}

// suggestions returns configurations of engines, the most promising first.
func (c *Convolution) suggestions(graph descriptor) ([]descriptor, error) {
	heuristic := c.held.complete(kindHeuristic,
		attributeOf(heuristicGraph, ofDescriptor, graph), attributeOf(heuristicMode, ofHeuristicMode, int32(quickHeuristic)))
	configs := make([]descriptor, 24)
	for i := range configs {
		configs[i] = c.held.empty(kindConfig)
	}
	if c.held.err != nil {
		return nil, c.held.err
	}
	return read(heuristic, heuristicResults, ofDescriptor, configs)
}

// faithful reports whether an engine is ready to run, and computes as our own kernels do.
func (c *Convolution) faithful(config descriptor, spec *ConvSpec) bool {
	const mostNotes = 32
	engine := c.held.empty(kindEngine)
	if _, err := read(config, configEngine, ofDescriptor, []descriptor{engine}); err != nil {
		return false
	}
	numerics, err := read(engine, engineNumerics, ofNumericalNote, make([]int32, mostNotes))
	behaviour, otherErr := read(engine, engineBehaviour, ofBehaviourNote, make([]int32, mostNotes))
	if errors.Join(err, otherErr) != nil || slices.Contains(behaviour, compilesFirst) {
		return false
	}
	// Any other note rules an engine out, as those for Winograd and FFT must: they spread a NaN past its windows.
	// On float32, tensor cores round the inputs to TF32.
	harmless := []int32{handsNaNOn}
	if spec.Type != CuDNNFloat32 || spec.TF32 {
		harmless = append(harmless, usesTensorCores)
	}
	return !slices.ContainsFunc(numerics, func(note int32) bool { return !slices.Contains(harmless, note) })
}

// Run queues the convolution on the stream of h. It does not allocate.
func (c *Convolution) Run(h CuDNN, x, w, y, workspace Ptr) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pointers, c.workspace = [3]Ptr{x, w, y}, workspace
	if err := cudnnNewDescriptor.hotCuDNN(kindPack, heapAddress(unsafe.Pointer(&c.pack))); err != nil {
		return err
	}
	err := c.pack.fill(c.arguments[:])
	if err == nil {
		err = cudnnExecute.hotCuDNN(uintptr(h), uintptr(c.plan), uintptr(c.pack))
	}
	return errors.Join(err, cudnnFreeDescriptor.hotCuDNN(uintptr(c.pack)))
}

// Free releases cuDNN's descriptors.
func (c *Convolution) Free() { c.held.free() }
