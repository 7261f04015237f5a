// Package devicetest runs tests of the public API on every device.
package devicetest

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/need"
	"github.com/tenon/tenon/internal/optest"
)

// Open opens a device for the length of a test, which it skips if there is no GPU.
func Open(t testing.TB, name string, options ...tenon.DeviceOption) *tenon.Device {
	t.Helper()
	dev, err := tenon.Open(name, append([]tenon.DeviceOption{tenon.WithPolicy(tenon.Policy{})}, options...)...)
	if err != nil && name != "cpu" {
		need.Missing(t, need.GPU, err)
	} else if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := dev.Close(); err != nil {
			t.Error(err)
		}
	})
	return dev
}

// Each runs a subtest on the CPU and one on the GPU.
func Each(t *testing.T, test func(t *testing.T, dev *tenon.Device), options ...tenon.DeviceOption) {
	t.Helper()
	for _, name := range []string{"cpu", "cuda"} {
		t.Run(name, func(t *testing.T) { test(t, Open(t, name, options...)) })
	}
}

// EachScope is Each for a test that needs one scope.
func EachScope(t *testing.T, test func(t *testing.T, s *tenon.Scope)) {
	t.Helper()
	Each(t, func(t *testing.T, dev *tenon.Device) { Do(t, dev, func(s *tenon.Scope) { test(t, s) }) })
}

// Try returns the error of a scope.
func Try(t testing.TB, dev *tenon.Device, fn func(*tenon.Scope)) error {
	return dev.Do(t.Context(), func(s *tenon.Scope) error {
		fn(s)
		return nil
	})
}

// Do runs a scope that must succeed.
func Do(t testing.TB, dev *tenon.Device, fn func(*tenon.Scope)) {
	t.Helper()
	if err := Try(t, dev, fn); err != nil {
		t.Fatal(err)
	}
}

// Fails runs a scope that must end with an error of the given kind, whose
// message has each phrase, and checks that the device works afterwards.
func Fails(t testing.TB, dev *tenon.Device, kind error, fn func(*tenon.Scope), phrases ...string) {
	t.Helper()
	err := Try(t, dev, fn)
	if !errors.Is(err, kind) || !errors.As(err, new(*tenon.Error)) {
		t.Fatalf("got the error %v, want a *tenon.Error of the kind %q", err, kind)
	}
	Mentions(t, err, phrases...)
	Do(t, dev, func(s *tenon.Scope) { Equal(t, s, s.Sum(s.Full(tenon.Float32, 2, 3)), 6) })
}

// Mentions checks that there is an error, and that its message has each phrase.
func Mentions(t testing.TB, err error, phrases ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("got no error, want one with %q", phrases)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Errorf("the error %q lacks %q", err, phrase)
		}
	}
}

// Values returns a tensor's elements as float64.
func Values(s *tenon.Scope, x *tenon.Tensor) (values []float64) {
	s.Infer(func(s *tenon.Scope) { values = tenon.ToSlice[float64](s, s.Cast(x, tenon.Float64)) })
	return values
}

// Equal checks a tensor's elements exactly.
func Equal(t testing.TB, s *tenon.Scope, x *tenon.Tensor, want ...float64) {
	t.Helper()
	if got := Values(s, x); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got[:min(len(got), 32)], want[:min(len(want), 32)])
	}
}

// Near checks a tensor's elements within a relative tolerance.
func Near(t testing.TB, s *tenon.Scope, what string, x *tenon.Tensor, want []float64, tolerance float64) {
	t.Helper()
	if err := optest.Close(Values(s, x), want, tolerance, 0); err != nil {
		t.Errorf("%s: %v", what, err)
	}
}

// Random returns float32 values from −1 to 1 that depend on the seed alone.
func Random(s *tenon.Scope, seed uint64, shape ...int) *tenon.Tensor {
	random, n := rand.New(rand.NewPCG(seed, 7)), 1
	for _, size := range shape {
		n *= size
	}
	values := make([]float32, n)
	for i := range values {
		values[i] = 2*random.Float32() - 1
	}
	return s.Reshape(tenon.FromSlice(s, values), shape...)
}
