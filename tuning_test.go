package tenon_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/diskcache"
	"github.com/tenon/tenon/internal/hook"
)

// TestMain keeps the tests' cache apart from the user's. It shares only the compiled kernels, which take a GPU minutes to make.
func TestMain(m *testing.M) {
	if os.Getenv(childVariable) == "" {
		dir, err := os.MkdirTemp("", "tenon-test")
		if err != nil {
			panic(err)
		}
		defer func() { _ = os.RemoveAll(dir) }()
		if root := diskcache.Root(); root != "" && os.MkdirAll(filepath.Join(root, "kernels"), 0o700) == nil {
			_ = os.Symlink(filepath.Join(root, "kernels"), filepath.Join(dir, "kernels"))
		}
		_ = os.Setenv("TENON_CACHE", dir)
	}
	m.Run()
}

var exhaustive = tenon.Policy{Tuning: tenon.Exhaustive, Repeats: 1}

func TestTuningNeverTouchesAnAccumulatingOutput(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		dt.Do(t, dev, func(s *scope) {
			c := f32(s, 1, 1)
			for _, want := range []float64{7, 13} {
				dt.Equal(t, s, s.MatMul(s.Full(tenon.Float32, 2, 1, 1), s.Full(tenon.Float32, 3, 1, 1), tenon.AddTo(c)), want)
			}
			for _, n := range []int{8, 7} { // A neighbour of a tuned shape has a plan of its own.
				dt.Equal(t, s, s.MatMul(f32(s, 512, 128), f32(s, 128, n)), slices.Repeat([]float64{128}, 512*n)...)
			}
		})
		if hook.Timings(dev) < 3 {
			t.Errorf("only %d problems were timed", hook.Timings(dev))
		}
	}, tenon.WithPolicy(exhaustive))
}

func TestTuningChangesNoResult(t *testing.T) {
	eachGolden(t, tenon.Float32, func(t *testing.T, s *scope, g *golden) {
		s.SetPolicy(exhaustive)
		g.check(t, s, g.pass(s, g.params), 1, 1e-5)
	})
}

func TestEveryListedAlgorithmCanBeForced(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		a, b := dt.Random(s, 1, 40, 64), dt.Random(s, 2, 64, 48)
		var want []float64
		call := s.Trace(func() { want = dt.Values(s, s.MatMul(a, b, tenon.ReLU)) })[0]
		accepted := 0
		for _, c := range s.Explain(call, 2) {
			if (c.Refusal == "") != (c.Time > 0) {
				t.Errorf("%+v must have either a refusal or a time", c)
			}
			if c.Refusal != "" {
				continue
			}
			accepted++
			ran := s.Trace(func() {
				dt.Near(t, s, c.Algorithm, s.MatMul(a, b, tenon.ReLU, tenon.Algorithm(c.Algorithm)), want, 1e-5)
			})[0]
			if ran.Algorithm != c.Algorithm || ran.Workspace != c.Workspace {
				t.Errorf("forcing %+v ran %+v", c, ran)
			}
		}
		if accepted < 2 {
			t.Errorf("only %d algorithms accept %s", accepted, call.Problem)
		}
	})
}

const childVariable = "TENON_TEST_CHILD_DEVICE"

// tuneInChild tunes in another process, and returns its count of timings and its choices.
func tuneInChild(t *testing.T, device, cache string) (timings int, choices string) {
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestProcessesShareTheTuningCache$")
	child.Env = append(os.Environ(), childVariable+"="+device, "TENON_CACHE="+cache)
	output, err := child.CombinedOutput()
	if _, scanErr := fmt.Sscan(string(output), &timings, &choices); err != nil || scanErr != nil {
		t.Errorf("the child failed: %v\n%s", err, output)
	}
	return timings, choices
}

func beTheChild(t *testing.T, device string) {
	dev := dt.Open(t, device, tenon.WithPolicy(tenon.Policy{Tuning: tenon.Timed, Repeats: 1}))
	var choices []string
	dt.Do(t, dev, func(s *scope) {
		for n := 8; n <= 32; n += 8 {
			a, b := tenon.FromSlice(s, slices.Repeat([]float32{1}, 16*n), 16, n), tenon.FromSlice(s, slices.Repeat([]float32{2}, n*n), n, n)
			call := s.Trace(func() {
				if got := tenon.ToSlice[float32](s, s.MatMul(a, b)); !slices.Equal(got, slices.Repeat([]float32{float32(2 * n)}, 16*n)) {
					t.Errorf("got %v", got)
				}
			})[0]
			choices = append(choices, call.Algorithm)
		}
	})
	fmt.Println(hook.Timings(dev), strings.Join(choices, ","))
}

func TestProcessesShareTheTuningCache(t *testing.T) {
	if device := os.Getenv(childVariable); device != "" {
		beTheChild(t, device)
		return
	}
	t.Parallel()
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		cache := t.TempDir()
		expect := func(when, cache string, want int) string {
			got, choices := tuneInChild(t, dev.Name(), cache)
			if got != want {
				t.Errorf("%s, the process timed %d problems, want %d", when, got, want)
			}
			return choices
		}
		var writers sync.WaitGroup
		for range 2 {
			writers.Go(func() { tuneInChild(t, dev.Name(), cache) })
		}
		writers.Wait()
		expect("after two wrote at once", cache, 0)

		entries, _ := filepath.Glob(filepath.Join(cache, "tuning", "*"))
		if len(entries) != 4 {
			t.Fatalf("the cache holds %q, want four entries", entries)
		}
		other, _ := os.ReadFile(entries[3])
		for i, damage := range [][]byte{nil, other[:len(other)/2], other} {
			if err := os.WriteFile(entries[i], damage, 0o600); err != nil {
				t.Fatal(err)
			}
		}
		if first, second := expect("with three entries damaged", cache, 3), expect("after the repair", cache, 0); first != second {
			t.Errorf("the first process chose %s, and the second %s", first, second)
		}
		expect("with a cache that cannot be written", filepath.Join(entries[0], "below-a-file"), 4)
	})
}
