package host

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tenon/tenon/internal/backend"
)

func newStream(t *testing.T, threads int) (*Machine, backend.Stream) {
	m := New(Generic, threads)
	t.Cleanup(func() { _ = m.Close() })
	s, _ := m.NewStream()
	return m, s
}

// checkLoop runs a loop whose last tile takes the given time.
func checkLoop(t *testing.T, s backend.Stream, threads, tiles int, delay time.Duration) {
	busy, runs := make([]atomic.Bool, min(threads, tiles)), make([]int, tiles)
	For(s, tiles, func(_ *backend.Call, phase, worker, tile int) {
		if busy[worker].Swap(true) {
			t.Errorf("two tiles ran as worker %d", worker)
		}
		if tile == tiles-1 {
			time.Sleep(delay)
		}
		runs[tile] += phase
		busy[worker].Store(false)
	}, nil, 7)
	for tile, sum := range runs {
		if sum != 7 {
			t.Errorf("tile %d of %d ran %d times", tile, tiles, sum/7)
		}
	}
}

func TestForRunsEachTileOnceOnAWorkerOfItsOwn(t *testing.T) {
	for _, c := range []struct{ threads, callers int }{{1, 2}, {2, 1}, {2, 6}, {5, 1}, {5, 6}, {9, 3}, {64, 2}} {
		m, _ := newStream(t, c.threads)
		var callers sync.WaitGroup
		for range c.callers {
			callers.Go(func() {
				s, _ := m.NewStream()
				for tiles := range 150 {
					checkLoop(t, s, c.threads, tiles, 0)
					if tiles%40 == 0 { // The others park, and then the team breaks up.
						checkLoop(t, s, c.threads, c.threads*mostPieces*tiles/40+3, 2*longestSpin)
						time.Sleep(2 * longestPause)
					}
				}
			})
		}
		callers.Wait()
	}
}

func TestForOutlivesItsSerialNumbers(t *testing.T) {
	_, s := newStream(t, 3)
	team := newTeam(s.(*stream).workers)
	team.current.Store(lastStamp - 2*stampStep)
	s.(*stream).team = team
	for range 5 {
		checkLoop(t, s, 3, 10, 0)
	}
}

// meet runs a loop whose tiles wait until so many run at once, and reports whether they did.
func meet(s backend.Stream, tiles, workers int) bool {
	var running atomic.Int32
	var late atomic.Bool
	all := make(chan struct{})
	For(s, tiles, func(*backend.Call, int, int, int) {
		if running.Add(1) == int32(workers) {
			close(all)
		}
		select {
		case <-all:
		case <-time.After(10 * time.Second):
			late.Store(true)
		}
	}, nil, 0)
	return !late.Load()
}

func TestALoopWakesAWorkerForEachTileAndNoMore(t *testing.T) {
	m, s := newStream(t, 32)
	for _, tiles := range []int{3, 20, 20, 32} {
		if !meet(s, tiles, tiles) {
			t.Fatalf("%d tiles did not run at once", tiles)
		}
		m.workers.mu.Lock()
		if started := len(m.workers.all); started != tiles-1 {
			t.Errorf("%d workers were started for %d tiles", started, tiles)
		}
		m.workers.mu.Unlock()
		time.Sleep(3 * longestPause)
	}
}

func TestANewCallerTakesItsPartOfTheWorkersFromALongLoop(t *testing.T) {
	const threads = 8
	m, long := newStream(t, threads)
	var served atomic.Bool
	var first sync.WaitGroup
	var begun sync.Once
	working := make(chan struct{})
	first.Go(func() {
		For(long, threads*mostPieces, func(_ *backend.Call, _, worker, _ int) {
			if worker == threads-1 {
				begun.Do(func() { close(working) })
			}
			if !served.Load() {
				time.Sleep(20 * time.Millisecond)
			}
		}, nil, 0)
	})
	<-working
	short, _ := m.NewStream()
	if !meet(short, threads, threads/2) {
		t.Error("the second caller did not get half of the threads")
	}
	if long.(*stream).team.idleSince.Load() != inLoop {
		t.Error("the second caller waited for the first one's loop to end")
	}
	served.Store(true)
	first.Wait()
}

func TestTileSize(t *testing.T) {
	for _, c := range []struct{ threads, units, want int }{
		{16, 0, 1}, {16, 100, 100}, {16, 120, 20}, {16, 480, 30}, {16, 1700, 54}, {2, 300, 75}, {1, 300, 100}, {64, 1700, 27},
	} {
		if got := New(Generic, c.threads).TileSize(c.units, 20, 100); got != c.want {
			t.Errorf("%d units on %d threads make tiles of %d, want %d", c.units, c.threads, got, c.want)
		}
	}
}
