package backend

import (
	"errors"
	"math/rand/v2"
	"testing"
)

func TestArenaKeepsLiveBuffersApart(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for round := range 300 {
		buffers := make([]*Lifetime, 1+random.IntN(30))
		if round == 0 {
			buffers = make([]*Lifetime, mostPackedTightly+2000)
		}
		for i := range buffers {
			first := random.IntN(20)
			buffers[i] = &Lifetime{Bytes: 1 + random.IntN(3000), First: first, Last: first + random.IntN(6)}
		}
		size := PlanArena(buffers)
		for i, a := range buffers {
			if a.Offset%256 != 0 || a.Offset+a.Bytes > size {
				t.Fatalf("%+v is misplaced in %d bytes", a, size)
			}
			for _, b := range buffers[:i] {
				if a.First <= b.Last && b.First <= a.Last && a.Offset < b.Offset+b.Bytes && b.Offset < a.Offset+a.Bytes {
					t.Fatalf("%+v and %+v overlap", a, b)
				}
			}
		}
	}
	if size := PlanArena([]*Lifetime{{Bytes: 512, Last: 1}, {Bytes: 512, First: 1, Last: 2}, {Bytes: 512, First: 2, Last: 3}}); size != 1024 {
		t.Errorf("a chain of three buffers takes %d bytes, want 1024", size)
	}
}

// A smallDevice has addresses but no memory.
type smallDevice struct{ room, next int }

func (d *smallDevice) Alloc(bytes int) (Ptr, error) {
	if bytes > d.room {
		return Ptr{}, ErrOutOfMemory
	}
	d.room, d.next = d.room-bytes, d.next+bytes
	return Ptr{Offset: uint64(d.next)}, nil
}

func (d *smallDevice) Free(_ Ptr, bytes int) { d.room += bytes }

func TestPoolGivesIdleBlocksUpBeforeFailing(t *testing.T) {
	for _, limits := range [][2]int{{4096, 1 << 30}, {1 << 30, 4096}} {
		device := &smallDevice{room: limits[0]}
		pool := NewPool(device, limits[1])
		for _, bytes := range []int{3000, 2990, 2048, 4096} {
			block, err := pool.Get(bytes)
			if err != nil || block.Size < bytes {
				t.Fatalf("%d bytes: got %+v, %v", bytes, block, err)
			}
			if _, err := pool.Get(2500); !errors.Is(err, ErrOutOfMemory) {
				t.Fatalf("a second block gave the error %v", err)
			}
			pool.Put(block)
		}
		if stats := pool.Stats(); stats != (Stats{Peak: 4096, Reserved: 4096, Allocations: 3}) {
			t.Errorf("got %+v", stats)
		}
		_, _ = pool.Get(4096)
		if pool.Close(); device.room != limits[0] {
			t.Errorf("Close left %d bytes", limits[0]-device.room)
		}
	}
}

func TestLargeBlocksWasteLittleAndServeSmallerRequests(t *testing.T) {
	const mib = 1 << 20
	pool := NewPool(&smallDevice{room: 1 << 40}, 1<<40)
	for _, step := range []struct{ bytes, size, allocations int }{{257 * mib, 258 * mib, 1}, {270 * mib, 270 * mib, 2}, {260 * mib, 270 * mib, 2}} {
		block, err := pool.Get(step.bytes)
		if stats := pool.Stats(); err != nil || block.Size != step.size || stats.Allocations != step.allocations {
			t.Errorf("%+v: got %+v and %+v, with the error %v", step, block, stats, err)
		}
		pool.Put(block)
	}
}
