package driver

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// The mock driver is for CUDA 12.2, and has one GPU of sm_90. It loads only the
// code of the mock compilers, and of those only up to 12.4.
var mockDriver = fmt.Sprintf(`
int cuDriverGetVersion(int* version) { *version = 12020; return 0; }
int cuDeviceGetCount(int* count) { *count = 1; return 0; }
int cuDeviceGetAttribute(int* value, int id, int device) { *value = id == %d ? 9 : 0; return 0; }
int cuModuleLoadData(void* module, char* code) { return code[0] == 'M' && code[1] <= 4 ? 0 : 200; }
`, attrMajor)

func mockNVRTC(minor, arch int) string {
	return fmt.Sprintf(`
int nvrtcVersion(int* major, int* minor) { *major = 12; *minor = %d; return 0; }
int nvrtcGetNumSupportedArchs(int* count) { *count = 1; return 0; }
int nvrtcGetSupportedArchs(int* archs) { *archs = %d; return 0; }
int nvrtcGetCUBINSize(void* program, long* size) { *size = 2; return 0; }
int nvrtcGetCUBIN(void* program, char* code) { code[0] = 'M'; code[1] = %[1]d; return 0; }
`, minor, arch)
}

// buildMock compiles a library. The functions that the source lacks do nothing, and succeed.
func buildMock(t *testing.T, path, source string, functions procs) {
	t.Helper()
	for _, p := range functions {
		if !strings.Contains(source, p.name+"(") {
			source += fmt.Sprintf("int %s() { return 0; }\n", p.name)
		}
	}
	cc := exec.Command("cc", "-shared", "-fPIC", "-Wl,--no-as-needed,-soname,"+filepath.Base(path), "-o", touch(t, path), "-x", "c", "-")
	cc.Stdin = strings.NewReader(source)
	if output, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}

// A process chooses once, so each case runs in a new one.
func TestChoosesAnNVRTCThatServesTheGPU(t *testing.T) {
	const child = "TENON_TEST_CHOOSE_NVRTC"
	if os.Getenv(child) != "" {
		context, err := OpenContext(0)
		if err == nil {
			err = context.CanCompile()
		}
		fmt.Printf("chose %q, error %v\n", chosenNVRTC.Path, err)
		return
	}
	skipWithoutLoader(t)
	if _, err := exec.LookPath("cc"); err != nil {
		t.Skip("the mock libraries need a C compiler")
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	buildMock(t, dir+"/driver/libcuda.so.1", mockDriver, cudaProcs)
	for folder, c := range map[string]struct{ minor, arch int }{"old": {0, 80}, "same": {2, 90}, "later": {4, 90}, "latest": {9, 90}} {
		buildMock(t, filepath.Join(dir, folder, "libnvrtc.so.12"), mockNVRTC(c.minor, c.arch), nvrtcProcs)
		buildMock(t, filepath.Join(dir, folder, fmt.Sprint("libnvrtc-builtins.so.12.", c.minor)), "", nil)
	}
	chose := func(folder string) string {
		return fmt.Sprintf("chose %q, error <nil>", filepath.Join(dir, folder, "libnvrtc.so.12"))
	}
	for _, c := range []struct {
		searched, onLoaderPath string
		want                   []string
	}{
		{"latest:old:same", "", []string{chose("same")}},
		{"later:same", "", []string{chose("later")}},
		{"latest", ":" + dir + "/same", []string{chose("same")}},
		{"latest:old", "", []string{`chose ""`, "cannot be used", "cannot load the code of NVRTC 12.9", "install NVRTC 12.2", "12.0 does not know this GPU's sm_90"}},
	} {
		process := exec.Command(self, "-test.run=^"+t.Name()+"$")
		process.Dir = dir
		process.Env = append(os.Environ(), child+"=1", "TENON_CUDA_PATH="+c.searched, "TENON_CACHE="+dir, "LD_LIBRARY_PATH="+dir+"/driver"+c.onLoaderPath, "CUDA_HOME=", "CUDA_PATH=")
		output, err := process.CombinedOutput()
		for _, want := range c.want {
			if err != nil || !strings.Contains(string(output), want) {
				t.Errorf("with %s, got %s and the error %v, want %s", c.searched, output, err, want)
			}
		}
	}
}
