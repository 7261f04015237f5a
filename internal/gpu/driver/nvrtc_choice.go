package driver

import (
	"fmt"
	"slices"
	"sync"
	"unsafe"

	"github.com/tenon/tenon/internal/diskcache"
)

// chosenNVRTC is the one copy of NVRTC that the process uses. Its Path is empty until there is one.
var chosenNVRTC struct {
	sync.Mutex
	Library
}

// LoadNVRTC loads the compiler, which needs no GPU. It is the copy that
// [Context.CanCompile] has chosen, or else the first that is found.
func LoadNVRTC() (Library, error) { return chooseNVRTC(func(Library) error { return nil }) }

// CanCompile says why no copy of NVRTC makes code that this GPU can load, if
// none does. Unless the process has chosen a copy already, it chooses the first that does.
func (c *Context) CanCompile() error {
	_, err := chooseNVRTC(c.tryNVRTC)
	return err
}

func chooseNVRTC(try func(Library) error) (lib Library, err error) {
	chosenNVRTC.Lock()
	defer chosenNVRTC.Unlock()
	if lib = chosenNVRTC.Library; lib.Path != "" {
		if err := try(lib); err != nil {
			return Library{}, fmt.Errorf("this process already uses %s, but %w, and name its folder in TENON_CUDA_PATH", lib.Path, err)
		}
		return lib, nil
	}
	chosenNVRTC.Library, err = toolkitLibrary{
		name:   "NVRTC",
		file:   "libnvrtc.so",
		wheels: map[int]string{12: "nvidia-cuda-nvrtc-cu12", 13: "'nvidia-cuda-nvrtc==13.*'"},
		open: func(handle uintptr, path string) (Library, error) {
			lib, err := openNVRTC(handle, path)
			if err != nil {
				return lib, err
			}
			return lib, try(lib)
		},
	}.load()
	return chosenNVRTC.Library, err
}

// tryNVRTC has the driver load an empty kernel from the open copy of NVRTC.
// Versions alone do not tell: a driver loads the code of some later releases, and not of others.
func (c *Context) tryNVRTC(nvrtc Library) error {
	archs, err := supportedArchs()
	if err != nil {
		return err
	} else if !slices.Contains(archs, int32(c.Arch)) {
		return fmt.Errorf("NVRTC %s does not know this GPU's sm_%d; install a newer one", nvrtc.Version(), c.Arch)
	}
	cubin, err := emptyKernel(nvrtc, c.Arch)
	if err != nil {
		return err
	}
	err = c.Do(func() error {
		module, err := LoadModule(cubin)
		if err != nil {
			return err
		}
		defer func() { _ = module.Unload() }()
		_, err = module.Function("empty") // A driver may put off the loading until this call.
		return err
	})
	if err != nil {
		cuda, _ := LoadCUDA() // A context exists, so it has loaded.
		return fmt.Errorf("the driver, which is for CUDA %s, cannot load the code of NVRTC %s (%w); update the driver, or install NVRTC %[1]s",
			cuda.Version(), nvrtc.Version(), err)
	}
	return nil
}

func supportedArchs() ([]int32, error) {
	var count int32
	if err := nvrtcGetNumSupportedArchs.nvrtc(uintptr(unsafe.Pointer(&count))); err != nil {
		return nil, err
	}
	archs := make([]int32, count+1)
	err := nvrtcGetSupportedArchs.nvrtc(uintptr(unsafe.Pointer(&archs[0])))
	return archs[:count], err
}

// emptyKernel keeps its code on disk, so that a process whose kernels are all cached compiles nothing.
func emptyKernel(nvrtc Library, arch int) ([]byte, error) {
	const source, cacheBytes = `extern "C" __global__ void empty() {}`, 1 << 20
	options := []string{fmt.Sprint("-arch=sm_", arch)}
	if nvrtc.Major >= 13 {
		options = append(options, "-minimal", "-no-cache") // NVRTC's own cache would call the driver.
	}
	cache, key := diskcache.Open("probes", cacheBytes), fmt.Sprintf("NVRTC %s %s %v\n%s", nvrtc.Version(), nvrtc.Path, options, source)
	if cubin, ok := cache.Get(key); ok {
		return cubin, nil
	}
	cubin, _, _, err := compile("empty.cu", source, "", options)
	if err == nil {
		_ = cache.Put(key, cubin) // Without it, the next process compiles again.
	}
	return cubin, err
}
