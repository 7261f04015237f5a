package host

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tenon/tenon/internal/backend"
)

func TestForRunsEachTileOnceOnAWorkerOfItsOwn(t *testing.T) {
	for _, threads := range []int{1, 2, 5} {
		m := New(Generic, threads)
		var callers sync.WaitGroup
		for range 6 {
			callers.Go(func() {
				s, _ := m.NewStream()
				defer s.Close()
				busy := make([]atomic.Bool, threads)
				for tiles := range 150 {
					runs := make([]int, tiles)
					For(s, tiles, func(_ *backend.Call, phase, worker, tile int) {
						if busy[worker].Swap(true) {
							t.Errorf("two tiles ran as worker %d", worker)
						}
						if tiles%40 == 0 && tile == tiles-1 {
							time.Sleep(3 * spinFor) // so that the others park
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
			})
		}
		callers.Wait()
		if err := m.Close(); err != nil {
			t.Error(err)
		}
	}
}
