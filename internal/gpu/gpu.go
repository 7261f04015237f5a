// Package gpu is the back end for NVIDIA GPUs.
//
// # Adding an algorithm
//
// An algorithm is a function that turns a descriptor into a list of launches,
// through a [builder], or refuses. Its kernels are in kernels/*.cu, and can use
// all of kernels/prelude.cuh. The family's file lists its algorithms, in the
// order that the heuristic tries them:
//
//	func init() { register(algorithm("plain", planScale)) }
//
//	func planScale(b *builder, d op.Scale) error {
//		if b.Arch < 80 {
//			return backend.Refuse("needs sm_80")
//		}
//		k := kernel{file: "scale.cu", name: "scale", defines: defines{"T": d.Type}}
//		b.launch(k, blocksOf(256, d.Len), operand(op.ScaleIn), operand(op.ScaleOut), d.Len)
//		return nil
//	}
//
// Sizes and strides are arguments, not defines, so that a new shape rarely compiles anything.
package gpu

import (
	"errors"
	"fmt"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/gpu/driver"
	"github.com/tenon/tenon/internal/op"
)

// oldestArch is the least compute capability for which every operator has an algorithm.
const oldestArch = 75

// maxSpareStreams bounds the closed streams that a device keeps.
const maxSpareStreams = 16

// A device is one GPU. Without a context, it can plan and compile but not run.
type device struct {
	driver.Properties
	ordinal int
	context *driver.Context
	modules onceMap[driver.Module]
	lt      onceMap[driver.Lt] // has at most one entry

	cudnnPlanner cudnnPlanner
	spareStreams chan *stream

	// inspect, if not nil, sees each launch that is planned.
	inspect func(k kernel, args []any) error
}

// Count returns how many GPUs there are, or why there is none.
func Count() (int, error) { return driver.DeviceCount() }

// Open starts a GPU, or says what is missing and how to get it.
func Open(ordinal int) (backend.Backend, error) {
	context, err := driver.OpenContext(ordinal)
	if err != nil {
		return nil, err
	}
	if context.Arch < oldestArch {
		return nil, fmt.Errorf("the %s is sm_%d, and tenon needs sm_%d (Turing) or later", context.Name, context.Arch, oldestArch)
	}
	if err := context.CanCompile(); err != nil {
		return nil, err
	}
	return &device{Properties: context.Properties, ordinal: ordinal, context: context, spareStreams: make(chan *stream, maxSpareStreams)}, nil
}

// A Library is one of NVIDIA's libraries, or the reason that it cannot be used.
type Library struct {
	Name, Version, Path string
	Err                 error
}

// Libraries loads and lists the libraries. It needs no GPU.
func Libraries() []Library {
	describe := func(name string, load func() (driver.Library, error)) Library {
		lib, err := load()
		if err != nil {
			return Library{Name: name, Err: err}
		}
		return Library{Name: name, Version: lib.Version(), Path: lib.Path}
	}
	return []Library{
		describe("CUDA driver", driver.LoadCUDA),
		describe("NVRTC", driver.LoadNVRTC),
		describe("cuBLASLt", driver.LoadLt),
		describe("cuDNN", driver.LoadCuDNN),
	}
}

func (d *device) Info() backend.Info {
	description := fmt.Sprintf("%s (sm_%d, %d multiprocessors)", d.Name, d.Arch, d.Multiprocessors)
	return backend.Info{
		Name:        fmt.Sprint("cuda:", d.ordinal),
		Description: description,
		Memory:      int(d.MemoryBytes),
		Blocks:      blockLayout{},
		Fingerprint: func() string {
			text := description
			for _, lib := range Libraries() {
				text += fmt.Sprintf("; %s %s", lib.Name, lib.Version)
			}
			return text + "; kernels " + kernelsVersion()
		},
	}
}

func (d *device) Alloc(bytes int) (backend.Ptr, error) {
	var p driver.Ptr
	err := d.context.Do(func() (err error) {
		p, err = driver.Alloc(max(bytes, 1))
		return err
	})
	return backend.Ptr{Offset: uint64(p)}, noteOutOfMemory(err)
}

// noteOutOfMemory makes the driver's error for a full GPU wrap backend.ErrOutOfMemory.
func noteOutOfMemory(err error) error {
	if failed, ok := errors.AsType[*driver.Error](err); ok && failed.Result == driver.OutOfMemory {
		return fmt.Errorf("%w on the GPU, in %s", backend.ErrOutOfMemory, failed.Call)
	}
	return err
}

func (d *device) Free(p backend.Ptr, _ int) {
	// This fails only once the context is lost, and the memory with it.
	_ = d.context.Do(func() error { return driver.Free(address(p)) })
}

func address(p backend.Ptr) driver.Ptr { return driver.Ptr(p.Offset) }

func (d *device) Close() error {
	for len(d.spareStreams) > 0 {
		(<-d.spareStreams).destroy()
	}
	return d.context.Do(func() error {
		var err error
		for _, module := range d.modules.drain() {
			err = errors.Join(err, module.Unload())
		}
		for _, lt := range d.lt.drain() {
			err = errors.Join(err, lt.Destroy())
		}
		if handle := d.cudnnPlanner.handle; handle != 0 {
			err = errors.Join(err, handle.Destroy())
		}
		return err
	})
}

// A deviceAlgorithm is an algorithm that is not yet tied to a device.
type deviceAlgorithm struct {
	family op.Family
	name   string
	plan   func(*builder, op.Desc) error
}

// algorithm names a function that plans one family's descriptors.
func algorithm[D op.Desc](name string, plan func(*builder, D) error) deviceAlgorithm {
	var zero D
	return deviceAlgorithm{zero.Family(), name, func(b *builder, d op.Desc) error { return plan(b, d.(D)) }}
}

var families = map[op.Family][]deviceAlgorithm{}

// register adds algorithms to the end of their family's list. Call it from init.
func register(list ...deviceAlgorithm) {
	for _, a := range list {
		families[a.family] = append(families[a.family], a)
	}
}

func (d *device) Algorithms(family op.Family) []backend.Algorithm {
	var list []backend.Algorithm
	for _, a := range families[family] {
		list = append(list, backend.For(a.name, func(desc op.Desc) (*backend.Plan, error) {
			b := &builder{device: d}
			if err := a.plan(b, desc); err != nil {
				return nil, err
			}
			return b.finish()
		}))
	}
	return list
}
