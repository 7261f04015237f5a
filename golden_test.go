package tenon_test

import (
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/safetensors"
)

// A golden is one of the operators, with PyTorch's values.
type golden struct {
	apply  func(*scope, ...*tensor) *tensor
	x, dx  []*tensor
	y, dy  *tensor
	params []*tensor // x, as parameters of the type under test
}

// eachGolden runs a test for each operator on each device, and checks that it leaks nothing.
func eachGolden(t *testing.T, dtype tenon.DType, test func(t *testing.T, s *scope, g *golden)) {
	t.Parallel()
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		files := openGoldenFiles(t)
		for _, name := range slices.Sorted(maps.Keys(operators)) {
			t.Run(name, func(t *testing.T) {
				before := dev.Memory().InUse
				dt.Do(t, dev, func(s *scope) {
					g := loadGolden(t, s, files[name], name, dtype)
					test(t, s, g)
					for _, p := range g.params {
						p.Free()
					}
				})
				if leaked := dev.Memory().InUse - before; leaked > 0 {
					t.Errorf("%d bytes leaked", leaked)
				}
			})
		}
	})
}

// openGoldenFiles returns the file that holds each case. Every family has one, from testdata/golden_FAMILY.py.
func openGoldenFiles(t *testing.T) map[string]*safetensors.File {
	paths, _ := filepath.Glob("testdata/golden_*.safetensors")
	files := map[string]*safetensors.File{}
	for _, path := range paths {
		f, err := safetensors.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = f.Close() })
		for _, name := range f.Names() {
			name, _, _ = strings.Cut(name, "/")
			files[name] = f
		}
	}
	if stored, twins := slices.Sorted(maps.Keys(files)), slices.Sorted(maps.Keys(operators)); !slices.Equal(stored, twins) {
		t.Fatalf("the stored cases are %q, and their twins in Go are %q", stored, twins)
	}
	return files
}

func loadGolden(t *testing.T, s *scope, f *safetensors.File, name string, dtype tenon.DType) *golden {
	load := func(part string) *tensor {
		x, err := f.Load(s, name+"/"+part)
		if err != nil {
			t.Fatal(err)
		}
		return x
	}
	g := &golden{apply: operators[name], y: load("y"), dy: s.Cast(load("dy"), dtype)}
	for i := 0; slices.Contains(f.Names(), fmt.Sprint(name, "/x", i)); i++ {
		x := s.Cast(load(fmt.Sprint("x", i)), dtype)
		g.x, g.dx, g.params = append(g.x, x), append(g.dx, load(fmt.Sprint("dx", i))), append(g.params, s.Parameter(x))
	}
	return g
}

// check compares the result, and each gradient after so many backward passes.
func (g *golden) check(t *testing.T, s *scope, y *tensor, passes, tolerance float64) {
	t.Helper()
	if !slices.Equal(y.Shape(), g.y.Shape()) {
		t.Fatalf("the result is %v, want %v", y, g.y)
	}
	dt.Near(t, s, "result", y, dt.Values(s, g.y), tolerance)
	for i, p := range g.params {
		dt.Near(t, s, fmt.Sprint("gradient ", i), s.Grad(p), dt.Values(s, s.Scale(g.dx[i], passes)), tolerance)
	}
}

func (g *golden) pass(s *scope, inputs []*tensor) *tensor {
	y := g.apply(s, inputs...)
	s.BackwardFrom(y, g.dy)
	return y
}

func TestFloat64MatchesPyTorch(t *testing.T) {
	eachGolden(t, tenon.Float64, func(t *testing.T, s *scope, g *golden) { g.check(t, s, g.pass(s, g.params), 1, 1e-12) })
}

func TestFirstWriteOverwritesAndLaterOnesAccumulate(t *testing.T) {
	eachGolden(t, tenon.Float32, func(t *testing.T, s *scope, g *golden) {
		g.check(t, s, g.pass(s, g.params), 1, 1e-5)
		g.check(t, s, g.pass(s, g.params), 2, 1e-5)
		for _, p := range g.params {
			s.Copy(s.Grad(p), s.Full(tenon.Float32, math.NaN()))
		}
		s.ClearGrad(g.params...)
		g.check(t, s, g.pass(s, g.params), 1, 1e-5)
	})
}

