package gpu

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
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
	for _, m := range slices.Concat(hugeMaps(), watchedMaps()) {
		problems = append(problems, m)
	}
	return slices.Concat(problems, largeAttention(), tileProblems())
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
	p, _ := problem.(op.MatMul)
	if composed := (problem.Family() == op.FamilyExcite || p.Normed || p.Gated) && d.Arch != 90; !taken && !composed {
		t.Errorf("sm_%d: no %s algorithm takes %v", d.Arch, problem.Family(), problem)
	}
}

// A variant is a file that is compiled for a chip with one set of defines.
type variant struct {
	arch     int
	launches []plannedLaunch
}

type plannedLaunch struct {
	kernel
	args []any
}

// plannedVariants lists what the problems need on every chip, in a fixed order.
func plannedVariants(t *testing.T) (variants []*variant) {
	problems := problemsToCompile()
	for _, arch := range slices.Sorted(maps.Keys(chips)) {
		d, found := planningDevice(t, arch), map[string]*variant{}
		d.inspect = func(k kernel, args []any) error {
			key := k.variant()
			if found[key] == nil {
				found[key] = &variant{arch: arch}
			}
			found[key].launches = append(found[key].launches, plannedLaunch{k, args})
			return nil
		}
		for _, problem := range problems {
			planAll(t, d, problem)
		}
		for _, key := range slices.Sorted(maps.Keys(found)) {
			variants = append(variants, found[key])
		}
	}
	return variants
}

var numbers = regexp.MustCompile(`\b(v|in\[|out\[|X\()\d+`)

// traits are the variant's kernels and the values of its defines, each with its file. Generated code
// counts line by line. Kernels, types and switches count with the chip too, as they pick instructions.
func (v *variant) traits() (traits []string) {
	for _, l := range v.launches {
		traits = append(traits, fmt.Sprint(v.arch, l.file, " ", l.name))
	}
	k := v.launches[0].kernel
	for name, value := range k.defines {
		switch value := value.(type) {
		case op.DType, bool:
			traits = append(traits, fmt.Sprint(v.arch, k.file, " ", name, " ", value))
		case string:
			for line := range strings.Lines(strings.ReplaceAll(numbers.ReplaceAllString(value, "$1"), ") X(", ") \nX(")) {
				traits = append(traits, fmt.Sprint(k.file, " ", name, " ", k.defines["COMPUTE"], " ", strings.TrimSpace(line)))
			}
		default:
			traits = append(traits, fmt.Sprint(k.file, " ", name, " ", value))
		}
	}
	slices.Sort(traits)
	return slices.Compact(traits)
}

// cover picks few variants that have every trait among them.
func cover(variants []*variant) (picked []*variant) {
	missing := map[*variant][]string{}
	for _, v := range variants {
		missing[v] = v.traits()
	}
	for {
		best := slices.MaxFunc(variants, func(a, b *variant) int { return len(missing[a]) - len(missing[b]) })
		gained := slices.Clone(missing[best])
		if len(gained) == 0 {
			return picked
		}
		picked = append(picked, best)
		for v, traits := range missing {
			missing[v] = slices.DeleteFunc(traits, func(trait string) bool {
				_, found := slices.BinarySearch(gained, trait)
				return found
			})
		}
	}
}

func (v *variant) compileAndCheck() error {
	cubin, err := v.launches[0].cubin(v.arch)
	for i := 0; err == nil && i < len(v.launches); i++ {
		err = checkArguments(v.launches[i].kernel, cubin, v.launches[i].args)
	}
	return err
}

// All the variants take ten minutes on two cores, so only TENON_LONG compiles each of them.
func TestEveryKernelCompiles(t *testing.T) {
	variants := plannedVariants(t)
	if os.Getenv("TENON_LONG") == "" {
		variants = cover(variants)
	}
	counts := map[string]int{}
	for _, v := range variants {
		k := v.launches[0].kernel
		counts[k.file]++
		t.Run(fmt.Sprintf("%s sm_%d", k.file, v.arch), func(t *testing.T) {
			t.Parallel()
			if err := v.compileAndCheck(); err != nil {
				t.Errorf("%v\n%v", err, k.defines)
			}
		})
	}
	t.Log("variants: ", counts)
	files, _ := kernelFiles.ReadDir("kernels")
	for _, file := range files {
		if strings.HasSuffix(file.Name(), ".cu") && counts[file.Name()] == 0 {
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
			d.inspect = func(k kernel, _ []any) error {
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
		{"block_mma.cu", "block_mma"}:               true,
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
		if regexp.MustCompile(`await_earlier_\w+\(\);`).MatchString(source.String()) && strings.Contains(source.String(), "__restrict__") {
			t.Errorf("%s may load its inputs before it has waited for them", file.Name())
		}
	}
}
