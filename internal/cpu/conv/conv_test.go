package conv

import (
	"math"
	"runtime"
	"slices"
	"testing"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/cputest"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

var passes = []op.ConvPass{op.ConvForward, op.ConvInputGrad, op.ConvFilterGrad}

func algorithmNames() (names []string) {
	for _, algorithm := range (&machine{Machine: host.New(host.Generic, 1)}).algorithms() {
		names = append(names, algorithm.Name)
	}
	return names
}

// only registers a single algorithm, which is then never reluctant.
func only(name string) func(*host.Machine) {
	return func(m *host.Machine) {
		all := (&machine{m, serverBlocking}).algorithms()
		algorithm := all[slices.IndexFunc(all, func(a backend.Algorithm) bool { return a.Name == name })]
		m.Register(op.FamilyConv, backend.For(name, func(d op.Conv) (*backend.Plan, error) {
			plan, err := algorithm.Plan(d)
			if err == nil {
				plan.Reluctant = false
			}
			return plan, err
		}))
	}
}

// choose returns the heuristic's plan, if there is one.
func choose(m *host.Machine, d op.Conv) *backend.Plan {
	for _, algorithm := range m.Algorithms(op.FamilyConv) {
		if plan, err := algorithm.Plan(d); err == nil && !plan.Reluctant {
			return plan
		}
	}
	return nil
}

func checkAll(t *testing.T, m *host.Machine, cases []optest.Case) {
	for _, c := range cases {
		t.Run(c.String(), func(t *testing.T) {
			t.Parallel()
			optest.Check(t, m, c)
		})
	}
}

func TestSharedCases(t *testing.T) {
	cputest.EachMachine(t, Register, func(t *testing.T, m *host.Machine) {
		mayIdle := []string{"winograd-line"} // It has cases of its own.
		if chooseKernels(m.ISA, op.Float32, 1).depthwiseRows == nil {
			mayIdle = append(mayIdle, "depthwise-rows")
		}
		if m.ISA == host.Generic {
			mayIdle = append(mayIdle, "depthwise", "narrow-groups", "winograd-4x4", "winograd-2x2")
		}
		cputest.Run(t, m, op.FamilyConv, mayIdle...)
	})
}

func TestLayersAtFullSize(t *testing.T) {
	cputest.SkipIfShort(t)
	var cases []optest.Case
	for _, l := range []layer{
		{"", 1, 64, 64, 1, optest.Square(30, 3, 1, 1)},
		{"", 1, 144, 144, 144, optest.Square(56, 3, 1, 1)},
		{"", 1, 260, 130, 1, optest.Square(6, 3, 1, 1)},
		{"", 1, 1300, 80, 1, optest.Square(9, 1, 1, 0)},
	} {
		for _, pass := range passes {
			cases = append(cases, optest.Case{Desc: l.pass(pass, op.Float32)})
		}
	}
	checkAll(t, cputest.Best(t, Register), cases)
}

// A NaN must pass through ReLU, and reach no other group.
func TestNaNStaysInItsWindowAndGroup(t *testing.T) {
	for _, name := range algorithmNames() {
		cputest.EachMachine(t, only(name), func(t *testing.T, m *host.Machine) {
			for _, groups := range []int{1, 8, 32} {
				d := layer{"", 1, 32, 32, groups, optest.Square(6, 3, 1, 1)}.pass(op.ConvForward, op.Float32)
				x := slices.Repeat([]float64{0.25}, 32*6*6)
				x[5*6*6+7] = math.NaN()
				if choose(m, d) != nil {
					optest.Check(t, m, optest.Case{Desc: d, Inputs: map[int][]float64{op.ConvX: x}})
				}
			}
		})
	}
}

func TestWarmRunAllocatesNothing(t *testing.T) {
	for _, name := range algorithmNames() {
		m := cputest.Best(t, only(name))
		for _, groups := range []int{1, 10, 40} {
			for _, pass := range passes {
				for _, dtype := range []op.DType{op.Float32, op.BFloat16} {
					if d := (layer{"", 2, 40, 40, groups, optest.Square(20, 3, 1, 1)}).pass(pass, dtype); choose(m, d) != nil {
						cputest.NewRig(t, m, d).CheckNoAllocation()
					}
				}
			}
		}
	}
}

// dilated returns a 3×3 window whose padding keeps the image's size.
func dilated(side, dilation int) op.Window {
	w := optest.Square(side, 3, 1, dilation)
	w.Dilation, w.Out = [2]int{dilation, dilation}, w.In
	return w
}

// The random cases seldom have these windows with a vector of channels or more.
func TestDepthwiseRowsAndClippedWindows(t *testing.T) {
	layers := []layer{{"", 2, 35, 40, 1, dilated(14, 5)}, {"", 1, 8, 70, 1, dilated(6, 9)}, {"", 2, 20, 20, 20, dilated(37, 2)}}
	for _, width := range []int{3, 5, 7} {
		for _, stride := range []int{1, 2} {
			layers = append(layers, layer{"", 1, 19, 19, 19, optest.Square(4+19*stride, width, stride, width/2)})
		}
	}
	var cases []optest.Case
	for i, l := range layers {
		d := l.pass(op.ConvForward, op.Float32)
		if d.HasResidual = i%3 > 0; i%4 >= 2 {
			d.Activation = op.SiLU
		}
		cases = append(cases, optest.Case{Desc: d})
	}
	cputest.EachMachine(t, Register, func(t *testing.T, m *host.Machine) { checkAll(t, m, cputest.Affordable(cases)) })
}

func TestWorkspaceIsSmallWhateverTheImages(t *testing.T) {
	m := cputest.Machine(t, slices.Max(host.Supported()), 2, Register)
	for _, l := range []layer{
		{"batch", 1 << 20, 32, 64, 1, optest.Square(14, 3, 1, 1)},
		{"image", 1, 32, 64, 1, optest.Square(1<<14, 3, 1, 1)},
		{"strided", 64, 3, 64, 1, optest.Square(1024, 7, 2, 3)},
		{"depthwise", 64, 96, 96, 96, optest.Square(1024, 3, 1, 1)},
		{"atrous", 16, 256, 64, 1, dilated(65, 36)},
	} {
		for _, pass := range passes {
			d := l.pass(pass, op.Float32)
			for _, algorithm := range m.Algorithms(op.FamilyConv) {
				if plan, err := algorithm.Plan(d); err == nil && !plan.Reluctant && plan.Workspace > 6<<20 {
					t.Errorf("%s needs %d bytes for %v", algorithm.Name, plan.Workspace, d)
				}
			}
		}
	}
}

func TestHeuristic(t *testing.T) {
	if !slices.Contains(host.Supported(), host.AVX2) {
		t.Skip("portable code has little to choose from")
	}
	m := cputest.Machine(t, slices.Max(host.Supported()), 2, Register)
	depthwise := map[bool]string{true: "depthwise-rows", false: "depthwise"}[runtime.GOARCH == "amd64"]
	for _, want := range []layer{
		{"indirect", 128, 1, 32, 1, optest.Square(28, 3, 1, 1)},
		{"winograd-4x4", 128, 32, 64, 1, optest.Square(14, 3, 1, 1)},
		{"winograd-4x4", 8, 64, 128, 1, optest.Square(64, 4, 2, 1)},
		{"indirect", 1, 512, 512, 1, optest.Square(2, 3, 1, 1)},
		{depthwise, 1, 144, 144, 144, optest.Square(56, 3, 1, 1)},
		{"clipped", 1, 256, 64, 1, dilated(32, 12)},
		{"narrow-groups", 1, 128, 128, 32, optest.Square(56, 3, 1, 1)},
	} {
		d := want.pass(op.ConvForward, op.Float32)
		if got := choose(m, d).Algorithm; got != want.name {
			t.Errorf("%v takes %s, want %s", d, got, want.name)
		}
	}
}
