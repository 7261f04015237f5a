package driver

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tenon/tenon/internal/need"
)

func touch(t *testing.T, elements ...string) string {
	t.Helper()
	path := filepath.Join(elements...)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, nil, 0o700); err != nil {
		t.Fatal(err)
	}
	return path
}

func skipWithoutLoader(t *testing.T) {
	t.Helper()
	if errUnsupported != nil {
		t.Skip(errUnsupported)
	}
}

func TestSearchOrder(t *testing.T) {
	skipWithoutLoader(t)
	dir := filepath.Join(t.TempDir(), "odd [name]")
	const file, site = "libexample.so.12", "lib/python3.12/site-packages/nvidia"
	want := []string{
		touch(t, dir, "folder", file),
		touch(t, dir, "wheels/cuda_nvrtc/lib", file),
		touch(t, dir, "toolkit/lib64", file),
		file,
		touch(t, dir, "venv", site, "cu13/lib", file),
		touch(t, dir, "python", site, "cublas/lib", file),
		touch(t, dir, "home/.local", site, "cublas/lib", file),
		touch(t, dir, "conda/lib", file),
	}
	t.Setenv("TENON_CUDA_PATH", dir+"/folder:"+dir+"/wheels")
	t.Setenv("CUDA_HOME", dir+"/toolkit")
	t.Setenv("CUDA_PATH", "")
	t.Setenv("VIRTUAL_ENV", dir+"/venv")
	t.Setenv("CONDA_PREFIX", dir+"/conda")
	t.Setenv("HOME", dir+"/home")
	t.Setenv("PATH", filepath.Dir(touch(t, dir, "python/bin/python3")))
	var got []string
	for _, root := range roots() {
		for _, path := range filesIn(root, file) {
			if !slices.Contains(got, path) {
				got = append(got, path)
			}
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("found\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestMissingLibrarySaysWhy(t *testing.T) {
	skipWithoutLoader(t)
	dir := t.TempDir()
	tooNew, damaged := touch(t, dir, "libexample.so.13"), touch(t, dir, "libexample.so.12")
	library := toolkitLibrary{name: "Example", file: "libexample.so", wheels: map[int]string{12: "example-cu12"}}
	_, err := library.search([]string{dir, systemLoader}, 12)
	for _, want := range []string{
		tooNew + " needs a driver for CUDA 13", damaged + " does not work", "pip install example-cu12", "TENON_CUDA_PATH",
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error %q lacks %q", err, want)
		}
	}
}

func TestUnsupportedBuildSaysWhy(t *testing.T) {
	if errUnsupported == nil {
		t.Skip("this build can load libraries")
	}
	if _, err := OpenContext(0); err == nil || !strings.Contains(err.Error(), "nocuda") && !strings.Contains(err.Error(), "linux/amd64") {
		t.Errorf("got %v", err)
	}
}

func TestCompileReportsErrors(t *testing.T) {
	if _, err := LoadNVRTC(); err != nil {
		need.Missing(t, need.Headers, err)
	}
	options := []string{"-arch=sm_75"}
	cubin, _, err := Compile("good.cu", `extern "C" __global__ void k(float* x) { *x = expf(*x); }`, options)
	if err != nil || !strings.HasPrefix(string(cubin), "\x7fELF") {
		t.Errorf("got %d bytes and %v, want an ELF file", len(cubin), err)
	}
	_, _, err = Compile("bad.cu", "\n__global__ void k() { undeclared(); }", options)
	if err == nil || !strings.Contains(err.Error(), "bad.cu(2)") || !strings.Contains(err.Error(), "undeclared") {
		t.Errorf("got %v, want the line and the name", err)
	}
}

// cuBLASLt fills descriptors without a GPU, and refuses a buffer or a value of the wrong size.
func TestLtAcceptsDescriptors(t *testing.T) {
	if _, err := LoadLt(); err != nil {
		need.Missing(t, need.Headers, err)
	}
	m := Matrix{Type: BFloat16, Rows: 8, Cols: 8, Leading: 8, BatchStride: 64}
	_, err := Lt(0).NewProduct(ProductSpec{
		A: m, B: m, D: m, TransA: true, TransB: true, Batch: 2, Compute: ComputeFloat32,
		Epilogue: EpilogueGELUSave | EpilogueBias, AuxLeading: 8, BiasAlign: 16, AuxAlign: 16,
	})
	if err != nil {
		t.Error(err)
	}
}

func TestFaultSaysContextIsLost(t *testing.T) {
	for result, lost := range map[Result]bool{illegalAddress: true, launchFailed: true, OutOfMemory: false} {
		err := &Error{Call: "cuStreamSynchronize", Result: result}
		if strings.Contains(err.Error(), "context is lost") != lost {
			t.Errorf("result %d: %v", result, err)
		}
	}
}
