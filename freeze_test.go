package tenon_test

import (
	"strings"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
)

func TestFrozenParametersGetNoGradientAndLeaveTheOthers(t *testing.T) {
	eachGolden(t, tenon.Float32, func(t *testing.T, s *scope, g *golden) {
		s.Freeze(g.params...)
		for i, p := range g.params {
			s.Unfreeze(p)
			g.pass(s, g.params)
			for j, other := range g.params {
				if j != i && s.Grad(other) != nil {
					t.Errorf("the frozen parameter %d has a gradient", j)
				}
			}
			dt.Near(t, s, "gradient", s.Grad(p), dt.Values(s, g.dx[i]), 1e-5)
			s.Freeze(p)
		}
	})
}

func TestFreezingFreesTheGradientAndPacksTheWeight(t *testing.T) {
	dev := dt.Open(t, "cpu")
	var w, x *tensor
	dt.Do(t, dev, func(s *scope) {
		w, x = s.Parameter(dt.Random(s, 1, 256, 256)), s.Parameter(dt.Random(s, 2, 64, 256))
		s.Backward(s.Sum(s.Linear(x, w, nil)))
	})
	before := dev.Memory().InUse
	dt.Do(t, dev, func(s *scope) { s.Freeze(w) })
	if freed := before - dev.Memory().InUse; freed < 4*w.Len() || !w.IsFrozen() || !w.IsParameter() {
		t.Errorf("freezing freed %d bytes", freed)
	}
	dt.Do(t, dev, func(s *scope) {
		constant := s.Keep(dt.Random(s, 1, 256, 256))
		s.ClearGrad(x)
		trace := func(w *tensor) (problems string) {
			for _, c := range s.Trace(func() { s.Backward(s.Sum(s.Linear(x, w, nil))) }) {
				problems += c.Problem + "\n"
			}
			s.ClearGrad(x)
			return problems
		}
		if got, want := trace(w), trace(constant); got != want || !strings.Contains(got, "const") {
			t.Errorf("a frozen weight runs\n%swhere a constant runs\n%s", got, want)
		}
	})
}

func TestGraphFollowsFreezing(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		a, b := s.Parameter(s.Full(tenon.Float32, 2)), s.Parameter(s.Full(tenon.Float32, 3))
		s.Freeze(a)
		g := s.Capture(func(s *scope, _ ...*tensor) []*tensor { s.Backward(s.Mul(a, b)); return nil })
		s.Replay(g)
		s.Unfreeze(a)
		s.Replay(g)
		dt.Equal(t, s, s.Grad(a), 3)
		dt.Equal(t, s, s.Grad(b), 4)
		s.Freeze(b)
		s.Replay(g)
		if dt.Equal(t, s, s.Grad(a), 6); s.Grad(b) != nil {
			t.Error("the replay gave a frozen parameter a gradient")
		}
	})
}

func TestFreezingAtTheWrongTimeIsRefused(t *testing.T) {
	dev := dt.Open(t, "cpu")
	dt.Fails(t, dev, tenon.ErrGradient, func(s *scope) {
		p := s.Parameter(s.Zeros(tenon.Float32))
		loss := s.Exp(p)
		s.Freeze(p)
		s.Backward(loss)
	}, "frozen between")
	dt.Fails(t, dev, tenon.ErrGradient, func(s *scope) { s.Freeze(s.Zeros(tenon.Float32)) }, "not a parameter")
	dt.Fails(t, dev, tenon.ErrCapture, func(s *scope) {
		p := s.Parameter(s.Zeros(tenon.Float32))
		s.Capture(func(s *scope, _ ...*tensor) []*tensor { s.Freeze(p); return nil })
	}, "between replays")
}
