package host

import (
	"fmt"

	"github.com/tenon/tenon/internal/backend"
)

// foreignQueue is a stream's second stream. Each piece of work is a goroutine that waits for the one before it.
type foreignQueue struct {
	last    chan struct{} // closed when the last piece has ended; nil if none was started since the last wait
	awaited chan struct{} // closed when the stream begins to wait for the pieces so far
	err     error         // of the first piece that failed; those after it are skipped
}

func (q *foreignQueue) Fork(work backend.Foreign) error {
	before, done := q.last, make(chan struct{})
	if q.last = done; q.awaited == nil {
		q.awaited = make(chan struct{})
	}
	queue := backend.Queue{Awaited: q.awaited}
	go func() {
		defer close(done)
		if before != nil {
			<-before
		}
		defer func() {
			if recovered := recover(); recovered != nil { // No Do is above this goroutine.
				q.err = work.Failed(fmt.Errorf("it panicked: %v", recovered))
			}
		}()
		if q.err == nil {
			q.err = work.Failed(work.Run(queue))
		}
	}()
	return nil
}

func (q *foreignQueue) wait() {
	if q.last != nil {
		close(q.awaited)
		<-q.last
		q.last, q.awaited = nil, nil
	}
}

func (q *foreignQueue) Join() error {
	q.wait()
	err := q.err
	q.err = nil
	return err
}
