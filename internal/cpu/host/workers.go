package host

import (
	"cmp"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A team is at work until its caller has run no loop for longestPause. Until then, its workers poll for up to
	// longestSpin before they sleep. Waking a team takes 300 µs in a virtual machine, and upsets it for milliseconds.
	longestPause = time.Millisecond
	longestSpin  = 5 * time.Millisecond
	// After briefWait, a worker that polls offers its core to other threads.
	briefWait = 30 * time.Microsecond
	// yieldEvery is how often some worker lets other goroutines run, while the teams take every processor.
	yieldEvery = 50 * time.Microsecond
	// wakeAtOnce is how many sleeping members each working one wakes.
	wakeAtOnce = 4
)

// workers lends a machine's goroutines to the teams that are at work. Callers and workers together
// are at most threads, unless the callers alone are more, and the teams get equal parts.
type workers struct {
	threads         int
	spareProcessors atomic.Int64 // GOMAXPROCS, less what the teams take
	yields          timer
	reviews         timer // of the shares, for a team that has fewer workers than it could use
	_               [apart]byte

	mu      sync.Mutex
	teams   []*team
	idle    []*worker // the last one has the warmest cache
	all     []*worker // they start as they are first needed
	stopped bool
	running sync.WaitGroup
}

// A worker is a goroutine that helps callers.
type worker struct {
	seat atomic.Pointer[seat] // nil while it is idle
	wake chan struct{}
	_    [apart - 16]byte
}

// request says that a team's loop could use so many seats.
func (w *workers) request(t *team, seats int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if t.wanted.Load() == 0 {
		w.teams = append(w.teams, t)
	}
	t.wanted.Store(max(t.wanted.Load(), int32(seats)))
	w.rebalance()
}

// retire gives up a seat and those above it, unless the team has begun a loop that needs it.
func (w *workers) retire(me *worker, s *seat, last loop) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if me.seat.Load() != s {
		return
	}
	// A caller publishes its loop and then reads wanted. This does the reverse, so one of them sees the other.
	wanted := s.team.wanted.Swap(int32(s.index))
	if s.next(last) != last {
		s.team.wanted.Store(wanted)
		return
	}
	w.rebalance()
}

// rebalance shares the workers out anew. The lock is held.
func (w *workers) rebalance() {
	longAgo := now() - int64(longestPause)
	w.teams = slices.DeleteFunc(w.teams, func(t *team) bool { return w.disband(t, longAgo) })
	for _, t := range w.teams {
		t.allowed = 0
	}
	spare := w.threads - len(w.teams)
	for before := 0; spare > 0 && spare != before && !w.stopped; {
		before = spare
		for _, t := range w.teams {
			if spare > 0 && 1+t.allowed < int(t.wanted.Load()) {
				t.allowed, spare = t.allowed+1, spare-1
			}
		}
	}
	for _, t := range w.teams {
		w.shrink(t, t.allowed)
	}
	for _, t := range w.teams {
		w.grow(t, t.allowed)
	}
	w.spareProcessors.Store(int64(runtime.GOMAXPROCS(0) - (w.threads - spare)))
}

// disband takes a team's workers if it has run no loop since the given time, and reports whether it did.
func (w *workers) disband(t *team, since int64) bool {
	if t.idleSince.Load() >= since {
		return false
	}
	if wanted := t.wanted.Swap(0); t.idleSince.Load() >= since { // See retire for the order.
		t.wanted.Store(wanted)
		return false
	}
	w.shrink(t, 0)
	t.filled.Store(0)
	return true
}

func (w *workers) shrink(t *team, members int) {
	for last := len(t.members) - 1; last >= members; last-- {
		t.members[last].seat.Store(nil)
		w.idle, t.members = append(w.idle, t.members[last]), t.members[:last]
		t.unwoken.Store(max(t.unwoken.Load()-1, 0))
	}
}