func TestHalfTypesFollowFloat64(t *testing.T) {
	eachGolden(t, tenon.Float16, func(t *testing.T, s *scope, g *golden) {
		// The reference gets the rounded inputs. Some cases chain several operators, each of which rounds.
		wide := golden{apply: g.apply, dy: s.Cast(g.dy, tenon.Float64)}
		for _, x := range g.x {
			wide.params = append(wide.params, s.Parameter(s.Cast(x, tenon.Float64)))
		}
		g.y = s.Detach(wide.pass(s, wide.params))
		for i, p := range wide.params {
			g.dx[i] = s.Grad(p)
			p.Free()
		}
		g.check(t, s, g.pass(s, g.params), 1, 3*2e-3)
	})
}

func TestFrozenInputsLeaveTheOtherGradients(t *testing.T) {
	eachGolden(t, tenon.Float32, func(t *testing.T, s *scope, g *golden) {
		for i, p := range g.params {
			inputs := make([]*tensor, len(g.x))
			for j, other := range g.params {
				inputs[j] = s.Detach(other)
			}
			inputs[i] = p
			y := g.pass(s, inputs)
			dt.Near(t, s, "result", y, dt.Values(s, g.y), 1e-5)
		}
		g.check(t, s, g.apply(s, g.x...), 1, 1e-5)
	})
}

// awkward returns x's values in a view that is offset, reversed in its axes' order, and full of gaps.
func awkward(s *scope, x *tensor) *tensor {
	order := []int{7, 6, 5, 4, 3, 2, 1, 0}[8-x.Rank():]
	reversed := s.Unsqueeze(s.Permute(x, order...), -1)
	wide := s.Contiguous(s.Broadcast(reversed, append(reversed.Shape()[:x.Rank()], 3)...))
	return s.Permute(s.Reshape(s.Slice(wide, -1, 1, 2), reversed.Shape()[:x.Rank()]...), order...)
}

func TestViewsGiveWhatCopiesGive(t *testing.T) {
	eachGolden(t, tenon.Float32, func(t *testing.T, s *scope, g *golden) {
		var views []*tensor
		for _, p := range g.params {
			views = append(views, awkward(s, p))
		}
		g.dy = awkward(s, g.dy)
		g.check(t, s, g.pass(s, views), 1, 1e-5)

		for i, p := range g.params { // A parameter keeps the order of its source's axes.
			p.Free()
			g.params[i] = s.Parameter(views[i])
		}
		g.check(t, s, g.pass(s, g.params), 1, 1e-5)
	})
}

func TestInferenceWithPackedWeights(t *testing.T) {
	eachGolden(t, tenon.Float32, func(t *testing.T, s *scope, g *golden) {
		s.Infer(func(s *scope) { dt.Near(t, s, "result", g.apply(s, g.params...), dt.Values(s, g.y), 1e-5) })
	})
}

func TestReplayEqualsTheEagerRun(t *testing.T) {
	eachGolden(t, tenon.Float32, func(t *testing.T, s *scope, g *golden) {
		graph := s.Capture(func(s *scope, _ ...*tensor) []*tensor { return []*tensor{g.pass(s, g.params)} })
		defer graph.Free()
		results := func(y *tensor) (all []float64) {
			for _, p := range g.params {
				all = append(all, dt.Values(s, s.Grad(p))...)
			}
			return append(all, dt.Values(s, y)...)
		}
		replayed := slices.Concat(results(s.Replay(graph)[0]), results(s.Replay(graph)[0]))
		s.ClearGrad(g.params...)
		if eager := slices.Concat(results(g.pass(s, g.params)), results(g.pass(s, g.params))); !slices.Equal(replayed, eager) {
			t.Errorf("replayed %v\neager %v", replayed, eager)
		}
	})
}

func TestGradientsMatchFiniteDifferences(t *testing.T) {
	eachGolden(t, tenon.Float64, func(t *testing.T, s *scope, g *golden) {
		const step = 1e-6
		g.pass(s, g.params)
		for i, x := range g.x {
			for seed := range uint64(3) {
				direction := s.Cast(dt.Random(s, seed, x.Shape()...), tenon.Float64)
				loss := func(distance float64) float64 {
					inputs := slices.Clone(g.x)
					inputs[i] = s.Add(x, s.Scale(direction, distance))
					return s.Item(s.Sum(s.Mul(g.apply(s, inputs...), g.dy)))
				}
				got, want := s.Item(s.Sum(s.Mul(s.Grad(g.params[i]), direction))), (loss(step)-loss(-step))/(2*step)
				if !(math.Abs(got-want) <= 1e-7*max(1, math.Abs(want))) {
					t.Errorf("input %d: the gradient gives a slope of %v, and differences give %v", i, got, want)
				}
			}
		}
	})
}
