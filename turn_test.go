package tenon_test

import (
	"errors"
	"sync"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
)

func TestGoroutinesThatShareAScopeGetRightAnswers(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		const goroutines, rounds, k = 8, 30, 64
		p, filter := s.Parameter(f32(s, k, k)), s.Full(tenon.Float16, 1, 16, 16, 3, 3)
		var group sync.WaitGroup
		for id := range goroutines {
			group.Go(func() {
				for round := range rounds {
					v := float64(id + round)
					y := s.MatMul(s.Full(tenon.Float32, v, 8+id, k), p, tenon.Alpha(2))
					s.Nested(func(s *scope) {
						s.Trace(func() { dt.Equal(t, s, s.Min(y), 2*k*v) })
						dt.Equal(t, s, s.Max(s.Conv2D(s.Full(tenon.Float16, v, 1, 16, 8, 8), filter, nil)), 144*v)
						s.Backward(s.Sum(p))
					})
					y.Free()
				}
			})
		}
		group.Wait()
		dt.Equal(t, s, s.Min(s.Grad(p)), goroutines*rounds)
	})
}

func TestAnErrorInAnotherGoroutineComesOutOfDo(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		for _, misuse := range []func(*scope){
			func(s *scope) { s.Add(f32(s, 2), f32(s, 3)) },
			func(s *scope) { s.Nested(func(s *scope) { f32(s).Dim(1) }) },
		} {
			dt.Fails(t, dev, tenon.ErrShape, func(s *scope) {
				var group sync.WaitGroup
				group.Go(func() {
					misuse(s)
					t.Error("the goroutine went on")
				})
				group.Wait()
			})
		}
	})
}

func TestAnotherGoroutineCannotJoinACapture(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		inGoroutine := func(fn func()) {
			var group sync.WaitGroup
			group.Go(fn)
			group.Wait()
		}
		dt.Fails(t, dev, tenon.ErrBusy, func(outer *scope) {
			outer.Capture(func(*scope, ...*tensor) []*tensor { inGoroutine(func() { f32(outer) }); return nil })
		}, "Capture", "a Do of its own")
		dt.Do(t, dev, func(outer *scope) {
			outputs := replayOnce(outer, func(s *scope, _ ...*tensor) (outputs []*tensor) {
				inGoroutine(func() { outputs = append(outputs, f32(s)) })
				return append(outputs, f32(outer))
			})
			dt.Equal(t, outer, outer.Add(outputs[0], outputs[1]), 2)
		})
	})
}

func TestAGoroutineThatOutlivesAFailedDoHarmsNoOther(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		var group sync.WaitGroup
		inside, resume, stop := make(chan bool), make(chan bool), errors.New("stop")
		err := dev.Do(t.Context(), func(s *scope) error {
			group.Go(func() {
				s.Capture(func(s *scope, _ ...*tensor) []*tensor {
					x := f32(s)
					close(inside)
					<-resume
					t.Errorf("an operator gave %v after the Do", s.Neg(x))
					return nil
				})
			})
			<-inside
			return stop
		})
		if !errors.Is(err, stop) {
			t.Errorf("got %v", err)
		}
		dt.Do(t, dev, func(s *scope) {
			x := f32(s)
			close(resume)
			group.Wait()
			dt.Equal(t, s, s.Neg(x), -1)
		})
		if inUse := dev.Memory().InUse; inUse != 0 {
			t.Errorf("%d bytes are in use", inUse)
		}
	})
}
