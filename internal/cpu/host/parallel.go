package host

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenon/tenon/internal/backend"
)

// A Task does one tile of a call. No two tiles of a call run at once with the
// same worker, which is below the machine's Threads and so can index scratch
// memory. Which worker gets a tile varies, so results must not depend on it.
// Build tasks when planning: a closure made for each call is an allocation.
type Task func(call *backend.Call, phase, worker, tile int)

// For runs task on tiles 0 to tiles−1 and returns when all are done. The phase
// is handed through, for algorithms that work in rounds. Each worker starts on
// an equal, adjacent share of the tiles, and then helps the others. One tile
// runs inline; sharing costs about a microsecond, so keep small work in one.
// Tasks must not call For.
func For(s backend.Stream, tiles int, task Task, call *backend.Call, phase int) {
	st := s.(*stream)
	j := st.job
	if tiles <= 1 || len(j.shares) == 1 {
		for tile := range tiles {
			task(call, phase, 0, tile)
		}
		return
	}
	j.start(tiles, task, call, phase)
	slot := st.workers.post(j)
	j.work(0)
	if slot != nil {
		slot.Store(nil)
	}
	j.wait()
	j.task, j.call = nil, nil // They would keep the caller's device from the garbage collector.
}

// spinFor bridges the gap between one operator and the next. Waking a parked
// goroutine takes about as long.
const spinFor = 100 * time.Microsecond

// A job is a stream's current For. It is reused, so a worker reads its other
// fields only while it holds a tile.
type job struct {
	task   Task
	call   *backend.Call
	phase  int
	shares []share
	// unfinished counts tiles, plus callerParked once the caller waits on done.
	unfinished atomic.Int64
	done       chan struct{}
}

const callerParked = 1 << 62

type share struct {
	unclaimed atomic.Int64
	end       int
	_         [cacheLine - 16]byte
}

func newJob(threads int) *job {
	return &job{shares: make([]share, threads), done: make(chan struct{}, 1)}
}

func (j *job) start(tiles int, task Task, call *backend.Call, phase int) {
	j.task, j.call, j.phase = task, call, phase
	j.unfinished.Store(int64(tiles))
	// Plain stores fetch all the shares' cache lines at once, where atomic ones would wait for each in turn.
	for i := range j.shares {
		j.shares[i].end = ((i+1)*tiles + len(j.shares) - 1) / len(j.shares)
	}
	first := 0
	for i := range j.shares {
		s := &j.shares[i]
		s.unclaimed.Store(int64(s.end - first))
		first = s.end
	}
}

// work runs tiles until none is left to claim.
func (j *job) work(worker int) {
	var finished int64
	for i := range j.shares {
		s := &j.shares[(worker+i)%len(j.shares)]
		for left := s.unclaimed.Load(); left > 0; left = s.unclaimed.Load() {
			if s.unclaimed.CompareAndSwap(left, left-1) {
				j.task(j.call, j.phase, worker, s.end-int(left))
				finished++
			}
		}
	}
	if finished > 0 && j.unfinished.Add(-finished) == callerParked {
		j.done <- struct{}{}
	}
}

func (j *job) wait() {
	if !spinUntil(func() bool { return j.unfinished.Load() == 0 }) && j.unfinished.Add(callerParked) != callerParked {
		<-j.done
	}
}

// spinUntil polls for spinFor at most. It yields now and then, so that it holds
// up no goroutine when there are more of them than processors.
func spinUntil(ready func() bool) bool {
	var start time.Time
	for round := 0; ; round++ {
		for range 4096 {
			if ready() {
				return true
			}
		}
		if round == 0 {
			start = time.Now()
		} else if time.Since(start) > spinFor {
			return false
		}
		if round%8 == 7 {
			runtime.Gosched()
		}
	}
}

// workers are the goroutines that help callers. They start with the first job.
type workers struct {
	board  []atomic.Pointer[job] // the jobs that may have tiles left
	posted atomic.Uint64         // moves on with each job, and at stop
	parked atomic.Int32

	mu      sync.Mutex
	wake    sync.Cond
	stopped atomic.Bool
	begin   sync.Once
	running sync.WaitGroup
}

func newWorkers(threads int) *workers {
	w := &workers{board: make([]atomic.Pointer[job], threads-1)}
	w.wake.L = &w.mu
	return w
}

// post offers a job, and returns its slot. With as many callers as threads
// there is no slot, nor a processor to spare.
func (w *workers) post(j *job) *atomic.Pointer[job] {
	w.begin.Do(func() {
		for i := range w.board {
			w.running.Go(func() { w.serve(i + 1) })
		}
	})
	for i := range w.board {
		if w.board[i].CompareAndSwap(nil, j) {
			w.announce()
			return &w.board[i]
		}
	}
	return nil
}

func (w *workers) announce() {
	w.posted.Add(1)
	if w.parked.Load() > 0 {
		w.mu.Lock()
		w.wake.Broadcast()
		w.mu.Unlock()
	}
}

func (w *workers) serve(worker int) {
	for {
		seen := w.posted.Load()
		if w.stopped.Load() {
			return
		}
		for i := range w.board {
			if j := w.board[i].Load(); j != nil {
				j.work(worker)
			}
		}
		news := func() bool { return w.posted.Load() != seen }
		if spinUntil(news) {
			continue
		}
		w.mu.Lock()
		w.parked.Add(1)
		for !news() {
			w.wake.Wait()
		}
		w.parked.Add(-1)
		w.mu.Unlock()
	}
}

func (w *workers) stop() {
	w.stopped.Store(true)
	w.announce()
	w.running.Wait()
}
