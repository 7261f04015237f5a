package gpu

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tenon/tenon/internal/diskcache"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

// moreCases holds the own cases that a family's test file adds from init.
var moreCases []optest.Case

// problemsToCompile lists the problems of every family's tests.
func problemsToCompile() (problems []op.Desc) {
	cases := slices.Concat(ownMapCases(), ownProductCases(), wgmmaCases(), ownKernelCases(), moreCases)
	for family := range families {
		cases = append(cases, optest.Cases(family)...)
	}
	for _, c := range cases {
		problems = append(problems, c.Desc)
	}
	for _, m := range hugeMaps() {
		problems = append(problems, m)
	}
	return problems
}

// planAll plans a problem with every algorithm, and checks that one takes it.
func planAll(t *testing.T, d *device, problem op.Desc) {
	taken := false
	for _, a := range d.Algorithms(problem.Family()) {
		_, err := a.Plan(problem)
		if taken = taken || !isRefusal(err); err != nil && !isRefusal(err) {
			t.Errorf("sm_%d, %v, %s: %v", d.Arch, problem, a.Name, err)
		}
	}
	if !taken {
		t.Errorf("sm_%d: no %s algorithm takes %v", d.Arch, problem.Family(), problem)
	}
}

func TestEveryKernelCompiles(t *testing.T) {
	var variants sync.Map // to their file
	var devices []*device
	for arch := range chips {
		d := planningDevice(t, arch)
		d.inspect = func(k kernel, cubin []byte, args []any) error {
			variants.Store(fmt.Sprint(arch, k.variant()), k.file)
			return checkArguments(k, cubin, args)
		}
		devices = append(devices, d)
	}
	problems := make(chan op.Desc)
	var group sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		group.Go(func() {
			for problem := range problems {
				for i := 0; i < len(devices) && !t.Failed(); i++ {
					planAll(t, devices[i], problem)
				}
			}
		})
	}
	for _, problem := range problemsToCompile() {
		problems <- problem
	}
	close(problems)
	group.Wait()

	counts := map[any]int{}
	for _, file := range variants.Range {
		counts[file]++
	}
	t.Log("variants: ", counts)
	files, _ := kernelFiles.ReadDir("kernels")
	for _, file := range files {
		if strings.HasSuffix(file.Name(), ".cu") && counts[file.Name()] == 0 && !t.Failed() {
			t.Errorf("no problem compiles %s", file.Name())
		}
	}
}

func TestNewShapeCompilesNothing(t *testing.T) {
	d := planningDevice(t, 90)
	for _, pair := range [][2]op.Desc{
		{addScalar(256), addScalar(1000001)},
		{layerProduct(op.Float32, 64, 64, 64, modePlain), layerProduct(op.Float32, 31, 1001, 7, modeBiasReLU)},
	} {
		var variants [2]string
		for i, problem := range pair {
			d.inspect = func(k kernel, _ []byte, _ []any) error {
				variants[i] += k.variant()
				return nil
			}
			planAll(t, d, problem)
		}
		if variants[0] != variants[1] {
			t.Errorf("%v and %v need different kernels", pair[0], pair[1])
		}
	}
}

func TestKernelCache(t *testing.T) {
	planningDevice(t, 75)
	root := t.TempDir()
	t.Setenv("TENON_CACHE", root)
	const source = `extern "C" __global__ void k(int* x) { *x = 1; }`
	// Each call opens the cache anew, as another process would.
	build := func(source string, arch int) (cubin []byte, entries []string) {
		cubin, err := compile(diskcache.Open("kernels", 1<<20), "k.cu", source, arch)
		if err != nil {
			t.Fatal(err)
		}
		entries, _ = filepath.Glob(filepath.Join(root, "kernels", "*"))
		return cubin, entries
	}
	want, entries := build(source, 75)
	before, _ := os.Stat(entries[0])
	got, _ := build(source, 75)
	if after, _ := os.Stat(entries[0]); !bytes.Equal(got, want) || !os.SameFile(before, after) {
		t.Error("the second build did not come from the cache")
	}
	if err := os.Truncate(entries[0], before.Size()/2); err != nil {
		t.Fatal(err)
	}
	if got, _ := build(source, 75); !bytes.Equal(got, want) {
		t.Error("a damaged entry changed the result")
	}
	build(source, 80)
	if _, entries := build(source+" ", 75); len(entries) != 3 {
		t.Errorf("two sources and two chips make %d entries, want 3", len(entries))
	}
}

func TestKernelsThatAwaitAreFound(t *testing.T) {
	for k, want := range map[[2]string]bool{
		{"conv_wgmma.cu", "conv_wgmma"}: true, {"elementwise.cu", "elementwise"}: true, {"attention_forward.cu", "attention_forward"}: true,
		{"attention_tiled.cu", "attention_forward"}: false, {"pool.cu", "pool"}: false, {"softmax.cu", "soft"}: false,
	} {
		if got := (kernel{file: k[0], name: k[1]}).awaits(); got != want {
			t.Errorf("%v awaits earlier kernels: %v, want %v", k, got, want)
		}
	}
	files, _ := kernelFiles.ReadDir("kernels")
	for _, file := range files {
		var source strings.Builder
		if err := expand(&source, file.Name(), map[string]bool{}); err != nil {
			t.Fatal(err)
		}
		if strings.Contains(source.String(), "await_earlier_kernels();") && strings.Contains(source.String(), "__restrict__") {
			t.Errorf("%s may load its inputs before it has waited for them", file.Name())
		}
	}
}
