package host

import (
	"math"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// A Task does one tile of a loop. The worker is below both the machine's Threads and the
// number of tiles, and no two tiles run at once with the same one, so it can index scratch
// memory. Which worker gets a tile varies, so results must not depend on it.
// Build tasks when planning: a closure made for each call is an allocation.
type Task func(call *backend.Call, phase, worker, tile int)

// For runs task on tiles 0 to tiles−1 and returns when all are done. The phase
// is handed through, for algorithms that work in rounds. Tasks must not call For.
//
// A loop takes at most one worker for each tile. One tile runs inline; sharing costs about a
// microsecond, so a tile should take a few. Of n workers, the i-th starts on the i-th n-th of
// the tiles, in order, and then helps the others from the ends of their shares. A worker keeps
// its number from loop to loop, so if two loops order their tiles alike, such as by rows, each
// core reads in the second what it wrote in the first.
func For(s backend.Stream, tiles int, task Task, call *backend.Call, phase int) {
	st := s.(*stream)
	if tiles <= 1 || st.workers.threads == 1 {
		for tile := range tiles {
			task(call, phase, 0, tile)
		}
		return
	}
	if st.team == nil || loop(st.team.current.Load()).stamp() == lastStamp {
		st.team = newTeam(st.workers)
	}
	st.team.run(tiles, task, call, phase)
	if st.entries == 0 {
		st.team.forget()
	}
}

// TileSize returns the size of even tiles for so many units of work. Work of at most most units is one tile. Beyond that,
// the threads get equally many tiles of at most that size, unless tiles would then be under least units, when fewer threads share the work.
func (m *Machine) TileSize(units, least, most int) int {
	least, most = max(least, 1), max(most, 1)
	if units <= most {
		return max(units, 1)
	}
	tiles := op.CeilDiv(units, most)
	return op.CeilDiv(units, max(tiles, min(op.RoundUp(tiles, m.Threads), units/least)))
}

// Rounds estimates how many tiles' time a loop of equal tiles takes on so many threads. Among many
// cores, some are slower, as they share a core or a cache with other work, and the rest wait for their last tiles.
func Rounds(tiles, threads int) float64 {
	const slowest = 0.5
	return float64(op.CeilDiv(tiles, threads)) + slowest*Crowding(min(tiles, threads))
}

// Crowding rises from 0 for one or two threads towards 1 for many. It weighs the costs that only
// many cores have: uneven speeds, and data that lies in other cores' caches.
func Crowding(threads int) float64 { return max(1-2/float64(max(threads, 1)), 0) }

// WillWrite is a hint that a tile is about to write some rows, which are step bytes apart. Other cores may have
// read them, and a store then waits while its cache line is taken from those, one line after another. This takes
// many lines at once. On one or two threads it does nothing.
func WillWrite(threads int, first unsafe.Pointer, rows, step, bytes int) {
	if threads > 2 {
		prefetchForWriting(uintptr(first), rows, step, bytes)
	}
}

// A loop describes one call of For in a word, so that a worker can read it atomically. From the top, it has
// a serial number, the number of shares less one, and the number of pieces in each. A piece is what a worker claims.
type loop uint64

const (
	pieceBits  = 8
	mostPieces = 1<<pieceBits - 1
	// MaxThreads is the most threads that a machine can have.
	MaxThreads = 1 << 12
	stampStep  = MaxThreads << pieceBits
	lastStamp  = math.MaxUint64 &^ (stampStep - 1)
)

// stamp is the loop's serial number, in its place. Counters carry it in their top bits, so they never need a reset.
func (l loop) stamp() uint64 { return uint64(l) & lastStamp }
func (l loop) shares() int   { return int(l%stampStep>>pieceBits) + 1 }
func (l loop) pieces() int   { return int(l & mostPieces) }

// A team runs the loops of one stream. The caller has seat 0, and workers are lent the others.
type team struct {
	// The workers poll this cache line. They read its plain fields only while they hold a piece.
	current      atomic.Uint64 // a loop
	task         Task
	call         *backend.Call
	phase, tiles int
	callerParked atomic.Bool
	unwoken      atomic.Int32 // how many of the last members still sleep
	_            [apart - 48]byte

	workers *workers
	seats   []seat
	done    chan struct{} // wakes a parked caller
	_       [apart - 40]byte

	idleSince atomic.Int64 // when the last loop ended, or inLoop
	// The seats that recent loops could use, and those that have a thread. Both are 0 for a team that workers does not list.
	wanted, filled atomic.Int32
	members        []*worker // of seat 1 and up; the lock of workers guards this and allowed
	allowed        int
	_              [apart - 48]byte
}

const (
	// apart is the distance at which cores do not disturb each other's variables. Cache lines are fetched in pairs.
	apart  = 2 * cacheLine
	inLoop = math.MaxInt64
)

// A seat is a worker's place in a team, and owns a share of each loop.
type seat struct {
	claimed  atomic.Uint64 // a stamp, and how many of the share's pieces are taken from its front and from its back
	finished atomic.Uint64 // a stamp, and how many pieces the seat's worker has done, of any share
	occupant sync.Mutex    // makes a new worker wait until the last one has ended its piece
	team     *team
	index    int
	_        [apart - 40]byte
}

func newTeam(w *workers) *team {
	t := &team{workers: w, seats: make([]seat, w.threads), done: make(chan struct{}, 1)}
	for i := range t.seats {
		t.seats[i].team, t.seats[i].index = t, i
	}
	return t
}

func (t *team) run(tiles int, task Task, call *backend.Call, phase int) {
	shares := min(tiles, len(t.seats))
	pieces := min((tiles+shares-1)/shares, mostPieces)
	l := loop(loop(t.current.Load()).stamp()+stampStep) | loop((shares-1)<<pieceBits|pieces)
	lastEnded := t.idleSince.Swap(inLoop)
	t.task, t.call, t.phase, t.tiles = task, call, phase, tiles
	t.current.Store(uint64(l))
	if shares > int(t.wanted.Load()) || shares > int(t.filled.Load()) && t.workers.reviews.due(lastEnded, longestPause) {
		t.workers.request(t, shares)
	}
	t.seats[0].work(l, nil)
	t.wait(l)
	t.idleSince.Store(now())
}

// forget drops the last loop's pointers, which would keep the caller's device from the garbage collector.
func (t *team) forget() {
	if t.task != nil {
		t.task, t.call = nil, nil
	}
}

// work runs pieces until none is left to claim, or until the worker, which is nil for the caller, loses the seat.
func (s *seat) work(l loop, w *worker) {
	seats := s.team.seats[:l.shares()]
	// It takes its own share, then those that nobody has begun, and then the ends of the rest.
	for _, fromBack := range [...]bool{false, true} {
		for _, others := range [...][]seat{seats[s.index:], seats[:s.index]} {
			for i := range others {
				share := &others[i]
				if (fromBack || share == s || share.claimed.Load() < l.stamp()) && !s.drain(l, share, fromBack, w) {
					return
				}
			}
		}
	}
}

// drain runs what is left of a share, and reports whether the worker still has the seat.
func (s *seat) drain(l loop, share *seat, fromBack bool, w *worker) bool {
	t := s.team
	for piece := share.claim(l, fromBack); piece >= 0; piece = share.claim(l, fromBack) {
		if t.unwoken.Load() > 0 && s.finished.Load() < l.stamp() {
			t.workers.wakeMore(t)
		}
		for tile, end := t.firstTile(l, piece), t.firstTile(l, piece+1); tile < end; tile++ {
			t.task(t.call, t.phase, s.index, tile)
		}
		s.finished.Store(max(s.finished.Load(), l.stamp()) + 1)
		if w == nil {
			continue
		}
		if t.callerParked.Load() {
			signal(t.done)
		}
		if t.workers.yieldIfCrowded(); w.seat.Load() != s {
			return false
		}
	}
	return true
}

// firstTile spreads the tiles evenly over the pieces of all shares. Some pieces may be empty.
func (t *team) firstTile(l loop, piece int) int {
	pieces := l.shares() * l.pieces()
	return (piece*t.tiles + pieces - 1) / pieces
}

// claim takes one of the share's pieces and returns its position in the loop, or −1 if none is left.
func (s *seat) claim(l loop, fromBack bool) int {
	for {
		old := s.claimed.Load()
		counts := max(old, l.stamp())
		front, back := int(counts>>pieceBits&mostPieces), int(counts&mostPieces)
		switch {
		case loop(counts).stamp() != l.stamp() || front+back == l.pieces():
			return -1
		case fromBack && s.claimed.CompareAndSwap(old, counts+1):
			return (s.index+1)*l.pieces() - 1 - back
		case !fromBack && s.claimed.CompareAndSwap(old, counts+1<<pieceBits):
			return s.index*l.pieces() + front
		}
	}
}

// wait returns when every piece of the loop is done.
func (t *team) wait(l loop) {
	seats := t.seats[:l.shares()]
	ended := func() bool {
		left := len(seats) * l.pieces()
		for i := range seats {
			left -= int(max(seats[i].finished.Load(), l.stamp()) - l.stamp())
		}
		return left == 0
	}
	if t.spinUntil(ended) {
		return
	}
	t.callerParked.Store(true)
	for !ended() {
		<-t.done
	}
	t.callerParked.Store(false)
}

// signal wakes the goroutine that waits, or next waits, on a channel with room for one value.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
