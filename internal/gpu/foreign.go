package gpu

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/gpu/driver"
)

// A Foreign is a user's kernel.
type Foreign struct {
	Cubin  []byte
	symbol string

	// These are set once it is loaded.
	device                  *device
	function                driver.Function
	maxThreads, staticBytes int
}

// Arch returns a back end's compute capability, or 0 if it is no GPU.
func Arch(b backend.Backend) int {
	if d, ok := b.(*device); ok {
		return d.Arch
	}
	return 0
}

// CompileForeign compiles a user's source, with the toolkit's headers at hand if they are installed.
func CompileForeign(arch int, source, kernel string, flags []string) (*Foreign, error) {
	nvrtc, err := driver.LoadNVRTC()
	if err != nil {
		return nil, err
	}
	options := append([]string{target(arch), "-I" + filepath.Join(nvrtc.Path, "../../include")}, flags...)
	cache, key := cubinFiles(), fmt.Sprintf("NVRTC %s %q %q\n%s", nvrtc.Version(), options, kernel, source)
	// A header of the user's own may have changed since.
	cached := !strings.Contains(source, `#include "`) && !slices.ContainsFunc(flags, func(flag string) bool {
		return strings.HasPrefix(flag, "-I") || strings.Contains(flag, "include")
	})
	if entry, ok := cache.Get(key); ok && cached {
		symbol, cubin, _ := bytes.Cut(entry, []byte{0})
		return &Foreign{Cubin: cubin, symbol: string(symbol)}, nil
	}
	cubin, symbol, log, err := driver.CompileKernel("kernel.cu", source, kernel, options)
	if err != nil && log != "" {
		return nil, errors.New(log)
	} else if err != nil {
		return nil, err
	}
	if cached {
		_ = cache.Put(key, slices.Concat([]byte(symbol), []byte{0}, cubin)) // Without it, the next process compiles again.
	}
	return &Foreign{Cubin: cubin, symbol: symbol}, nil
}

// Load puts the kernel on a GPU, where it stays until that is closed.
func (f *Foreign) Load(b backend.Backend) (err error) {
	f.device = b.(*device)
	if f.function, err = f.device.load(string(f.Cubin), f.Cubin, f.symbol, true); err != nil {
		return err
	}
	return f.device.context.Do(func() (err error) {
		f.maxThreads, f.staticBytes, err = f.function.Limits()
		return err
	})
}

// An Operand is an argument of a Foreign: the address of the call's operand at that position.
type Operand int

// Plan returns one launch. Any other argument is the bytes of a parameter. The error is a limit that the launch exceeds.
func (f *Foreign) Plan(name string, blocks, threads [3]int, sharedBytes int, args []any) (*backend.Plan, error) {
	const deepestBlock = 64
	switch room := f.device.SharedBytes - f.staticBytes; {
	case slices.Min(blocks[:]) < 0 || blocks[0] > maxBlocks[0] || blocks[1] > maxBlocks[1] || blocks[2] > maxBlocks[2]:
		return nil, fmt.Errorf("the grid must be from 0 to %v blocks, not %v", maxBlocks, blocks)
	case slices.Min(threads[:]) < 1 || slices.Max(threads[:]) > f.maxThreads || threads[0]*threads[1]*threads[2] > f.maxThreads || threads[2] > deepestBlock:
		return nil, fmt.Errorf("a block must have from 1 to %d threads, at most %d of them along z, not %v", f.maxThreads, deepestBlock, threads)
	case sharedBytes < 0 || sharedBytes > room:
		return nil, fmt.Errorf("the dynamic shared memory must be from 0 to %d bytes, not %d", room, sharedBytes)
	}
	b := &builder{device: f.device}
	for i, arg := range args {
		if position, ok := arg.(Operand); ok {
			args[i] = operand(int(position))
		}
	}
	if slices.Min(blocks[:]) > 0 {
		b.launchFunction(name, f.function, grid{blocks: blocks, threads: threads, sharedBytes: sharedBytes}, args)
	}
	plan, err := b.finish()
	if err == nil {
		plan.Algorithm = "cuda"
	}
	return plan, err
}
