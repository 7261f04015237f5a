package cuda

import (
	"fmt"
	"math"
	"testing"

	dt "github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/gpu/driver"
	"github.com/tenon/tenon/internal/need"
	"github.com/tenon/tenon/internal/op"
)

// compileForHopper needs no GPU.
func compileForHopper(t *testing.T, source, name string, flags ...string) (*Kernel, error) {
	t.Helper()
	if _, err := driver.LoadNVRTC(); err != nil {
		need.Missing(t, need.Headers, err)
	}
	return compile(90, source, name, flags)
}

func TestSignatures(t *testing.T) {
	for _, c := range [][3]string{
		{`extern "C" __global__ void k(const float* __restrict__ x, float* y, int n, size_t m) {}`, "k", "[const float32* float32* int32 uint64]"},
		{"\ufeff__global__ void k() {}\r\n// the end", "k", "[]"},
		{"typedef REAL T; __global__ void k(volatile T* a, const void* b, float4* c, const bool d) {}", "k", "[float64* const void* void* bool]"},
		{"namespace n { template <class T> __global__ void k(T* x, T v) {} }", "n::k<short>", "[int16* int16]"},
		{"#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n__global__ void k(half* a, const nv_bfloat16* b, half c) {}", "k", "[float16* const bfloat16* float16]"},
	} {
		if k, err := compileForHopper(t, c[0], c[1], "-DREAL=double"); err != nil {
			t.Errorf("%s: %v", c[0], err)
		} else if got := fmt.Sprint(k.parameters); got != c[2] {
			t.Errorf("%s has the parameters %s, want %s", c[0], got, c[2])
		}
	}
}

func TestCompileErrorsHaveTheUsersLines(t *testing.T) {
	for _, c := range [][4]string{
		{"\n__global__ void k(float* x) {\n  x[0] = oops;\n}", "k", `kernel.cu(3): error: identifier "oops"`},
		{"__global__ void k() {}", "other", "called other"},
		{"__global__ void k() {}", "k(); int x", "not the name of a kernel"},
		{"__global__ void k(int n, float2 v) {}", "k", "parameter 2"},
		{"__global__ void k() {}", "k", "--no-such-flag", "--no-such-flag"},
	} {
		var flags []string
		if c[3] != "" {
			flags = c[3:]
		}
		_, err := compileForHopper(t, c[0], c[1], flags...)
		dt.Mentions(t, err, c[2])
	}
}

func TestNumbersMustFit(t *testing.T) {
	for _, c := range []struct {
		dtype op.DType
		arg   any
		want  any // the bits, or a phrase of the error
	}{
		{op.Int32, math.MinInt32, uint64(0xffffffff80000000)}, {op.Int32, math.MaxInt32 + 1, "cannot hold"}, {op.Int8, -129, "cannot hold"},
		{op.Uint64, uint64(math.MaxUint64), uint64(math.MaxUint64)}, {op.Uint32, -1, "cannot hold"}, {op.Int64, uint64(1 << 63), "cannot hold"},
		{op.Float32, 2, uint64(0x40000000)}, {op.Float16, 1.0, uint64(0x3c00)}, {op.Bool, true, uint64(1)},
		{op.Int32, 1.5, "the float64 1.5"}, {op.Bool, 1, "the int 1"}, {op.Float32, nil, "cannot take"},
	} {
		bits, err := parameter{class: number, dtype: c.dtype}.encode(c.arg)
		if phrase, fails := c.want.(string); fails {
			dt.Mentions(t, err, phrase)
		} else if err != nil || bits != c.want {
			t.Errorf("%v as %v gives %#x and the error %v, want %#x", c.arg, c.dtype, bits, err, c.want)
		}
	}
}
