package gpu

import (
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
	// recorded collects such work while a graph is recorded.
	recorded []backend.Foreign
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
	if work.Status != nil {
		if second.watched == nil {
			second.watched = map[string]backend.Foreign{}
		}
		watched := backend.Foreign{Name: work.Name, Status: work.Status}
		if second.watched[work.Name] = watched; second.recorded != nil {
			second.recorded = append(second.recorded, watched)
		}
	}
	return work.Failed(work.Run(backend.Queue{Stream: uintptr(second.handle), Fault: s.fault}))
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
}

// A watchedRecording is a graph with foreign work that can fail while it runs. The host stays at most
// two replays ahead of the GPU, so that little work is queued for a library that has already failed.
type watchedRecording struct {
	*recording
	watched []backend.Foreign
	ended   [2]driver.Event // of the last two replays, the earlier first
}

func (r *watchedRecording) Replay() (err error) {
	if r.ended[0] == 0 {
		if r.ended[0], err = driver.NewEvent(false); err != nil {
			return noteOutOfMemory(err)
		}
	}
	if err := r.ended[0].Wait(); err != nil {
		return err
	}
	for _, work := range r.watched {
		if err := work.Status(false); err != nil {
			return work.Failed(err)
		}
	}
	r.ended[0], r.ended[1] = r.ended[1], r.ended[0]
	return errors.Join(r.recording.Replay(), r.ended[1].Record(r.stream))
}

func (r *watchedRecording) Close() {
	r.recording.Close()
	_ = r.context.Do(func() error { // It fails only once the context is lost.
		destroyEvents(r.ended[:]...)
		return nil
	})
}