func (w *workers) grow(t *team, members int) {
	added := members - len(t.members)
	for range added {
		member := w.takeIdle()
		t.members = append(t.members, member)
		member.seat.Store(&t.seats[len(t.members)])
	}
	if int(t.filled.Load()) != 1+members {
		t.filled.Store(int32(1 + members))
	}
	if added > 0 {
		t.unwoken.Add(int32(added))
		t.wakeSome()
	}
}

func (w *workers) takeIdle() *worker {
	if last := len(w.idle) - 1; last >= 0 {
		taken := w.idle[last]
		w.idle = w.idle[:last]
		return taken
	}
	started := &worker{wake: make(chan struct{}, 1)}
	w.all = append(w.all, started)
	w.running.Go(func() {
		for range started.wake {
			for s := started.seat.Load(); s != nil; s = started.seat.Load() {
				w.serve(started, s)
			}
		}
	})
	return started
}

// wakeMore is called by each member that finds work. So a team wakes as a tree, and only while work is left.
func (w *workers) wakeMore(t *team) {
	w.mu.Lock()
	defer w.mu.Unlock()
	t.wakeSome()
}

func (t *team) wakeSome() {
	sleepers := t.members[len(t.members)-int(t.unwoken.Load()):]
	sleepers = sleepers[:min(len(sleepers), wakeAtOnce)]
	if len(sleepers) == 0 {
		return
	}
	t.unwoken.Add(-int32(len(sleepers)))
	for _, member := range sleepers {
		signal(member.wake)
	}
	// Go keeps the goroutine that was woken last for the waker's own processor, and another takes it
	// only after a sleep of some 50 µs. This one takes that place.
	go func() {}()
}

// serve works in a seat for as long as the worker has it.
func (w *workers) serve(me *worker, s *seat) {
	s.occupant.Lock()
	defer s.occupant.Unlock()
	for last := loop(0); me.seat.Load() == s; {
		if l := s.next(last); l != last {
			last = l
			s.work(l, me)
		} else if !s.team.spinUntil(func() bool { return s.next(last) != last || me.seat.Load() != s }) {
			w.retire(me, s, last)
		}
	}
}

// next returns the team's current loop if that has a share for the seat, and else last.
func (s *seat) next(last loop) loop {
	if l := loop(s.team.current.Load()); s.index < l.shares() {
		return l
	}
	return last
}

// spinUntil polls for as long as the team is at work, and for longestSpin at most, or only briefly
// if the teams have more threads than Go has processors. It reports whether the wait is over.
func (t *team) spinUntil(over func() bool) bool {
	for start := int64(0); ; {
		for range 64 {
			if over() {
				return true
			}
			relax()
		}
		at := now()
		switch start = cmp.Or(start, at); {
		case at-start < int64(briefWait):
			t.workers.yieldIfCrowded()
		case at-start > int64(longestSpin) || t.idleSince.Load() < at-int64(longestPause) || t.workers.spareProcessors.Load() < 0:
			return false
		default:
			t.workers.yieldIfCrowded()
			yieldThread() // The thread that it waits for may need this core.
		}
	}
}

// yieldIfCrowded lets a waiting goroutine, such as a new caller, have a processor. Workers yield one
// at a time: two that did so at once could swap their cores, and lose their caches.
func (w *workers) yieldIfCrowded() {
	if w.spareProcessors.Load() <= 0 && w.yields.due(now(), yieldEvery) {
		runtime.Gosched()
	}
}

func (w *workers) stop() {
	w.mu.Lock()
	w.stopped = true
	w.rebalance()
	for _, member := range w.all {
		close(member.wake)
	}
	w.all = nil
	w.mu.Unlock()
	w.running.Wait()
}

// A timer picks one of many goroutines in each period.
type timer struct{ next atomic.Int64 }

func (t *timer) due(at int64, period time.Duration) bool {
	next := t.next.Load()
	return at >= next && t.next.CompareAndSwap(next, at+int64(period))
}

var programStart = time.Now()

// now returns the nanoseconds since the program started.
func now() int64 { return int64(time.Since(programStart)) }
