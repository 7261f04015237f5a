package backend

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"sync"

	"github.com/tenon/tenon/internal/op"
)

// ErrOutOfMemory is wrapped by every error for memory that cannot be had.
var ErrOutOfMemory = errors.New("out of memory")

// A Block is memory from a pool. The zero Block stands for no bytes.
type Block struct {
	Ptr  Ptr
	Size int
}

// A Pool keeps freed blocks by size, so that steady work never reaches the
// device's allocator. It is safe for any number of goroutines.
type Pool struct {
	allocator Allocator
	limit     int

	mu     sync.Mutex
	idle   shelves
	lent   map[Ptr]int
	stats  Stats
	closed bool
}

// Stats counts a pool's memory, in bytes.
type Stats struct {
	InUse, Peak int // lent out now, and at most
	Reserved    int // lent out or idle
	Allocations int // calls to the device's allocator
}

// idleSlack bounds idle memory: a pool gives it all back once there is this much more of it than was ever in use.
const idleSlack = 64 << 20

// NewPool returns a pool that reserves at most limit bytes.
func NewPool(a Allocator, limit int) *Pool {
	return &Pool{allocator: a, limit: limit, idle: shelves{}, lent: map[Ptr]int{}}
}

const smallestBlock = 256

// sizeClass rounds a size up by at most an eighth. Requests of one class share their blocks.
func sizeClass(bytes int) int {
	const coarsest = 32 << 20
	return op.RoundUp(bytes, min(max(1<<bits.Len(uint(bytes))>>4, smallestBlock), coarsest))
}

// Get returns a block of at least the given size. A new one fills its size class, unless that would waste over 2 MiB.
func (p *Pool) Get(bytes int) (Block, error) {
	return p.get(bytes, func(bytes int) int { return min(sizeClass(bytes), op.RoundUp(bytes, 2<<20)) })
}

// GetExact is Get without the rounding to a size class, for memory that will be held long.
func (p *Pool) GetExact(bytes int) (Block, error) {
	return p.get(bytes, func(bytes int) int { return op.RoundUp(bytes, smallestBlock) })
}

func (p *Pool) get(bytes int, blockSize func(bytes int) int) (Block, error) {
	if bytes == 0 {
		return Block{}, nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if bytes > p.limit {
		return Block{}, p.noRoom(bytes)
	}
	b, ok := p.idle.take(bytes)
	if !ok {
		size := blockSize(bytes)
		ptr, err := p.reserve(size)
		if err != nil {
			return Block{}, err
		}
		b = Block{ptr, size}
	}
	p.lent[b.Ptr] = b.Size
	p.stats.InUse += b.Size
	p.stats.Peak = max(p.stats.Peak, p.stats.InUse)
	return b, nil
}

func (p *Pool) reserve(size int) (Ptr, error) {
	if idle := p.stats.Reserved - p.stats.InUse; idle > p.stats.Peak+idleSlack || size > p.limit-p.stats.Reserved {
		p.trim()
	}
	if size > p.limit-p.stats.Reserved {
		return Ptr{}, p.noRoom(size)
	}
	ptr, err := p.allocator.Alloc(size)
	if errors.Is(err, ErrOutOfMemory) {
		p.trim()
		if ptr, err = p.allocator.Alloc(size); errors.Is(err, ErrOutOfMemory) {
			err = p.noRoom(size)
		}
	}
	if err == nil {
		p.stats.Reserved += size
		p.stats.Allocations++
	}
	return ptr, err
}

// CheckRoom fails if so many more bytes in use would pass the limit.
func (p *Pool) CheckRoom(bytes int) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if bytes > p.limit-p.stats.InUse {
		return p.noRoom(bytes)
	}
	return nil
}

func (p *Pool) noRoom(bytes int) error {
	return fmt.Errorf("%w: %s more is needed, with %s of at most %s in use", ErrOutOfMemory,
		FormatBytes(bytes), FormatBytes(p.stats.InUse), FormatBytes(p.limit))
}

// Put takes back a block on which no work is pending.
func (p *Pool) Put(b Block) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.put(b)
}

func (p *Pool) put(b Block) {
	if b.Size == 0 || p.closed {
		return
	}
	delete(p.lent, b.Ptr)
	p.stats.InUse -= b.Size
	p.idle.add(b)
}

// Release gives a block on which no work is pending straight back to the device.
func (p *Pool) Release(b Block) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if b.Size == 0 || p.closed {
		return
	}
	delete(p.lent, b.Ptr)
	p.allocator.Free(b.Ptr, b.Size)
	p.stats.InUse -= b.Size
	p.stats.Reserved -= b.Size
}

// Charge counts memory that was taken elsewhere against the limit, until Refund.
func (p *Pool) Charge(bytes int) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if bytes > p.limit-p.stats.Reserved {
		p.trim()
	}
	if bytes > p.limit-p.stats.Reserved {
		return p.noRoom(bytes)
	}
	p.stats.InUse += bytes
	p.stats.Reserved += bytes
	p.stats.Peak = max(p.stats.Peak, p.stats.InUse)
	return nil
}

// Refund undoes Charge.
func (p *Pool) Refund(bytes int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed {
		p.stats.InUse -= bytes
		p.stats.Reserved -= bytes
	}
}

// Trim gives the idle blocks back to the device.
func (p *Pool) Trim() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.trim()
}

func (p *Pool) trim() {
	for _, blocks := range p.idle {
		for _, b := range blocks {
			p.allocator.Free(b.Ptr, b.Size)
			p.stats.Reserved -= b.Size
		}
	}
	clear(p.idle)
}

// Close frees every block, lent or not. Later calls of Put, Release and Refund do nothing.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for ptr, size := range p.lent {
		p.put(Block{ptr, size})
	}
	p.trim()
	p.closed, p.stats.InUse, p.stats.Reserved = true, 0, 0
}

// Stats returns the pool's counts.
func (p *Pool) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stats
}

// shelves holds free blocks by their size class.
type shelves map[int][]Block

func (s shelves) add(b Block) {
	class := sizeClass(b.Size)
	s[class] = append(s[class], b)
}

// take removes the latest block of the request's class that is large enough.
func (s shelves) take(bytes int) (Block, bool) {
	class := sizeClass(bytes)
	list := s[class]
	for i, b := range slices.Backward(list) {
		if b.Size >= bytes {
			s[class] = slices.Delete(list, i, i+1)
			return b, true
		}
	}
	return Block{}, false
}

// FormatBytes spells a size for people.
func FormatBytes(n int) string {
	if n < 1<<10 {
		return fmt.Sprintf("%d B", n)
	}
	unit := (bits.Len(uint(n)) - 1) / 10
	return fmt.Sprintf("%.1f %ciB", float64(n)/float64(int(1)<<(10*unit)), " KMGTPE"[unit])
}
