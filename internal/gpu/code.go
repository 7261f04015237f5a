package gpu

import (
	"runtime"
	"sync"
	"sync/atomic"
)

// compilers bounds the kernels that compile in the background at once.
var compilers = make(chan struct{}, runtime.GOMAXPROCS(0))

// A code is the [backend.Code] of a plan. Planning only lists the kernels, so a plan that loses to another compiles nothing.
type code struct {
	device   *device
	launches []*launch // those of our own kernels, which have no function until Wait has succeeded
	packers  []*code   // of the plans that pack its weights

	started, loaded atomic.Bool
	loading         sync.Mutex
}

func (c *code) Start() {
	if c.started.Swap(true) {
		return
	}
	for _, packer := range c.packers {
		packer.Start()
	}
	for _, l := range c.launches {
		if k, arch := l.kernel, c.device.Arch; !cubins.has(k.cubinKey(arch)) {
			go func() {
				compilers <- struct{}{}
				defer func() { <-compilers }()
				_, _ = k.cubin(arch) // Wait meets the same error, and reports it.
			}()
		}
	}
}

// Wait loads the kernels on the caller's thread, so that the background never touches the GPU. It may be called again after an error.
func (c *code) Wait() (err error) {
	if c.loaded.Load() {
		return nil
	}
	c.Start()
	c.loading.Lock()
	defer c.loading.Unlock()
	if c.loaded.Load() {
		return nil
	}
	for _, l := range c.launches {
		l.function, err = c.device.function(l.kernel, l.sharedBytes)
		if err == nil && l.leavesRoom && c.device.context != nil {
			err = c.device.context.Do(l.function.PreferShared)
		}
		if err != nil {
			return err
		}
	}
	c.loaded.Store(true)
	return nil
}
