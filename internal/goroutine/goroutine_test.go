package goroutine

import (
	"sync"
	"testing"
)

func TestLockExcludesOthersButNotItsHolder(t *testing.T) {
	const goroutines, rounds = 8, 2000
	lock, count := NewLock(), 0
	var group sync.WaitGroup
	for range goroutines {
		group.Go(func() {
			for range rounds {
				lock.Take(Current())
				lock.Take(Current())
				lock.Release()
				if count++; lock.Holder() != Current() || lock.Depth() != 1 {
					t.Errorf("goroutine %d finds the holder %d at depth %d", Current(), lock.Holder(), lock.Depth())
				}
				lock.Release()
			}
		})
	}
	group.Wait()
	if count != goroutines*rounds {
		t.Errorf("counted to %d", count)
	}
}
