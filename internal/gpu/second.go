package gpu

import (
	"cmp"
	"errors"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/gpu/driver"
)

// A secondStream runs foreign work beside a stream. Events order the two.
type secondStream struct {
	handle  driver.Stream // or 0, until it is needed
	event   driver.Event
	pending bool // it has work that the first stream does not wait for yet
	joined  bool // the first stream has launched no kernel since it began to wait

	// watched has, by name, the work that may have raised the fault flag. Only its Status is kept.
	watched map[string]backend.Foreign
	// recorded collects such work while a graph is recorded, and is nil otherwise.
	recorded []backend.Foreign
	ahead    [mostForksAhead]driver.Event
}

func (s *stream) Fork(work backend.Foreign) (err error) {
	second := &s.second
	if second.event == 0 {
		second.event, err = driver.NewEvent(false)
	}
	if second.handle == 0 && err == nil {
		second.handle, err = driver.NewUrgentStream()
	}
	if err != nil {
		return noteOutOfMemory(err)
	}
	if err := errors.Join(second.event.Record(s.handle), second.handle.After(second.event)); err != nil {
		return err
	}
	second.pending = true
	run := func() error {
		return work.Failed(work.Run(backend.Queue{Stream: uintptr(second.handle), Fault: s.fault}))
	}
	if work.Status == nil {
		return run()
	}
	if second.watched == nil {
		second.watched = map[string]backend.Foreign{}
	}
	watched := backend.Foreign{Name: work.Name, Status: work.Status}
	if second.watched[work.Name] = watched; second.recorded == nil {
		return throttle(second.ahead[:]).pass(second.handle, run)
	}
	second.recorded = append(second.recorded, watched)
	return run()
}

func (s *stream) Join() error {
	second := &s.second
	if !second.pending {
		return nil
	}
	second.pending, second.joined = false, true
	return errors.Join(second.event.Record(second.handle), s.handle.After(second.event))
}

// mayOverlap reports whether the next kernel may start before the one ahead of it has ended. It may not if it waits for two streams.
func (s *stream) mayOverlap() bool {
	joined := s.second.joined
	s.second.joined = false
	return s.overlapping && !joined
}

// explainFault returns the error of the foreign work that raised the fault flag. Every Status is told of the fault.
func (second *secondStream) explainFault() error {
	var first error
	for _, work := range second.watched {
		if err := work.Status(true); first == nil {
			first = err
		}
	}
	if first == nil {
		first = errors.New("foreign work raised the fault flag, and its Status gave no reason")
	}
	return &backend.ForeignError{Name: "Fork", Err: first}
}

func (second *secondStream) destroy() {
	if second.handle != 0 {
		_ = second.handle.Destroy()
	}
	destroyEvents(second.event)
	destroyEvents(second.ahead[:]...)
}

// A throttle keeps the host from running far ahead of the GPU with work that has a Status. Little is then queued
// for a library that has failed, and the host waits for a stalled one here and not inside one of its calls.
type throttle []driver.Event // that end the last pieces of work, the earliest first; 0 until they are needed

// How many forks, or replays with forks, may be unfinished.
const mostForksAhead, mostReplaysAhead = 16, 2

// pass waits until the earliest piece has ended, and calls queue to put the next on a stream.
func (t throttle) pass(stream driver.Stream, queue func() error) (err error) {
	if t[0] == 0 {
		if t[0], err = driver.NewEvent(false); err != nil {
			return noteOutOfMemory(err)
		}
	}
	earliest := t[0]
	if err := earliest.Wait(); err != nil {
		return err
	}
	copy(t, t[1:])
	t[len(t)-1] = earliest
	return cmp.Or(queue(), earliest.Record(stream))
}

// A watchedRecording is a graph with foreign work that can fail while it runs.
type watchedRecording struct {
	*recording
	watched []backend.Foreign
	ahead   [mostReplaysAhead]driver.Event
}

func (r *watchedRecording) Replay() error {
	return throttle(r.ahead[:]).pass(r.stream, func() error {
		for _, work := range r.watched {
			if err := work.Status(false); err != nil {
				return work.Failed(err)
			}
		}
		return r.recording.Replay()
	})
}

func (r *watchedRecording) Close() {
	r.recording.Close()
	_ = r.context.Do(func() error { // It fails only once the context is lost.
		destroyEvents(r.ahead[:]...)
		return nil
	})
}
