package driver

import (
	"fmt"
	"path/filepath"
	"strings"
	"unsafe"
)

var nvrtcProcs procs

var (
	nvrtcVersion              = nvrtcProcs.add("nvrtcVersion")
	nvrtcGetErrorString       = nvrtcProcs.add("nvrtcGetErrorString")
	nvrtcCreateProgram        = nvrtcProcs.add("nvrtcCreateProgram")
	nvrtcDestroyProgram       = nvrtcProcs.add("nvrtcDestroyProgram")
	nvrtcCompileProgram       = nvrtcProcs.add("nvrtcCompileProgram")
	nvrtcGetProgramLogSize    = nvrtcProcs.add("nvrtcGetProgramLogSize")
	nvrtcGetProgramLog        = nvrtcProcs.add("nvrtcGetProgramLog")
	nvrtcGetCUBINSize         = nvrtcProcs.add("nvrtcGetCUBINSize")
	nvrtcGetCUBIN             = nvrtcProcs.add("nvrtcGetCUBIN")
	nvrtcAddNameExpression    = nvrtcProcs.add("nvrtcAddNameExpression")
	nvrtcGetLoweredName       = nvrtcProcs.add("nvrtcGetLoweredName")
	nvrtcGetNumSupportedArchs = nvrtcProcs.add("nvrtcGetNumSupportedArchs")
	nvrtcGetSupportedArchs    = nvrtcProcs.add("nvrtcGetSupportedArchs")
)

func openNVRTC(handle uintptr, path string) (Library, error) {
	if err := nvrtcProcs.resolve(handle); err != nil {
		return Library{}, err
	}
	var major, minor int32
	if err := nvrtcVersion.nvrtc(uintptr(unsafe.Pointer(&major)), uintptr(unsafe.Pointer(&minor))); err != nil {
		return Library{}, err
	}
	lib := Library{Path: fileOf(handle, nvrtcVersion, path), Major: int(major), Minor: int(minor)}
	// NVRTC asks the loader for this by its bare name, which finds it only if it is loaded already.
	builtins := "libnvrtc-builtins.so." + lib.Version()
	if _, err := dlopen(filepath.Join(filepath.Dir(lib.Path), builtins)); err != nil {
		if _, err := dlopen(builtins); err != nil {
			return Library{}, fmt.Errorf("it needs %s beside it", builtins)
		}
	}
	return lib, nil
}

// nvrtc calls a function of NVRTC; see proc.call.
//
//go:uintptrescapes
func (p *proc) nvrtc(args ...uintptr) error {
	if status := int32(invoke(p.addr, args...)); status != 0 {
		return fmt.Errorf("%s: %s", p.name, returnedString(nvrtcGetErrorString.call(uintptr(status))))
	}
	return nil
}

// Compile turns CUDA C++ into a cubin, for the real architecture that options
// name. The log holds warnings; an error includes it.
func Compile(name, source string, options []string) (cubin []byte, log string, err error) {
	cubin, _, log, err = CompileKernel(name, source, "", options)
	return cubin, log, err
}

// CompileKernel is Compile that also gives the symbol of a kernel with a C++ name, unless that is empty.
func CompileKernel(name, source, kernel string, options []string) (cubin []byte, symbol, log string, err error) {
	if _, err := LoadNVRTC(); err != nil {
		return nil, "", "", err
	}
	return compile(name, source, kernel, options)
}

// compile uses the copy of NVRTC that was opened last, which need not be the chosen one yet.
func compile(name, source, kernel string, options []string) (cubin []byte, symbol, log string, err error) {
	var program uintptr
	err = nvrtcCreateProgram.nvrtc(uintptr(unsafe.Pointer(&program)),
		uintptr(unsafe.Pointer(cString(source))), uintptr(unsafe.Pointer(cString(name))), 0, 0, 0)
	if err != nil {
		return nil, "", "", err
	}
	defer func() { nvrtcDestroyProgram.call(uintptr(unsafe.Pointer(&program))) }()

	if kernel != "" {
		if err := nvrtcAddNameExpression.nvrtc(program, uintptr(unsafe.Pointer(cString(kernel)))); err != nil {
			return nil, "", "", err
		}
	}
	list := make([]*byte, len(options)+1)
	for i, option := range options {
		list[i] = cString(option)
	}
	err = nvrtcCompileProgram.nvrtc(program, uintptr(len(options)), uintptr(unsafe.Pointer(&list[0])))
	text, _ := programOutput(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog)
	log = strings.TrimSpace(trimNUL(text))
	if err != nil {
		return nil, "", log, fmt.Errorf("compiling %s: %w\n%s", name, err, log)
	}
	var lowered *byte
	if kernel != "" {
		if err := nvrtcGetLoweredName.nvrtc(program, uintptr(unsafe.Pointer(cString(kernel))), uintptr(unsafe.Pointer(&lowered))); err != nil {
			return nil, "", log, err
		}
	}
	cubin, err = programOutput(program, nvrtcGetCUBINSize, nvrtcGetCUBIN)
	return cubin, goString(lowered), log, err
}

func programOutput(program uintptr, getSize, get *proc) ([]byte, error) {
	var size int
	if err := getSize.nvrtc(program, uintptr(unsafe.Pointer(&size))); err != nil || size == 0 {
		return nil, err
	}
	output := make([]byte, size)
	return output, get.nvrtc(program, uintptr(unsafe.Pointer(&output[0])))
}
